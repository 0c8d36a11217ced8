"""What two recordings suggest about their cause. It orders the search, and proves nothing."""

import importlib.metadata
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath

from ...core.errors import some
from ...runs.rerun.values import Difference
from .parting import Parting, differs
from .recording import Recording
from .start import THREAD_VARIABLES, Start

GENERATORS = ("torch_random", "numpy_random", "python_random")
_PINNED_ELSEWHERE = ("PYTHONHASHSEED", *THREAD_VARIABLES)
_UNSORTED_SET = re.compile(
    rb"^[^#]*(?<![\w.])(?<!sorted\()(?<!len\()"
    rb"((set|frozenset|hash)\(|\{[^{}:]+ for [^{}:]+\}|(?<=list\()\{[^{}:]+\})"
)
_CODE = (".py", ".sh", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin")


def unequal_generators(parting: Parting) -> list[str]:
    ours, theirs = (row.get("forward_random") or row.get("random", {}) for row in parting.rows)
    return [name for name in GENERATORS if differs(ours, theirs, name)]


def has_fixed_hash_seed(first: Start, second: Start) -> bool:
    seeds = {start.variables.get("PYTHONHASHSEED") for start in (first, second)}
    return len(seeds) == 1 and seeds.isdisjoint({None, "", "random"})


def with_hash_seed(start: Start, seed: int) -> Start:
    """Choose the seed that chance would, so that it can be tried again."""
    if has_fixed_hash_seed(start, start):
        return start
    return replace(start, variables={**start.variables, "PYTHONHASHSEED": str(seed)})


def lines_with_sets(start: Start) -> list[str]:
    """No event tells of a set's use, so look for one in the text."""
    return [
        f"{name}:{number}"
        for name, text in start.sources.items()
        for number, line in enumerate(text.splitlines() if name.endswith(".py") else (), 1)
        if _UNSORTED_SET.search(line)
    ]


def changed_in_place(
    first: Recording, second: Recording, parting: Parting, changes: Sequence[Difference]
) -> dict[str, str]:
    """Return the recorded changes that a rerun cannot take back, in words, by cause."""
    found = {}
    if files := [change.name for change in changes if change.kind == "data"]:
        found["data"] = f"The runs read different data: {some(files)}."
    if packages := list(_imported_packages(second, changes)):
        found["packages"] = f"The script imports other versions: {some(packages)}."
    for name, ours in first.facts.listings.items():
        theirs = second.facts.listings.get(name, ours)
        if ours["names"] != theirs["names"] and name not in first.facts.outputs:
            found.setdefault("data", f"The folder {name} holds other files.")
        elif ours["order"] != theirs["order"]:
            found["file_order"] = f"{name} is listed in another order, at {theirs['source']}."
    if differs(*parting.rows, "threads"):
        counts = ", then ".join(str(row["threads"]) for row in parting.rows)
        found["threads"] = f"PyTorch's number of threads is {counts}."
    return found


def _imported_packages(run: Recording, changes: Sequence[Difference]) -> Iterable[str]:
    imported = {name.lower() for name in run.facts.imported}
    for change in (change for change in changes if change.kind == "packages"):
        name = change.name.removeprefix("script: ")
        installed = importlib.metadata.distributions(name=name, path=run.facts.import_path)
        files = (file for package in installed for file in package.files or ())
        modules = {re.split(r"[./]", str(file))[0].lower() for file in files}
        if name == "python" or not imported or imported & {name.replace("-", "_"), *modules}:
            yield f"{name} {change.before or 'absent'}, then {change.after or 'absent'}"


def facets(first: Start, second: Start) -> dict[str, Start]:
    """Return, for each way in which the starts differ, the first with that made like the second."""
    made = {
        name: equalised(first, second, [name]) for name in ("code", "command", "program", "folder")
    }
    return {name: start for name, start in made.items() if start != first}


def equalised(first: Start, second: Start, names: Iterable[str]) -> Start:
    for name in names:
        if name == "code":  # a module that only one run imported is the same module for the other
            shared = first.sources.keys() & second.sources.keys()
            if any(first.sources[file] != second.sources[file] for file in shared):
                first = replace(first, sources={**first.sources, **second.sources})
        elif name == "command":
            told = {n: v for n, v in second.variables.items() if n not in _PINNED_ELSEWHERE}
            if first.command[1:] != second.command[1:] or _changed_variables(first, second):
                command = (first.command[0], *second.command[1:])
                sources = {**second.sources, **first.sources}
                first = replace(first, command=command, sources=sources)
                first = replace(first, variables={**first.variables, **told})
        elif name == "program" and first.program != second.program:
            command = (second.command[0], *first.command[1:])
            first = replace(first, program=second.program, command=command)
        elif name == "folder":
            first = replace(first, folder=second.folder)
    return first


def _changed_variables(first: Start, second: Start) -> list[str]:
    shared = (n for n in first.variables if n in second.variables and n not in _PINNED_ELSEWHERE)
    return [name for name in shared if first.variables[name] != second.variables[name]]


def named_facet(
    name: str, first: Start, second: Start, parting: Parting, in_place: dict[str, str]
) -> tuple[str, str]:
    """Return the cause that a facet which matters stands for, and the evidence."""
    if name == "code":
        files = [f for f, text in first.sources.items() if second.sources.get(f, text) != text]
        is_data = parting.phase == "data" and not any(PurePath(f).suffix in _CODE for f in files)
        return "data" if is_data else "code", f"The change to {some(files)} does it."
    if name == "program":
        return "packages", in_place.get(
            "packages"
        ) or f"It ran in {first.program}, then {second.program}."
    if "data" in in_place and (name == "folder" or parting.phase == "data"):
        return "data", in_place["data"]
    if name == "folder":
        return "unknown", f"Something in {first.folder} is not as in {second.folder}."
    words = [
        [w for w in a.command[1:] if w not in b.command]
        for a, b in ((first, second), (second, first))
    ]
    for variable in _changed_variables(first, second):
        for side, start in zip(words, (first, second), strict=True):
            side += [] if (value := start.variables[variable]) is None else [f"{variable}={value}"]
    told = ", then ".join(" ".join(side)[:200] or "nothing" for side in words)
    return "code", f"The command differs: {told}."
