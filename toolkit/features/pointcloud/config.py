"""The options of `pointcloud`, resolved against the Pointcept config that they name."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...backends.config import Options, TimingConfig
from ...backends.proxy import WorkerSpec
from ...core.errors import InputError
from ...core.files import Locate, readable
from ...measure.latency import Schedule
from ...parity.zoo import ModelSource, function_source
from ...runs.context import RunContext
from .cloud import WIDTHS
from .configs.data import has_validation_set, validation_scene
from .configs.files import read_config
from .configs.model import asks_for_binary, design_of, ignored_label, scannet_base
from .configs.overrides import apply_overrides, parse_overrides
from .configs.sections import Section
from .design import M1, CloudDesign, Revision

_READ_KEYS = ("model.", "data.val.", "data.names.", "data.ignore_index.", "weight.", "quantize.")
# What there was before these options. A rerun of a run of that time gets it.
_FORMERLY = {"kernels": "torch", "processes": 1}
_PROCESSES = 3, 8  # the fewest and the most of `auto`
_SECONDS_PER_PROCESS = 4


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
    dtype: str
    kernels: str | None  # `compiled` or `torch`. None takes the first where it can be had.
    model: ModelSource | None  # the user's, which is then timed against PTv3
    model_layout: str | None
    model_features: tuple[str, ...] | None
    ignore_index: int  # a label that means none
    needs_classes: bool = field(repr=False)
    schedule: Schedule
    processes: int  # for each size
    settings: Section = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)

    @property
    def worker(self) -> WorkerSpec:
        spec = self.lone_worker("pointcloud")
        return replace(spec, less_memory="Try a smaller --num-points, or a larger --grid-size.")

    @property
    def workers(self) -> list[WorkerSpec]:
        """The user's model has a process of its own, and comes last."""
        return [self.worker, *([replace(self.worker, role="model")] if self.model else [])]

    def __post_init__(self) -> None:
        asked = {
            "--model": self.model,
            "--binarize": self.binarize,
            "--dtype bfloat16": self.dtype != "float32",
        }
        if len(given := [flag for flag, is_given in asked.items() if is_given]) > 1:
            raise InputError(f"{' and '.join(given)} are each timed against PTv3. Choose one.")
        if not self.model and (self.model_layout or self.model_features):
            raise InputError("--model-layout and --model-features need a --model FILE.py:FUNC.")
        if not set(self.model_features or ()) <= set(WIDTHS):
            raise InputError(f"--model-features may list only {', '.join(WIDTHS)}.")
        if self.processes > (self.schedule.runs or self.processes):
            raise InputError(f"--runs counts all processes' runs: give {self.processes} or more.")


def cloud_config(context: RunContext, options: Options) -> CloudConfig:
    if context.handover and "kernels" not in context.handover.options:
        options = {**options, **_FORMERLY}
        context.settings |= {name: str(value) for name, value in _FORMERLY.items()}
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
    schedule = Schedule(options["warmup"], options["runs"], options["time_budget"])
    sizes = options["num_points"] or ()
    return CloudConfig.of(
        options,
        config_file=path,
        design=design,
        revision=revision,
        weight=weight,
        input=None if scan is None or scan.lower() == "generated" else locate(scan).absolute(),
        num_points=sizes,
        binarize=binarize,
        model=options["model"] and function_source(options["model"], locate, "the model file"),
        ignore_index=ignored_label(settings),
        needs_classes=bool(options["save_labels"]),
        schedule=schedule,
        processes=options["processes"] or _processes(schedule, len(sizes) or 1),
        settings=settings,
        notes=(*notes, *reasons),
    )


def _processes(schedule: Schedule, sizes: int) -> int:
    """Each takes two runs at least, which a paired ratio needs."""
    fewest, most = _PROCESSES
    count = min(most, max(fewest, int(schedule.budget_s / sizes / _SECONDS_PER_PROCESS)))
    return max(1, min(count, schedule.runs // 2)) if schedule.runs else count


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
    backbone = settings.section("model").section("backbone")
    if (kind := backbone.get("type", str, M1)) != M1 and asked == "v1.5.1":
        raise InputError(f"{kind} came after v1.5.1. Leave --revision out.")
    if asked or not has_weights or kind != M1:
        return asked or "current", []
    if "enc_mode" not in backbone:
        raise InputError(
            "A checkpoint does not say which Pointcept trained it, and the two revisions compute "
            "different logits from it. Add --revision v1.5.1 for the authors' released weights, "
            "or --revision current for weights trained with v1.6.0 or later."
        )
    return "current", [
        "the revision is current, because the config has enc_mode. The authors' released weights "
        "need --revision v1.5.1"
    ]
