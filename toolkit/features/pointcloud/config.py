"""The options of `pointcloud`, resolved against the Pointcept config that they name."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...backends.pool import own_torch
from ...backends.process import WorkerSpec
from ...core.errors import InputError
from ...measure.latency import Schedule
from ...measure.timing import Allocator
from .configs.files import read_config
from .configs.model import scannet_base
from .configs.overrides import apply_overrides, parse_overrides
from .configs.sections import Section
from .design import CloudDesign, Revision

_READ_KEYS = ("model.", "data.val.", "data.names.", "weight.", "quantize.")


@dataclass(frozen=True)
class CloudConfig:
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
    margin: float
    allocator: Allocator
    device: str
    threads: int
    seed: int
    timeout_s: float
    settings: Section = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)

    def worker_spec(self, log_folder: Path) -> WorkerSpec:
        spec = own_torch("pointcloud", self.threads, self.timeout_s, log_folder)
        return replace(spec, less_memory="Try a smaller --num-points, or a larger --grid-size.")


def read_settings(
    config_file: str | None, options: str | None, locate: Callable[[str], Path]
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
