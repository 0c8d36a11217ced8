"""What changed between two runs in code, config, packages, hardware and data."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...tracking.stored import StoredRun
from .file_changes import file_changes
from .values import Difference


def changes(before: StoredRun, after: StoredRun) -> list[Difference]:
    """Compare what both have recorded. Of a run without provenance, that is only the config."""
    files = (item for run in (before, after) for item in run.provenance.get("files", {}).items())
    names = {file["path"]: name for name, file in files}
    configs = _config(before, names), _config(after, names)
    found = list(_changed("config", *configs, shared_only=True))
    if not (before.provenance and after.provenance):
        return found
    ours, theirs = before.provenance, after.provenance
    of_files = file_changes(before, after)
    return [
        *(change for change in of_files if change.kind == "code"),
        *_changed("code", _commits(ours), _commits(theirs), shared_only=True),
        *found,
        *_changed("config", _flat(ours["variables"], "$"), _flat(theirs["variables"], "$")),
        *_changed("config", _numerics(ours), _numerics(theirs), shared_only=True),
        *_changed("data", _inputs(ours), _inputs(theirs)),
        *(change for change in of_files if change.kind == "data"),
        *_changed("data", _data_set(before), _data_set(after), shared_only=True),
        *_packages(ours, theirs),
        *_changed("hardware", ours["hardware"], theirs["hardware"], shared_only=True),
    ]


def _changed(
    kind: str, ours: Mapping[str, Any], theirs: Mapping[str, Any], shared_only: bool = False
) -> Iterator[Difference]:
    for name in {**ours, **theirs}:
        is_shared = name in ours and name in theirs
        if ours.get(name) != theirs.get(name) and (is_shared or not shared_only):
            yield Difference(kind, name, ours.get(name), theirs.get(name))


def _flat(value: Any, prefix: str = "") -> dict[str, Any]:
    """Give each leaf its dotted name. A list of plain values is a leaf."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {prefix.rstrip("."): value}
    return {k: v for name in value for k, v in _flat(value[name], f"{prefix}{name}.").items()}


def _config(run: StoredRun, names: Mapping[str, str]) -> dict[str, Any]:
    """Return the resolved options. A file goes by the name that was typed, not where it lay."""
    mirror = run.provenance.get("source", {}).get("mirror") or ""

    def as_typed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(as_typed, value))
        return names.get(value.removeprefix(mirror), value) if isinstance(value, str) else value

    config = run.result.get("config") or {}
    flat = {name: as_typed(value) for name, value in _flat(config).items()}
    # An option that is a file in one run and None in the other must still be a key of both.
    outer = {name: "given" for name, value in config.items() if isinstance(value, dict)}
    if device := recorded_device(run):  # a sweep has one for each model
        flat |= {name: device for name in ("device", *flat) if name.split(".")[-1] == "device"}
    return {"recipe": run.result.get("recipe"), **outer, **flat}


def recorded_device(run: StoredRun) -> str | None:
    """Return what --device came to. A sweep's result does not say, but its workers do."""
    if device := run.result.get("device"):
        return str(device["name"])
    models = (run.result.get("config") or {}).get("models") or [{}]
    workers = run.provenance.get("workers", {})
    shared = [w for role, w in workers.items() if not models[0].get(f"{role}_device")]
    if not (models[0] and shared):
        return None
    return "cuda" if any(worker["gpu"] for worker in shared) else "cpu"


def _commits(provenance: Mapping[str, Any]) -> dict[str, Any]:
    checkouts = provenance["source"]["git"]
    return {f"{label}: commit": checkout["commit"] for label, checkout in checkouts.items()}


def _numerics(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Return each worker's settings, less the threads, which are an option."""
    found = _flat({role: worker["numerics"] for role, worker in provenance["workers"].items()})
    return {name: value for name, value in found.items() if not name.endswith(".threads")}


def _inputs(provenance: Mapping[str, Any]) -> dict[str, Any]:
    return {name: f["sha256"] for name, f in provenance["files"].items() if f["kind"] == "input"}


def _data_set(run: StoredRun) -> dict[str, Any]:
    """A recipe whose host reads a data set, as through a file of labels, hashes that itself."""
    return {"data_sha256": digest} if (digest := run.result.get("data_sha256")) else {}


def _packages(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Iterator[Difference]:
    def listing(environment: Mapping[str, Any]) -> dict[str, str]:
        # samerun's own code is in the snapshot, installed or not.
        others = {n: version for n, version in environment["packages"].items() if n != "samerun"}
        return {"python": environment["python"], **others}

    yield from _changed("packages", {"image": ours["image"]}, {"image": theirs["image"]})
    host = list(_changed("packages", listing(ours), listing(theirs)))
    yield from host
    for role in (role for role in ours["workers"] if role in theirs["workers"]):
        sides = listing(ours["workers"][role]), listing(theirs["workers"][role])
        for change in _changed("packages", *sides):
            if change not in host:  # a worker may run in the host's environment
                yield Difference("packages", f"{role}: {change.name}", change.before, change.after)
