"""Finds an installed CPython of a given version, and checks one that the user names."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ..core.errors import InputError
from ..core.files import Locate

MIN_VERSION = (3, 10)  # that worker code runs on
_PROBE = """
import sys
sys.path = [entry for entry in sys.path if entry]  # a worker does not see the working folder
import importlib.util
print("samerun", *sys.version_info[:2], *(n for n in sys.argv[1:] if importlib.util.find_spec(n)))
"""


def check_python(name: str, locate: Locate, role: str, framework: str) -> Path:
    """Return the interpreter that a path, an environment's folder or a command names."""
    option, path = f"--{role}-python", locate(name)
    if not path.exists() and (on_path := shutil.which(name)):
        path = Path(on_path)
    # Never resolved: a virtual environment's interpreter is a link to one without its packages.
    python = (path / "bin" / "python" if path.is_dir() else path).absolute()
    command = [str(python), "-c", _PROBE, "numpy", *dict.fromkeys([framework, "torch", "oneflow"])]
    try:
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except OSError as error:
        raise InputError(f"{option}: cannot run {python}: {error.strerror}.") from error
    except subprocess.TimeoutExpired:
        raise InputError(f"{option}: {python} did not answer within a minute.") from None
    words = answer.stdout.decode(errors="replace").rpartition("samerun ")[2].split()
    if answer.returncode or len(words) < 2 or not (words[0] + words[1]).isdecimal():
        raise InputError(f"{option}: {python} is not a working Python 3.")
    major, minor, *found = words
    if (int(major), int(minor)) < MIN_VERSION:
        raise InputError(f"{option}: {python} is Python {major}.{minor}. It must be 3.10 or newer.")
    if missing := [name for name in (framework, "numpy") if name not in found]:
        other = next((name for name in found if name != "numpy"), None)
        remedy = (
            f"For its {other}, add --{role} {other}" if other and framework in missing else None
        )
        raise InputError(f"{option}: {python} has no {missing[0]}. {remedy or 'Install it there'}.")
    return python


def find_python(version: str) -> Path | None:
    """Return a working CPython such as "3.10" from PATH, pyenv or conda, if there is one."""
    return next((path for path in _candidates(version) if _runs(path, version)), None)


def _candidates(version: str) -> Iterator[Path]:
    name = f"python{version}"
    if on_path := shutil.which(name):
        yield Path(on_path)
    # pyenv's shim fails unless its version is the active one, so look behind it.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/{version}*/bin/{name}"), reverse=True)
    conda_list = Path.home() / ".conda" / "environments.txt"
    if conda_list.is_file():
        for prefix in conda_list.read_text(errors="replace").splitlines():
            yield Path(prefix, "bin", name)


def _runs(path: Path, version: str) -> bool:
    probe = "import sys; print(sys.implementation.name, '%d.%d' % sys.version_info[:2])"
    try:
        answer = subprocess.run([path, "-I", "-c", probe], capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return answer.stdout.split() == [b"cpython", version.encode()]
