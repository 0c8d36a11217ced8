"""The `pointcloud` recipe: latency and cost of Point Transformer V3, float and binary."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...worker.runners.eager.adapter import Adapter
    from .worker import CloudWorker


def make_worker(adapter: "Adapter") -> "CloudWorker":
    """Give this to `Worker.attach`. The host cannot import the class, which needs PyTorch."""
    from .worker import CloudWorker

    return CloudWorker(adapter)
