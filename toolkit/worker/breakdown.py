"""Splits the time of a step among its modules, or among its operators."""

import importlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from .stopwatch import wait_until_quiet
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
        """Of PyTorch alone."""
        runner, found = self._runner, defaultdict[str, float](float)

        def run(_: Any, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
            started = time.perf_counter()
            result = operator(*args, **(kwargs or {}))
            runner.synchronize()
            name = str(getattr(operator, "overloadpacket", operator))
            found[name] += (time.perf_counter() - started) / calls
            return result

        base = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode
        with type("Timing", (base,), {"__torch_dispatch__": run})():
            started = time.perf_counter()
            for work in list(runner.phases.values()) * calls:
                work()
            whole = (time.perf_counter() - started) / calls
        wait_until_quiet()
        return {**found, BETWEEN_OPERATORS: whole - sum(found.values())}
