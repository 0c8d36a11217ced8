"""What `flops` is asked to do."""

from dataclasses import dataclass

from ...backends.config import Options
from ...core.files import Locate
from ...parity.config import BatchConfig, settle_batch
from ...parity.input_files import real_inputs
from ...parity.zoo import ZOO, ModelSource, resolve_model


@dataclass(frozen=True)
class FlopsConfig(BatchConfig):
    model: ModelSource
    oneflow_model: ModelSource | None  # for flowflops


def flops_config(options: Options, locate: Locate) -> FlopsConfig:
    model = resolve_model(options["model"], locate, "torch")
    twin = model if not model.path and model.function in ZOO else None
    if (port := options["oneflow_model"].strip()).lower() != "auto":
        twin = None if port.lower() == "none" else resolve_model(port, locate)
    batch = settle_batch(options, model, real_inputs(options["inputs"], locate))
    return FlopsConfig.of(options, model=model, oneflow_model=twin, **batch)
