"""`samerun profile-ops`."""

from functools import partial
from typing import Any

import click

from recipes.options.common import Recipe, RunOptions, locate_input, run_options, setting
from recipes.options.sides import side_options, timing_options
from recipes.options.types import FiniteRange, Listed, OrAuto
from toolkit.core.errors import InputError

_CASE_TIMEOUT_S = 20


def _list_catalogue(ctx: click.Context, _param: click.Parameter, wanted: bool) -> None:
    if wanted:
        from toolkit.features.ops.catalogue import SUITES

        lines = (
            f"{suite}: {', '.join(names)}" for suite, names in SUITES.items() if suite != "all"
        )
        click.echo("\n".join(click.wrap_text(line, 100, subsequent_indent="  ") for line in lines))
        ctx.exit()


@click.command("profile-ops", cls=Recipe)
@setting(
    "--ops",
    type=OrAuto(Listed(click.STRING), "none"),
    metavar="NAME,...|none",
    default="none",
    help="Operators of the catalogue, such as relu,median,Adagrad.",
)
@setting(
    "--suite",
    type=OrAuto(Listed(click.STRING)),
    metavar="NAME,...|auto",
    default="auto",
    help="Suites of the catalogue, or all. auto is quick, unless --ops or --spec is given.",
)
@setting(
    "--spec",
    type=OrAuto(click.STRING, "none"),
    metavar="FILE.yaml|none",
    default="none",
    help="Your own operators, shapes or values, dtypes and arguments.",
)
@click.option(
    "--list",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_catalogue,
    help="Show the suites and their operators, and exit.",
)
@side_options
@setting(
    "--time-budget",
    type=OrAuto(FiniteRange(0, 86_400)),
    metavar="SECONDS|auto",
    default="auto",
    help="For the timing phase. 0 leaves it out. auto grows with the number of operators.",
)
@timing_options
@setting(
    "--case-timeout",
    type=OrAuto(FiniteRange(0, min_open=True)),
    metavar="SECONDS|auto",
    default="auto",
    help=f"When a case has hung. auto is {_CASE_TIMEOUT_S}, or --timeout if a side compiles.",
)
@run_options
def profile_ops(**options: Any) -> None:
    """Check and time operators one by one on two backends, and show what of the API that covers.

    A crash or a hang is its case's result. --check passes only when every case is a `match`.
    """
    from toolkit.backends.config import checked_pythons
    from toolkit.backends.pool import default_threads
    from toolkit.backends.registry import BACKENDS, ROLES
    from toolkit.features.ops.catalogue import choose_operators
    from toolkit.features.ops.config import OpsConfig
    from toolkit.features.ops.spec_file import read_spec
    from toolkit.measure.memory import choose_allocator

    run = RunOptions.pop(options)
    names, suites, spec = (options.pop(name) for name in ("ops", "suite", "spec"))
    operators = choose_operators(names or (), suites or (() if names or spec else ("quick",)))
    cases = [list(operator.cases(options["seed"])) for operator in operators]
    if spec := spec and locate_input(spec).absolute():
        own = read_spec(spec, options["seed"])
        if twice := [c[0].op for c in own if c[0].suite != "spec" and c in cases]:
            raise InputError(f"{twice[0]} is named twice: by {spec}, and by --ops or --suite.")
        cases += own
    timeout_s = options.pop("timeout")
    compiles = any(BACKENDS[options[role]].mode != "eager" for role in ROLES)
    auto_timeout_s = timeout_s if compiles else min(_CASE_TIMEOUT_S, timeout_s)
    options |= checked_pythons(options, locate_input)
    config = OpsConfig(
        ops=tuple(dict.fromkeys(group[0].op for group in cases)),
        spec=spec,
        cases=cases,
        time_budget_s=options.pop("time_budget"),
        case_timeout_s=options.pop("case_timeout") or auto_timeout_s,
        allocator=choose_allocator(options.pop("allocator")),
        threads=options.pop("threads") or default_threads(),
        timeout_s=timeout_s,
        **options,
    )

    # Imported only now, so that a mistake in the options is told at once.
    from toolkit.features.ops import page as ops_page
    from toolkit.features.ops import report as ops_text
    from toolkit.features.ops import tables as ops_tables
    from toolkit.features.ops.job import Profiling
    from toolkit.features.ops.record import ops_record
    from toolkit.runs.harness import Plan, execute

    plan = Plan(
        default_name=ops_text.title(config),
        config=config,
        job=partial(Profiling, config),
        record=partial(ops_record, config),
        summary=partial(ops_text.summary_lines, config),
        report=partial(ops_page.ops_page, config),
        complaint=ops_text.complaint,
        tables=ops_tables.tables,
        files=partial(ops_tables.files, config),
    )
    execute(plan, run)
