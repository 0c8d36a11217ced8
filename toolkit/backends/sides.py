"""From the options that name a reference and a candidate to their workers."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from toolkit.backends.interpreters import check_python
from toolkit.backends.process import WorkerSpec
from toolkit.backends.registry import BACKENDS, ROLES


def checked_pythons(options: Mapping[str, Any], locate: Callable[[str], Path]) -> dict[str, Path]:
    """Return each `ROLE_python` that was given, as an interpreter with that side's framework."""
    return {
        f"{role}_python": check_python(name, locate, role, BACKENDS[options[role]].framework)
        for role in ROLES
        if (name := options[f"{role}_python"])
    }


def side_specs(config: Any, log_folder: Path) -> list[WorkerSpec]:
    """`config` has `threads` and `timeout_s`, and `ROLE` and `ROLE_python` for both roles."""
    return [
        WorkerSpec(
            role,
            BACKENDS[getattr(config, role)],
            config.threads,
            config.timeout_s,
            log_folder / f"{role}.log",
            getattr(config, f"{role}_python"),
        )
        for role in ROLES
    ]
