"""Builds xnor.c for this processor, and hands it tensors."""

import ctypes
import platform
import subprocess
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ....backends.compiler import REMEDY, find_compiler
from ....core.errors import InputError
from ....core.files import scratch

_NATIVE = ("-march=native",) if platform.machine() == "x86_64" else ()


class Kernel:
    """It is built anew each time, in under a second, so no cache can go stale."""

    def __init__(self, flags: tuple[str, ...] = _NATIVE) -> None:
        with scratch() as folder:
            library = ctypes.CDLL(str(_build(folder / "xnor.so", flags)))
        self._linear = library.xnor_linear
        self._linear.restype = None
        pointers, sizes = [ctypes.c_void_p] * 3, [ctypes.c_int64] * 3
        self._linear.argtypes = [*pointers, *sizes, ctypes.c_int, ctypes.c_float, ctypes.c_int]
        self._panel, self._max_inputs, threaded = (
            ctypes.c_int.in_dll(library, f"xnor_{name}").value
            for name in ("panel", "max_inputs", "threaded")
        )
        path = ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(library, "xnor_path")))
        self.name = path.decode() + ("" if threaded else ", on one thread for want of OpenMP")

    def pack(self, signs: Tensor) -> Tensor:
        """From (outputs, inputs) of -1, 0 and 1 to (panels, planes, words, outputs of a panel)."""
        outputs, inputs = signs.shape
        if inputs > self._max_inputs:
            raise InputError(f"A binary layer may have {self._max_inputs} inputs, not {inputs}.")
        values = signs.numpy()
        planes = np.stack([values < 0, values <= 0] if (values == 0).any() else [values < 0])
        bits = np.pad(planes, [(0, 0), (0, -outputs % self._panel), (0, -inputs % 32)])
        words = np.packbits(bits, axis=2, bitorder="little").view("<i4")
        panels = words.reshape(len(planes), -1, self._panel, words.shape[2])
        return torch.from_numpy(np.ascontiguousarray(panels.transpose(1, 0, 3, 2), np.int32))

    def multiply(self, x: Tensor, packed: Tensor, outputs: int, scale: float) -> Tensor:
        """Return scale · sign(x) · signsᵀ, for float32 rows `x`."""
        (rows, inputs), x = x.shape, x.contiguous()
        if x.dtype != torch.float32 or not x.is_cpu or -(-inputs // 32) != packed.shape[2]:
            raise ValueError(f"the kernel cannot take {x.dtype} {tuple(x.shape)} on {x.device}")
        y = x.new_empty(rows, outputs)
        pointers = x.data_ptr(), packed.data_ptr(), y.data_ptr()
        planes = packed.shape[1]
        self._linear(*pointers, rows, inputs, outputs, planes, scale, torch.get_num_threads())
        return y


def _build(target: Path, flags: tuple[str, ...]) -> Path:
    source = Path(__file__).with_name("xnor.c")
    command = [*(find_compiler() or ["cc"]), "-O3", "-shared", "-fPIC", *flags, str(source)]
    # GCC's OpenMP is the one that PyTorch has loaded, so both use the same threads.
    for threading in (["-fopenmp"], []):
        done = subprocess.run([*command, *threading, "-o", target], capture_output=True)
        if not done.returncode:
            return target
    print(done.stderr.decode(errors="replace"))
    raise RuntimeError(f"{command[0]} could not build the binary kernel. {REMEDY}")
