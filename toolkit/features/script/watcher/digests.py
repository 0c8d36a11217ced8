"""Digests of tensors, batches and generators, which any changed bit or order changes."""

from __future__ import annotations

import ctypes
import functools
import importlib
import random
import sys
import zlib
from collections.abc import Mapping
from typing import Any

XXH3, CRC32 = "xxh3", "crc32"

_MAX_DEPTH = 6  # of a batch's containers and objects
_DEVICE_CHUNK = 1 << 20  # words: 8 MB of factors on the device, and as much for their products
# All of memory, less address 0. Not `Tensor.numpy`, after which a storage cannot be resized.
_MEMORY = memoryview((ctypes.c_char * (1 << 60)).from_address(1))
_MT19937_BYTES = 625 * 4


class _Crc32:
    def __init__(self) -> None:
        self._value = 0

    def update(self, data: Any) -> None:
        self._value = zlib.crc32(data, self._value)

    def hexdigest(self) -> str:
        return f"{self._value:08x}"


class Digester:
    def __init__(self, torch: Any, algorithm: str | None) -> None:
        self._torch = torch
        self._plain = (torch.Tensor, torch.nn.Parameter)
        self._new: Any = _Crc32
        self._of_bytes: Any = lambda data: f"{zlib.crc32(data):08x}"
        if algorithm != CRC32:
            try:
                xxhash = importlib.import_module("xxhash")
                self._new, self._of_bytes = xxhash.xxh3_64, xxhash.xxh3_64_hexdigest
            except (ImportError, AttributeError):
                pass
        self.algorithm = CRC32 if self._new is _Crc32 else XXH3

    def of(self, value: Any, max_bytes: int | None = None) -> str:
        """`max_bytes` takes only the start of each tensor, with its dtype and shape."""
        state = self._new()
        on_devices: list[Any] = []
        self._add(state, value, max_bytes, on_devices, _MAX_DEPTH)
        for device in dict.fromkeys([sums.device for sums in on_devices]):
            joined = self._torch.stack([sums for sums in on_devices if sums.device == device])
            state.update(repr(joined.tolist()).encode())
        return str(state.hexdigest())

    def of_values(self, tensors: list[Any], max_bytes: int | None = None) -> str:
        """The same for a model's tensors, less their shapes. It takes a third of the time."""
        state, plain, strided, others = self._new(), self._plain, self._torch.strided, []
        for t in tensors:
            is_plain = type(t) in plain and t.is_cpu and t.layout is strided and not t.is_nested
            if is_plain and not t.is_contiguous():
                with self._torch._C._DisableTorchDispatch():
                    t = t.detach().contiguous()
            if is_plain and (address := t.data_ptr() - 1) > 0:
                size = min(t.nbytes, max_bytes) if max_bytes else t.nbytes
                state.update(_MEMORY[address : address + size])
            elif t is None:
                state.update(b",")
            else:
                others.append(t)
        if others:
            state.update(self.of(others, max_bytes).encode())
        return str(state.hexdigest())

    def generators(self) -> dict[str, str]:
        """Return the state of each global generator, by the cause that it would be."""
        torch, of_bytes = self._torch, self._of_bytes
        state = torch.default_generator.get_state()
        found = {
            "python_random": of_bytes(_PYTHON_STATE),
            "torch_random": of_bytes(_bytes_at(state.data_ptr(), state.nbytes)),
        }
        if torch.cuda.is_initialized():
            state = torch.cuda.default_generators[torch.cuda.current_device()].get_state()
            found["torch_random"] += self.of(state)
        generator = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
        if (bits := getattr(generator, "_bit_generator", None)) is not None:
            view = _state_of(bits)
            found["numpy_random"] = of_bytes(view) if view else self.of(bits.state)
        return found

    def _add(self, state: Any, value: Any, limit: int | None, later: list[Any], depth: int) -> None:
        if type(value) in self._plain or isinstance(value, self._torch.Tensor):
            self._add_tensor(state, value, limit, later)
        elif type(value) in (list, tuple) and depth:  # as below, but sooner
            self._add_parts(state, value, limit, later, depth)
        elif value is None or isinstance(value, (int, float, complex, str)):
            state.update(f"{value!a},".encode())
        elif isinstance(value, (bytes, bytearray, memoryview)):
            state.update(value)
        elif _is_array(value):
            is_objects = getattr(getattr(value, "dtype", None), "hasobject", False)
            self._add(state, value.tolist() if is_objects else value.tobytes(), limit, later, depth)
        elif depth:
            self._add_parts(state, _parts(value), limit, later, depth)

    def _add_parts(
        self, state: Any, parts: Any, limit: int | None, later: list[Any], depth: int
    ) -> None:
        state.update(b"[")
        for part in parts:
            self._add(state, part, limit, later, depth - 1)
        state.update(b"]")

    def _add_tensor(self, state: Any, tensor: Any, limit: int | None, later: list[Any]) -> None:
        torch = self._torch
        is_plain = type(tensor) in self._plain and tensor.layout is torch.strided
        if is_plain and tensor.is_cpu and tensor.is_contiguous() and not tensor.is_nested:
            size = tensor.nbytes
            state.update(_heading(tensor.dtype, tensor.shape))
            if size and (address := tensor.data_ptr()):  # a sharded model frees its storages
                state.update(_bytes_at(address, min(size, limit or size)))
            return
        if hasattr(tensor, "__tensor_flatten__"):  # such as a DTensor: this rank's part counts
            parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
            self._add(state, parts, limit, later, 1)
            return
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.no_grad():
            if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
                return
            if tensor.is_nested:
                self._add(state, tensor.unbind(), limit, later, 1)
            elif tensor.layout is not torch.strided:
                coo = tensor.to_dense().to_sparse() if tensor.is_mkldnn else tensor.to_sparse()
                self._add(state, (coo._indices(), coo._values()), limit, later, 1)
            elif tensor.is_cpu:
                self._add_tensor(state, tensor.detach().contiguous(), limit, later)
            else:
                state.update(_heading(tensor.dtype, tensor.shape))
                later += device_sums(torch, tensor, limit)


