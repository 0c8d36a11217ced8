"""`samerun pointcloud`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recipes.cloud_options import CloudRecipe, cloud_options
from recipes.options.common import RunOptions, locate_input, run_options, settle
from recipes.options.sides import timing_options
from recipes.places import output_file
from toolkit.runs.context import locate

if TYPE_CHECKING:
    from toolkit.features.pointcloud.config import CloudConfig
    from toolkit.features.pointcloud.configs.sections import Section


@click.command(cls=CloudRecipe)
@cloud_options
@timing_options
@run_options
def pointcloud(save_logits: str | None, save_input: str | None, **options: Any) -> None:
    """Measure the latency and the FLOPs of Point Transformer V3, float or binary.

    With no options, that is the ScanNet base model with seeded weights, on a generated room.
    --check passes if the logits are finite, and a binary model is faster than its float twin.
    """
    from toolkit.features.pointcloud.inputs import prepare_inputs

    run = RunOptions.pop(options)
    saved = [
        name and output_file(name, option)
        for name, option in ((save_logits, "--save-logits"), (save_input, "--save-input"))
    ]
    config = _config(**options)
    prepared = prepare_inputs(config)
    # Imported only now, so that a mistake in the options is told at once.
    from toolkit.features.pointcloud import report as cloud_text
    from toolkit.features.pointcloud.job import Measuring
    from toolkit.features.pointcloud.page import INPUT_FILE, LOGITS_FILE, CloudViews
    from toolkit.features.pointcloud.record import cloud_record
    from toolkit.runs.harness import Plan, execute

    copies = {n: path for n, path in zip((LOGITS_FILE, INPUT_FILE), saved, strict=True) if path}
    views = CloudViews(config, prepared.batches[-1][0], list(copies))
    plan = Plan(
        default_name=cloud_text.title(config),
        config=config,
        job=partial(Measuring, config, prepared),
        record=partial(cloud_record, config.threads),
        summary=partial(cloud_text.summary_lines, config),
        report=views.page,
        complaint=cloud_text.complaint,
        tables=cloud_text.stored_tables,
        files=views.files,
        copies=copies,
    )
    execute(plan, run)


def _config(config_file: str | None, options: str | None, **others: Any) -> "CloudConfig":
    from toolkit.backends.pool import default_threads
    from toolkit.core.files import readable
    from toolkit.features.pointcloud.config import CloudConfig, read_settings, settle_revision
    from toolkit.features.pointcloud.configs.model import asks_for_binary, design_of
    from toolkit.measure.latency import Schedule
    from toolkit.measure.memory import choose_allocator

    settings, notes = read_settings(config_file, options, locate_input)
    design, path = design_of(settings), config_file and locate_input(config_file).absolute()
    weight = others["weight"] or settings.get("weight", str, "seeded")
    what = "the checkpoint" if others["weight"] else "the config's `weight`"
    weight = None if weight.lower() == "seeded" else readable(locate_input(weight), what)
    revision, reasons = settle_revision(others["revision"], settings, weight is not None)
    if others["binarize"] is None and asks_for_binary(settings):
        others["binarize"] = True
    others |= {
        "config_file": path or None,
        "weight": weight,
        "revision": revision,
        "input": _input(others["input"], others.pop("scene"), settings, path or None),
        "num_points": others["num_points"] or (),
        "schedule": Schedule(*map(others.pop, ("warmup", "runs", "time_budget"))),
        "allocator": choose_allocator(others["allocator"]),
        "threads": others["threads"] or default_threads(),
        "timeout_s": others.pop("timeout"),
    }
    return CloudConfig(**others, design=design, settings=settings, notes=(*notes, *reasons))


def _input(name: str | None, scene: str, settings: "Section", config: Path | None) -> Path | None:
    from toolkit.features.pointcloud.configs.data import has_validation_set, validation_scene

    if name is None and has_validation_set(settings):
        # Pointcept is run from its repository, so its paths start in a folder above the config.
        above = list(config.parents)[:4] if config else []
        name = validation_scene(settings, scene, lambda root: locate(root, *above))
        settle("input", name)
    return None if name is None or name.lower() == "generated" else locate_input(name).absolute()
