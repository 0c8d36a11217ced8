"""The options of every recipe that compares a candidate with a reference."""

from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from recipes.options.common import F, group, optional, setting
from recipes.options.types import FRACTION, TEXT, FiniteRange, Listed
from toolkit.backends.registry import BACKENDS
from toolkit.core import defaults
from toolkit.runs.context import RunContext


class _Backends(click.Choice[str]):
    """Those that are in the registry when the command is parsed."""

    def __init__(self) -> None:
        self.choices, self.case_sensitive = BACKENDS.keys(), True  # type: ignore[assignment]


def side_options(several: bool = False) -> Callable[[F], F]:
    """With `several`, the candidate is a list."""
    kind = Listed(_Backends(), drops_repeats=False) if several else _Backends()
    usage = f"--candidate {'|'.join(BACKENDS)}" if several else "--candidate"
    return group(
        setting("--reference", _Backends(), defaults.REFERENCE, "The side that is trusted."),
        setting(usage, kind, defaults.CANDIDATE, "The side that is tested."),
        optional("--reference-python PYTHON", TEXT, "auto", "Its interpreter, or its environment."),
        optional("--candidate-python PYTHON", TEXT, "auto", "The same. auto is the backend's own."),
    )


timing_options = group(
    setting("--margin FRACTION", FRACTION, defaults.MARGIN, "Closer times are equivalent."),
    setting(
        "--allocator",
        click.Choice(["auto", "steady", "system"]),
        "auto",
        "steady times with malloc keeping freed memory, which takes out the chance cost of page "
        "faults. system leaves malloc as in a plain script. auto is steady with glibc.",
    ),
)
precision_option = optional(
    "--precision FRACTION",
    FiniteRange(0.0001, 1, max_open=True),
    "auto",
    f"Time until the interval is within this of the ratio, for up to {defaults.PRECISE_BUDGET_S} s "
    "unless --time-budget is given. auto stops once the verdict is clear.",
)


def settle_budget(context: RunContext, options: dict[str, Any]) -> None:
    source = click.get_current_context().get_parameter_source("time_budget")
    if options["precision"] and source is ParameterSource.DEFAULT:
        options["time_budget"] = defaults.PRECISE_BUDGET_S
        context.settings["time_budget"] = str(defaults.PRECISE_BUDGET_S)
