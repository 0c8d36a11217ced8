"""What `speed` is asked to do, and the rows that follow from it."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from ...backends.config import Options
from ...backends.registry import BACKENDS
from ...core import defaults
from ...core.defaults import RowKind
from ...core.errors import InputError
from ...core.files import Locate
from ...measure.ratios import Ratio
from ...measure.speed import PROCESS_SPREAD
from ...measure.stopping import Goal
from ...parity.batches import batch_form
from ...parity.config import PairConfig, settle_pair
from ...parity.name_map import read_name_map
from ...parity.zoo import ZOO
from .images import pick_images

LOADER_BATCH_SIZE = 16
# Even at this size, OneFlow takes 6 s for a ResNet-50 step at batch 16 on two cores.
CPU_SIDE_PX = 96


@dataclass(frozen=True)
class RowTask:
    """One row to be timed. `processes` are DDP's ranks, or the loader's workers."""

    name: str
    kind: RowKind
    batch_size: int
    processes: int


@dataclass(frozen=True)
class SpeedConfig(PairConfig):
    batch_sizes: tuple[int, ...]
    input_shape: tuple[int, ...] | None  # None fits the device
    backward: bool
    world_size: int
    loader_workers: tuple[int, ...]
    images: Path | None
    least_speed: dict[str, float]  # by kind
    baseline: str | None
    time_budget_s: float
    image_files: list[Path] = field(default_factory=list, repr=False)
    baseline_ratios: dict[str, Ratio] = field(default_factory=dict, repr=False)  # by row

    def __post_init__(self) -> None:
        batch_form(max(self.batch_sizes), self.input_shape, self.model.input_shape, None)
        if self.world_size > 1 and not self.backward:
            raise InputError("DDP does its work in the backward pass. Leave --world-size at 1.")
        for name in (self.reference, self.candidate) if self.world_size > 1 else ():
            if BACKENDS[name].compiles:
                raise InputError(f"--world-size needs eager backends, and {name} is not.")

    def shape_on(self, device: str) -> tuple[int, ...]:
        """Return the shape of a sample. Some zoo models work only at their own size."""
        is_free = not (self.model.path or self.model.zoo_entry.get("fixed_size"))
        shrinks = device == "cpu" and is_free and self.model.function in ZOO
        own = (3, CPU_SIDE_PX, CPU_SIDE_PX) if shrinks else self.model.input_shape
        return self.input_shape or own

    def goal(self, task: RowTask) -> Goal:
        """A row's mark must be as clear as its verdict."""
        goal = Goal.of(self.margin, self.precision, PROCESS_SPREAD[self.allocator])
        limits = [1 / least for least in [self.least_speed.get(task.kind)] if least]
        if before := self.baseline_ratios.get(task.name):
            limits.append(before.ratio * (1 + self.margin))
        return goal if self.precision else replace(goal, edges=(*goal.edges, *limits))

    @property
    def tasks(self) -> list[RowTask]:
        what, ranks = "train" if self.backward else "forward", self.world_size
        return [
            *(RowTask(f"{what}, batch {size}", "step", size, 1) for size in self.batch_sizes),
            *(
                RowTask(f"DDP on {ranks}, batch {size} each", "ddp", size, ranks)
                for size in self.batch_sizes
                if ranks > 1
            ),
            *(
                RowTask(
                    f"loader, {n} worker{'' if n == 1 else 's'}", "loader", LOADER_BATCH_SIZE, n
                )
                for n in self.loader_workers
            ),
        ]


def speed_config(options: Options, locate: Locate) -> SpeedConfig:
    names = options["name_map"] and read_name_map(locate(options["name_map"]))
    images = options["images"] and locate(options["images"]).absolute()
    return SpeedConfig.of(
        options,
        **settle_pair(options, locate, names),
        loader_workers=options["loader_workers"] or (),
        images=images,
        image_files=pick_images(images, options["seed"]) if images else [],
        least_speed=_least_speeds(options["least_speed"], options["baseline"]),
    )


def _least_speeds(items: tuple[str, ...] | None, baseline: str | None) -> dict[str, float]:
    kinds = get_args(RowKind)
    if items is None:
        return {} if baseline else dict.fromkeys(kinds, defaults.MIN_SPEED)
    limits: dict[str, float] = {}
    for item in sorted(items, key=lambda item: "=" in item):
        kind, _, number = item.lower().rpartition("=")
        try:
            limit = float(number)
        except ValueError:
            limit = math.nan
        is_alone = sum("=" not in other for other in items) <= 1
        if not (0 <= limit < math.inf and kind in ("", *kinds) and is_alone):
            raise InputError(
                f"--least-speed takes one number, and more as KIND=NUMBER for {', '.join(kinds)}. "
                f"It got {','.join(items)!r}."
            )
        limits |= dict.fromkeys([kind] if kind else kinds, limit)
    return {kind: limit for kind, limit in limits.items() if limit}
