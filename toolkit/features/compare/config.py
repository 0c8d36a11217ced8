"""What a comparison is asked to do, checked before any long work."""

import os
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...backends.config import Options
from ...backends.proxy import WorkerSpec
from ...backends.registry import BACKENDS
from ...core import defaults
from ...core.errors import InputError
from ...core.files import Locate, readable
from ...parity.config import BatchConfig, PairConfig, settle_batch, settle_pair
from ...parity.input_files import RealInputs, real_inputs
from ...parity.name_map import NameMap, read_name_map
from ...parity.zoo import ModelSource, framework_of, function_source, split_models
from ...provenance.revisions import Commit
from ...worker.overlay import overlay_variables
from ...worker.protocols import OWN_DTYPE

_NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}  # which would lie in the user's tree


@dataclass(frozen=True)
class Revision(Commit):
    """A commit whose files lie in `folder`, to be taken for those of the working tree's `roots`."""

    folder: Path = field(kw_only=True, repr=False)
    roots: tuple[Path, ...] = field(kw_only=True, repr=False)


@dataclass(frozen=True)
class CompareConfig(PairConfig, BatchConfig):
    steps: int
    time_budget_s: float
    weights: Path | None = None
    own_weights: bool = False
    convert: ModelSource | None = None
    mode: str = "auto"
    probes: str = "auto"
    save_checkpoint: str = "auto"
    reference_dtype: str | None = None
    candidate_dtype: str | None = None
    dynamic_axes: tuple[int, ...] | None = None
    quantiser: str = "auto"
    keep_float: tuple[str, ...] = ()
    base: Revision | None = None  # the reference's code
    head: Revision | None = field(default=None, repr=False)  # the candidate's, if not today's

    @property
    def dtypes(self) -> list[str]:
        return [self.reference_dtype or OWN_DTYPE, self.candidate_dtype or OWN_DTYPE]

    @property
    def is_live(self) -> bool:
        return self.model.live is not None

    @property
    def has_graph(self) -> bool:
        return any(BACKENDS[name].runs_exports for name in (self.reference, self.candidate))

    @property
    def sides(self) -> list[WorkerSpec]:
        live = replace(BACKENDS["torch"], runner="live:LiveRunner")
        specs = [
            replace(spec, backend=live) if self.is_live and not spec.backend.runs_exports else spec
            for spec in super().sides
        ]
        for side, revision in enumerate((self.base, self.head) if self.base else ()):
            # The working tree gets one that moves nothing, so that both sides pay for its hook.
            place = (revision.folder, revision.roots) if revision else (Path(os.devnull), ())
            specs[side] = replace(specs[side], variables=overlay_variables(*place) | _NO_BYTECODE)
        return specs

    def __post_init__(self) -> None:
        """Hold a caller from Python to the ranges that Click holds the command to."""
        demands = {
            "steps must be at least 1": self.steps >= 1,
            "threads must be at least 1": self.threads >= 1,
            "seed must be from 0 to 2**32 - 1": 0 <= self.seed < 2**32,
            "time_budget must be from 0 to 86,400": 0 <= self.time_budget_s <= 86_400,
            "margin must be from 0 to under 1": 0 <= self.margin < 1,
            "timeout must be over 0": self.timeout_s > 0,
            "device must be auto, cpu or cuda": self.device in ("auto", "cpu", "cuda"),
            "a side's device must be cpu or cuda": {self.reference_device, self.candidate_device}
            <= {None, "cpu", "cuda"},
            "--quantiser and --keep-float need --candidate-dtype int8": "int8" in self.dtypes
            or (self.quantiser == "auto" and not self.keep_float),
            "quantiser must be auto, dynamic or static": self.quantiser in defaults.QUANTISERS,
            "mode must be auto, train or infer": self.mode in defaults.MODES,
            "probes must be auto or none": self.probes in defaults.PROBES,
            f"a dtype must be one of {', '.join(defaults.DTYPES)}": set(self.dtypes)
            <= {OWN_DTYPE, *defaults.DTYPES},
            "--weights own keeps the candidate's weights, so leave --convert out": not (
                self.own_weights and self.convert
            ),
        }
        if broken := [demand for demand, met in demands.items() if not met]:
            raise InputError(f"{broken[0]}.")


