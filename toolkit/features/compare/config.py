"""What a comparison is asked to do, checked before any long work."""

from dataclasses import dataclass
from pathlib import Path

from ...backends.config import Options
from ...core.errors import InputError
from ...core.files import Locate, readable
from ...parity.config import BatchConfig, PairConfig, settle_batch, settle_pair
from ...parity.input_files import RealInputs, real_inputs
from ...parity.name_map import NameMap, read_name_map
from ...parity.zoo import split_models


@dataclass(frozen=True)
class CompareConfig(PairConfig, BatchConfig):
    steps: int
    time_budget_s: float
    weights: Path | None = None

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
        }
        if broken := [demand for demand, met in demands.items() if not met]:
            raise InputError(f"{broken[0]}.")


def compare_config(
    options: Options, locate: Locate, names: NameMap | None, inputs: RealInputs | None
) -> CompareConfig:
    """Resolve what a user asks for, on the command line or from Python."""
    pair, weights = settle_pair(options, locate, names), options["weights"]
    batch = settle_batch(options, pair["model"], inputs)
    weights = readable(locate(weights), "the weights file") if weights else None
    return CompareConfig.of(options, **pair, **batch, weights=weights)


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
    if len(models) > 1 and (options["weights"] or options["name_map"]):
        raise InputError("--weights and --name-map belong to one model. Give one --model.")
    names = read_name_map(locate(options["name_map"])) if options["name_map"] else None
    inputs = real_inputs(options["inputs"], locate)
    pairs = [{"model": a, "candidate_model": b} for a, b in zip(models, others, strict=True)]
    return [(pair, compare_config({**options, **pair}, locate, names, inputs)) for pair in pairs]
