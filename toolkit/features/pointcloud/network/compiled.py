"""Builds a C file of this folder for the processor at hand, and calls into it."""

import ctypes
import platform
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ....backends.compiler import REMEDY, find_compiler
from ....core.errors import SamerunError


def native_flags() -> tuple[str, ...]:
    """ATEN_CPU_CAPABILITY, which limits PyTorch's instructions, limits these too."""
    if platform.machine() != "x86_64":
        return ()
    limits = {"AVX512": (), "AVX2": ("-mno-avx512f",)}
    return "-march=native", *limits.get(torch.backends.cpu.get_cpu_capability(), ("-mno-avx",))


class Library:
    """`folder` is one run's, so its processes share the build, and no cache can go stale."""

    def __init__(self, name: str, folder: Path, flags: Sequence[str] | None = None) -> None:
        if not (target := folder / f"{name}.so").exists():
            source = Path(__file__).with_name(f"{name}.c")
            _build(source, target, native_flags() if flags is None else flags)
        self._library = ctypes.CDLL(str(target))
        path = ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(self._library, "path")))
        lone = "" if self.number("threaded") else ", on one thread for want of OpenMP"
        self.name = path.decode() + lone

    def __deepcopy__(self, _memo: Any) -> Self:
        return self

    def number(self, name: str) -> int:
        return ctypes.c_int.in_dll(self._library, name).value

    def call(self, function: str, *arguments: Tensor | int | float | None) -> None:
        """Each function takes the threads last, and returns 0 unless it has run out of memory."""
        if self._library[function](*map(_argument, (*arguments, torch.get_num_threads()))):
            raise MemoryError


def _argument(value: Tensor | int | float | None) -> Any:
    if isinstance(value, Tensor):
        if not (value.is_cpu and value.is_contiguous()):
            raise ValueError(f"a kernel cannot take strides of {value.stride()} on {value.device}")
        return ctypes.c_void_p(value.data_ptr())
    return ctypes.c_float(value) if isinstance(value, float) else ctypes.c_int64(value or 0)


def _build(source: Path, target: Path, flags: Sequence[str]) -> None:
    compiler = find_compiler() or ["cc"]
    command = [*compiler, "-O3", "-ffp-contract=fast", "-shared", "-fPIC", *flags, str(source)]
    # GCC's OpenMP is the one that PyTorch has loaded, so both use the same threads.
    for threading in (["-fopenmp"], []):
        done = subprocess.run([*command, *threading, "-o", target], capture_output=True)
        if not done.returncode:
            return
    print(done.stderr.decode(errors="replace"))
    raise SamerunError(f"{compiler[0]} could not build samerun's {source.name}. {REMEDY}")
