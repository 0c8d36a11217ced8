"""`samerun doctor`."""

from pathlib import Path

import click

from toolkit.core.errors import CheckFailed


@click.command()
@click.option("--build", is_flag=True, help="First build the OneFlow environment if it is missing.")
@click.option("--check", is_flag=True, help="Exit 1 if something is broken.")
def doctor(build: bool, check: bool) -> None:
    """Say what is there, what is missing, and how to mend it.

    It also closes the runs of this machine that are RUNNING although their process is gone.
    """
    from toolkit.backends.oneflow_env import environment
    from toolkit.runs import health

    if build:
        environment().ensure()
    broken = []
    for finding in health.examine(Path.cwd()):
        click.echo(f"{finding.state:8}{finding.subject:8} {finding.detail}")
        if finding.remedy:
            click.echo(f"{'':17}{finding.remedy}")
        if finding.state == "broken":
            broken.append(finding.subject)
    if check and broken:
        raise CheckFailed(f"--check failed: {', '.join(broken)}.")
