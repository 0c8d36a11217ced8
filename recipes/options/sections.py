"""Divides a recipe's --help into sections, with the options that most runs need first."""

import click

_MODEL = "--model --input-shape --inputs"
_COMMON = {
    "compare": f"{_MODEL} --candidate-model --candidate --candidate-dtype --weights --base "
    "--mode --batch-size --time-budget --check",
    "bisect": f"--good --bad --on {_MODEL} --time-budget",
    "run": "--twice --check",
    "reproduce": "--current-code --rebuild-env --check",
    "flops": _MODEL,
    "profile-ops": "--ops --suite --list --candidate --time-budget",
    "speed": "--model --input-shape --candidate --batch-sizes --baseline --markdown --check",
    "pointcloud": "--model --input --config-file --weight --num-points --save-labels --time-budget",
    "train-crnn": "--data --val-data --weights --alphabet --epochs --register --resume",
    "eval-crnn": "--model --data --max-cer --check",
    "export-crnn": "--model --output",
}
_OF_THE_RUN = "--device --threads --seed --timeout --experiment --run-name --config --check --json"


def write_options(ctx: click.Context, formatter: click.HelpFormatter) -> None:
    """Write every option of the command once, in the first section that claims it."""
    rows = {
        max(param.opts, key=len): row
        for param in ctx.command.get_params(ctx)
        if isinstance(param, click.Option) and (row := param.get_help_record(ctx))
    }

    def take(flags: str) -> list[tuple[str, str]]:
        return [rows.pop(flag) for flag in flags.split() if flag in rows]

    common, general = take(_COMMON.get(str(ctx.command.name), "")), take(f"{_OF_THE_RUN} --help")
    sections = {
        "Common options": common,
        "More options" if common else "Options": list(rows.values()),
        "The run and its output": general,
    }
    for title, section in sections.items():
        if section:
            with formatter.section(title):
                formatter.write_dl(section)
