"""Makes a rerun import the stored modules, wherever the originals are installed now."""

# This may be loaded in a user's own interpreter, as usage.py is.
# ruff: noqa: PTH118, PTH120

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location


def prefer_restored(modules: Mapping[str, Sequence[str]], mirror: str) -> None:
    """`modules` is a run's `source.modules`, and /a/b.py has been restored at `mirror`/a/b.py."""
    others = [finder for finder in sys.meta_path if not isinstance(finder, _RestoredFinder)]
    sys.meta_path[:] = [_RestoredFinder(modules, mirror), *others] if modules else others


class _RestoredFinder:
    def __init__(self, modules: Mapping[str, Sequence[str]], mirror: str) -> None:
        self._modules, self._mirror = modules, mirror

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        restored = (self._mirror + place for place in self._modules.get(name, ()))
        places = sorted(filter(os.path.exists, restored), key=self._rank)
        for place in places:
            if os.path.isfile(place):
                return spec_from_file_location(name, place)
            if os.path.isfile(init := os.path.join(place, "__init__.py")):
                return spec_from_file_location(name, init, submodule_search_locations=[place])
        if not places:
            return None
        # A namespace package, which may have further parts among the installed ones.
        found, spec = PathFinder.find_spec(name, path), ModuleSpec(name, None, is_package=True)
        others = found.submodule_search_locations if found else None
        spec.submodule_search_locations = [*places, *(others or ())]
        return spec

    def _rank(self, place: str) -> int:
        """Two sides may each have a module of one name. This process's is first on its path."""
        folder = os.path.dirname(place)
        entries = map(os.path.abspath, sys.path)
        ranks = (at for at, entry in enumerate(entries) if folder in (entry, self._mirror + entry))
        return next(ranks, len(sys.path))
