"""Runs a model with a stop at each boundary of a layer, where the host swaps in other tensors.

The graph is cut at every stop, so the code between two stops is tested alone, forward and backward.
"""

import math
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol

import numpy as np

from ...core.arrays import Array, Tensors
from ...core.errors import one_line
from ..failures import is_for_the_host
from ..protocols import Cut, Drawn, Inspectable, LayerCall, Place, Stop
from ..trees import tensors_in, with_tensors
from .sources import caller, definition, is_users

_CORNER_VALUES = 2048  # of a tensor, that each draw reports
_DRAWN_VALUES = 1 << 26  # that all draws of a layer may compute
_DRAWS = 64, 512  # at least and at most


class Framework(Protocol):
    lib: Any

    def array(self, tensor: Any) -> Array: ...
    def seed(self, seed: int) -> None: ...
    def has_drawn(self, seed: int) -> bool: ...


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


def untied(values: Array) -> Array:
    """Where values tie, as ReLU's zeros do, any share of the gradient is as right as another."""
    top = values == values.real.max()
    return np.asarray((values != 0) & ~(top & (np.count_nonzero(top) > 1)))


class Stepping(ABC):
    """One pass. It has a thread of its own, so that it can wait in the middle of a forward."""

    _counts: Counter[str]  # of each layer's calls so far

    def __init__(self, framework: Framework, calls: Sequence[LayerCall], draws: bool) -> None:
        self._framework, self._lib, self._calls = framework, framework.lib, set(calls)
        self._stops, self._is_muted, self._draws = 0, False, draws
        self._running: list[_Call] = []
        self._drawn: dict[Place, list[Any]] | None = None  # while a call is run again
        self._gradients: Tensors = {}
        self._reports: SimpleQueue[Any] = SimpleQueue()
        self._orders: SimpleQueue[list[Cut] | Callable[[], Any] | _Abandoned | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @abstractmethod
    def _pass(self) -> None:
        """Run the model, with each call of a layer going through `_call`."""

    @abstractmethod
    def _shown(self, tensor: Any) -> Array:
        """Return its values, or none if nothing can stand in for it."""

    @abstractmethod
    def _is_tracked(self, tensor: Any) -> bool: ...

    @abstractmethod
    def _stand_in(self, tensor: Any, cut: Cut, own: Array) -> Any: ...

    @abstractmethod
    def _send_back(self, tensors: Sequence[Any], cuts: list[Cut] | None) -> Tensors:
        """Send a fixed, uneven gradient back from each tensor, as far as the cuts before it."""

    def _copied(self, value: Any, deeply: bool = False) -> Any:
        """Guard it against changes in place, if the framework has those."""
        return value

    def _pass_back_changes(self, originals: list[Any], given: list[Any], before: list[Any]) -> None:
        return

    def _drawing(self, layer: str) -> AbstractContextManager[None]:
        return nullcontext()

    def _callee(self, layer: str) -> Any:
        """Return the layer, if its own methods may be running before it is entered."""
        return None

    def next_stop(self) -> Stop:
        stop: Stop = self._next_report()
        return stop

    def resume(self, cuts: list[Cut] | None) -> Stop:
        self._orders.put(cuts)
        return self.next_stop()

    def end(self) -> None:
        self._orders.put(_Abandoned())
        self._thread.join()

    def draw(self, wanted: Sequence[Drawn], seed: int) -> list[Array]:
        self._orders.put(partial(self._draw, wanted, seed))  # a framework's modes go by thread
        return list(self._next_report())

    def _next_report(self) -> Any:
        if isinstance(report := self._reports.get(), BaseException):
            raise report
        return report

    def _draw(self, wanted: Sequence[Drawn], seed: int) -> list[Array]:
        call, counts = self._running[-1], self._counts.copy()
        values = sum(math.prod(one.shape) for one in wanted)
        draws: list[list[Array]] = []
        self._framework.seed(seed)
        with self._drawing(call.which[0]):
            for index in range(int(np.clip(_DRAWN_VALUES // max(values, 1), *_DRAWS))):
                self._drawn = drawn = {}
                self._recount(call.counts)
                args, kwargs = self._copied(call.arguments, deeply=True)
                drawn[("exit", *call.which)] = self._tensors(call.forward(*args, **kwargs))
                if all(one.place in drawn for one in wanted):  # a layer may be dropped
                    draws.append([self._corner(drawn[one.place][one.slot], one) for one in wanted])
                if index == 0 and not self._framework.has_drawn(seed):
                    break
        self._drawn = None
        self._recount(counts)
        return [np.stack(column) for column in zip(*draws, strict=True)]

    def _corner(self, tensor: Any, wanted: Drawn) -> Array:
        kept = list(wanted.shape)
        while math.prod(kept) > _CORNER_VALUES:
            kept[kept.index(max(kept))] = (max(kept) + 1) // 2
        tensor = tensor.transpose(wanted.axes) if wanted.axes else tensor
        corner = tensor.reshape(*wanted.shape)[tuple(map(slice, kept))] if kept else tensor
        return self._framework.array(corner)

    def _recount(self, counts: Counter[str]) -> None:
        self._counts.clear()
        self._counts.update(counts)

    def _run(self) -> None:
        try:
            self._pass()
            self._reports.put(Stop(gradients=self._gradients))
        except _Abandoned:
            pass
        except BaseException as error:
            failed = Stop(failure=one_line(error), source=self._line_of(error))
            self._reports.put(error if is_for_the_host(error) else failed)

    def _line_of(self, error: BaseException) -> str | None:
        line, step = None, error.__traceback__
        while step:
            if is_users(self._lib, file := step.tb_frame.f_code.co_filename):
                line = f"{file}:{step.tb_lineno}"
            step = step.tb_next
        return line

    def _tensors(self, value: Any) -> list[Any]:
        return tensors_in(self._lib, value)

    def _call(self, which: LayerCall, forward: Any, args: Any, kwargs: Any) -> Any:
        if self._drawn is not None and which in self._running[-1].inner:
            self._drawn[("enter", *which)] = self._tensors(self._copied((args, kwargs)))
            output, counts = self._running[-1].inner[which]
            self._recount(counts)
            return self._copied(output)
        if self._is_muted or self._drawn is not None or which not in self._calls:
            return forward(*args, **kwargs)
        originals = self._tensors((args, kwargs))
        given = self._stop(("enter", *which), originals, caller(self._lib, self._callee(which[0])))
        if given is None:
            with self._muted():
                return forward(*args, **kwargs)
        args, kwargs = with_tensors(self._lib, (args, kwargs), given)
        before = self._copied((args, kwargs))
        # A cache among the arguments would grow with each draw.
        kept = self._copied(before, deeply=True) if self._draws else None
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

    @contextmanager
    def _muted(self) -> Iterator[None]:
        self._is_muted = True
        try:
            yield
        finally:
            self._is_muted = False

    def _stop(self, place: Place, tensors: list[Any], source: str | None) -> list[Any] | None:
        """Report these tensors, and return what to go on with."""
        values, tracked = list(map(self._shown, tensors)), list(map(self._is_tracked, tensors))
        drew = self._draws and self._stops > 0 and self._framework.has_drawn(self._stops)
        self._reports.put(Stop(place, values, tracked, self._gradients, source, drew))
        cuts = self._next_cuts()
        self._stops += 1
        self._gradients = self._send_back(tensors, cuts)
        self._framework.seed(self._stops)  # so each stretch has the same draws on both sides
        if cuts is None:
            return None
        stand_ins = [self._stand_in(tensors[cut.slot], cut, values[cut.slot]) for cut in cuts]
        return replaced(tensors, cuts, stand_ins)

    def _next_cuts(self) -> list[Cut] | None:
        while callable(order := self._orders.get()):
            try:
                self._reports.put(order())
            except Exception as error:
                self._reports.put(error)
        if isinstance(order, _Abandoned):
            raise order
        return order


class Steppable(Inspectable):
    """A runner whose `replay` leaves its pass in `_replay`."""

    _replay: Stepping

    def resume(self, cuts: list[Cut] | None) -> Stop:
        return self._replay.resume(cuts)

    def draw(self, wanted: list[Drawn], seed: int) -> list[Array]:
        return self._replay.draw(wanted, seed)

    def end_replay(self) -> None:
        self._replay.end()
        del self._replay


def noting(places: list[Place]) -> Callable[..., Any]:
    """Return a route for the layers' calls, which adds each entry and exit to `places`."""

    def call(which: LayerCall, forward: Any, args: Any, kwargs: Any) -> Any:
        places.append(("enter", *which))
        output = forward(*args, **kwargs)
        places.append(("exit", *which))
        return output

    return call


def replaced(tensors: Sequence[Any], cuts: Sequence[Cut], stand_ins: Sequence[Any]) -> list[Any]:
    new = {
        at: one for cut, one in zip(cuts, stand_ins, strict=True) for at in (cut.slot, *cut.also)
    }
    return [new.get(slot, tensor) for slot, tensor in enumerate(tensors)]
