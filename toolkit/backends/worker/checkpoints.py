"""Reads the tensors of a safetensors file or a PyTorch checkpoint, without running its code."""

import importlib
import pickle
import re
from pathlib import Path
from typing import Any

from .adapters import Adapter
from .failures import Mistake, is_out_of_memory, one_line
from .wire import Tensors

# Where training scripts keep the state dict, beside the optimizer and the epoch.
_HOLDERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "module")
_SAVE_AGAIN = "Save it with torch.save(model.state_dict(), FILE), or as safetensors."


def read_checkpoint(adapter: Adapter, path: Path) -> Tensors:
    """Tell the format by content. Floats come back as float32."""
    torch = adapter.lib
    state = _state_dict(torch, load_content(torch, path), path)
    return {
        name: adapter.array(tensor.float() if tensor.is_floating_point() else tensor)
        for name, tensor in state.items()
    }


def load_content(torch: Any, path: Path) -> object:
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise Mistake(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    try:
        if head[8:9] == b"{":
            return importlib.import_module("safetensors.torch").load_file(path)
        if not head.startswith((b"PK", b"\x80")):
            raise Mistake(f"{path} is neither a safetensors file nor a PyTorch checkpoint.")
        # This reader builds tensors and plain containers only, and calls nothing else.
        with path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        if isinstance(error, Mistake) or is_out_of_memory(error):
            raise
        if isinstance(error, pickle.UnpicklingError) or "TorchScript" in str(error):
            named = re.search(r"GLOBAL (\S+)", str(error))
            raise Mistake(
                f"{path} holds Python objects{f' ({named[1]})' if named else ''}, and loading "
                f"those could run code. {_SAVE_AGAIN}"
            ) from error
        raise Mistake(f"{path} is damaged or cut short ({one_line(error)}).") from error


def _state_dict(torch: Any, content: object, path: Path) -> dict[str, Any]:
    while isinstance(content, dict):
        holder = next((key for key in _HOLDERS if isinstance(content.get(key), dict)), None)
        if holder is None or content[holder] is content:
            break
        content = content.pop(holder)
    if not isinstance(content, dict) or not content:
        raise Mistake(f"{path} holds no state dict. {_SAVE_AGAIN}")
    if others := [key for key, value in content.items() if not isinstance(value, torch.Tensor)]:
        listed = ", ".join(map(str, others[:5]))
        raise Mistake(f"{path} holds more than tensors ({listed}). {_SAVE_AGAIN}")
    return {str(name): tensor for name, tensor in content.items()}
