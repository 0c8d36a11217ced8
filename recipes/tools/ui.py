"""`samerun ui`."""

from pathlib import Path

import click

from toolkit.core.errors import InputError
from toolkit.tracking.store import UI_PORT, Store


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=UI_PORT, show_default=True)
def ui(port: int) -> None:
    """Serve the store's MLflow UI on 127.0.0.1, until Ctrl-C."""
    from toolkit.tracking.server import serve
    from toolkit.tracking.ui_layout import opening_link

    store = Store.locate(Path.cwd())
    if store.is_server:
        click.echo(f"The store is a server with a UI of its own: {store.link('0')}")
    elif store.is_new:
        raise InputError(
            f"There is no store at {store}. Run `samerun compare` here first, change to the "
            "folder where you ran it, or set MLFLOW_TRACKING_URI."
        )
    else:
        link = opening_link(store, port)
        serve(store, port, on_ready=lambda: click.echo(f"Serving {store}\nOpen {link}"))
