"""A scratch view of the file system as a script found it, in which it can write without harm.

/a/b lies at ROOT/a/b. The folders that lead to its sources and outputs are real, its sources are
copies, what it made is missing, and all else is a link to the original.
"""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .start import Start
from .watcher.files import kept_name

_ABSOLUTE = re.compile(r"(?<![\w./~$})-])/[^\s'\":,;=|&<>]+")


class Mirror:
    def __init__(self, root: Path, start: Start, copied: Iterable[Path] = ()) -> None:
        """`copied` are further files that the script must not change, such as the store."""
        self.root = str(root)
        outputs = {Path(start.path(name)): output for name, output in start.outputs.items()}
        sources = {Path(start.path(name)): content for name, content in start.sources.items()}
        self._missing = {path for path, output in outputs.items() if not output.existed}
        copies = {path: path for path in copied}
        folders = {Path(start.folder)}
        for path, output in outputs.items():
            kept = start.kept and start.kept / kept_name(str(path))
            if output.existed and kept and os.path.lexists(kept):
                copies[path] = kept
            elif output.existed and output.is_folder:
                folders.add(path)
            elif output.existed:
                copies[path] = path
        own = {*sources, *copies, *folders, *self._missing}
        parents = {parent for path in own for parent in path.parents}
        self._own = own | parents
        whole = {path for path, origin in copies.items() if os.path.isdir(origin)}
        for folder in sorted(folders | parents):
            if (self._missing | whole).isdisjoint([folder, *folder.parents]):
                self._link_entries(folder)
        for path, origin in sorted(copies.items()):
            with suppress(FileNotFoundError, FileExistsError):
                copy = shutil.copytree if path in whole else shutil.copy2
                copy(origin, self.of(path))
        for path, content in sources.items():
            self.of(path).parent.mkdir(parents=True, exist_ok=True)
            self.of(path).unlink(missing_ok=True)
            self.of(path).write_bytes(content)
            self.of(path).chmod(0o755)  # it may be the command

    def of(self, path: Path) -> Path:
        return Path(self.root + str(path))

    def redirect(self, text: str) -> str:
        """Point the absolute paths in a command's word at the mirror, where it has its own."""
        head, equals, tail = text.partition("=")
        if self._has(text):
            return self.root + text
        if equals and self._has(tail):
            return f"{head}={self.root}{tail}"
        return _ABSOLUTE.sub(lambda m: self.root + m[0] if self._has(m[0]) else m[0], text)

    def _has(self, text: str) -> bool:
        if not text.startswith("/") or text.startswith("//") or text == "/":
            return False
        path = Path(os.path.realpath(text))
        return path in self._own or not self._missing.isdisjoint(path.parents)

    def _link_entries(self, folder: Path) -> None:
        self.of(folder).mkdir(parents=True, exist_ok=True)
        entries: list[Path] = []
        with suppress(OSError):  # it may be gone, or be closed to listing
            entries = list(folder.iterdir())
        for entry in entries:
            if entry not in self._own:
                leads_in = entry.is_symlink() and self._has(str(entry))
                self.of(entry).symlink_to(self.of(entry.resolve()) if leads_in else entry)
