"""What `profile-ops` is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path

from ...backends.config import Options, SidesConfig, checked_pythons
from ...backends.registry import BACKENDS, ROLES
from ...core import defaults
from ...core.errors import InputError
from ...core.files import Locate
from .calls import Case
from .catalogue import choose_operators
from .spec_file import read_spec


@dataclass(frozen=True)
class OpsConfig(SidesConfig):
    ops: tuple[str, ...]
    spec: Path | None
    time_budget_s: float | None  # None gives each timing `AUTO_BUDGET_S`
    case_timeout_s: float
    cases: list[list[Case]] = field(repr=False)  # by operator, its plainest first


def ops_config(options: Options, locate: Locate) -> OpsConfig:
    names, suites, spec = (options[name] for name in ("ops", "suite", "spec"))
    operators = choose_operators(names or (), suites or (() if names or spec else ("quick",)))
    cases = [list(operator.cases(options["seed"])) for operator in operators]
    if spec := spec and locate(spec).absolute():
        own = read_spec(spec, options["seed"])
        if twice := [c[0].op for c in own if c[0].suite != "spec" and c in cases]:
            raise InputError(f"{twice[0]} is named twice: by {spec}, and by --ops or --suite.")
        cases += own
    auto_timeout_s = options["timeout"]
    if not any(BACKENDS[options[role]].compiles for role in ROLES):
        auto_timeout_s = min(defaults.CASE_TIMEOUT_S, auto_timeout_s)
    return OpsConfig.of(
        options,
        **checked_pythons(options, locate),
        ops=tuple(dict.fromkeys(group[0].op for group in cases)),
        spec=spec,
        cases=cases,
        case_timeout_s=options["case_timeout"] or auto_timeout_s,
    )
