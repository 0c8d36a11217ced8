"""What `run` is asked to do."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import InputError
from ...provenance.secrets import masked_command

RECIPE = "run"

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


@dataclass(frozen=True)
class ScriptConfig:
    command: str  # as it is shown and stored, without secrets
    twice: bool
    every: int
    search_budget: float
    words: tuple[str, ...] = field(repr=False)
    program: str = field(repr=False)  # where the first word was found
    assigned: dict[str, str] = field(repr=False)  # variables set before that word

    @property
    def title(self) -> str:
        words = shlex.split(self.command)
        return shlex.join([Path(words[0]).name, *words[1:]])[:200]


def script_config(
    typed: Sequence[str], folder: Path, twice: bool, every: int, search_budget: float
) -> ScriptConfig:
    """One word with spaces is a whole command line, as `mlflow run` passes it."""
    if len(typed) == 1 and not os.path.exists(folder / typed[0]):
        try:
            typed = shlex.split(typed[0])
        except ValueError as error:
            raise InputError(f"The command cannot be split into words: {error}.") from error
    # `env PYTHONPATH=src python ...` would shut the watcher out, so do its work here.
    words, assigned = list(typed), {}
    if words[:1] == ["env"] and words[1:] and _ASSIGNMENT.fullmatch(words[1]):
        del words[0]
    while words and (match := _ASSIGNMENT.fullmatch(words[0])):
        assigned[match[1]] = match[2]
        del words[0]
    if not words:
        raise InputError("Give the command, as in `samerun run -- python train.py`.")
    program = _find(words[0], folder, assigned.get("PATH"))
    shown = shlex.join(masked_command(typed))
    return ScriptConfig(shown, twice, every, search_budget, tuple(words), program, assigned)


def _find(word: str, folder: Path, path: str | None) -> str:
    if found := shutil.which(folder / word if "/" in word else word, path=path):
        return os.path.normpath(folder / found)
    remedy = f" Start it with `python {shlex.quote(word)}`." if word.endswith(".py") else ""
    raise InputError(f"There is no program {word!r} that can be run.{remedy}")
