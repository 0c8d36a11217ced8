"""Starts a side as several workers that train as one, under its framework's own DDP."""

import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil

from toolkit.backends.pool import collect, running
from toolkit.backends.process import Worker, WorkerSpec
from toolkit.backends.registry import BACKENDS
from toolkit.errors import InputError


def require_ddp(backends: Sequence[str], backward: bool) -> None:
    if not backward:
        raise InputError("DDP does its work in the backward pass. Leave --world-size at 1.")
    if compiled := [name for name in backends if BACKENDS[name].mode != "eager"]:
        raise InputError(f"--world-size needs eager backends, and {compiled[0]} is not.")


@contextmanager
def running_ranks(spec: WorkerSpec, device: str, world_size: int) -> Iterator[list[Worker]]:
    """Yield the joined ranks, which share the side's threads."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # What torchrun and oneflow.distributed.launch set. Gloo and NCCL then use only loopback.
    loopback = "lo" if "lo" in psutil.net_if_addrs() else "lo0"
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(world_size),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    with tempfile.TemporaryDirectory(prefix="samerun-") as folder:
        specs = [
            replace(
                spec,
                threads=max(1, spec.threads // world_size),
                log_path=spec.log_path.with_stem(f"{spec.role}_rank_{rank}"),
                variables={
                    **shared,
                    "RANK": str(rank),
                    "LOCAL_RANK": str(rank),
                    "GLOG_log_dir": folder,
                },
            )
            for rank in range(world_size)
        ]
        with running(specs, device) as workers:
            meeting = Path(folder, "meeting").as_uri()  # a TCP store would listen everywhere
            for rank, worker in enumerate(workers):
                worker.submit("adapter.join", rank=rank, world_size=world_size, meeting=meeting)
            collect(workers)
            yield workers
