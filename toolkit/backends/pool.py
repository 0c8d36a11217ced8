"""Starts workers side by side, and ends them whatever happens."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil

from ..core.errors import InputError, WorkerError
from .process import Worker, WorkerSpec
from .registry import BACKENDS

_watchers: list[dict[str, dict[str, Any]]] = []


@contextmanager
def watching() -> Iterator[dict[str, dict[str, Any]]]:
    """Yield a dict that gains a description of each role's worker in the block."""
    _watchers.append({})
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()


@contextmanager
def running(specs: Sequence[WorkerSpec], device: str = "cpu") -> Iterator[list[Worker]]:
    """Yield a fresh worker for each spec, with its framework imported and the device in use."""
    with ExitStack() as stack:
        workers = []
        for spec in specs:
            workers.append(worker := Worker(spec))
            stack.callback(worker.close)
        for worker in workers:
            backend, threads = worker.spec.backend, worker.spec.threads
            worker.submit("start", framework=backend.framework, mode=backend.mode, threads=threads)
        for worker in workers:
            try:
                worker.info = worker.result()
            except WorkerError as error:
                python = worker.spec.python
                remedy = f"Check {python}." if python else "`samerun doctor` says how to mend it."
                raise WorkerError(f"{error}\n{remedy}") from error
        for worker in workers:
            worker.info["gpu"] = worker.call("use_device", device=device)
            for seen in _watchers:
                seen[worker.spec.role] = worker.info
        yield workers


def own_torch(name: str, threads: int, timeout_s: float, log_folder: Path) -> WorkerSpec:
    """Describe a lone worker in samerun's own environment, which is no side of a comparison."""
    log = log_folder / f"{name}.log"
    return WorkerSpec(name, BACKENDS["torch"], threads, timeout_s, log, is_named=False)


def load_part(workers: Sequence[Worker], module: str) -> None:
    """Have such workers import a module of ours. `part.NAME` then calls a method of its `Part`."""
    call_each(workers, "load_part", root=str(Path(__file__).resolve().parents[2]), module=module)


def call_each(workers: Sequence[Worker], operation: str, **arguments: Any) -> list[Any]:
    """Run one operation in all workers at once. Not for anything that is timed."""
    for worker in workers:
        worker.submit(operation, **arguments)
    return collect(workers)


def collect(workers: Sequence[Worker]) -> list[Any]:
    """Wait for what each worker was given. A user's mistake leaves them all ready for more."""
    values, mistakes = [], []
    for worker in workers:
        try:
            values.append(worker.result())
        except InputError as mistake:
            mistakes.append(mistake)
    if mistakes:
        raise mistakes[0]
    return values


def default_threads() -> int:
    """Return the number of physical cores, or fewer if this process may use fewer."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    return min(cores, allowed, _quota_cores() or cores)


def _quota_cores() -> int | None:
    """Return a container's CPU quota. Threads beyond it are throttled, which ruins timings."""
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):  # no cgroup v2, or the quota is "max"
        return None
    return max(1, quota // period)
