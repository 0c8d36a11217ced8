"""`samerun train-crnn`."""

import logging
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from recipes.crnn_inputs import labelled_paths, listed_paths
from recipes.options import crnn as crnn_options
from recipes.options.common import (
    Recipe,
    RunOptions,
    locate_input,
    run_options,
    settle,
    typed_settings,
)
from recipes.places import output_folder, scratch_folder
from toolkit.core.errors import InputError
from toolkit.features.crnn.start import find_start, resume_option
from toolkit.provenance.handover import received

if TYPE_CHECKING:
    from toolkit.features.crnn.config import TrainConfig


@click.command("train-crnn", cls=Recipe)
@crnn_options.training_options
@resume_option
@run_options
def train_crnn(**options: Any) -> None:
    """Train a text recogniser with CTC, on generated or real lines, and register its best epoch.

    --check passes only if the validation CER is at most --max-cer.
    """
    run, name, resumes = RunOptions.pop(options), options.pop("register"), options["resume"]
    config = _config(options)
    from toolkit.features.crnn.job import Training

    if config.launch.rank:  # the first rank makes the run, and does the talking
        logging.getLogger("toolkit").setLevel(logging.WARNING)
        Training(config, None, scratch_folder()).run()
        return

    # Imported only now, so that a mistake in the options is told at once.
    from toolkit.core.records import Record
    from toolkit.features.crnn import report as crnn_report
    from toolkit.features.crnn.record import CrnnTracker, check_model_name
    from toolkit.features.crnn.result import TrainResult
    from toolkit.runs.harness import Plan, current_run, execute

    if name:
        check_model_name(name)
    # A rerun proves something about a run, and must not change what is served.
    tracker = CrnnTracker(current_run, None if received() else name, config.timeout_s)
    source = ", ".join(path.name for path in config.data) or "generated lines"
    title = f"CRNN on {source}"

    def record(result: TrainResult) -> Record:
        entries = tracker.record(result)
        entries.tags |= {"samerun.resumes": resumes} if resumes else {}
        return entries

    plan = Plan(
        default_name=title,
        config=config,
        job=partial(Training, config, tracker),
        record=record,
        summary=partial(crnn_report.summary_lines, title),
        report=partial(crnn_report.crnn_page, title),
        complaint=partial(crnn_report.complaint, config.max_cer),
        tables=crnn_report.tables,
        files=partial(crnn_report.pictures, config.fonts),
    )
    execute(plan, run)


def _config(options: dict[str, Any]) -> "TrainConfig":
    from toolkit.backends.pool import default_threads
    from toolkit.features.crnn.alphabet import read_alphabet
    from toolkit.features.crnn.config import TrainConfig
    from toolkit.features.crnn.fonts import fonts_at, shipped_fonts, useful_fonts
    from toolkit.features.crnn.launch import Launch
    from toolkit.features.crnn.optimisation import Optimisation

    launch = Launch.resolve(
        *map(options.pop, ("world_size", "dist_backend", "dist_url", "local_rank"))
    )
    if launch.rank is not None:  # so that a rerun or a resume starts as many ranks by itself
        settle("world_size", str(launch.world_size))
        settle("dist_url", "auto")
    start = find_start(options)
    is_classic = options["arch"] == "classic" or (start and start.epoch and not start.best)
    options["optimizer"] = options["optimizer"] or ("adadelta" if is_classic else "adamw")
    optimisation = Optimisation.resolve(
        *(options.pop(field.name) for field in fields(Optimisation))
    )
    if options["samples"] is None:
        generates = options["fonts"] or options["corpus"] or not options["data"]
        options["samples"] = crnn_options.GENERATED_LINES if generates else 0
    if not (options["samples"] or options["data"]):
        raise InputError("There is nothing to train on. Give --data, or more --samples than 0.")
    if len(lengths := options["lengths"]) > 2:
        raise InputError("--lengths takes the fewest and the most characters, such as 3,8.")
    places = listed_paths(options["fonts"], "--fonts", "auto") or [None]
    fonts = [font for place in places for font in (fonts_at(place) if place else shipped_fonts())]
    alphabet = options["alphabet"] and read_alphabet(options["alphabet"], locate_input)
    if options["samples"]:
        useful_fonts(fonts, alphabet or "")
    # A thread that must share its core with a loader holds all the others up.
    threads = options["threads"] or max(
        1, default_threads() - options["workers"] * launch.local_size
    )
    kept = options["output_dir"]
    options |= {
        "alphabet": alphabet,
        "data": labelled_paths(options["data"], "--data"),
        "val_data": labelled_paths(options["val_data"], "--val-data"),
        "fonts": fonts,
        "corpus": listed_paths(options["corpus"], "--corpus"),
        "lengths": (min(lengths), max(lengths)),
        "output_dir": output_folder(kept, "--output-dir") if kept and not received() else None,
        "threads": threads,
    }
    settings = typed_settings() | {"threads": str(threads), "optimizer": optimisation.optimizer}
    return TrainConfig(
        timeout_s=options.pop("timeout"),
        **options,
        optimisation=optimisation,
        launch=launch,
        start=start,
        settings=settings,
    )
