"""The options that say how workers run, each written once for all recipes."""

import os
import platform
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

import psutil

from ..core.errors import InputError
from ..core.files import Locate
from .interpreters import check_python
from .proxy import WorkerSpec
from .registry import BACKENDS, ROLES

Allocator = Literal["system", "steady"]
Options = Mapping[str, Any]  # by their names on the command line, with None for `auto`


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    device: str
    threads: int
    seed: int
    timeout_s: float

    @classmethod
    def of(cls, options: Options, **settled: Any) -> Self:
        """Take each field that is not `settled` from the option of its name, less the unit `_s`."""
        keys = {field.name: field.name.removesuffix("_s") for field in fields(cls)}
        given = {name: options[key] for name, key in keys.items() if key in options} | settled
        if given["threads"] is None:
            given["threads"] = default_threads()
        if "allocator" in given:
            given["allocator"] = choose_allocator(given["allocator"])
        return cls(**given)

    def lone_worker(self, name: str, backend: str = "torch") -> WorkerSpec:
        """Describe a worker that is no side of a comparison."""
        return WorkerSpec(name, BACKENDS[backend], self.threads, self.timeout_s, is_named=False)


@dataclass(frozen=True, kw_only=True)
class TimingConfig(WorkerConfig):
    margin: float
    allocator: Allocator


@dataclass(frozen=True, kw_only=True)
class SidesConfig(TimingConfig):
    """For every recipe that compares a candidate with a reference."""

    reference: str
    candidate: str
    reference_python: Path | None = None
    candidate_python: Path | None = None
    reference_device: str | None = None  # instead of `device`
    candidate_device: str | None = None
    precision: float | None = None  # of the ratio. None stops once the verdict is clear.

    @property
    def sides(self) -> list[WorkerSpec]:
        chosen = (self.reference, self.reference_python), (self.candidate, self.candidate_python)
        devices = self.reference_device, self.candidate_device
        return [
            WorkerSpec(role, BACKENDS[name], self.threads, self.timeout_s, python, device=device)
            for role, (name, python), device in zip(ROLES, chosen, devices, strict=True)
        ]

    @property
    def eager_sides(self) -> list[WorkerSpec]:
        return [replace(spec, backend=spec.backend.eager) for spec in self.sides]


def checked_pythons(options: Options, locate: Locate) -> dict[str, Path]:
    """Return each `ROLE_python` that was given, as an interpreter with that side's framework."""
    for role in ROLES:
        if not options[f"{role}_python"] and (missing := BACKENDS[options[role]].missing):
            raise InputError(missing)
    return {
        f"{role}_python": check_python(name, locate, role, BACKENDS[options[role]].framework)
        for role in ROLES
        if (name := options[f"{role}_python"])
    }


def choose_allocator(requested: str) -> Allocator:
    """Resolve auto, steady or system. Only glibc's malloc can be made steady."""
    possible = platform.libc_ver()[0] == "glibc"
    if requested == "steady" and not possible:
        raise InputError("--allocator steady needs Linux with glibc. Use --allocator auto.")
    return "steady" if possible and requested != "system" else "system"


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
