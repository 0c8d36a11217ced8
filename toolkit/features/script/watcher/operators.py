"""Traces one step: each operator, its module and line, and digests of what it read and wrote."""

from __future__ import annotations

import functools
import itertools
import json
import os
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils import _python_dispatch as dispatch
from torch.utils._pytree import tree_leaves

from .digests import Digester
from .hooks import FOLDER, guarded, stack, users_line
from .orders import TRACES

MAX_OPERATORS = 200_000  # the last ones of the step: step 0 includes all of a script's set-up
_EMPTY = {
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
}
# These replace their first argument, which may not have been filled yet.
_OVERWRITING = {"copy_", "fill_", "zero_", "set_", "resize_"}
_UNREAD = {"zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like"}


class _Mode(dispatch.TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __init__(self, around: Callable[..., Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._around = around

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else the first operator imports the compiler, in the midst of other imports

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._around(func, functools.partial(func, *args, **(kwargs or {})))


def intercept(around: Callable[[Any, Any], Any]) -> Any:
    """From now on, give `around` each operator and the `partial` that runs it."""
    return _Mode(around).__enter__()  # type: ignore[no-untyped-call]


def is_empty(operator: Any) -> bool:
    return operator.overloadpacket.__name__ in _EMPTY


def is_random(operator: Any) -> bool:
    # Attention has the tag for its dropout, also where it has none.
    return torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in str(operator)


class StepTracer:
    def __init__(self, digest: Digester, step_code: Any) -> None:
        self._digest, self._step_code = digest, step_code
        self._pid: int | None = os.getpid()
        self._entries: deque[dict[str, Any]] = deque(maxlen=MAX_OPERATORS)
        self._storages: dict[int, int] = {}  # an address is used again, so each use gets a number
        self._serial = itertools.count()
        self._sites: dict[int, tuple[Any, str | None]] = {}  # by the number of an autograd node
        self._roots: dict[int, Any] = {}
        self._mode = intercept(self._run)

    def stop(self) -> None:
        self._pid = None
        if self._mode in dispatch._get_current_dispatch_mode_stack()[-1:]:
            self._mode.__exit__(None, None, None)

    def finish(self, name: str, parameters: list[Any]) -> None:
        """Write the trace. Its last entry reads the weights as the step has left them."""
        self.stop()
        self._entries.append({"operator": None, "reads": self._values(parameters), "writes": []})
        names: dict[int, str] = {}
        for root in sorted(self._roots.values(), key=lambda root: len(list(root.modules()))):
            names |= {id(part): path or type(root).__name__ for path, part in root.named_modules()}
        with Path(FOLDER, TRACES, name).open("w") as file:
            for entry in self._entries:
                entry["module"] = names.get(id(entry.get("module")))
                file.write(json.dumps(entry) + "\n")

    def _run(self, func: Any, call: Any) -> Any:
        is_ours = self._pid == os.getpid() and getattr(func, "namespace", "") != "profiler"
        entry = self._before(func, call.args, call.keywords) if is_ours else None
        result = call()
        if entry:
            self._after(entry, func, call.args, result)
        return result

    @guarded
    def _before(self, func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
        name = func.overloadpacket.__name__
        is_filling = name in _OVERWRITING or (is_random(func) and name.endswith("_"))
        read = args[1:] if is_filling or name in _UNREAD or is_empty(func) else args
        given = [value for key, value in kwargs.items() if key != "out"]
        kind = "empty" if is_empty(func) else "random" if is_random(func) else None
        if name == "lift_fresh":  # made from Python's or NumPy's values
            self._renumber(args)
        return {
            "operator": f"{func.namespace}.{name}",
            "kind": kind,
            "reads": self._values([read, given]),
            **self._place(),
        }

    @guarded
    def _after(self, entry: dict[str, Any], func: Any, args: Any, result: Any) -> None:
        written = [
            value
            for value, declared in zip(args, func._schema.arguments)
            if declared.alias_info and declared.alias_info.is_write
        ]
        if not any(returned.alias_info for returned in func._schema.returns):
            self._renumber(result)
        is_filled = entry["kind"] != "empty"
        entry["writes"] = self._values(written or result, is_filled)
        entry["fills"] = bool(written) and all(map(_is_whole, tree_leaves(written)))
        self._entries.append(entry)

    def _renumber(self, value: Any) -> None:
        for leaf in tree_leaves(value):
            self._storages.pop(_address(leaf), None)

    def _values(self, value: Any, is_filled: bool = True) -> list[tuple[str, int | None]]:
        """Return the digest of each tensor or number, and the number of its storage."""
        found = []
        for leaf in tree_leaves(value):
            if (address := _address(leaf)) and address not in self._storages:
                self._storages[address] = next(self._serial)
            if isinstance(leaf, (torch.Tensor, int, float)):
                found.append(
                    (self._digest.of(leaf) if is_filled else "", self._storages.get(address))
                )
        return found

    def _place(self) -> dict[str, Any]:
        """An operator of the backward pass takes the place of the one that it differentiates."""
        if (node := torch._C._current_autograd_node()) is not None:
            module, source = self._sites.get(node._sequence_nr(), (None, users_line()))
            return {"phase": "backward", "module": module, "source": source}
        modules, phase = [], None
        for frame in stack():
            code = frame.f_code
            if code is self._step_code:
                phase = phase or "update"
            elif code.co_argcount and code.co_varnames[0] == "self":
                owner = frame.f_locals.get("self")
                if isinstance(owner, torch.nn.Module) and "_modules" in vars(owner):
                    modules.append(owner)
                    if code.co_name == "forward" and any(True for _ in owner.parameters()):
                        phase = phase or "forward"
        if modules:
            self._roots[id(modules[-1])] = modules[-1]
        module, source = next(iter(modules), None), users_line()
        self._sites.setdefault(torch._C._autograd._get_sequence_nr() - 1, (module, source))
        return {"phase": phase, "module": module, "source": source}


def _address(value: Any) -> int:
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return int(value.untyped_storage()._cdata) if is_dense else 0


def _is_whole(tensor: Any) -> bool:
    """Say whether a tensor covers all of its storage."""
    return bool(_address(tensor)) and tensor.nbytes == tensor.untyped_storage().nbytes()
