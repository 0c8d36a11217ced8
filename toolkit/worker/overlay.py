"""Makes a worker take a commit's files wherever it would take those of the working tree."""

import filecmp
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import machinery
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from ..core.errors import InputError

OVERLAY_VARIABLE = "SAMERUN_OVERLAY"
_INSTALLED = {"site-packages", "dist-packages"}
_NEVER_MOVED = Path(os.__file__).resolve().parent, Path(__file__).resolve().parents[1]
_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
)


@dataclass(frozen=True)
class Taken:
    """Of a commit. `installed` are its packages of which an installed copy was imported."""

    files: list[str]
    installed: list[str]


@dataclass
class Overlay:
    """`folder` holds the commit's files. `roots` are where the working tree's may be met."""

    folder: Path
    roots: Sequence[Path]
    _opened: set[Path] = field(default_factory=set)

    def install(self) -> None:
        sys.path_hooks.insert(0, self._finder_in)
        sys.path_importer_cache.clear()
        sys.meta_path.insert(0, self)
        (here := self.moved(Path.cwd())).mkdir(parents=True, exist_ok=True)
        os.chdir(here)
        sys.addaudithook(self._audit)

    def moved(self, path: Path) -> Path:
        real = path.resolve()
        is_kept = any(map(real.is_relative_to, (self.folder, *_NEVER_MOVED)))
        for root in () if is_kept or _INSTALLED & {*real.parts} else self.roots:
            if real.is_relative_to(root):
                return self.folder / real.relative_to(root)
        return path

    def taken(self) -> Taken:
        files = (str(path.relative_to(self.folder)) for path in self._opened if path.is_file())
        installed = [
            name
            for name, module in list(sys.modules.items())
            if "." not in name
            and any((self.folder / top / name / "__init__.py").exists() for top in ("", "src"))
            and _INSTALLED & {*Path(getattr(module, "__file__", None) or "").parts}
        ]
        return Taken(sorted(files), installed)

    def _finder_in(self, entry: str) -> machinery.FileFinder:
        if (place := self.moved(Path(entry))) == Path(entry):
            raise ImportError  # which leaves it to Python's own hooks
        return machinery.FileFinder(str(place), *_LOADERS)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """An editable install may name its files itself, and not by a folder on the path."""
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if not (spec and spec.has_location and spec.origin) or "site-packages" in spec.origin:
            return spec
        if (place := self.moved(Path(spec.origin))) == Path(spec.origin):
            return spec
        if not place.exists():
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec_from_file_location(name, place)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        name = args[0] if event == "open" else args[1] if event == "import" else None
        if not isinstance(name, (str, Path)) or "site-packages" in str(name):
            return
        if (path := Path(name).absolute()).is_relative_to(self.folder):
            self._opened.add(path)
        elif path not in self._opened and (own := self.moved(path)) != path and own.is_file():
            self._opened.add(path)  # while the comparison opens it
            try:
                is_same = not path.is_file() or own.samefile(path) or filecmp.cmp(own, path, False)
            finally:
                self._opened.discard(path)
            if not is_same:
                raise InputError(
                    f"The model opens {path} by its absolute path, so the commit's code would "
                    "read today's file. Open it relative to __file__ or to the working folder."
                )


def overlay_variables(folder: Path, roots: Sequence[Path]) -> dict[str, str]:
    return {OVERLAY_VARIABLE: json.dumps(list(map(str, [folder, *roots])))}


def use_overlay() -> None:
    if text := os.environ.get(OVERLAY_VARIABLE):
        folder, *roots = map(Path, json.loads(text))
        Overlay(folder, roots).install()


def current_overlay() -> Overlay | None:
    return next((finder for finder in sys.meta_path if isinstance(finder, Overlay)), None)
