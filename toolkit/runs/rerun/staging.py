"""Lays out the code, files and packages that a rerun needs. The user's tree is only read."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...backends.environments import Environment
from ...backends.oneflow_env import BUILD_PINS
from ...core.errors import InputError, SamerunError
from ...provenance import machine
from ...provenance.capture import PROVENANCE_FILE, SOURCE_FILE
from ...provenance.handover import Handover
from ...provenance.snapshot import inside, unpack
from ...provenance.sources import OWN, own_folder
from ...provenance.user_files import digest
from ...tracking.stored import StoredRun

log = logging.getLogger(__name__)
# No run is seen to open these. They are linked where they lie beside what it was seen to use.
_READ_NATIVELY = (".arrow", ".gguf", ".h5", ".hdf5", ".model", ".onnx", ".parquet", ".safetensors")
_PIN = re.compile(r"[a-z0-9][a-z0-9-]*==[0-9][A-Za-z0-9.+!_]*")


@dataclass(frozen=True)
class StagedRun:
    code: Path  # the folder with samerun's packages
    working_folder: Path
    handover: Handover
    data: Sequence[Path] = ()  # the files to which the mirror has links


def require_reproducible(run: StoredRun) -> None:
    recipe = str(run.result.get("recipe"))
    if recipe == "reproduce":
        raise InputError(f"Run {run.id} is a reproduction. Give {run.result['before_run_id']}.")
    if not (run.provenance and run.source):
        raise InputError(
            f"Run {run.id} has no {PROVENANCE_FILE} or {SOURCE_FILE}, so its code is unknown. "
            "Run its command again, and give both runs to `samerun diff`."
        )
    if run.result.get("status") == "KILLED":
        raise InputError(f"Run {run.id} was stopped part way, so a whole rerun cannot equal it.")
    if not all(re.fullmatch(r"[a-z][a-z0-9_-]*", n) for n in (recipe, *run.provenance["settings"])):
        raise SamerunError(f"Run {run.id} names a recipe or an option that samerun never wrote.")


def foreign_origin(run: StoredRun) -> str | None:
    """Return "USER on HOST" if the run says that it is another user's or another host's."""
    origin = run.provenance["user"], run.provenance["host"]
    here = machine.user_name(), machine.host_name()
    return None if origin == here else f"{origin[0]!r} on {origin[1]!r}"


def find_files(run: StoredRun, caller: Path, current_code: bool) -> dict[str, Path]:
    """Find each file that is not to come from the snapshot, and check the inputs' digests."""
    found = {}
    for name, file in run.provenance["files"].items():
        if file["kind"] == "source" and not current_code:
            continue
        # As typed first, so that another clone or machine finds its own copy.
        places = list(dict.fromkeys([caller / name, Path(file["path"])]))
        present = [place for place in places if place.exists()]
        if file["kind"] == "interpreter":  # --rebuild-env may replace it; else the rerun says so
            found[name] = (present or places)[0]
        elif not present:
            remedy = (
                "leave --current-code out" if file["kind"] == "source" else "run from its folder"
            )
            raise InputError(
                f"The run needs {name}, which is not at {' or '.join(map(str, places))}. "
                f"Put it there, or {remedy}."
            )
        else:
            found[name] = (
                present[0] if file["kind"] == "source" else _unchanged(name, file, present)
            )
    return found


def _unchanged(name: str, file: Mapping[str, Any], present: list[Path]) -> Path:
    if same := next((place for place in present if digest(place) == file["sha256"]), None):
        return same
    log.info("The input %s has changed since the run. The rerun takes it as it is now", name)
    return present[0]


