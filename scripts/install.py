"""Installs the given pin files and samerun into .venv, unless that has been done already.

It uses only the standard library, and takes a lock, so that several `make`s can start together.
"""

import fcntl
import hashlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PIP = [str(VENV / "bin" / "python"), "-m", "pip", "install", "--disable-pip-version-check"]


def run(*command: str) -> None:
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit("Set-up failed (see above). Mend the cause and run make again: it carries on.")


def install(file: str, *arguments: str) -> None:
    stamp = VENV / f".installed-{Path(file).name}"
    digest = hashlib.sha256((ROOT / file).read_bytes()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        run(*PIP, "--no-deps", *arguments)
        stamp.write_text(digest)


def main() -> None:
    with (ROOT / ".venv.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (VENV / "bin" / "pip").exists():
            if sys.version_info < (3, 11):  # noqa: UP036 - any Python may run this script
                sys.exit("samerun needs Python 3.11 or newer. Try: make PYTHON=python3.11 ...")
            run(sys.executable, "-m", "venv", str(VENV))
        for pins in sys.argv[1:]:
            install(pins, "--requirement", pins)
        install("pyproject.toml", "--editable", ".")


if __name__ == "__main__":
    main()
