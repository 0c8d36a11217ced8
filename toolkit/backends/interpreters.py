"""Finds an installed CPython of a given version."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path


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