def set_stage(
    run: StoredRun, files: Mapping[str, Path], scratch: Path, caller: Path, current_code: bool
) -> StagedRun:
    located = {name: str(path) for name, path in files.items()}
    if current_code:
        return StagedRun(own_folder(), caller, Handover(str(caller), located))
    source, root, mirror = run.provenance["source"], scratch / "source", scratch / "mirror"
    # The code of a run that lists no `used` knows of no mirror, and wants its trees apart.
    is_mirrored = "used" in source
    trees = {
        label: _mirrored(mirror, folder) if is_mirrored else root / inside(label)
        for label, folder in source["folders"].items()
        if label != OWN
    }

    def place(key: str) -> Path:
        label, _, name = inside(key).partition("/")
        return trees.get(label, root / label) / inside(name)

    unpack({str(place(key).relative_to(scratch)): c for key, c in run.source.items()}, scratch)
    for name, file in run.provenance["files"].items():
        if file["kind"] == "source":
            located[name] = str(place(file["snapshot"]))
    # A model may open a file by a path relative to where the command was typed.
    typed_in = Path(run.provenance["folder"])
    working = _mirrored(mirror, str(typed_in))
    for label in () if is_mirrored else trees:
        if typed_in.is_relative_to(folder := source["folders"][label]):
            working = place(f"{label}/{typed_in.relative_to(folder)}/_").parent
    working.mkdir(parents=True, exist_ok=True)
    data = _link_data(run, files, mirror, caller)
    restored = {label: str(tree) for label, tree in trees.items()}
    handover = Handover(str(caller), located, restored, str(mirror), source.get("modules", {}))
    return StagedRun(root / OWN, working, handover, data)


def _mirrored(mirror: Path, path: str) -> Path:
    return mirror if path == "/" else mirror / inside(path.removeprefix("/"))


def _link_data(run: StoredRun, files: Mapping[str, Path], mirror: Path, caller: Path) -> list[Path]:
    """Link each file that the run read and did not store, and return where those are now."""
    typed_in, linked = Path(run.provenance["folder"]), []

    def places_of(path: Path) -> list[Path]:
        """The caller's own copy comes first, as for an input."""
        own = [caller / path.relative_to(typed_in)] if path.is_relative_to(typed_in) else []
        return [*own, path]

    found = {run.provenance["files"][name]["path"]: [path] for name, path in files.items()}
    found |= {path: places_of(Path(path)) for path in run.provenance.get("opened", ())}
    for folder in (Path("/", os.path.relpath(place, mirror)) for place, _, _ in os.walk(mirror)):
        for place in places_of(folder) if folder.is_relative_to(typed_in) else ():
            names = (file.name for file in place.glob("*") if file.suffix in _READ_NATIVELY)
            found = {str(folder / name): [place / name] for name in names} | found
    for original, places in found.items():
        link = _mirrored(mirror, os.path.normpath(original))
        # Only files: through a link to a folder, the rerun would write into the user's tree.
        if (now := next(filter(os.path.isfile, places), None)) and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(now.absolute())
            linked.append(now.absolute())
    return linked


def rebuild(provenance: Mapping[str, Any]) -> tuple[Path, dict[str, str]]:
    """Return the host's interpreter, and the settings that give workers theirs."""
    host = rebuilt_python(provenance, "recorded host")
    settings = {}
    for role, worker in provenance["workers"].items():
        if (option := f"{role}_python") in provenance["settings"]:
            is_own = worker["executable"] != provenance["executable"]
            settings[option] = str(rebuilt_python(worker, f"recorded {role}")) if is_own else "auto"
    return host, settings


def rebuilt_python(recorded: Mapping[str, Any], title: str) -> Path:
    """Build an environment of exactly these packages, or find it in the cache."""
    pins = [f"{n}=={version}" for n, version in recorded["packages"].items() if n != "samerun"]
    version = ".".join(recorded["python"].split(".")[:2])
    # These come from the store, and a line of requirements could also name a URL or an option.
    if odd := [pin for pin in (*pins, f"python=={version}") if not _PIN.fullmatch(pin)]:
        raise SamerunError(f"The {title} environment cannot be rebuilt: {odd[0]!r} is no version.")
    text = "".join(f"{pin}\n" for pin in pins)
    return Environment(
        "recorded", title, version, text, BUILD_PINS.read_text(), exact=True
    ).ensure()