def compare_config(
    options: Options, locate: Locate, names: NameMap | None, inputs: RealInputs | None
) -> CompareConfig:
    """Resolve what a user asks for, on the command line or from Python."""
    pair, weights = settle_pair(options, locate, names), options["weights"]
    batch = settle_batch(options, pair["model"], inputs)
    is_own, convert = isinstance(weights, str) and weights.lower() == "own", options["convert"]
    weights = readable(locate(weights), "the weights file") if weights and not is_own else None
    if isinstance(convert, str):
        convert = function_source(convert.strip(), locate, "the file of --convert")
    kept = tuple(options["keep_float"] or ())
    return CompareConfig.of(
        options,
        **pair,
        **batch,
        weights=weights,
        own_weights=is_own,
        convert=convert,
        keep_float=kept,
    )


def backend_of(model: str, locate: Locate) -> str | None:
    """Return the one that a graph's file calls for."""
    suffix = Path(model.strip().lower()).suffix
    if suffix == ".pt2":
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(locate(model)) as archive:
            if any("/aotinductor/" in name for name in archive.namelist()):
                return "aot-inductor"
    return next((name for name, one in BACKENDS.items() if one.suffix == suffix), None)


def settle_backends(options: Options, locate: Locate) -> dict[str, str]:
    """Choose the reference and the candidate by their models and dtypes, where they are None."""
    model, other = options["model"], options["candidate_model"]
    is_same, dtype = other.strip().lower() == "same", options["candidate_dtype"]
    ours, theirs = (
        framework_of(locate(text.rpartition(":")[0])) if ":" in text else None
        for text in (model, other)
    )
    in_jax = "jax" if ours == "jax" else None
    candidate = backend_of(model if is_same else other, locate)
    if is_same and dtype == "int8":
        candidate = "onnxruntime"
    elif theirs or (is_same and (in_jax or dtype or options["candidate_device"])):
        candidate = candidate or theirs or in_jax or "torch"
    return {
        "reference": options["reference"]
        or backend_of(model, locate)
        or in_jax
        or defaults.REFERENCE,
        "candidate": options["candidate"] or candidate or defaults.CANDIDATE,
    }


def compare_configs(
    options: Options, locate: Locate, find: Locate
) -> list[tuple[dict[str, str], CompareConfig]]:
    """Return the settings and the config of each pair that the command line lists.

    Lists go in step, and a single value serves all pairs. `find` is `locate` without provenance.
    """
    lists: dict[str, list[Any]] = {
        **{key: split_models(options[key], locate) for key in ("model", "candidate_model")},
        **{key: options[key] or [None] for key in ("candidate", "candidate_dtype")},
    }
    models, others = lists["model"], lists["candidate_model"]
    counts = {key: len(values) for key, values in lists.items() if len(values) > 1}
    if len(models) > 1 and [other.lower() for other in others] != ["same"]:
        counts["candidate_model"] = len(others)
    if len({*counts.values()}) > 1:
        first, *rest = (f"--{key.replace('_', '-')} {n}" for key, n in counts.items())
        raise InputError(
            f"{first.replace(' ', ' names ')} and {' and '.join(rest)}. Give a candidate for each "
            "model, in the same order, and lists of one length."
        )
    if len(set(models)) > 1 and (
        options["name_map"] or str(options["weights"] or "own").lower() != "own"
    ):
        raise InputError("--weights and --name-map belong to one model. Give one --model.")
    names = read_name_map(locate(options["name_map"])) if options["name_map"] else None
    inputs, configs = real_inputs(options["inputs"], locate), []
    for index in range(max(counts.values(), default=1)):
        pair = {key: values[index % len(values)] for key, values in lists.items()}
        pair["candidate_dtype"] = (
            None if pair["candidate_dtype"] == "auto" else pair["candidate_dtype"]
        )
        pair |= settle_backends({**options, **pair}, find)
        own = {**options, **pair}
        if counts and pair["candidate_dtype"] != "int8" and "int8" in lists["candidate_dtype"]:
            own |= {"quantiser": "auto", "keep_float": None}
        settings = {key: value or "auto" for key, value in pair.items()}
        configs.append((settings, compare_config(own, locate, names, inputs)))
    return configs
