"""What a comparison is asked to do, checked before any long work."""

from dataclasses import dataclass, replace
from pathlib import Path

from ...backends.config import Options
from ...backends.proxy import WorkerSpec
from ...backends.registry import BACKENDS
from ...core import defaults
from ...core.errors import InputError
from ...core.files import Locate, readable
from ...parity.config import BatchConfig, PairConfig, settle_batch, settle_pair
from ...parity.input_files import RealInputs, real_inputs
from ...parity.name_map import NameMap, read_name_map
from ...parity.zoo import ModelSource, function_source, is_pytorch_file, split_models
from ...worker.protocols import OWN_DTYPE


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

    @property
    def dtypes(self) -> list[str]:
        return [self.reference_dtype or OWN_DTYPE, self.candidate_dtype or OWN_DTYPE]

    @property
    def is_live(self) -> bool:
        return self.model.live is not None

    @property
    def sides(self) -> list[WorkerSpec]:
        live = replace(BACKENDS["torch"], runner="live:LiveRunner")
        return [replace(spec, backend=live) if self.is_live else spec for spec in super().sides]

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
    return CompareConfig.of(
        options, **pair, **batch, weights=weights, own_weights=is_own, convert=convert
    )


def candidate_for(model: str, locate: Locate) -> str:
    """Return the backend of a --candidate-model that comes without --candidate."""
    files = [locate(text.rpartition(":")[0]) for text in split_models(model, locate) if ":" in text]
    return "torch" if files and all(map(is_pytorch_file, files)) else defaults.CANDIDATE


def compare_configs(options: Options, locate: Locate) -> list[tuple[dict[str, str], CompareConfig]]:
    """Return the settings and the config of each model that the command line lists."""
    models, others = (split_models(options[key], locate) for key in ("model", "candidate_model"))
    if [other.lower() for other in others] == ["same"]:
        others *= len(models)
    if len(others) != len(models):
        raise InputError(
            f"--model names {len(models)} and --candidate-model {len(others)}. "
            "Give a candidate for each model, in the same order."
        )
    if len(models) > 1 and (
        options["name_map"] or str(options["weights"] or "own").lower() != "own"
    ):
        raise InputError("--weights and --name-map belong to one model. Give one --model.")
    names = read_name_map(locate(options["name_map"])) if options["name_map"] else None
    inputs = real_inputs(options["inputs"], locate)
    pairs = [{"model": a, "candidate_model": b} for a, b in zip(models, others, strict=True)]
    return [(pair, compare_config({**options, **pair}, locate, names, inputs)) for pair in pairs]
