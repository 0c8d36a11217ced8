"""Builds Python environments in the cache: keyed by their pins, locked, and never half made."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import filelock

from ..core.errors import SamerunError
from .interpreters import find_python

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Environment:
    prefix: str  # of its folder's name
    title: str
    python_version: str
    pins: str
    build_pins: str  # constraints for packages that have no wheel
    size_gb: int = 6
    exact: bool = False  # install the pins and nothing that they ask for

    @property
    def folder(self) -> Path:
        """Where it is, or will be."""
        import platformdirs  # late, as uv is: `make gpu-test` runs without either

        cache = os.environ.get("SAMERUN_CACHE_DIR") or platformdirs.user_cache_dir("samerun")
        lines = (self.pins + self.build_pins).splitlines()
        text = "\n".join([self.python_version, *(x for x in lines if not x.startswith("#"))])
        key = hashlib.sha256(text.encode()).hexdigest()[:12]
        return Path(cache).expanduser().absolute() / f"{self.prefix}-{key}"

    @property
    def python_remedy(self) -> str:
        version = self.python_version
        return (
            f"Install Python {version} (`pyenv install {version}`, `conda create -n "
            f"py{version.replace('.', '')} python={version}` or `uv python install {version}`)."
        )

    def built_python(self) -> Path | None:
        """Return its interpreter, unless it is unbuilt or its base Python is gone."""
        python = self.folder / "bin" / "python"
        return python if python.exists() else None

    def ensure(self) -> Path:
        """Return its interpreter, building it if need be."""
        if python := self.built_python():
            return python
        target = self.folder
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                held = (lock := filelock.FileLock(f"{target}.lock")).acquire(blocking=False)
            except filelock.Timeout:
                log.info("Waiting for another process to build the %s environment", self.title)
                held = lock.acquire()
            with held:
                if not self.built_python():
                    self._build(target)
        except OSError as error:
            raise SamerunError(
                f"Cannot build the {self.title} environment in {target.parent}: {error.strerror}. "
                f"Set SAMERUN_CACHE_DIR to a writable folder with {self.size_gb} GB free."
            ) from error
        return target / "bin" / "python"

    def _build(self, target: Path) -> None:
        size = f"about {self.size_gb} GB"
        log.info("Building the %s environment, once (%s), in %s", self.title, size, target)
        partial = target.with_name(f"{target.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)  # left by a build that was killed
        partial.mkdir()
        try:
            # Given only a version, uv uses a Python of its own, and downloads it if it has none.
            base = str(find_python(self.python_version) or self.python_version)
            create = ["venv", "--quiet", "--relocatable", "--allow-existing", "--python", base, "."]
            self._uv(create, partial, f"get Python {self.python_version}", self.python_remedy)
            (partial / "pins.txt").write_text(self.pins)
            (partial / "build-pins.txt").write_text(self.build_pins)
            install = ["pip", "install", "--python", "bin/python", "--compile-bytecode"]
            install += ["--build-constraints", "build-pins.txt", "--requirements", "pins.txt"]
            remedy = (
                f"Check the network and that {self.size_gb} GB are free. Set UV_DEFAULT_INDEX to "
                "use a package mirror, or SAMERUN_CACHE_DIR to build elsewhere."
            )
            self._uv(
                [*install, "--no-deps"] if self.exact else install,
                partial,
                "install the packages",
                remedy,
            )
            shutil.rmtree(target, ignore_errors=True)
            partial.rename(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _uv(self, arguments: list[str], cwd: Path, purpose: str, remedy: str) -> None:
        """Run uv with its progress on standard error."""
        from uv import find_uv_bin

        command = [find_uv_bin(), *arguments]
        if subprocess.run(
            command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=sys.__stderr__
        ).returncode:
            raise SamerunError(
                f"The {self.title} environment was not built: uv could not {purpose} (see above). "
                f"{remedy}"
            )
