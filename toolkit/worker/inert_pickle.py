"""What `torch.load` takes in the place of `pickle`, so that nothing which a file names is run.

Only tensors and containers are built. No class or function is ever imported for the file.
"""

import pickle
import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import IO, Any

_TENSOR_MAKERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")


class Inert(dict[Any, Any]):
    """Stands for an object of any other class. It keeps what it is given, and does nothing.

    Trainers save schedulers, settings and NumPy numbers beside the weights.
    """

    arguments: tuple[Any, ...] = ()
    state: Any = None
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *_: Any) -> "Inert":
        return type(self)()

    def append(self, _: Any) -> None:
        """Drop an item of a subclass of list or set."""

    add = append


class _StateDict(dict[Any, Any]):
    def __setstate__(self, _metadata: Any) -> None:
        """Drop the versions of the modules."""


_BUILT: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": _StateDict,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # how protocol 2 writes bytes
    "torch.Size": tuple,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda make, _, arguments, __: make(*arguments),
}


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """A file can set attributes on what it gets, so it gets nothing that is shared."""
        torch, whole = sys.modules["torch"], f"{module}.{name}"
        if module == "torch._utils" and name in _TENSOR_MAKERS:
            return partial(getattr(torch._utils, name))
        if whole == "torch.storage.UntypedStorage":
            return SimpleNamespace(dtype=torch.uint8)  # which is all that `torch.load` asks of it
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        return partial(_BUILT[whole]) if whole in _BUILT else type(whole, (Inert,), {})


def load(file: IO[bytes], **options: Any) -> Any:
    return Unpickler(file, **options).load()
