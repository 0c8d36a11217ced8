"""Splits the time of a step among its modules, or among its operators."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from .stopwatch import time_block, wait_until_quiet
from .trees import tensors_in

Seconds = dict[str, float]
BETWEEN_OPERATORS = "(Python, between operators)"
_OUTSIDE = {"forward": "(loss)", "backward": "(loss)", "optimizer": "(optimizer)"}


class ModuleClock:
    """Charges all time to the module that is running, and none to the modules around it.

    With `follows`, a node of PyTorch's backward pass counts for the module that has made it.
    """

    def __init__(
        self, lib: Any, model: Any, synchronize: Callable[[], None], follows: bool = False
    ) -> None:
        self._lib, self._synchronize, self._follows = lib, synchronize, follows
        self._names = {id(module): name for name, module in model.named_modules()}
        self._nodes: dict[Any, Any] = {}  # the handle of each one's hook

    def time(self, call: Callable[[], object], outside: str = "") -> Seconds:
        self._seconds: Seconds = defaultdict(float)
        self._running = [outside]
        with self._watching():
            self._synchronize()
            self._last = time.perf_counter()
            call()
            self._charge()
        return dict(self._seconds)

    def forget(self) -> None:
        while self._nodes:
            self._nodes.popitem()[1].remove()

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Unlike hooks, this includes the user's hooks, and turns no fast path off."""
        kind = self._lib.nn.Module
        plain = kind.__call__

        def call(module: Any, *args: Any, **kwargs: Any) -> Any:
            if (name := self._names.get(id(module))) is None:
                return plain(module, *args, **kwargs)
            self._charge((args, kwargs))
            self._running.append(name)
            result = None
            try:
                return (result := plain(module, *args, **kwargs))
            finally:
                self._charge(result)
                self._running.pop()

        kind.__call__ = call
        try:
            yield
        finally:
            kind.__call__ = plain

    def _charge(self, made: Any = None) -> None:
        self._synchronize()
        name = self._running[-1]
        self._seconds[name] += time.perf_counter() - self._last
        waiting = [t.grad_fn for t in tensors_in(self._lib, made)] if self._follows else []
        while waiting:
            if (node := waiting.pop()) is not None and node not in self._nodes:
                self._nodes[node] = node.register_prehook(partial(self._enter_node, name))
                waiting += [earlier for earlier, _ in node.next_functions]
        self._last = time.perf_counter()

    def _enter_node(self, name: str, _gradients: Any) -> None:
        self._charge()
        self._running[-1] = name


class Breakdown:
    """Takes the step that a runner has staged. Each figure is for one step."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner

    def modules(self, calls: int, follows: bool) -> Seconds:
        """Without `follows`, the backward pass stays in one piece."""
        runner = self._runner
        clock = ModuleClock(runner.lib, runner.model, runner.synchronize, follows)
        outside = _OUTSIDE if follows else _OUTSIDE | {"backward": "(backward pass)"}
        found: Seconds = defaultdict(float)
        for _ in range(calls):
            for phase, work in runner.phases.items():
                for name, seconds in clock.time(work, outside[phase]).items():
                    found[name] += seconds / calls
            clock.forget()
        wait_until_quiet()
        return dict(found)

    def operators(self, calls: int) -> Seconds:
        """Of PyTorch alone. Its profiler slows the process for good, so this must come last."""
        runner, on_gpu = self._runner, self._runner.device == "cuda"
        kinds = runner.lib.profiler.ProfilerActivity
        with runner.lib.profiler.profile(activities=[kinds.CPU, kinds.CUDA][: 1 + on_gpu]) as seen:
            whole = time_block(runner.phases, runner.synchronize, min(calls, 2))
        found = {
            event.key: (event.self_device_time_total if on_gpu else event.self_cpu_time_total)
            / (1e6 * whole.calls)
            for event in seen.key_averages()
            # A GPU's kernels have `::` in their names too, and count under their operators.
            if event.device_type.name == "CPU"
            and "::" in event.key
            and "autograd::" not in event.key
        }
        return {**found, BETWEEN_OPERATORS: whole.total_s - sum(found.values())}
