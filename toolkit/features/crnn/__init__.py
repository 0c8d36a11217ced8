"""Text recognition with a CRNN: lines, labels, training and scoring."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...worker.runners.eager.adapter import Adapter
    from .worker import CrnnWorker


def make_worker(adapter: "Adapter") -> "CrnnWorker":
    """Give this to `Worker.attach`. The host cannot import the class, which needs PyTorch."""
    from .worker import CrnnWorker

    return CrnnWorker(adapter)
