"""Starts a side as several workers that train as one, under its framework's own DDP."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import psutil

from ..core.files import scratch
from .pool import Pool
from .proxy import Worker, WorkerSpec, begin, collect


@contextmanager
def running_ranks(
    pool: Pool,
    spec: WorkerSpec,
    device: str,
    world_size: int,
    meeting: str | None = None,
    backend: str | None = None,
) -> Iterator[list[Worker]]:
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
    with scratch() as folder:
        specs = [
            replace(
                spec,
                threads=max(1, spec.threads // world_size),
                gpu=rank,
                log_name=f"{spec.role}_rank_{rank}",
                variables={
                    **shared,
                    "RANK": str(rank),
                    "LOCAL_RANK": str(rank),
                    "GLOG_log_dir": str(folder),
                },
            )
            for rank in range(world_size)
        ]
        with pool.running(specs, device) as workers:
            # A TCP store would listen everywhere.
            meeting = meeting or (folder / "meeting").as_uri()
            collect(
                begin(worker.eager.join, rank, world_size, meeting, backend, spec.timeout_s)
                for rank, worker in enumerate(workers)
            )
            yield workers
