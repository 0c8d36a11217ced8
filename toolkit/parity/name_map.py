"""Rules that turn the reference's dotted names into the candidate's, and their YAML file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..core.errors import InputError
from ..core.yaml_file import compose, flat_entries

MAX_BYTES = 1024 * 1024
MAX_PATTERNS = 200  # each is tried at each part of each name
_LISTS = ("only_in_reference", "only_in_candidate", "transposed")


@dataclass(frozen=True)
class NameMap:
    """A rule renames whole parts at the start of a name, or anywhere if it begins with a dot.

    `*` stands for the rest of one part. The longest rule wins, and no part is renamed twice.
    With `backwards`, the rules were written with the candidate as the reference.
    """

    rules: dict[str, str] = field(default_factory=dict)
    only_in_reference: tuple[str, ...] = ()
    only_in_candidate: tuple[str, ...] = ()
    transposed: tuple[str, ...] = ()
    backwards: bool = False

    def rename(self, name: str) -> str:
        parts, renamed, at = _parts(name), _parts(self.rules.get("", "")), 0
        while at < len(parts):
            length, replacement = self._longest(parts, at)
            renamed += replacement
            at += length
        return ".".join(renamed)

    def entries(self) -> dict[str, str | list[str]]:
        """Return what its file would hold."""
        lists = {name: list(getattr(self, name)) for name in _LISTS if getattr(self, name)}
        return {**self.rules, **lists}

    def unused(self, names: Iterable[str]) -> list[str]:
        """Return the rules that fit none of these names."""
        split = [_parts(name) for name in names]
        starts = {".".join(parts[:end]) for parts in split for end in range(len(parts) + 1)}
        return [
            rule
            for rule in self.rules
            if rule not in starts
            and not (rule in self._patterns and any(_fits(rule, parts) for parts in split))
        ]

    @cached_property
    def _patterns(self) -> list[str]:
        return [rule for rule in self.rules if _is_pattern(rule)]

    def _longest(self, parts: list[str], at: int) -> tuple[int, list[str]]:
        """Return how many parts the best rule takes here, and what it makes of them."""
        starts = (".".join(parts[:end]) for end in range(1, len(parts) + 1) if at == 0)
        rules = [*(start for start in starts if start in self.rules), *self._patterns]
        found = {r: stars for r in rules if (stars := _match(r, parts, at)) is not None}
        if not found:
            return 1, [parts[at]]
        best = max(found, key=lambda rule: (len(_parts(rule)), -len(found[rule]), rule[0] != "."))
        first, *pieces = self.rules[best].split("*")
        text = first + "".join(map(str.__add__, found[best], pieces))
        return len(_parts(best)), _parts(text)


def covers(patterns: Iterable[str], name: str) -> bool:
    """Say whether any of these, read as the left side of a rule, fits the name."""
    return any(_fits(pattern, _parts(name)) for pattern in patterns)


def _parts(name: str) -> list[str]:
    return [part for part in name.split(".") if part]


def _is_pattern(rule: str) -> bool:
    return rule.startswith(".") or "*" in rule


def _fits(rule: str, parts: list[str]) -> bool:
    return any(_match(rule, parts, at) is not None for at in range(len(parts)))


def _match(rule: str, parts: Sequence[str], at: int) -> list[str] | None:
    """Return what each `*` stands for, or None if the rule does not fit at this part."""
    wanted, stars = _parts(rule), []
    if (at and not rule.startswith(".")) or at + len(wanted) > len(parts):
        return None
    for pattern, part in zip(wanted, parts[at:], strict=False):
        before, star, after = pattern.partition("*")
        if star and len(part) >= len(pattern) and part.startswith(before) and part.endswith(after):
            stars.append(part[len(before) : len(part) - len(after)])
        elif pattern != part:
            return None
    return stars


def read_name_map(path: Path) -> NameMap:
    root = compose(path, "--name-map", MAX_BYTES)
    return _checked(flat_entries(path, root, "reference.name: candidate.name") if root else [])


def name_map_of(entries: Mapping[str, str | Sequence[str]]) -> NameMap:
    """Make a name map from a dict with the content of its file."""
    return _checked(
        ("The name map", key, [value] if isinstance(value, str) else list(value))
        for key, value in entries.items()
    )


def _checked(entries: Iterable[tuple[str, str, list[str]]]) -> NameMap:
    rules: dict[str, str] = {}
    lists: dict[str, tuple[str, ...]] = {}
    patterns = 0
    for place, key, values in entries:
        left, names = key.rstrip("."), [value.strip().rstrip(".") for value in values]
        keyword = left.lower().replace("-", "_")
        if left in rules or keyword in lists:
            raise InputError(f"{place}: {key} is given twice.")
        if any(part.count("*") > 1 for name in (left, *names) for part in _parts(name)):
            raise InputError(f"{place}: a part of a name may hold one `*`.")
        patterns += len(names) if keyword in _LISTS else _is_pattern(left)
        if patterns > MAX_PATTERNS:
            raise InputError(f"{place}: the limit is {MAX_PATTERNS} patterns and listed names.")
        if keyword in _LISTS:
            if not all(names):
                raise InputError(f"{place}: {key} holds an empty name.")
            lists[keyword] = tuple(names)
        elif len(names) != 1:
            raise InputError(f"{place}: {key} takes one name. Only {', '.join(_LISTS)} take lists.")
        elif left.count("*") != names[0].count("*"):
            raise InputError(f"{place}: both sides of a rule need the same number of `*`.")
        else:
            rules[left] = names[0]
    only_in_reference, only_in_candidate, transposed = (lists.get(name, ()) for name in _LISTS)
    return NameMap(rules, only_in_reference, only_in_candidate, transposed)
