"""`samerun diff`."""

from pathlib import Path

import click

from toolkit.core.errors import CheckFailed


@click.command()
@click.argument("before", metavar="RUN")
@click.argument("after", metavar="RUN")
@click.option("--check", is_flag=True, help="Exit 1 if the runs diverged.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
def diff(before: str, after: str, check: bool, as_json: bool) -> None:
    """Tell how two runs' results differ, and what changed between them. It makes no run.

    A RUN is an id, the start of one, or a name: `samerun runs` lists them.
    """
    from toolkit.core.result_file import result_json
    from toolkit.features.compare.result import CompareResult
    from toolkit.runs.rerun.explanation import explain
    from toolkit.runs.rerun.report import summary_lines
    from toolkit.tracking.store import Store
    from toolkit.tracking.stored import read_run

    store = Store.locate(Path.cwd())
    runs = [read_run(store, run_id) for run_id in (before, after)]
    result = explain(runs[0], runs[1], CompareResult.repeats)  # only it ever lacked provenance
    if as_json:
        click.echo(result_json({"recipe": "diff", "run_id": None}, result), nl=False)
    else:
        title = ", then ".join(f"{run.name} ({run.id[:8]})" for run in runs)
        click.echo("\n".join(summary_lines(title, result)))
    if check and result.verdict == "diverged":
        raise CheckFailed("--check failed: the runs diverged.")
