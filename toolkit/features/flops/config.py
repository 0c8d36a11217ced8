"""What `flops` is asked to do."""

from dataclasses import dataclass

from ...backends.config import Options, WorkerConfig
from ...core.files import Locate
from ...parity.batches import Batches, batch_form
from ...parity.input_files import RealInputs, real_inputs
from ...parity.zoo import ZOO, ModelSource, resolve_model


@dataclass(frozen=True)
class FlopsConfig(WorkerConfig):
    model: ModelSource
    oneflow_model: ModelSource | None  # for flowflops
    batch_size: int
    input_shape: tuple[int, ...]
    inputs: RealInputs | None

    @property
    def batches(self) -> Batches:
        return Batches(self.seed, self.batch_size, self.input_shape, self.inputs)


def flops_config(options: Options, locate: Locate) -> FlopsConfig:
    model = resolve_model(options["model"], locate, "torch")
    twin = model if not model.path and model.function in ZOO else None
    if (port := options["oneflow_model"].strip()).lower() != "auto":
        twin = None if port.lower() == "none" else resolve_model(port, locate)
    inputs = real_inputs(options["inputs"], locate)
    size, shape = batch_form(
        options["batch_size"], options["input_shape"], model.input_shape, inputs
    )
    return FlopsConfig.of(
        options, model=model, oneflow_model=twin, batch_size=size, input_shape=shape, inputs=inputs
    )
