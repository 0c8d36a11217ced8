"""`samerun runs`."""

import shutil
import sys
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import click

from recipes.options.types import OrAuto, whole

_STATUS = click.Choice(["FINISHED", "FAILED", "KILLED", "RUNNING", "SCHEDULED"], False)


@click.command()
@click.option("--experiment", metavar="NAME", help="Only of this MLflow experiment.")
@click.option("--recipe", metavar="NAME", help="Only of this recipe, such as compare.")
@click.option("--name", metavar="NAME", help="Only those of exactly this name.")
@click.option("--status", type=_STATUS, help="Only those with this status.")
@click.option("--children", is_flag=True, help="Also the runs under others: sides, models, reruns.")
@click.option("--deleted", is_flag=True, help="The deleted runs instead.")
@click.option(
    "--limit",
    metavar="N|all",
    type=OrAuto(whole(1, 10**9), "all"),
    default="20",
    show_default=True,
    help="How many to list.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
def runs(
    experiment: str | None,
    children: bool,
    deleted: bool,
    limit: int | None,
    as_json: bool,
    **wanted: str | None,
) -> None:
    """List the store's runs, newest first, with what each found. It makes no run.

    A run's name, or the start of its id, serves wherever a command takes a run.
    """
    from toolkit.core.result_file import as_json_text
    from toolkit.report.terminal import column_lines
    from toolkit.tracking.listing import SHORT_ID, RunListing
    from toolkit.tracking.store import Store

    store = Store.locate(Path.cwd())
    given = {key: text for key, text in wanted.items() if text is not None}
    every = RunListing(store, experiment).having(given, deleted)
    fitting = (run for run in every if children or not run.parent_run_id)
    listed = list(islice(fitting, limit))
    if as_json:
        rows = [asdict(run) | {"started": run.started.isoformat()} for run in listed]
        click.echo(as_json_text(rows), nl=False)
    elif listed:
        table = [["id", "name", "recipe", "status", "started", "finding"]] + [
            [r.run_id[:SHORT_ID], r.name, r.recipe or "", r.status, r.local_time, r.finding or ""]
            for r in listed
        ]
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        click.echo("\n".join(column_lines(table, width)))
    else:
        click.echo(f"The store {store} has no {'such ' if given else ''}runs.", err=True)
    if not as_json and next(fitting, None):
        click.echo(f"These are the newest {limit}. --limit all lists the others too.", err=True)
