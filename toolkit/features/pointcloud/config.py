"""The options of `pointcloud`, resolved against the Pointcept config that they name."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...backends.config import Options, TimingConfig
from ...backends.proxy import WorkerSpec
from ...core.errors import InputError
from ...core.files import Locate, readable
from ...measure.latency import Schedule
from ...runs.context import RunContext
from .configs.data import has_validation_set, validation_scene
from .configs.files import read_config
from .configs.model import asks_for_binary, design_of, scannet_base
from .configs.overrides import apply_overrides, parse_overrides
from .configs.sections import Section
from .design import CloudDesign, Revision

_READ_KEYS = ("model.", "data.val.", "data.names.", "weight.", "quantize.")


@dataclass(frozen=True)
class CloudConfig(TimingConfig):
    config_file: Path | None
    design: CloudDesign
    revision: Revision
    weight: Path | None
    input: Path | None  # None for a generated room
    columns: tuple[str, ...] | None
    grid_size: float | None
    num_points: tuple[int, ...]
    binarize: bool | None  # None leaves it to the checkpoint
    binary_bias: bool
    schedule: Schedule
    settings: Section = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)

    @property
    def worker(self) -> WorkerSpec:
        spec = self.lone_worker("pointcloud")
        return replace(spec, less_memory="Try a smaller --num-points, or a larger --grid-size.")


def cloud_config(context: RunContext, options: Options) -> CloudConfig:
    locate, name = context.locate, options["config_file"]
    settings, notes = read_settings(name, options["options"], locate)
    design, path = design_of(settings), locate(name).absolute() if name else None
    weight = options["weight"] or settings.get("weight", str, "seeded")
    what = "the checkpoint" if options["weight"] else "the config's `weight`"
    weight = None if weight.lower() == "seeded" else readable(locate(weight), what)
    revision, reasons = settle_revision(options["revision"], settings, weight is not None)
    if (binarize := options["binarize"]) is None and asks_for_binary(settings):
        binarize = True
    if (scan := options["input"]) is None and has_validation_set(settings):
        # Pointcept is run from its repository, so its paths start in a folder above the config.
        above = list(path.parents)[:4] if path else []
        scan = validation_scene(settings, options["scene"], lambda root: context.find(root, *above))
        context.settings["input"] = scan
    return CloudConfig.of(
        options,
        config_file=path,
        design=design,
        revision=revision,
        weight=weight,
        input=None if scan is None or scan.lower() == "generated" else locate(scan).absolute(),
        num_points=options["num_points"] or (),
        binarize=binarize,
        schedule=Schedule(options["warmup"], options["runs"], options["time_budget"]),
        settings=settings,
        notes=(*notes, *reasons),
    )


def read_settings(
    config_file: str | None, options: str | None, locate: Locate
) -> tuple[Section, list[str]]:
    """Return the config with --options applied, and a note for each option that is never read."""
    values: dict[str, Any] = read_config(config_file, locate) if config_file else scannet_base()
    overrides = parse_overrides(options) if options else {}
    apply_overrides(values, overrides)
    idle = [key for key in overrides if not f"{key}.".startswith(_READ_KEYS)]
    return Section(values), [f"--options {key} has no effect on the measurement" for key in idle]


def settle_revision(
    asked: Revision | None, settings: Section, has_weights: bool
) -> tuple[Revision, list[str]]:
    """The wrong one loads without complaint and gives wrong logits, so it is never guessed."""
    if asked or not has_weights:
        return asked or "current", []
    if "enc_mode" not in settings.section("model").section("backbone"):
        raise InputError(
            "A checkpoint does not say which Pointcept trained it, and the two revisions compute "
            "different logits from it. Add --revision v1.5.1 for the authors' released weights, "
            "or --revision current for weights trained with v1.6.0 or later."
        )
    return "current", [
        "the revision is current, because the config has enc_mode. The authors' released weights "
        "need --revision v1.5.1"
    ]
