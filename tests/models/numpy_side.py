"""A whole runtime that can only infer: NumPy, for a `Sequential` of Linear, ReLU and Tanh."""

from functools import partial

import numpy as np

from toolkit.worker.models import build_from_file
from toolkit.worker.protocols import Converter, Layout, ModelSpec, Runner, RuntimeFacts
from toolkit.worker.stopwatch import time_block

ACTIVATIONS = {"ReLU": partial(np.maximum, 0), "Tanh": np.tanh}


class NumpyRunner(Runner):
    """Its model is a dict of arrays: `0.weight`, `0.bias`, and an empty `1.ReLU`."""

    def __init__(self, threads):
        self.arrays = {}

    def describe(self):
        return RuntimeFacts("numpy", np.__version__)

    def use_device(self, device):
        return None

    def load(self, model, seed, dtype):
        if model.path.suffix == ".npz":
            arrays = np.load(model.path)
        else:
            arrays = build_from_file(model, seed, "Return a dict of arrays.")
        self.arrays = {name: np.asarray(array, "float32") for name, array in arrays.items()}
        return Layout({name: list(a.shape) for name, a in self.arrays.items()}, list(self.arrays))

    def infer(self, inputs):
        for name, array in self.arrays.items():
            match name.partition(".")[2]:
                case "weight":
                    inputs = inputs @ array.T
                case "bias":
                    inputs = inputs + array
                case activation:
                    inputs = ACTIVATIONS[activation](inputs)
        return inputs

    def stage_inference(self, inputs):
        self.step = partial(self.infer, inputs)

    def time_block(self, calls):
        return time_block({"forward": self.step}, lambda: None, calls)


class NumpyConverter(NumpyRunner, Converter):
    def convert(self, reference, seed, state, export):
        arrays = {}
        for place, layer in build_from_file(reference, seed, "Return one.").named_children():
            own = {name: state[name] for name in state if name.startswith(f"{place}.")}
            arrays |= own or {f"{place}.{type(layer).__name__}": []}
        np.savez(export.folder / "model.npz", **arrays)
        return ModelSpec(reference.function, export.folder / "model.npz")
