"""`samerun upload`."""

import os
from pathlib import Path

import click

from toolkit.core.errors import InputError


@click.command()
@click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default="."
)
def upload(folder: Path) -> None:
    """Store the results that runs kept on disk because their store had gone away.

    Each goes to MLFLOW_TRACKING_URI if that is set, and else to the store that it was meant for.
    """
    from toolkit.tracking import delivery
    from toolkit.tracking.store import Store

    if not (pending := delivery.pending_in(folder.absolute())):
        raise InputError(
            f"No results wait in {folder.absolute()}. Give the folder that the run named."
        )
    store = Store.locate(Path.cwd()) if os.environ.get("MLFLOW_TRACKING_URI") else None
    for place in pending:
        run = delivery.upload(place, store)
        click.echo(f"Stored {run.id}: {run.store.link(run.experiment_id, run.id)}")
