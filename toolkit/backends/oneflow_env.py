"""Builds the OneFlow environment on first use: keyed by its pins, locked, and never half made."""

import hashlib
import logging
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import platformdirs
from uv import find_uv_bin

from toolkit.backends.interpreters import find_python
from toolkit.errors import SamerunError

log = logging.getLogger(__name__)

PYTHON_VERSION = "3.10"
PINS = Path(__file__).parent / "pins" / "oneflow.txt"
BUILD_PINS = PINS.with_name("oneflow-build.txt")
SIZE_GB = 4

PYTHON_REMEDY = (
    f"Install Python {PYTHON_VERSION} (`pyenv install {PYTHON_VERSION}`, "
    f"`conda create -n py310 python={PYTHON_VERSION}` or `uv python install {PYTHON_VERSION}`)."
)
_INSTALL_REMEDY = (
    f"Check the network and that {SIZE_GB} GB are free. Set UV_DEFAULT_INDEX to use a package "
    "mirror, or SAMERUN_CACHE_DIR to build elsewhere."
)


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


def folder() -> Path:
    """Return where the environment for the current pins is, or will be."""
    cache = os.environ.get("SAMERUN_CACHE_DIR") or platformdirs.user_cache_dir("samerun")
    lines = (PINS.read_text() + BUILD_PINS.read_text()).splitlines()
    pins = "\n".join([PYTHON_VERSION, *(line for line in lines if not line.startswith("#"))])
    key = hashlib.sha256(pins.encode()).hexdigest()[:12]
    return Path(cache).expanduser().absolute() / f"oneflow-{key}"


def built_python() -> Path | None:
    """Return the environment's interpreter, unless it is unbuilt or its base Python is gone."""
    python = folder() / "bin" / "python"
    return python if python.exists() else None


def ensure_python() -> Path:
    """Return the environment's interpreter, building the environment if need be."""
    if reason := unsupported_reason():
        raise SamerunError(reason)
    if python := built_python():
        return python
    target = folder()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(f"{target}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            log.info("Waiting for another process that is building the OneFlow environment")
            lock.acquire()
        try:
            if not built_python():
                _build(target)
        finally:
            lock.release()
    except OSError as error:
        raise SamerunError(
            f"Cannot build the OneFlow environment in {target.parent}: {error.strerror}. "
            f"Set SAMERUN_CACHE_DIR to a writable folder with {SIZE_GB} GB free."
        ) from error
    return target / "bin" / "python"


def _build(target: Path) -> None:
    log.info("Building the OneFlow environment, once (about %d GB), in %s", SIZE_GB, target)
    partial = target.with_name(f"{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # left by a build that was killed
    partial.mkdir()
    try:
        # Given only a version, uv uses a Python of its own, and downloads it if it has none.
        base = str(find_python(PYTHON_VERSION) or PYTHON_VERSION)
        create = ["venv", "--quiet", "--relocatable", "--allow-existing", "--python", base, "."]
        _uv(create, partial, f"get Python {PYTHON_VERSION}", PYTHON_REMEDY)
        # uv splits the value of --build-constraints at spaces, which the install path may hold.
        shutil.copy(BUILD_PINS, partial)
        install = ["pip", "install", "--python", "bin/python", "--compile-bytecode"]
        install += ["--build-constraints", BUILD_PINS.name, "--requirements", str(PINS)]
        _uv(install, partial, "install the packages", _INSTALL_REMEDY)
        shutil.rmtree(target, ignore_errors=True)
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _uv(arguments: list[str], cwd: Path, purpose: str, remedy: str) -> None:
    """Run uv with its progress on standard error."""
    command = [find_uv_bin(), *arguments]
    if subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=sys.__stderr__).returncode:
        raise SamerunError(
            f"The OneFlow environment was not built: uv could not {purpose} (see above). {remedy}"
        )
