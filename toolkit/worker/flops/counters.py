"""Counts a model by samerun's counter and by third parties'. Each gets a fresh model."""

import importlib
from collections.abc import Sequence
from typing import Any

from ...core.arrays import Inputs
from ..failures import blame_user, input_failure
from ..protocols import ModelSpec
from ..runners.eager.adapter import Adapter
from ..trees import as_arguments
from .count import Counted, count_macs


class Counters:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def own(self, spec: ModelSpec, seed: int, inputs: Inputs) -> Counted:
        model = self._adapter.build(spec, seed).float().to(self._adapter.device)
        with blame_user(*input_failure(inputs)):
            return count_macs(model, *as_arguments(model, self._adapter.inputs(inputs, "float32")))

    def other(
        self, counter: str, spec: ModelSpec, shape: Sequence[int], inputs: Inputs | None
    ) -> tuple[int, int]:
        """Return the MACs and the parameters for one sample, on the CPU.

        One, because thop counts per batch and flowflops per sample.
        """
        self._adapter.device = "cpu"
        model = self._adapter.build(spec, seed=0).eval()
        if inputs is not None:
            model, shape = self._with_inputs(model, inputs), [1]
        if counter == "thop":
            sample = self._adapter.lib.zeros(1, *shape)
            macs, params = importlib.import_module("thop").profile(model, (sample,), verbose=False)
        else:
            mode = counter.removeprefix("flowflops_")
            macs, params = importlib.import_module("flowflops").get_model_complexity_info(
                model, (1, *shape), print_per_layer_stat=False, as_strings=False, mode=mode
            )
        return int(macs), int(params)

    def _with_inputs(self, model: Any, inputs: Inputs) -> Any:
        """Wrap a model so that it runs on these inputs, whatever a counter makes up for it."""
        args, kwargs = as_arguments(model, self._adapter.inputs(inputs, "float32"))
        methods = {"forward": lambda wrapper, _made_up: wrapper.model(*args, **kwargs)}
        wrapper = type("WithInputs", (self._adapter.lib.nn.Module,), methods)()
        wrapper.model = model
        return wrapper.eval()
