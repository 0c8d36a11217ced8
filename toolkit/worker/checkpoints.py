"""Reads the tensors of a safetensors file or a PyTorch checkpoint, without running its code."""

import importlib
import re
import tarfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..core.arrays import Array, Tensors
from ..core.errors import InputError, one_line
from . import inert_pickle
from .failures import is_out_of_memory
from .inert_pickle import Inert
from .runners.eager.adapter import Adapter

# Where training scripts keep the state dict, beside the optimizer and the epoch.
_HOLDERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "module")
_WRAPPERS = ("module.", "_orig_mod.", "model.")  # of DataParallel, torch.compile and Lightning
_SAVE_AGAIN = "Save it with torch.save(model.state_dict(), FILE), or as safetensors."


class CheckpointReader:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._torch = adapter, adapter.lib

    def state_dict(self, path: Path) -> Tensors:
        """Tell the format by content. Floats come back as float32."""
        state = _state_dict(self._torch, load_content(self._torch, path), path)
        return {
            name: self._adapter.array(tensor.float() if tensor.is_floating_point() else tensor)
            for name, tensor in state.items()
        }

    def named_arrays(self, path: Path) -> Tensors:
        """Return the tensors and the NumPy arrays of numbers in a saved dictionary."""
        content = load_content(self._torch, path)
        found = {}
        is_named = isinstance(content, dict) and len(content) > 0
        for name, value in content.items() if is_named else [("arr_0", content)]:
            if isinstance(value, self._torch.Tensor):
                found[str(name)] = self._adapter.array(value)
            elif (array := _numpy_array(value)) is not None:
                found[str(name)] = array
        return found


def unwrapped(weights: dict[str, Any], own_names: Collection[str]) -> dict[str, Any]:
    """Drop a prefix that a wrapper has put before every key, unless the model has it too."""
    for wrapper in _WRAPPERS if weights and weights.keys().isdisjoint(own_names) else ():
        if all(name.startswith(wrapper) for name in weights):
            return unwrapped({n.removeprefix(wrapper): v for n, v in weights.items()}, own_names)
    return weights


def _numpy_array(value: object) -> Array | None:
    """Build an array from the bytes that NumPy's own constructor would have been given."""
    if not (isinstance(value, Inert) and type(value).__name__.endswith("multiarray._reconstruct")):
        return None
    try:
        _, shape, kind, is_fortran, data = value.state
        code = kind.state[1] + kind.arguments[0]
        if not re.fullmatch(r"[<>|][iuf][1248]", code):
            return None
        return np.frombuffer(data, code).reshape(shape, order="F" if is_fortran else "C")
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def load_content(torch: Any, path: Path) -> Any:
    """Return tensors in containers. Any other object is an `Inert`."""
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    try:
        if head[8:9] == b"{":
            return importlib.import_module("safetensors.torch").load_file(path)
        if not head.startswith((b"PK", b"\x80")):
            raise InputError(f"{path} is neither a safetensors file nor a PyTorch checkpoint.")
        with path.open("rb") as file:
            if kind := _kind_that_escapes(torch, file, head):
                raise _holds_objects(path, kind)
            file.seek(0)
            # `weights_only` is PyTorch's own guard, which refuses most checkpoints of before 2.4.
            content = torch.load(file, "cpu", pickle_module=inert_pickle, weights_only=False)
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"{path} is damaged or cut short ({one_line(error)}).") from error
    for model in [content, *(map(content.get, _HOLDERS) if isinstance(content, dict) else ())]:
        if isinstance(model, Inert) and not model and _numpy_array(model) is None:
            raise _holds_objects(path, type(model).__name__)  # a model, and not its state dict
    return content


def _kind_that_escapes(torch: Any, file: BinaryIO, head: bytes) -> str | None:
    """`torch.load` hands TorchScript to `torch.jit.load`, and unpacks its oldest format to disk."""
    if not head.startswith(b"PK\3\4"):
        return "a tar archive" if tarfile.is_tarfile(file) else None
    records = torch._C.PyTorchFileReader(file).get_all_records()
    return "TorchScript" if "constants.pkl" in records else None


def _holds_objects(path: Path, kind: str) -> InputError:
    return InputError(
        f"{path} holds Python objects ({kind:.80}), and loading those could run code. {_SAVE_AGAIN}"
    )


def _state_dict(torch: Any, content: object, path: Path) -> dict[str, Any]:
    while isinstance(content, dict):
        holder = next((key for key in _HOLDERS if isinstance(content.get(key), dict)), None)
        if holder is None or content[holder] is content:
            break
        content = content.pop(holder)
    if not isinstance(content, dict) or not content:
        raise InputError(f"{path} holds no state dict. {_SAVE_AGAIN}")
    if others := [key for key, value in content.items() if not isinstance(value, torch.Tensor)]:
        if isinstance(first := content[others[0]], Inert):
            raise _holds_objects(path, type(first).__name__)
        listed = ", ".join(map(str, others[:5]))
        raise InputError(f"{path} holds more than tensors ({listed}). {_SAVE_AGAIN}")
    return {str(name): tensor for name, tensor in content.items()}
