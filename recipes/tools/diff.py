"""`samerun diff`."""

from pathlib import Path

import click

from recipes.options.types import POSITIVE
from toolkit.core import defaults
from toolkit.core.errors import CheckFailed


@click.command()
@click.argument("before", metavar="RUN")
@click.argument("after", metavar="RUN")
@click.option("--check", is_flag=True, help="Exit 1 if the runs diverged.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
@click.option(
    "--rerun/--no-rerun",
    default=None,
    help="Whether to run two scripts again, to find the cause.  [default: if both are your own]",
)
@click.option(
    "--search-budget",
    metavar="SECONDS",
    type=POSITIVE,
    default=defaults.SEARCH_BUDGET_S,
    show_default=True,
    help="How long that may take.",
)
def diff(
    before: str, after: str, check: bool, as_json: bool, rerun: bool | None, search_budget: float
) -> None:
    """Tell how two runs' results differ, and what changed between them. It makes no run.

    A RUN is an id, the start of one, or a name: `samerun runs` lists them. Of two runs of a
    script, it names the step and the cause, and of a resumed one the state that was not restored.
    """
    from toolkit.core.result_file import result_json
    from toolkit.features.compare.result import CompareResult
    from toolkit.runs.rerun import report
    from toolkit.runs.rerun.explanation import Explanation, explain
    from toolkit.tracking.store import Store
    from toolkit.tracking.stored import read_run

    store = Store.locate(Path.cwd())
    first, second = runs = [read_run(store, run_id) for run_id in (before, after)]
    title = ", then ".join(f"{run.name} ({run.id[:8]})" for run in runs)
    result: Explanation
    if all(run.result.get("recipe") == "run" for run in runs):
        from toolkit.features.script import report as script_report
        from toolkit.features.script import reruns

        result = of_scripts = reruns.diff(store, first, second, rerun, search_budget)
        lines = script_report.summary_lines(title, of_scripts)
    else:
        result = explain(first, second, CompareResult.repeats)  # only it ever lacked provenance
        lines = report.summary_lines(title, result)
    if as_json:
        click.echo(result_json({"recipe": "diff", "run_id": None}, result), nl=False)
    else:
        click.echo("\n".join(lines))
    if check and result.verdict == "diverged":
        raise CheckFailed("--check failed: the runs diverged.")
