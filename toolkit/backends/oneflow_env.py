"""The OneFlow environment, which is built on first use."""

import platform
from pathlib import Path

from ..core.errors import SamerunError
from .environments import Environment

PYTHON_VERSION = "3.10"
PINS = Path(__file__).parent / "pins" / "oneflow.txt"
BUILD_PINS = PINS.with_name("oneflow-build.txt")
SIZE_GB = 4


def unsupported_reason() -> str | None:
    """Say why OneFlow cannot exist on this machine and what does work, or return None."""
    system, machine = platform.system(), platform.machine()
    if (system, machine) == ("Linux", "x86_64"):
        return None
    return (
        f"OneFlow 0.9.0 exists only for Linux on x86-64, and this is {system} on {machine}. "
        "PyTorch against PyTorch works here: samerun compare --candidate torch "
        "(with make: make compare ARGS='-P candidate=torch')."
    )


def environment() -> Environment:
    pins = PINS.read_text(), BUILD_PINS.read_text()
    return Environment("oneflow", "OneFlow", PYTHON_VERSION, *pins, size_gb=SIZE_GB)


def folder() -> Path:
    """Return where the environment for the current pins is, or will be."""
    return environment().folder


def ensure_python() -> Path:
    """Return the environment's interpreter, building the environment if need be."""
    if reason := unsupported_reason():
        raise SamerunError(reason)
    return environment().ensure()
