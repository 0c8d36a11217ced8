"""Makes and loads the sides of a comparison in which one can only infer."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import cast

from ...backends.proxy import Worker, begin
from ...core.arrays import Inputs, State, Tensors
from ...core.errors import InputError
from ...core.files import scratch
from ...parity.batches import Batches, Stream
from ...parity.inference.judge import Judge
from ...parity.inference.sides import Loading, Sides
from ...parity.pair import Reference
from ...parity.stages.probes import row_scenes
from ...parity.verdict import Parity
from ...parity.weights import make_start, start_from
from ...worker.protocols import OWN_DTYPE, Converter, Export, Layout, Trainable
from ...worker.runners.pytorch import TorchRunner
from .config import CompareConfig

log = logging.getLogger(__name__)

FOLDERS = "converted-reference", "converted"
_CALIBRATION_BATCHES = 8  # of noise


@dataclass
class Shipping:
    config: CompareConfig
    revive: Callable[[], Sequence[Worker]]
    folder: Path  # for what is converted
    spill: Path | None
    caveats: list[str] = field(default_factory=list)
    start: State = field(default_factory=dict)  # of the reference, unless it keeps its own

    def prepare(self, weights: Tensors) -> Sides:
        config, workers = self.config, self.revive()
        unable = self.unable = (
            " and ".join(
                dict.fromkeys(w.spec.backend.name for w in workers if not w.can(Trainable))
            )
            or "a quantised model"
        )
        if config.mode == "train" or config.convert:
            raise InputError(
                f"{unable} can only infer, so it takes neither --mode train nor --convert."
            )
        example = config.batches.inputs(Stream.EVALUATION)
        specs = [replace(model, example=example).spec for model in config.models]
        loadings = [Loading(s, config.seed, d) for s, d in zip(specs, config.dtypes, strict=True)]
        imported = (
            begin(workers[1].converter.import_exporter) if self._converts(workers[1], 1) else None
        )
        loadings[0], ours = self._loaded(workers[0], loadings[0], {}, None)
        if "MultiheadAttention" in ours.kinds.values() and workers[0].can(TorchRunner):
            cast(TorchRunner, workers[0].eager).leave_fast_path()
            loadings[0] = replace(loadings[0], avoids_fast_path=True)  # in case its worker dies
            if "TransformerEncoder" in ours.kinds.values():
                self.caveats.append(
                    "the reference was compared without nn.TransformerEncoder's fast path, "
                    "which gives zeros at padded places"
                )
        state = self._settle_start(workers, ours, weights)
        loadings[0] = replace(loadings[0], start=self.start)
        if imported:
            imported()
        self._candidate = partial(self._loaded, loading=loadings[1], state=state, reference=ours)
        loadings[1], theirs = self._candidate(workers[1])
        return Sides(workers, loadings, [ours, theirs], self._batches([ours, theirs]), self.revive)

    def remedies(self, sides: Sides, parity: Parity) -> list[str]:
        """Say what would mend our own export. The candidate's worker is of no use afterwards."""
        worker, faults = sides.workers[1], parity.faults
        if not (self._converts(worker, 1) and any(fault.origin == "graph" for fault in faults)):
            return []
        if worker.spec.backend.suffix == ".onnx" and not sides.rule.coarse:
            with scratch() as self.folder, suppress(InputError):
                loading, _ = self._candidate(worker, optimises=False)
                plain = replace(sides, loadings=[sides.loadings[0], loading])
                if Judge(plain, 1, self.config.probes == "auto").run().verdict == "match":
                    return [
                        "the exporter's own optimiser makes this fault: with "
                        "torch.onnx.export(optimize=False) the graph agrees"
                    ]
        if all("on samples of shape" in f.cause or "on a batch of" in f.cause for f in faults):
            return ["it is right for the usual shape, to which --dynamic-axes none would hold it"]
        return []

    def _converts(self, worker: Worker, side: int) -> bool:
        is_ours = (
            worker.spec.backend.runs_exports or self.config.model == self.config.candidate_model
        )
        return worker.can(Converter) and is_ours and not self.config.models[side].spec.is_file

    def _settle_start(self, workers: Sequence[Worker], layout: Layout, weights: Tensors) -> State:
        """Return what the candidate gets of it. Of another model, only the code is converted."""
        config, converts = self.config, self._converts(workers[1], 1)
        is_given = config.candidate_model.spec.is_file or config.own_weights
        if weights and not (workers[0].can(Trainable) and (converts or is_given)):
            raise InputError(
                f"--weights cannot be given to {self.unable}. Load them in the model file."
            )
        if not workers[0].can(Trainable) or (not weights and (config.own_weights or not converts)):
            if not config.own_weights:
                self.caveats.append(
                    f"each side kept its own weights, because {self.unable} takes none"
                )
            return {}
        reference = Reference(workers[0].trainable, layout, layout.parameters)
        if config.weights:
            self.start = start_from(reference, weights, config.weights, self.spill)
        else:
            log.info("Making the starting weights")
            self.start = make_start(reference, config.batches, self.spill)
        reference.load(self.start)
        if config.model == config.candidate_model:
            return self.start
        return {name: self.start[name] for name in (*layout.parameters, *layout.statistics)}

    def _loaded(
        self,
        worker: Worker,
        loading: Loading,
        state: State,
        reference: Layout | None,
        optimises: bool = True,
    ) -> tuple[Loading, Layout]:
        config, side = self.config, int(reference is not None)
        if self._converts(worker, side) or (loading.model.is_file and worker.can(Converter)):
            if not loading.model.is_file:
                log.info("Exporting the %s for %s", worker.spec.role, worker.spec.backend.name)
            (folder := self.folder / FOLDERS[side]).mkdir(exist_ok=True)
            export = Export(
                config.batches.inputs(Stream.EVALUATION),
                folder,
                loading.dtype,
                None if config.dynamic_axes is None else list(config.dynamic_axes),
                config.quantiser,
                self._calibration() if loading.dtype == "int8" else [],
                list(config.keep_float),
                optimises,
            )
            named = self._named(loading, reference)
            model = worker.converter.convert(named.model, config.seed, dict(state), export)
            loading = replace(loading, model=model)
        layout = loading.load(worker)
        if loading.model.is_file and loading.dtype not in (OWN_DTYPE, layout.dtype):
            raise InputError(
                f"{config.models[side]} is in {layout.dtype}, and a file is not cast. Leave "
                f"--{worker.spec.role}-dtype out, or give the PyTorch model to be exported."
            )
        return loading, layout

    def _named(self, loading: Loading, reference: Layout | None) -> Loading:
        """One array that the reference takes by its name is a graph's one input, by any name."""
        names = list(self.config.inputs.arrays) if self.config.inputs else []
        if loading.model.is_file and reference and len(names) == 1 and names[0] in reference.inputs:
            return replace(loading, model=replace(loading.model, arguments={"inputs": names}))
        return loading

    def _calibration(self) -> list[Inputs]:
        batches = self.config.batches
        if batches.real is None:
            return [batches.inputs(Stream.CALIBRATION, at) for at in range(_CALIBRATION_BATCHES)]
        scenes, _ = row_scenes(batches, has_fixed_shape=True)
        return [scene.inputs for scene in scenes] or [batches.inputs(Stream.EVALUATION)]

    def _batches(self, layouts: Sequence[Layout]) -> Batches:
        batches = self.config.batches
        size = next((layout.batch_size for layout in layouts if layout.batch_size), None)
        if size is None or (batches.real and not batches.real.has_samples):
            return batches
        if size != batches.size:
            self.caveats.append(f"batches have {size} rows, because a graph takes no other number")
        return replace(batches, size=size, has_fixed_size=True)
