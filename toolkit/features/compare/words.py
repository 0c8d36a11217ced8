"""The lines of a summary that need no config, and so serve a result on its own too."""

from collections.abc import Mapping, Sequence

import yaml

from ...parity.verdict import Parity, fault_line

_MAX_FAULTS = 10
_MAX_SENSITIVE = 5
_MAX_RULES = 24
NAMES_FILE = "name-map.yaml"


def verdict_lines(parity: Parity) -> list[str]:
    return [f"Parity     {parity.verdict}: {parity.reason}", *detail_lines(parity)]


def detail_lines(parity: Parity) -> list[str]:
    """Return the faults, unless the verdict's reason already gives the only one, and the stages."""
    faults = [fault_line(fault) for fault in parity.faults]
    if len(faults) > _MAX_FAULTS:
        faults[_MAX_FAULTS:] = [f"and {len(faults) - _MAX_FAULTS} more, in parity.faults"]
    lines = [f"Fault      {line}" for line in faults]
    if len(faults) == 1:
        lines = [f"Source     {source}"] if (source := parity.faults[0].source) else []
    stages = ", ".join(f"{s.name.replace('_', ' ')}: {s.verdict}" for s in parity.stages)
    labelled = {"Agreement": agreement_text(parity), "Sensitive": sensitive_text(parity)}
    labelled["Stages"] = stages
    return [*lines, *(f"{label:11}{text}" for label, text in labelled.items() if text)]


def agreement_text(parity: Parity) -> str:
    if not (found := parity.agreement) or parity.rule in ("float32", "float64"):
        return ""
    top1 = "" if found.top1 is None else f", the same top 1 in {found.top1:.1%}"
    return f"cosine {found.cosine:.5f}{top1}, error {found.error:.1e}, over {found.samples} samples"


def sensitive_text(parity: Parity) -> str:
    worst = parity.sensitive[:_MAX_SENSITIVE]
    return ", ".join(f"{one.layer or 'the model itself'} {one.error:.1e}" for one in worst)


def names_text(names: Mapping[str, str | list[str]]) -> str:
    return yaml.safe_dump(dict(names), sort_keys=False, allow_unicode=True)


def name_lines(names: Mapping[str, str | list[str]] | None) -> list[str]:
    if not names:
        return []
    rules = names_text(names).splitlines()
    if len(rules) > _MAX_RULES:
        rules[_MAX_RULES:] = [f"# and {len(rules) - _MAX_RULES} more lines, in inferred_names"]
    return ["Names      inferred as this name map:", *(f"             {rule}" for rule in rules)]


def note_lines(parity: Parity, caveats: Sequence[str]) -> list[str]:
    return [
        *(f"Untested   {text}" for text in parity.untested),
        *(f"Note       {t}" for t in caveats),
    ]
