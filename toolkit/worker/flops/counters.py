"""Third-party operation counters. Each returns (multiply-accumulates, parameters) for one sample.

They hook and patch the model, and flowflops leaves it unable to run, so each gets its own.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from ..runners.eager.adapter import Adapter
from ..trees import as_arguments
from ..wire import Inputs

Counter = Callable[[Adapter, Any, tuple[int, ...]], tuple[float, float]]


def with_inputs(adapter: Adapter, model: Any, inputs: Inputs) -> Any:
    """Wrap a model so that it runs on these inputs, whatever a counter makes up for it."""
    args, kwargs = as_arguments(model, adapter.inputs(inputs, "float32"))
    methods = {"forward": lambda self, _made_up: self.model(*args, **kwargs)}
    wrapper = type("WithInputs", (adapter.lib.nn.Module,), methods)()
    wrapper.model = model
    return wrapper.eval()


def _thop(adapter: Adapter, model: Any, shape: tuple[int, ...]) -> tuple[float, float]:
    sample = adapter.lib.zeros(*shape)
    macs, params = importlib.import_module("thop").profile(model, (sample,), verbose=False)
    return macs, params


def _flowflops(
    _adapter: Adapter, model: Any, shape: tuple[int, ...], mode: str
) -> tuple[float, float]:
    macs, params = importlib.import_module("flowflops").get_model_complexity_info(
        model, shape, print_per_layer_stat=False, as_strings=False, mode=mode
    )
    return macs, params


COUNTERS: dict[str, Counter] = {
    "thop": _thop,
    "flowflops_eager": partial(_flowflops, mode="eager"),
    "flowflops_graph": partial(_flowflops, mode="graph"),
}
