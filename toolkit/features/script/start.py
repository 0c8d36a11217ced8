"""All that a run of a script starts from, so that it can be started again."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...provenance import machine
from ...provenance.secrets import is_secret_name, masked
from ...provenance.snapshot import inside, masked_file
from ...runs.context import PID_VARIABLE
from ...tracking import OWN_VARIABLES
from ...tracking.stored import StoredRun
from .recording import Facts, Output, relative

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_RECORDED = (*machine.VARIABLES, *THREAD_VARIABLES, "PYTHONPATH")
_NOT_INHERITED = {PID_VARIABLE, "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", *OWN_VARIABLES}


@dataclass(frozen=True)
class Start:
    """A path under `folder` is relative to it, so that another folder can take its place."""

    command: tuple[str, ...]
    program: str
    folder: str
    variables: Mapping[str, str | None]  # None where it is not set
    sources: Mapping[str, bytes] = field(repr=False)
    import_roots: tuple[str, ...]
    outputs: Mapping[str, Output] = field(repr=False)
    kept: Path | None = None  # the folder with copies of the outputs from before the run

    def path(self, name: str) -> str:
        return os.path.normpath(Path(self.folder, name))


def users_environment() -> dict[str, str]:
    """Return ours, less what samerun and `mlflow run` have put there for themselves."""
    return {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}


def recorded_variables(environment: Mapping[str, str], read: list[str]) -> dict[str, str | None]:
    """Return those that can change numbers and those that the script read, less any secret."""
    values = {name: environment.get(name) for name in (*_RECORDED, *sorted(read))}
    return {
        name: value
        for name, value in values.items()
        if not (is_secret_name(name) or name.startswith("MLFLOW_"))
        and (value is None or masked(value) == value)
    }


def start_of(
    facts: Facts, sources: Mapping[Path, bytes], roots: Iterable[Path], kept: Path | None = None
) -> Start:
    def local(path: Path) -> str:
        return relative(os.path.realpath(path.parent).rstrip("/") + f"/{path.name}", facts.folder)

    made = {name for name, output in facts.outputs.items() if output.seen and not output.existed}
    found = {local(path): content for path, content in sources.items()}
    return Start(
        tuple(facts.command),
        facts.program,
        facts.folder,
        facts.variables,
        {name: content for name, content in found.items() if name not in made},
        tuple(relative(str(root), facts.folder) for root in roots),
        facts.outputs,
        kept,
    )


def stored_start(run: StoredRun, facts: Facts) -> Start:
    """A file in which a secret was replaced is taken from the disk, if it is otherwise the same."""
    source, sources = run.provenance["source"], {}
    for key in source["used"]:
        label, _, name = inside(key).partition("/")
        path = Path(source["folders"][label], name)
        sources[path] = run.source[key]
        if key in source["masked"]:
            with suppress(OSError):
                if masked_file(name, today := path.read_bytes()) == sources[path]:
                    sources[path] = today
    return start_of(facts, sources, map(Path, source["import_roots"]))
