"""The OneFlow environment, which is built on first use."""

import platform
from pathlib import Path

from ..core.errors import SamerunError
from .environments import Environment

PYTHON_VERSION = "3.10"
PINS = Path(__file__).parent / "pins" / "oneflow.txt"
BUILD_PINS = PINS.with_name("oneflow-build.txt")
SIZE_GB = 4


def environment() -> Environment:
    """Return the one for the current pins, or say why this machine can have none."""
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        raise SamerunError(
            f"OneFlow 0.9.0 exists only for Linux on x86-64, and this is {system} on {machine}. "
            "PyTorch against PyTorch works here: samerun compare --candidate torch "
            "(with make: make compare ARGS='-P candidate=torch')."
        )
    pins = PINS.read_text(), BUILD_PINS.read_text()
    return Environment("oneflow", "OneFlow", PYTHON_VERSION, *pins, size_gb=SIZE_GB)
