"""The options of `pointcloud`."""

import re
from itertools import takewhile
from typing import Any

import click

from recipes.options.common import F, Recipe, optional, setting, switch, with_options
from recipes.options.types import FiniteRange, Listed


class CloudRecipe(Recipe):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let --options take several items, as Pointcept's does, and be given several times."""
        kept, items, at = [], [], 0
        while at < len(args):
            flag, equals, attached = args[at].partition("=")
            at += 1
            if flag.lower() != "--options":
                kept.append(args[at - 1])
                continue
            following = list(takewhile(lambda arg: not arg.startswith("-"), args[at:]))
            items += [attached] * bool(equals) + following or [""]
            at += len(following)
        return super().parse_args(ctx, [f"--options={' '.join(items)}"] * bool(items) + kept)


class _Revision(click.Choice[str]):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(re.sub(r"^v?1\.?5\.?1$", "v1.5.1", value.lower()), param, ctx)


class _Columns(click.ParamType[tuple[str, ...]]):
    name = "names"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return tuple(re.findall(r"[^\s,;]+", value))


def cloud_options(command: F) -> F:
    text, count = click.STRING, click.IntRange(1, 100_000)
    options = [
        optional("--config-file", text, "FILE.py", "none", "Pointcept's. none is ScanNet base."),
        optional("--options", text, "KEY=VALUE...", "none", "Changes to that config."),
        optional("--weight", text, "FILE|seeded", "auto", "auto is the config's, or seeded."),
        optional(
            "--revision",
            _Revision(["current", "v1.5.1"]),
            "current|v1.5.1",
            "auto",
            "The Pointcept that trained the weights. The released ones need v1.5.1.",
        ),
        optional(
            "--input",
            text,
            "PATH|generated",
            "auto",
            "A scan or a scene. auto is the config's validation set, if it names one.",
        ),
        setting("--scene", metavar="NAME|N", default="0", help="Which of the validation set."),
        optional("--columns", _Columns(), "x,y,z,...", "auto", "Of a text, .npy or .bin file."),
        optional(
            "--grid-size",
            FiniteRange(1e-9, 1e9),
            "X",
            "auto",
            "A voxel's side. auto is the config's, or 0.02.",
        ),
        optional(
            "--num-points",
            Listed(click.IntRange(1, 2_000_000)),
            "N,...",
            "all",
            "Voxels in a compact crop. Several give a scaling plot.",
        ),
        optional(
            "--binarize",
            click.BOOL,
            "[yes|no]",
            "auto",
            "Make the Linears binary. auto follows the config's `quantize` and the checkpoint.",
            is_flag=False,
            flag_value="yes",
        ),
        switch("--binary-bias", "no", "Add a binary layer's bias. The published layer does not."),
        optional("--warmup", click.IntRange(0, 100_000), "N", "auto", "auto is until steady."),
        optional("--runs", count, "N", "auto", "Timed passes. auto fills --time-budget."),
        setting(
            "--time-budget",
            type=FiniteRange(0, 86_400, min_open=True),
            metavar="SECONDS",
            default=20,
            help="For the timing of all sizes. Each gets three runs at least.",
        ),
        click.option("--save-logits", metavar="FILE.npy", help="A row for each voxel."),
        click.option("--save-input", metavar="FILE.npz", help="Those voxels, ready for --input."),
    ]
    return with_options(options, command)
