"""How a training's processes come about: alone, as ranks that we start, or under a launcher."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from ...backends.pool import Pool
from ...backends.proxy import Worker, WorkerSpec
from ...backends.ranks import running_ranks
from ...core.errors import InputError


@dataclass(frozen=True)
class Launch:
    world_size: int
    backend: str | None  # None is NCCL on CUDA, and gloo on a CPU
    url: str | None
    rank: int | None = None  # of this process, if another program has started the ranks
    local_rank: int = 0
    local_size: int = 1  # ranks on this machine

    @classmethod
    def resolve(
        cls,
        world_size: int | None,
        backend: str | None,
        url: str | None,
        local_rank: int | None,
        variables: Mapping[str, str] = os.environ,
    ) -> Self:
        if url and not url.startswith(("env://", "tcp://", "file://")):
            raise InputError("--dist-url must start with env://, tcp:// or file://.")
        numbers = {
            name: int(text)
            for name, text in variables.items()
            if text.isdecimal() and len(text) < 9
        }
        if {"RANK", "WORLD_SIZE"} <= numbers.keys():
            if world_size not in (None, size := numbers["WORLD_SIZE"]):
                raise InputError(
                    f"--world-size is {world_size}, but the launcher has started {size}."
                )
            local = numbers.get("LOCAL_RANK", 0) if local_rank is None else local_rank
            here = numbers.get("LOCAL_WORLD_SIZE", 1)
            return cls(size, backend, url or "env://", numbers["RANK"], local, here)
        size = world_size or 1
        if local_rank is not None:  # each rank is started by hand
            if not (url and local_rank < size):
                raise InputError(
                    "--local_rank needs torchrun, or else --dist-url and a larger --world-size."
                )
            return cls(size, backend, url, local_rank, local_rank, size)
        if size == 1 and (backend or url):
            raise InputError(
                "--dist-backend and --dist-url need --world-size 2 or more, or torchrun."
            )
        return cls(size, backend, url, local_size=size)

    def placed(self, spec: WorkerSpec) -> WorkerSpec:
        """Give it this process's own GPU, if another program has started the ranks."""
        return spec if self.rank is None else replace(spec, gpu=self.local_rank)

    @contextmanager
    def workers(self, pool: Pool, spec: WorkerSpec, device: str) -> Iterator[list[Worker]]:
        """Yield this process's workers, joined with all others. They share the spec's threads."""
        if self.backend == "nccl" and device != "cuda":
            raise InputError("--dist-backend nccl needs CUDA. Use gloo on a CPU.")
        if self.rank is None and self.world_size > 1:
            with running_ranks(
                pool, spec, device, self.world_size, self.url, self.backend
            ) as ranks:
                yield ranks
            return
        share = replace(spec, threads=max(1, spec.threads // self.local_size))
        with pool.running([share], device) as workers:
            if self.rank is not None:
                group = self.rank, self.world_size, self.url or "env://"
                workers[0].eager.join(*group, self.backend, spec.timeout_s)
            yield workers
