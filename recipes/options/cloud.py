"""The options of `pointcloud`."""

import re
from itertools import takewhile
from typing import Any

import click

from recipes.options.common import Recipe, group, optional, setting, switch
from recipes.options.types import SOME_BUDGET, TEXT, FiniteRange, Listed, whole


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
            items += [attached, *following] if equals else following or [""]
            at += len(following)
        return super().parse_args(ctx, [f"--options={' '.join(items)}", *kept] if items else kept)


class _Revision(click.Choice[str]):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(re.sub(r"^v?1\.?5\.?1$", "v1.5.1", value.lower()), param, ctx)


class _Columns(click.ParamType[tuple[str, ...]]):
    name = "names"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return tuple(re.findall(r"[^\s,;]+", value))


cloud_options = group(
    optional("--config-file FILE.py", TEXT, "none", "Pointcept's. none is ScanNet base."),
    optional("--options KEY=VALUE...", TEXT, "none", "Changes to that config."),
    optional("--model FILE.py:FUNC", TEXT, "none", "Your own PyTorch model, timed against PTv3."),
    optional("--weight FILE|seeded", TEXT, "auto", "auto is the config's, or seeded."),
    optional(
        "--revision current|v1.5.1",
        _Revision(["current", "v1.5.1"]),
        "auto",
        "The Pointcept that trained the weights. The released ones need v1.5.1.",
    ),
    optional(
        "--input PATH|generated",
        TEXT,
        "auto",
        "A scan or a scene. auto is the config's validation set, if it names one.",
    ),
    setting("--scene NAME|N", TEXT, "0", "Which of the validation set."),
    optional("--columns x,y,z,...", _Columns(), "auto", "Of a text, .npy or .bin file."),
    optional(
        "--grid-size X",
        FiniteRange(1e-9, 1e9),
        "auto",
        "A voxel's side. auto is the config's, or 0.02.",
    ),
    optional(
        "--num-points N,...",
        Listed(whole(1, 2_000_000)),
        "all",
        "Voxels in a compact crop. Several give a scaling plot.",
    ),
    optional(
        "--binarize [yes|no]",
        click.BOOL,
        "auto",
        "Make the Linears binary. auto follows the config's `quantize` and the checkpoint.",
        is_flag=False,
        flag_value="yes",
    ),
    switch("--binary-bias", "no", "Add a binary layer's bias. The published layer does not."),
    setting(
        "--dtype float32|bfloat16",
        click.Choice(["float32", "bfloat16"], case_sensitive=False),
        "float32",
        "bfloat16 is timed against its float32 twin.",
    ),
    optional(
        "--kernels compiled|torch",
        click.Choice(["compiled", "torch"], case_sensitive=False),
        "auto",
        "For PTv3's attention and convolutions. auto is compiled on a CPU with a C compiler.",
    ),
    optional(
        "--model-layout BNC|BCN|NC|dict",
        click.Choice(["BNC", "BCN", "NC", "dict"], case_sensitive=False),
        "auto",
        "How your model takes N points of C channels, in a batch B of one.",
    ),
    optional(
        "--model-features coord,color,...",
        _Columns(),
        "auto",
        "Its channels, of coord, color, normal and strength.",
    ),
    optional("--processes N", whole(1, 100), "auto", "Fresh ones that share the runs."),
    optional("--warmup N", whole(0, 100_000), "auto", "auto is until steady."),
    optional("--runs N", whole(1, 100_000), "auto", "Timed passes. auto fills --time-budget."),
    setting(
        "--time-budget SECONDS", SOME_BUDGET, 20, "For all sizes. A process takes 3 runs at least."
    ),
    click.option("--save-logits", metavar="FILE.npy", help="A row for each voxel."),
    click.option("--save-input", metavar="FILE.npz", help="Those voxels, ready for --input."),
    click.option("--save-labels", metavar="FILE.ply|.las|.npy", help="Each input point's class."),
)
