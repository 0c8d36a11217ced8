"""OneFlow, eager and as an `nn.Graph`."""

import gc
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from ...core.arrays import Inputs, Tensors
from ..protocols import Layout, ModelSpec, TrainingBatch
from ..trees import Arguments
from .eager.adapter import median_call_s
from .eager.runner import EagerRunner


class OneFlowRunner(EagerRunner):
    # OneFlow reads its TF32 setting from the environment: see the backend's entry in the registry.
    module = "oneflow"
    zoo_module = "flowvision"

    def _construct(self, spec: ModelSpec, seed: int) -> Any:
        model = super()._construct(spec, seed)
        for module in model.modules():  # each Dropout has one of its own, which no seed reaches
            if type(module).__module__.startswith("oneflow.") and "generator" in vars(module):
                module.generator = None
        return model

    def numerics(self) -> dict[str, Any]:
        return {
            "threads": self.threads,  # it cannot be asked
            "tf32": os.environ.get("ONEFLOW_EP_CUDA_ENABLE_TF32_EXECUTION") != "0",
        }

    def synchronize(self) -> None:
        # Eager operators are asynchronous on the CPU too, and cuda.synchronize() ignores those.
        self.lib._oneflow_internal.eager.Sync()
        if self.device == "cuda":
            self.lib.cuda.synchronize()

    def kernel_s(self, call: Callable[[], object]) -> float | None:
        self._repeat(call)
        with self.lib.profiler.profile() as profile:
            self._repeat(call)
        kernels = [event for event in profile.events() if event.event_type.name == "Kernel"]
        return median_call_s([event.cuda_time_total or 0 for event in kernels])


class OneFlowGraphRunner(OneFlowRunner):
    """A timed step is one graph with Adam inside. A compared one gives its gradients out."""

    mode = "graph"

    def load(self, model: ModelSpec, seed: int, dtype: str) -> Layout:
        layout = super().load(model, seed, dtype)
        self._graphs: dict[str, Any] = {}
        # A dying nn.Graph clears a global table of variables, which breaks one that is being
        # compiled. So those of the last model go now.
        gc.collect()
        return layout

    def _evaluate(self, inputs: Inputs) -> list[Any]:
        return list(self._inference(inputs)())

    def stage_inference(self, inputs: Inputs) -> None:
        self.phases = {"forward": self._inference(inputs)}

    def _inference(self, inputs: Inputs) -> Callable[[], Any]:
        self._begin("eval")
        graph = self._graph("infer", lambda graph, batch: self._outputs(graph.model, batch))
        return partial(graph, self._input(inputs))

    def stage_training(self, batch: TrainingBatch) -> None:
        def build(graph: Any, arguments: Arguments, targets: Any) -> Any:
            loss = self._objective(self._outputs(graph.model, arguments), targets, is_timed=True)
            loss.backward()
            return loss

        self._begin(
            "steady"
        )  # a graph built over parameters that hold gradients never updates them
        graph = self._graph("step", build, lambda _: list(self._parameters.values()))
        self.phases = {"graph": partial(graph, self._input(batch.inputs), self._labels(batch))}

    def compile_step(self, batch: TrainingBatch) -> float:
        self.stage_training(batch)  # the step trains, so the caller must load the weights again
        return self._first_run_extra_s(self.phases["graph"])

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

    def _backpropagate(self, batch: TrainingBatch) -> tuple[list[Any], Any, Tensors]:
        def build(graph: Any, arguments: Arguments, targets: Any) -> Any:
            outputs = self._outputs(graph.model, arguments)
            loss = self._objective(outputs, targets)
            gradients: dict[str, Any] = {}
            for name, proxy in graph.model.named_parameters():
                if proxy.build_finished and name in self._parameters:  # it was used
                    proxy.lazy_origin.register_hook(lambda g, n=name: gradients.update({n: g}))
            idle = graph.idle(self.lib.zeros(1, 1, device=self.device))
            (loss + idle.sum().to(loss.dtype)).backward()
            return outputs, loss, gradients

        def idle_parameters(graph: Any) -> list[Any]:
            """Only a graph with an optimizer has a backward pass. This one's changes nothing."""
            layer = self.lib.nn.Linear(1, 1, bias=False).to(self.device)
            graph.idle = layer
            return [layer.weight]

        self._begin("steady")
        graph = self._graph("differentiate", build, idle_parameters)
        outputs, loss, gradients = graph(self._input(batch.inputs), self._labels(batch))
        for name, gradient in gradients.items():
            self._parameters[name].grad = gradient
        return outputs, loss, {}

    def _graph(
        self,
        purpose: str,
        build: Callable[..., Any],
        trained: Callable[[Any], list[Any]] | None = None,
    ) -> Any:
        """Return the graph for a purpose, which is compiled at its first call."""
        if purpose not in self._graphs:
            graph = self._graphs[purpose] = type("Step", (self.lib.nn.Graph,), {"build": build})()
            graph.model = self.model
            if trained:
                graph.add_optimizer(self._adam(trained(graph)))
        self.synchronize()  # a graph runs beside eager work that is still queued
        return self._graphs[purpose]
