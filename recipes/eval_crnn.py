"""`samerun eval-crnn`."""

from functools import partial
from typing import Any

import click

from recipes import crnn_inputs
from recipes.options import crnn as crnn_options
from recipes.options.common import Recipe, RunOptions, locate_input, run_options, setting
from recipes.options.types import OrAuto
from toolkit.core.errors import InputError


@click.command("eval-crnn", cls=Recipe)
@setting(
    "--model",
    metavar="URI|FILE",
    default=crnn_options.CHAMPION_URI,
    help="A model or a checkpoint.",
)
@setting(
    "--data",
    type=OrAuto(click.STRING, "none"),
    metavar="PATH,...",
    default="none",
    help="Labelled lines: label files or folders.",
)
@crnn_options.stored_alphabet_option
@crnn_options.direction_option
@crnn_options.max_cer_option
@run_options
def eval_crnn(**options: Any) -> None:
    """Score a text recogniser on labelled lines.

    --check passes only if the CER is at most --max-cer.
    """
    from toolkit.backends.pool import default_threads
    from toolkit.features.crnn.alphabet import read_alphabet
    from toolkit.features.crnn.evaluation import EvalConfig, Evaluation

    run = RunOptions.pop(options)
    if not (data := crnn_inputs.labelled_paths(options["data"], "--data")):
        raise InputError("Give the lines to score as --data: a label file or a folder.")
    config = EvalConfig(
        options["model"],
        data,
        options["alphabet"] and read_alphabet(options["alphabet"], locate_input),
        options["direction"],
        options["max_cer"],
        options["device"],
        options["threads"] or default_threads(),
        options["timeout"],
        crnn_inputs.stored_weights(options["model"]),
    )

    from toolkit.features.crnn import report as crnn_report
    from toolkit.features.crnn.record import eval_record
    from toolkit.runs.harness import Plan, execute

    title = f"{config.model} on {', '.join(path.name for path in data)}"
    plan = Plan(
        default_name=title,
        config=config,
        job=partial(Evaluation, config),
        record=eval_record,
        summary=partial(crnn_report.summary_lines, title),
        report=partial(crnn_report.crnn_page, title),
        complaint=partial(crnn_report.complaint, config.max_cer),
        tables=crnn_report.tables,
        files=partial(crnn_report.pictures, []),
    )
    execute(plan, run)
