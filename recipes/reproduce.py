"""`samerun reproduce`."""

from dataclasses import replace
from functools import partial
from typing import Any

import click

from recipes.options.common import SEARCH_BUDGET, Recipe, optional, output_options, setting
from recipes.options.types import DEVICE, THREADS
from toolkit.core.errors import CheckFailed, InputError
from toolkit.runs.context import RunContext


@click.command(cls=Recipe)
@click.argument("run_id")
@click.option("--current-code", is_flag=True, help="Use today's code, as a regression check.")
@click.option("--rebuild-env", is_flag=True, help="First install the recorded packages.")
@click.option("--in-image", is_flag=True, help="Rerun in the Docker image that the run was in.")
@click.option("--no-gpus", is_flag=True, help="With --in-image, do not pass on the GPUs.")
@click.option(
    "--yes", is_flag=True, help="Do not ask before running another user's or host's code."
)
@setting(
    "--device", click.Choice(["recorded", *DEVICE.choices]), "recorded", "Instead of the run's."
)
@optional("--threads N", THREADS, "recorded", "Instead of the number that the run had.")
@setting(*SEARCH_BUDGET)
@output_options
def reproduce(context: RunContext, run_id: str, **options: Any) -> None:
    """Run a stored run again from its recorded source, and tell whether it came out the same.

    RUN_ID may also be the start of an id, or a run's name: `samerun runs` lists both.

    The verdict is identical, close or diverged. The last exits 1, and with --check so does close.
    """
    from toolkit.core.records import Record
    from toolkit.features.script import report as script_report
    from toolkit.features.script.reruns import ScriptReproduction, is_script
    from toolkit.runs.harness import Plan, execute
    from toolkit.runs.rerun import containers, staging
    from toolkit.runs.rerun import report as rerun_report
    from toolkit.runs.rerun.explanation import Explanation
    from toolkit.runs.rerun.reproduction import ReproduceConfig, Reproduction
    from toolkit.tracking.stored import read_run

    original = read_run(context.store, run_id)
    staging.require_reproducible(original)
    if options["in_image"]:
        if options["rebuild_env"] or not original.provenance["image"]:
            raise InputError(
                "--in-image needs a run from `samerun image run`, and no --rebuild-env."
            )
        containers.find_image(original.provenance["image"])
    elif options["no_gpus"]:
        raise InputError("--no-gpus needs --in-image. Use --device cpu.")
    if not options["yes"] and (origin := staging.foreign_origin(original)):
        _confirm(f"Run {original.id} is by {origin}, and its code would run here with your rights.")
    chosen = {name: options[name] for name in ("device", "threads")}
    config = ReproduceConfig(
        original,
        options["current_code"],
        options["rebuild_env"],
        options["in_image"],
        {name: str(value) for name, value in chosen.items() if value not in (None, "recorded")},
        staging.find_files(original, context.caller, options["current_code"]),
        gpus=not options["no_gpus"],
    )
    title = f"reproduce {original.name}"

    def record(result: Explanation) -> Record:
        flags = {name: str(options[name]) for name in ("current_code", "rebuild_env", "in_image")}
        tags = {"samerun.reproduces": original.id, "reproduce.verdict": result.verdict or "none"}
        # `mlflow run` has logged the run as it was typed, and a parameter cannot change.
        resolved = {} if run_id == original.id else {"resolved.run_id": original.id}
        return Record(params={"run_id": original.id, **resolved, **flags}, tags=tags)

    def failure(result: Explanation) -> CheckFailed | None:
        return CheckFailed("the rerun diverged.") if result.verdict == "diverged" else None

    plan: Plan[Any] = Plan(
        default_name=title,
        config=config,
        job=Reproduction(config, context),
        record=record,
        summary=partial(rerun_report.summary_lines, title),
        report=partial(rerun_report.rerun_page, title),
        complaint=rerun_report.complaint,
        failure=failure,
        default_experiment=original.experiment,
    )
    if is_script(original):
        plan = replace(
            plan,
            job=ScriptReproduction(config, context, options["search_budget"]),
            summary=partial(script_report.summary_lines, title),
            report=partial(script_report.page, title),
            complaint=script_report.complaint,
        )
    execute(context, plan)


def _confirm(warning: str) -> None:
    try:
        click.confirm(f"{warning} Go on?", abort=True, err=True)
    except click.Abort:
        raise InputError("Nothing was run. If you trust that run, add --yes.") from None
