"""The options of every recipe that holds a candidate against a reference."""

from functools import partial

import click

from recipes.options.common import F, setting, with_options
from recipes.options.types import FiniteRange, OrAuto
from toolkit.backends.registry import BACKENDS
from toolkit.core import defaults


class _Backends(click.Choice[str]):
    """Those that are in the registry when the command is parsed."""

    def __init__(self) -> None:
        self.choices, self.case_sensitive = BACKENDS.keys(), True  # type: ignore[assignment]


def side_options(command: F) -> F:
    backend = partial(setting, type=_Backends())
    python = partial(setting, type=OrAuto(click.STRING), metavar="PYTHON|auto", default="auto")
    options = [
        backend("--reference", default=defaults.REFERENCE, help="The side that is trusted."),
        backend("--candidate", default=defaults.CANDIDATE, help="The side that is tested."),
        python("--reference-python", help="The reference's interpreter, or its environment."),
        python("--candidate-python", help="The candidate's. auto is the backend's own."),
    ]
    return with_options(options, command)


def timing_options(command: F) -> F:
    options = [
        setting(
            "--margin",
            type=FiniteRange(0, 1, max_open=True),
            metavar="FRACTION",
            default=defaults.MARGIN,
            help="Times closer than this are equivalent.",
        ),
        setting(
            "--allocator",
            type=click.Choice(["auto", "steady", "system"]),
            default="auto",
            help="steady times with malloc keeping freed memory, which takes out the chance "
            "cost of page faults. system leaves malloc as in a plain script. auto is steady with "
            "glibc.",
        ),
    ]
    return with_options(options, command)
