"""Trainers whose steps run compiled: by `torch.compile`, or as OneFlow's `nn.Graph`."""

import gc
import importlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ..wire import Array, Inputs
from .eager.runner import Arguments, Phases, Trainer, adam


def _first_run_extra_s(run: Callable[[], object], synchronize: Callable[[], None]) -> float:
    """Return how much longer the first of two runs takes."""
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        run()
        synchronize()
        seconds.append(time.perf_counter() - started)
    return max(0.0, seconds[0] - seconds[1])


class CompiledTrainer(Trainer):
    """The model is compiled with the default settings. Loss and optimizer stay eager."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        dynamo = importlib.import_module("torch._dynamo")
        dynamo.reset()  # it gives up on code that it has compiled eight times
        dynamo.config.suppress_errors = False  # else a failed compilation runs eagerly
        self._counters = dynamo.utils.counters
        self._counters.clear()
        self._runner = self._adapter.lib.compile(self.model, dynamic=False)

    def _evaluate(self, inputs: Inputs) -> list[Any]:
        outputs = super()._evaluate(inputs)
        if not self._counters["stats"]["unique_graphs"]:
            raise RuntimeError("torch.compile compiled nothing. Is TORCHDYNAMO_DISABLE set?")
        return outputs

    def compile_step(self, inputs: Inputs, labels: Array | None) -> float:
        return _first_run_extra_s(
            lambda: self._backpropagate(inputs, self._labels(labels)), self._adapter.synchronize
        )

    def caveats(self) -> list[str]:
        if not self._counters["graph_break"]:
            return []
        return ["torch.compile could not take the model whole, so parts of it ran eagerly"]


class GraphTrainer(Trainer):
    """A timed step is one graph with Adam inside. A compared one gives its gradients out."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._graphs: dict[str, Any] = {}
        # A dying nn.Graph clears a global table of variables, which breaks one that is being
        # compiled. So those of the last model go now.
        gc.collect()

    def _evaluate(self, inputs: Inputs) -> list[Any]:
        return list(self.forward_only(inputs)())

    def forward_only(self, inputs: Inputs) -> Callable[[], Any]:
        self.model.eval()
        graph = self._graph("predict", lambda graph, batch: self._outputs(graph.model, batch))
        return partial(graph, self._input(inputs))

    def phases(self, inputs: Inputs, labels: Array | None) -> Phases:
        def build(graph: Any, batch: Arguments, targets: Any) -> Any:
            loss = self._objective(self._outputs(graph.model, batch), targets)
            loss.backward()
            return loss

        self._prepare_training()
        graph = self._graph("step", build, lambda _: list(self._parameters.values()))
        batch, targets = self._input(inputs), self._labels(labels)
        return {"graph": lambda: graph(batch, targets)}

    def compile_step(self, inputs: Inputs, labels: Array | None) -> float:
        # The step trains, so the caller must load the weights again.
        return _first_run_extra_s(self.phases(inputs, labels)["graph"], self._adapter.synchronize)

    def caveats(self) -> list[str]:
        counters = (
            "an nn.Graph never advances BatchNorm's num_batches_tracked, so that was left out"
        )
        return [
            "the optimizer inside an nn.Graph has no float64 and takes no given gradients, so the "
            "updates that were compared are those of OneFlow's eager Adam",
            *([counters] if self._unkept() else []),
        ]

    def _unkept(self) -> list[str]:
        # OneFlow's BatchNorm never reads this counter, so nothing else depends on it.
        return [name for name in self.model.state_dict() if name.endswith("num_batches_tracked")]

    def _backpropagate(self, inputs: Inputs, targets: Any) -> tuple[list[Any], Any]:
        def build(graph: Any, batch: Arguments, targets: Any) -> Any:
            outputs = self._outputs(graph.model, batch)
            loss = self._objective(outputs, targets)
            gradients: dict[str, Any] = {}
            for name, proxy in graph.model.named_parameters():
                if proxy.build_finished and name in self._parameters:  # it was used
                    proxy.lazy_origin.register_hook(lambda g, n=name: gradients.update({n: g}))
            idle = graph.idle(self._adapter.lib.zeros(1, 1, device=self._adapter.device))
            (loss + idle.sum().to(loss.dtype)).backward()
            return outputs, loss, gradients

        def idle_parameters(graph: Any) -> list[Any]:
            """Only a graph with an optimizer has a backward pass. This one's changes nothing."""
            layer = self._adapter.lib.nn.Linear(1, 1, bias=False).to(self._adapter.device)
            graph.idle = layer
            return [layer.weight]

        self._prepare_training()
        graph = self._graph("differentiate", build, idle_parameters)
        outputs, loss, gradients = graph(self._input(inputs), targets)
        for name, gradient in gradients.items():
            self._parameters[name].grad = gradient
        return outputs, loss

    def _prepare_training(self) -> None:
        self._set_training_mode()
        # A graph built over parameters that hold gradients runs, but never updates them.
        self._optimizer.zero_grad(set_to_none=True)

    def _graph(
        self,
        purpose: str,
        build: Callable[..., Any],
        trained: Callable[[Any], list[Any]] | None = None,
    ) -> Any:
        """Return the graph for a purpose, which is compiled at its first call."""
        if purpose not in self._graphs:
            lib = self._adapter.lib
            graph = self._graphs[purpose] = type("Step", (lib.nn.Graph,), {"build": build})()
            graph.model = self.model
            if trained:
                graph.add_optimizer(adam(lib, trained(graph), self._learning_rate))
        return self._graphs[purpose]


TRAINERS: dict[str, type[Trainer]] = {
    "eager": Trainer,
    "compile": CompiledTrainer,
    "graph": GraphTrainer,
}
