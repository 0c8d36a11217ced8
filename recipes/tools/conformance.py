"""`samerun conformance`."""

import logging

import click

from toolkit.backends.registry import BACKENDS
from toolkit.core.errors import CheckFailed, InputError


@click.command()
@click.argument("runtime")
def conformance(runtime: str) -> None:
    """Test a plug-in's runtime on models whose answers are known. Exit 1 if it fails any."""
    from toolkit.features.compare import conformance as tests

    if runtime not in (able := [name for name, one in BACKENDS.items() if one.runs_exports]):
        raise InputError(
            f"No runtime {runtime!r} is installed that runs exports. These are: {', '.join(able)}."
        )
    logging.getLogger("toolkit").setLevel(logging.WARNING)
    failed = []
    for found in tests.conformance(runtime):
        click.echo(f"{'ok' if found.is_met else 'FAILED':8}{found.demand}: {found.detail}")
        failed += [] if found.is_met else [found.demand]
    if failed:
        raise CheckFailed(f"{runtime} does not conform: {'; '.join(failed)}.")
