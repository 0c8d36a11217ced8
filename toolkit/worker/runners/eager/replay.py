"""Runs a model with a stop at each boundary of a layer, where the host swaps in other tensors.

The graph is cut at every stop. So the code between two stops is tested alone, forward and backward,
and nothing of it needs keeping afterwards.
"""

import copy
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from ....core.arrays import Array, Tensors
from ....core.errors import one_line
from ...failures import is_out_of_memory
from ...protocols import Cut, LayerCall, Place, Stop
from ...trees import map_tensors, tensors_in, with_tensors
from .adapter import Adapter
from .objective import pattern
from .sources import caller, definition, is_users

Playing = Callable[[], AbstractContextManager[Callable[[], Any]]]

_CORNER_VALUES = 2048  # of a tensor, that each draw reports
_DRAWN_VALUES = 1 << 26  # that all draws of a layer may compute
_DRAWS = 64, 512  # at least and at most


@contextmanager
def intercepted(layers: Mapping[str, Any], call: Callable[..., Any]) -> Iterator[Counter[str]]:
    """Route each layer's forward through `call((name, nth call), forward, args, kwargs)`."""
    counts: Counter[str] = Counter()

    def route(name: str, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        counts[name] += 1
        return call((name, counts[name]), forward, args, kwargs)

    hooked = [(name, layer, vars(layer).get("forward")) for name, layer in layers.items()]
    for name, layer, _ in hooked:
        if hasattr(layer, "forward"):  # a scripted container has none
            vars(layer)["forward"] = partial(route, name, layer.forward)
    try:
        yield counts
    finally:
        for _, layer, own in hooked:
            vars(layer).pop("forward", None)
            if own:
                vars(layer)["forward"] = own


class _Abandoned(BaseException):
    """Ends a pass, whatever the model catches."""


@dataclass
class _Call:
    """What it takes to run a call's own code again."""

    which: LayerCall
    forward: Any
    arguments: Any
    counts: Counter[str]
    inner: dict[LayerCall, tuple[Any, Counter[str]]] = field(default_factory=dict)  # their outputs


class Replay:
    """One pass. It has a thread of its own, so that it can wait in the middle of a forward."""

    def __init__(
        self,
        adapter: Adapter,
        layers: Mapping[str, Any],
        calls: Sequence[LayerCall],
        play: Playing,
        draws: bool,
    ) -> None:
        self._adapter, self._lib, self._layers, self._calls = (
            adapter,
            adapter.lib,
            layers,
            set(calls),
        )
        self._stops, self._is_muted, self._draws = 0, False, draws
        self._running: list[_Call] = []
        self._drawn: dict[Place, list[Any]] | None = None  # while a call is run again
        self._arrived: list[tuple[str, Array, Any]] = []
        self._gradients: Tensors = {}
        self._reports: SimpleQueue[Stop | BaseException] = SimpleQueue()
        self._orders: SimpleQueue[list[Cut] | _Abandoned | None] = SimpleQueue()
        self.go_on = self._orders.put
        self._thread = threading.Thread(target=self._run, args=(play,), daemon=True)
        self._thread.start()

    def next_stop(self) -> Stop:
        if isinstance(report := self._reports.get(), BaseException):
            raise report
        return report

    def end(self) -> None:
        self._orders.put(_Abandoned())
        self._thread.join()

    def draw(self, wanted: Sequence[tuple[Place, int, list[int]]], seed: int) -> list[Array]:
        call, counts = self._running[-1], self._counts.copy()
        buffers = [(buffer, buffer.clone()) for buffer in self._layers[call.which[0]].buffers()]
        values = sum(math.prod(shape) for *_, shape in wanted)
        draws: list[list[Array]] = []
        self._adapter.seed(seed)
        with self._lib.no_grad():
            for index in range(int(np.clip(_DRAWN_VALUES // max(values, 1), *_DRAWS))):
                self._drawn = {}
                self._recount(call.counts)
                args, kwargs = copy.deepcopy(call.arguments)
                self._drawn[("exit", *call.which)] = self._tensors(call.forward(*args, **kwargs))
                if all(place in self._drawn for place, *_ in wanted):  # a layer may be dropped
                    draws.append([self._corner(self._drawn[p][at], s) for p, at, s in wanted])
                if index == 0 and not self._adapter.has_drawn(seed):
                    break
            for buffer, before in buffers:
                buffer.copy_(before)
        self._drawn = None
        self._recount(counts)
        return [np.stack(column) for column in zip(*draws, strict=True)]

    def _corner(self, tensor: Any, shape: list[int]) -> Array:
        kept = list(shape)
        while math.prod(kept) > _CORNER_VALUES:
            kept[kept.index(max(kept))] = (max(kept) + 1) // 2
        corner = tensor.reshape(*shape)[tuple(map(slice, kept))] if shape else tensor
        return self._adapter.array(corner)

    def _recount(self, counts: Counter[str]) -> None:
        self._counts.clear()
        self._counts.update(counts)

    def _run(self, play: Playing) -> None:
        try:
            with play() as forward, intercepted(self._layers, self._call) as self._counts:
                forward()
            self._reports.put(Stop(gradients=self._gradients))
        except _Abandoned:
            pass
        except BaseException as error:
            failed = Stop(failure=one_line(error), source=self._line_of(error))
            self._reports.put(error if is_out_of_memory(error) else failed)

    def _line_of(self, error: BaseException) -> str | None:
        line, step = None, error.__traceback__
        while step:
            if is_users(self._lib, file := step.tb_frame.f_code.co_filename):
                line = f"{file}:{step.tb_lineno}"
            step = step.tb_next
        return line

    def _tensors(self, value: Any) -> list[Any]:
        return tensors_in(self._lib, value)

    def _copied(self, value: Any) -> Any:
        return map_tensors(self._lib, value, lambda tensor: tensor.detach().clone())

    def _call(self, which: LayerCall, forward: Any, args: Any, kwargs: Any) -> Any:
        if self._drawn is not None and which in self._running[-1].inner:
            self._drawn[("enter", *which)] = self._tensors(self._copied((args, kwargs)))
            output, counts = self._running[-1].inner[which]
            self._recount(counts)
            return self._copied(output)
        if self._is_muted or self._drawn is not None or which not in self._calls:
            return forward(*args, **kwargs)
        originals = self._tensors((args, kwargs))
        given = self._stop(("enter", *which), originals, caller(self._lib, self._layers[which[0]]))
        if given is None:
            with self._muted():
                return forward(*args, **kwargs)
        args, kwargs = with_tensors(self._lib, (args, kwargs), given)
        before = self._copied((args, kwargs))
        # A cache among the arguments would grow with each draw.
        kept = copy.deepcopy(before) if self._draws else None
        self._running.append(_Call(which, forward, kept, self._counts.copy()))
        output = forward(*args, **kwargs)
        self._pass_back_changes(originals, given, self._tensors(before))
        source = definition(forward)
        if not (source and is_users(self._lib, source)):
            source = None
        given = self._stop(("exit", *which), self._tensors(output), source)
        output = with_tensors(self._lib, output, given) if given else output
        self._running.pop()
        if self._running and self._draws:
            self._running[-1].inner[which] = self._copied(output), self._counts.copy()
        return output

    def _pass_back_changes(self, originals: list[Any], given: list[Any], before: list[Any]) -> None:
        """The caller must see what an in-place layer did to its input."""
        for original, tensor, was in zip(originals, given, before, strict=False):
            if original is not tensor and original.shape == tensor.shape == was.shape:
                now, then = map(self._adapter.array, (tensor, was))
                if not np.array_equal(now, then, equal_nan=True):
                    original.data.copy_(tensor.detach())

    @contextmanager
    def _muted(self) -> Iterator[None]:
        self._is_muted = True
        try:
            yield
        finally:
            self._is_muted = False

    def _stop(self, place: Place, tensors: list[Any], source: str | None) -> list[Any] | None:
        """Report these tensors, and return what to go on with."""
        # A nested or sparse tensor cannot be stood in for, so the host is shown none.
        values = [self._adapter.array(t) if is_dense(t) else np.empty(0) for t in tensors]
        tracked = [bool(tensor.requires_grad) for tensor in tensors]
        drew = self._draws and self._stops > 0 and self._adapter.has_drawn(self._stops)
        self._reports.put(Stop(place, values, tracked, self._gradients, source, drew))
        if isinstance(cuts := self._orders.get(), _Abandoned):
            raise cuts
        self._stops += 1
        self._gradients = self._send_back(tensors, cuts or ())
        self._adapter.seed(self._stops)  # so each stretch of code has the same draws on both sides
        if cuts is None:
            return None
        given = list(tensors)
        for cut in cuts:
            chosen = values[cut.slot] if cut.values is None else cut.values
            given[cut.slot] = self._stand_in(tensors[cut.slot], cut, chosen)
        return given

    def _stand_in(self, tensor: Any, cut: Cut, values: Array) -> Any:
        if getattr(tensor, "is_quantized", False):  # its own scale may be the fault
            floats = self._adapter.tensor(values).float()
            return self._lib.quantize_per_tensor_dynamic(floats, tensor.dtype, reduce_range=True)
        leaf = self._adapter.tensor(values).to(tensor.dtype)
        if leaf.shape == tensor.shape and not tensor.is_contiguous():  # a view may rely on that
            leaf, dense = tensor.detach().clone(), leaf
            leaf.copy_(dense)
        if not cut.tracked:
            return leaf
        key = f"{self._stops}.{cut.key}"
        watched = leaf.requires_grad_().clone()  # OneFlow calls the hooks of a leaf twice
        # Where values tie, as ReLU's zeros do, any share of the gradient is as right as another.
        top = values == values.real.max()
        untied = (values != 0) & ~(top & (np.count_nonzero(top) > 1))
        watched.register_hook(
            lambda gradient: self._arrived.append((key, untied, gradient.clone()))
        )
        return watched.clone()  # which the model may change in place

    def _send_back(self, tensors: Sequence[Any], cuts: Sequence[Cut]) -> Tensors:
        """Send a fixed, uneven gradient back from each tensor, as far as the cuts before it."""
        counts = self._counts.copy()
        with self._muted():  # checkpointing calls layers again
            for cut in cuts:
                if (tensor := tensors[cut.slot]).requires_grad:
                    sent = self._adapter.tensor(pattern(tensor.shape, cut.key))
                    tensor.backward(sent.to(tensor.dtype), retain_graph=True)
        self._recount(counts)
        gradients: Tensors = {}
        for key, untied, gradient in self._arrived:
            values = self._adapter.array(gradient) * untied
            gradients[key] = np.asarray(gradients[key] + values if key in gradients else values)
        self._arrived.clear()
        return gradients


def is_dense(tensor: Any) -> bool:
    return not getattr(tensor, "is_nested", False) and "sparse" not in str(
        getattr(tensor, "layout", "")
    )
