"""Two loaded sides, and the reference in float64 once that is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

from ...backends.proxy import Worker
from ...core.arrays import State, map_inputs
from ...worker.protocols import Boundary, Graph, Layout, ModelSpec, Ran, Scene
from ...worker.runners.eager.runner import EagerRunner, twin_of
from ...worker.runners.pytorch import TorchRunner
from ..batches import Batches, Stream, generator
from ..lab import Watcher, float_error, seen_of
from ..pair import Reference
from ..rules import FLOAT32, ROUNDING, coarsest, rule_as_built
from ..tensors import measure_gap


@dataclass(frozen=True)
class Loading:
    """All that it takes to load one side again, in any worker."""

    model: ModelSpec
    seed: int
    dtype: str
    start: State = field(default_factory=dict)
    avoids_fast_path: bool = False  # of PyTorch's attention, unless it is timed

    def load(self, worker: Worker, is_timed: bool = False) -> Layout:
        layout = worker.runner.load(self.model, self.seed, self.dtype)
        if worker.can(Graph) and not is_timed:
            return worker.graph.describe_file()
        if self.avoids_fast_path and not is_timed:
            cast(TorchRunner, worker.eager).leave_fast_path()
        if self.start:
            Reference(worker.trainable, layout, []).load(self.start)
        return layout


@dataclass
class Sides(Watcher):
    workers: Sequence[Worker]
    loadings: Sequence[Loading]
    layouts: Sequence[Layout]
    batches: Batches
    revive: Callable[[], Sequence[Worker]]  # replaces the workers that have died
    is_steady: bool = True  # the candidate gives the same output twice
    _exact: EagerRunner | None = None

    def __post_init__(self) -> None:
        self.dtype = coarsest(layout.dtype for layout in self.layouts)
        self.rule, self.is_fixed = rule_as_built(self.dtype), False

    def _run(self, side: int, scene: Scene, trained: list[str] | None) -> Ran:
        return self.workers[side].runner.run(scene)

    def _recover(self, side: int) -> None:
        self.workers, self._exact = self.revive(), None
        self.loadings[side].load(self.workers[side])

    def rename_outputs(self, names: dict[str, str]) -> None:
        model = self.loadings[1].model
        model = replace(model, arguments=model.arguments | {"outputs": names})
        self.loadings = [self.loadings[0], replace(self.loadings[1], model=model)]
        self.loadings[1].load(self.workers[1])

    @property
    def exact(self) -> EagerRunner | None:
        worker, loading = self.workers[0], self.loadings[0]
        if self._exact is None and worker.can(EagerRunner) and self.layouts[0].dtype != "int8":
            self._exact = worker.attach(twin_of)
            layout = self._exact.load(loading.model, loading.seed, loading.dtype)
            Reference(self._exact, layout, []).load(loading.start)
            self._exact.cast("float64")
        return self._exact

    def noise(self, scene: Scene, ours: Ran) -> float:
        """Return how far rounding to the pair's dtype moves the reference's outputs."""
        own, exact = self.layouts[0].dtype, self.exact and self.exact.run(scene)
        noise = float_error(seen_of(exact, ours)) if exact and not exact.failure else 0
        if not 0 < noise < 1:
            move = partial(FLOAT32.jittered, rng=generator(0, Stream.JITTER))
            moved = self.run(0, replace(scene, inputs=map_inputs(scene.inputs, move)))
            noise, own = min(float_error(seen_of(ours, moved)), 1), "float32"
        return max(noise / ROUNDING[own], 2) * ROUNDING[self.dtype]

    def boundary_noise(
        self, scene: Scene, inside: list[str], ours: Sequence[Boundary]
    ) -> Callable[[int], float]:
        """Return a function that tells how far the reference's own rounding moves a boundary."""
        traces: list[list[Boundary]] = []

        def noise(index: int) -> float:
            if not traces:
                traces.append((self.exact and self.exact.trace(scene, inside)) or [])
            one = ours[index]
            alike = (b for b in traces[0] if (b.maker, b.source) == (one.maker, one.source))
            least = min((measure_gap(b.values, one.values).error() for b in alike), default=0)
            return least if least < 1e4 * ROUNDING[self.layouts[0].dtype] else 0

        return noise
