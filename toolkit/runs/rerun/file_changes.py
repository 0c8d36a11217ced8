"""Which files changed between two runs: the stored source, and the data that was read."""

import difflib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from ...provenance.sources import OWN
from ...tracking.stored import StoredRun
from .values import Difference

NOT_READ = "not read"
_MAX_PATCH_LINES = 2000  # of one file


@dataclass(frozen=True)
class _File:
    """`key` and `content` are those in the snapshot. A file that was only read has neither."""

    path: str
    name: str  # from the run's folder, if it lies under that
    sha256: str | None
    key: str | None = None
    content: bytes | None = None
    is_used: bool = True
    is_masked: bool = False


def file_changes(before: StoredRun, after: StoredRun) -> list[Difference]:
    found = []
    for old, new in _pairs(_files(before), _files(after)):
        if old and new:
            change = _of_both(old, new)
        else:
            change = _of_one(old, new, before if new else after, after if new else before)
        found += [change] if change else []
    return sorted(found, key=lambda change: (change.name.startswith(f"{OWN}/"), change.name))


def is_whole(run: StoredRun) -> bool:
    """Say whether a file that the run does not list is one that it had no use for."""
    provenance = run.provenance
    is_cut = any(not group["files"] for group in provenance.get("unrecorded", ()))
    is_watched = provenance["source"].get("watched", False)
    return is_watched and not is_cut and run.result.get("status") == "FINISHED"


def _files(run: StoredRun) -> list[_File]:
    provenance, source = run.provenance, run.provenance["source"]
    used, masked = set(source.get("used", run.source)), set(source["masked"])

    def named(path: str) -> tuple[str, str]:
        return path, path.removeprefix(f"{provenance['folder'].rstrip('/')}/")

    opened = provenance.get("opened", {})
    files = [_File(*named(path), sha256) for path, sha256 in opened.items()]
    for key, content in run.source.items():
        label, _, relative = key.partition("/")
        path = str(PurePosixPath(source["folders"].get(label, label), relative))
        if path in opened:  # tracked by git, and read as data
            continue
        places = (f"{OWN}:{key}",) * 2 if label == OWN else named(path)
        sha256 = hashlib.sha256(content).hexdigest()
        files.append(_File(*places, sha256, key, content, key in used, key in masked))
    return files


def _pairs(ours: list[_File], theirs: list[_File]) -> Iterator[tuple[_File | None, _File | None]]:
    """Two clones have a file by one name. A tree's label may differ from run to run."""
    for attribute in ("name", "path", "key"):
        others = {getattr(file, attribute) or file: file for file in theirs}
        unpaired = []
        for file in ours:
            if other := others.pop(getattr(file, attribute), None):
                yield file, other
            else:
                unpaired.append(file)
        ours, theirs = unpaired, list(others.values())
    yield from ((file, None) for file in ours)
    yield from ((None, file) for file in theirs)


def _of_both(old: _File, new: _File) -> Difference | None:
    if old.sha256 == new.sha256 or not (old.sha256 and new.sha256):
        return None
    if old.key and new.key:
        patch = _patch(old.key, old.content, new.content)
        return Difference("code", old.key, old.sha256, new.sha256, patch=patch)
    if old.is_masked or new.is_masked:  # against the digest of an unmasked file
        return None
    return Difference("code" if old.key or new.key else "data", old.name, old.sha256, new.sha256)


def _of_one(
    old: _File | None, new: _File | None, lacking: StoredRun, having: StoredRun
) -> Difference | None:
    """A file that only one run lists may have been there for the other too."""
    file = old or new
    assert file is not None
    both_list_all = not any("used" in run.provenance["source"] for run in (lacking, having))
    is_own = file.path.startswith(f"{OWN}:")
    if not (is_own or both_list_all):
        if not (file.is_used and "used" in having.provenance["source"] and is_whole(lacking)):
            return None
        if file.path in {named["path"] for named in lacking.provenance["files"].values()}:
            return None
    if not file.key:
        first, second = ((side.sha256 or "read") if side else NOT_READ for side in (old, new))
        return Difference("data", file.name, first, second)
    patch = _patch(file.key, old.content if old else None, new.content if new else None)
    return Difference("code", file.key, old and old.sha256, new and new.sha256, patch=patch)


def _patch(name: str, old: bytes | None, new: bytes | None) -> str:
    texts = [(content or b"").decode(errors="replace").splitlines() for content in (old, new)]
    labels = [
        "/dev/null" if c is None else f"{side}/{name}" for side, c in (("a", old), ("b", new))
    ]
    lines = list(difflib.unified_diff(texts[0], texts[1], labels[0], labels[1], lineterm=""))
    if len(lines) > _MAX_PATCH_LINES:
        lines[_MAX_PATCH_LINES:] = [f"... and {len(lines) - _MAX_PATCH_LINES} more lines"]
    return "\n".join(lines) or f"{name}: only its line ends differ, or it is empty"
