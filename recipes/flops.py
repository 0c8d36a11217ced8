"""`samerun flops`."""

from functools import partial
from typing import Any

import click

from recipes.options.common import Recipe, RunOptions, locate_input, run_options, setting
from recipes.options.models import MODEL, batch_options, real_inputs


@click.command(cls=Recipe)
@setting(
    "--model",
    metavar=MODEL,
    default="resnet50",
    help="A torchvision classifier, or a function without arguments that returns a PyTorch model.",
)
@setting(
    "--oneflow-model",
    metavar=f"{MODEL}|auto|none",
    default="auto",
    help="The same model in OneFlow, for flowflops. auto is a zoo model's twin, if it has one.",
)
@batch_options(batch_size=1)
@run_options
def flops(**options: Any) -> None:
    """Count the FLOPs, MACs and parameters of a forward pass, by module and by kind.

    The figures are for the whole batch, and thop's and flowflops' stand beside them.
    --check passes only when no heavy operator went uncounted.
    """
    from toolkit.backends.pool import default_threads
    from toolkit.features.flops.job import Counting, FlopsConfig
    from toolkit.parity.batches import batch_form
    from toolkit.parity.zoo import ZOO, resolve_model

    run = RunOptions.pop(options)
    model = resolve_model(options["model"], locate_input, "torch")
    twin = model if not model.path and model.function in ZOO else None
    if (port := options["oneflow_model"].strip()).lower() != "auto":
        twin = None if port.lower() == "none" else resolve_model(port, locate_input)
    inputs = real_inputs(options["inputs"])
    config = FlopsConfig(
        model,
        twin,
        *batch_form(options["batch_size"], options["input_shape"], model.input_shape, inputs),
        inputs=inputs,
        device=options["device"],
        threads=options["threads"] or default_threads(),
        seed=options["seed"],
        timeout_s=options["timeout"],
    )

    # Imported only now, so that a mistake in the options is told at once.
    from toolkit.features.flops import report as flops_report
    from toolkit.features.flops.record import flops_record
    from toolkit.runs.harness import Plan, execute

    plan = Plan(
        default_name=flops_report.title(config),
        config=config,
        job=partial(Counting, config),
        record=partial(flops_record, config),
        summary=partial(flops_report.summary_lines, config),
        report=partial(flops_report.flops_page, config),
        complaint=flops_report.complaint,
    )
    execute(plan, run)
