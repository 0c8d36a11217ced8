"""Records the tensors that pass between a model's layers, and whose code made each."""

from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...failures import model_failure
from ...protocols import Boundary, LayerCall
from ...trees import outputs_in, tensors_in
from ..sources import caller, definition, is_users
from .adapter import Adapter
from .replay import intercepted, is_dense

MAX_VALUES = 1 << 29  # 2 GB, and as much again for the graph's


class _TooLarge(BaseException):
    """Ends a pass, whatever the model catches."""


@dataclass
class _Frame:
    layer: str
    in_hand: dict[int, None] = field(default_factory=dict)  # got, and not yet given to a layer


class Tracer:
    def __init__(self, adapter: Adapter, layers: Mapping[str, Any], inside: Collection[str]):
        self._adapter, self._lib, self._layers, self._inside = adapter, adapter.lib, layers, inside
        self._found: list[Boundary] = []
        self._by_sum: dict[tuple[int, float], list[int]] = {}
        self._frames: list[_Frame] = []
        self._values, self._is_noting = 0, False

    def follow(self, forward: Callable[[], Any]) -> list[Boundary] | None:
        try:
            with intercepted(self._layers, self._call), self._operators():
                output = forward()
            self._frames = [_Frame("")]
            self._note(list(outputs_in(self._lib, output).values()), None)
        except _TooLarge:
            return None
        except Exception as error:  # as when `torch.cond` compiles its branches, and us with them
            model_failure(error)
            return None
        return self._found

    def _operators(self) -> Any:
        def watch(_: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
            made = function(*args, **(kwargs or {}))
            if self._frames and self._frames[-1].layer in self._inside and not self._is_noting:
                self._note(tensors_in(self._lib, made), caller(self._lib))
            return made

        if not (self._inside and hasattr(self._lib, "overrides")):
            return nullcontext()
        base = self._lib.overrides.TorchFunctionMode
        return type("Watcher", (base,), {"__torch_function__": watch})()

    def _call(self, which: LayerCall, forward: Any, args: Any, kwargs: Any) -> Any:
        line = caller(self._lib, self._layers[which[0]])
        given = self._note(tensors_in(self._lib, (args, kwargs)), line)
        for index in given if self._frames else ():
            self._frames[-1].in_hand.pop(index, None)
            self._found[index].passers.append(self._frames[-1].layer)
        self._frames.append(_Frame(which[0], dict.fromkeys(given)))
        output = forward(*args, **kwargs)
        own = definition(forward)
        made = self._note(
            tensors_in(self._lib, output), own if own and is_users(self._lib, own) else line
        )
        self._frames.pop()
        if self._frames:
            self._frames[-1].in_hand |= dict.fromkeys(made)
        return output

    def _note(self, tensors: list[Any], source: str | None) -> list[int]:
        self._is_noting = True
        try:
            return [self._index(tensor, source) for tensor in tensors if is_dense(tensor)]
        finally:
            self._is_noting = False

    def _index(self, tensor: Any, source: str | None) -> int:
        """Equal values in the same order are one tensor, whatever their shapes."""
        values = self._adapter.array(tensor)
        with np.errstate(all="ignore"):
            values = values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values
            key = values.size, float(np.nan_to_num(values.ravel()[::61].sum().real))
        for index in self._by_sum.setdefault(key, []):
            known = self._found[index].values
            if known.dtype == values.dtype and np.array_equal(known.ravel(), values.ravel()):
                return index
        self._values += values.size
        if self._values > MAX_VALUES:
            raise _TooLarge
        frame = self._frames[-1] if self._frames else None
        outer = self._frames[-2].layer if len(self._frames) > 1 else None
        self._by_sum[key].append(len(self._found))
        self._found.append(
            Boundary(values, frame.layer, source, list(frame.in_hand), [], outer)
            if frame
            else Boundary(values, None)
        )
        return len(self._found) - 1
