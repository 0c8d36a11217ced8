"""`samerun speed`."""

from dataclasses import replace
from functools import partial
from typing import Any, get_args

import click

from recipes.options.common import Recipe, RunOptions, locate_input, run_options, setting
from recipes.options.models import MODEL
from recipes.options.sides import side_options, timing_options
from recipes.options.types import FiniteRange, Listed, OrAuto, Shape
from recipes.places import output_file
from toolkit.core.defaults import RowKind
from toolkit.core.errors import InputError
from toolkit.runs.context import caller_folder

_KINDS = get_args(RowKind)
_LEAST_SPEED = 0.9


@click.command(cls=Recipe)
@setting("--model", metavar=MODEL, default="resnet50", help="A zoo model, or your own.")
@setting("--candidate-model", metavar=MODEL, default="same", help="The candidate's, if another.")
@setting(
    "--name-map",
    type=OrAuto(click.STRING),
    metavar="FILE.yaml|auto",
    default="auto",
    help="As for compare.",
)
@side_options
@setting(
    "--batch-sizes",
    type=Listed(click.IntRange(1, 65_536)),
    metavar="N,...",
    default="16,8,4,2,1",
    help="A row for each.",
)
@setting(
    "--input-shape",
    type=OrAuto(Shape()),
    metavar="C,H,W|auto",
    default="auto",
    help="Of one sample. auto is the model's own, but 3,96,96 on a CPU if a zoo model allows it.",
)
@setting(
    "--backward",
    type=click.BOOL,
    metavar="yes|no",
    default="yes",
    help="Time whole training steps, or only forward passes in evaluation mode.",
)
@setting(
    "--world-size",
    type=click.IntRange(1, 64),
    metavar="N",
    default=1,
    help="Over 1 adds rows under each framework's DDP. OneFlow's listens on every interface.",
)
@setting(
    "--loader-workers",
    type=OrAuto(Listed(click.IntRange(0, 64)), "none"),
    metavar="N,...|none",
    default="1,4,8",
    help="A row of image loading for each.",
)
@setting(
    "--images",
    type=OrAuto(click.STRING, "generated"),
    metavar="FOLDER|generated",
    default="generated",
    help="What the loaders read.",
)
@setting(
    "--least-speed",
    type=OrAuto(Listed(click.STRING)),
    metavar="X[,KIND=X]|auto",
    default="auto",
    help=f"The relative speed that passes, as in 1.1,loader=0.5. The kinds are {', '.join(_KINDS)}."
    f" auto is {_LEAST_SPEED}, or none with a baseline.",
)
@setting(
    "--baseline",
    type=OrAuto(click.STRING, "none"),
    metavar="RUN_ID|none",
    default="none",
    help="An earlier run of speed, from any machine. A row fails if its ratio has got worse.",
)
@setting(
    "--time-budget",
    type=FiniteRange(0, 86_400, min_open=True),
    metavar="SECONDS",
    default=360,
    help="For all rows together.",
)
@timing_options
@click.option("--markdown", metavar="FILE", help="Also write the pull-request comment there.")
@run_options
def speed(**options: Any) -> None:
    """Time training steps and image loading on two backends, as a table for a pull request.

    --check passes unless a row is marked `fail`.
    """
    from toolkit.backends.config import checked_pythons
    from toolkit.backends.pool import default_threads
    from toolkit.backends.registry import BACKENDS, ROLES
    from toolkit.features.speed.config import SpeedConfig
    from toolkit.features.speed.images import pick_images
    from toolkit.measure.memory import choose_allocator
    from toolkit.parity.name_map import read_name_map
    from toolkit.parity.zoo import resolve_model

    run, copy = RunOptions.pop(options), options.pop("markdown")
    copy = copy and output_file(copy, "--markdown")
    names = [options["model"], options["candidate_model"]]
    names[1] = names[0] if names[1].strip().lower() == "same" else names[1]
    ours, theirs = (
        resolve_model(name, locate_input, BACKENDS[options[role]].framework)
        for name, role in zip(names, ROLES, strict=True)
    )
    name_map = (name := options.pop("name_map")) and read_name_map(locate_input(name))
    images = options["images"] and locate_input(options["images"]).absolute()
    options |= checked_pythons(options, locate_input) | {
        "model": ours,
        "candidate_model": replace(theirs, names=name_map),
        "loader_workers": options["loader_workers"] or (),
        "images": images,
        "image_files": pick_images(images, options["seed"]) if images else [],
        "least_speed": _least_speeds(options["least_speed"], options["baseline"]),
        "allocator": choose_allocator(options["allocator"]),
        "threads": options["threads"] or default_threads(),
    }
    budget_s, timeout_s = options.pop("time_budget"), options.pop("timeout")
    config = SpeedConfig(**options, time_budget_s=budget_s, timeout_s=timeout_s)

    # Imported only now, so that a mistake in the options is told at once.
    from toolkit.features.speed import report as speed_report
    from toolkit.features.speed.job import SpeedResult, SpeedTable
    from toolkit.features.speed.record import speed_record
    from toolkit.features.speed.result import with_baseline
    from toolkit.runs.harness import Plan, execute
    from toolkit.tracking.store import Store
    from toolkit.tracking.stored import read_run

    if config.baseline:
        config = with_baseline(
            config, read_run(Store.locate(caller_folder()), config.baseline).result
        )

    def files(result: SpeedResult) -> dict[str, str]:
        return {speed_report.MARKDOWN_FILE: speed_report.markdown_text(config, result)}

    plan = Plan(
        default_name=speed_report.title(config),
        config=config,
        job=partial(SpeedTable, config),
        record=partial(speed_record, config),
        summary=partial(speed_report.summary_lines, config),
        report=partial(speed_report.speed_page, config),
        complaint=speed_report.complaint,
        tables=speed_report.tables,
        files=files,
        copies={speed_report.MARKDOWN_FILE: copy} if copy else {},
    )
    execute(plan, run)


def _least_speeds(items: tuple[str, ...] | None, baseline: str | None) -> dict[str, float]:
    if items is None:
        return {} if baseline else dict.fromkeys(_KINDS, _LEAST_SPEED)
    limits: dict[str, float] = {}
    for item in sorted(items, key=lambda item: "=" in item):
        kind, _, number = item.lower().rpartition("=")
        try:
            limit = FiniteRange(0).convert(number, None, None)
        except click.BadParameter:
            limit = None
        if limit is None or kind not in ("", *_KINDS) or sum("=" not in i for i in items) > 1:
            raise InputError(
                f"--least-speed takes one number, and more as KIND=NUMBER for {', '.join(_KINDS)}. "
                f"It got {','.join(items)!r}."
            )
        limits |= dict.fromkeys([kind] if kind else _KINDS, limit)
    return {kind: limit for kind, limit in limits.items() if limit}