@functools.lru_cache(maxsize=256)
def _heading(dtype: Any, shape: Any) -> bytes:
    return f"{dtype}{shape}".encode()


@functools.lru_cache(maxsize=1)
def _state_of(bits: Any) -> memoryview | None:
    """Return the memory of NumPy's usual generator, whose `state` would take 40 microseconds."""
    is_usual = type(bits).__name__ == "MT19937"
    return _bytes_at(bits.ctypes.state_address, _MT19937_BYTES) if is_usual else None


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array_interface__") and hasattr(value, "tobytes")


def _parts(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return value
    if isinstance(value, Mapping):  # whose order may follow the hash seed, and means nothing
        return [value[key] for key in sorted(value, key=str)]
    if type(value).__module__ == "torch":  # a dtype, a device
        return [type(value).__name__ if hasattr(value, "get_state") else str(value)]
    return [part for _, part in sorted(getattr(value, "__dict__", {}).items())]


def _bytes_at(address: int, size: int) -> memoryview:
    return _MEMORY[address - 1 : address - 1 + size]


# CPython keeps it right after the object's head. `getstate` would make 625 integers.
_PYTHON_STATE = _bytes_at(id(vars(random)["_inst"]) + object.__basicsize__, _MT19937_BYTES)


def device_sums(torch: Any, tensor: Any, limit: int | None = None) -> list[Any]:
    """Reduce a tensor where it lies: each chunk's words times odd factors, summed modulo 2^64."""
    data = tensor.detach().resolve_conj().contiguous().reshape(-1).view(torch.uint8)[:limit]
    is_aligned = data.numel() % 4 == 0 and data.storage_offset() % 4 == 0
    words = data.view(torch.int32) if data.numel() and is_aligned else data
    factors = _factors(torch, tensor.device)
    return [(chunk * factors[: len(chunk)]).sum() for chunk in words.split(_DEVICE_CHUNK)]


@functools.cache
def _factors(torch: Any, device: Any) -> Any:
    """Scramble the positions, as no generator may be used."""
    factors = torch.arange(1, _DEVICE_CHUNK + 1, device=device)
    for constant in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F):
        factors = factors * constant
        factors ^= factors >> 29
    return factors | 1
