"""Holds a source of variation still, in an extra run, and notes the user's lines that draw on it.

The hash seed is pinned by the host, since it must be set before Python starts.
"""

from __future__ import annotations

import ctypes
import datetime
import gc
import hashlib
import linecache
import os
import random
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from .hooks import after_import, is_users_frame, note, observe, replace, stack, users_line

_EPOCH_S = 1_700_000_000
_TICK_S = 0.001  # the pinned clock moves when it is read, so that a loop which waits for it ends
_FILLING = 1 / 64  # not 0, which would hide what it is multiplied with
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")
_PASSING_ON = ("random", "secrets", "uuid")
# They draw names and keys, which two processes must not share.
_NEED_ENTROPY = ("filelock", "mlflow", "multiprocessing", "tempfile", "torch", "wandb")
_true_entropy = os.urandom
_calls: Counter[object] = Counter()


def install(pins: list[str]) -> None:
    for name, pin in _PINS.items():
        if name in pins:
            pin()
    if "unseeded_generator" in pins and "numpy_random" not in pins:  # it is seeded from entropy
        after_import("numpy.random", lambda numpy: numpy.seed(list(_true_entropy(8))))


def _used(pin: str) -> None:
    note("used", pin=pin, source=users_line())


def _next_bytes(site: object, size: int) -> bytes:
    """Each site has a sequence of its own, which draws elsewhere do not shift."""
    _calls[site] += 1
    return hashlib.shake_128(ascii((site, _calls[site])).encode()).digest(size)


def _note_draws(module: Any, generator: Any, pin: str) -> None:
    for name, function in list(vars(module).items()):
        if getattr(function, "__self__", None) is generator and not name.endswith(
            ("seed", "state")
        ):
            observe(module, name, lambda *_, **__: _used(pin))


def _python_random() -> None:
    random.seed(0)
    os.register_at_fork(after_in_child=lambda: vars(random)["_inst"].seed(0))
    _note_draws(random, vars(random)["_inst"], "python_random")


def _numpy_random() -> None:
    def pin(module: Any) -> None:
        module.seed(0)
        _note_draws(module, module.mtrand._rand, "numpy_random")

    after_import("numpy.random", pin)


def _torch_random() -> None:
    after_import("torch", lambda torch: torch.manual_seed(0))


def _entropy(size: int) -> bytes:
    modules = (str(frame.f_globals.get("__name__")) for frame in stack())
    caller = next((name for name in modules if name not in _PASSING_ON), "")
    if caller.partition(".")[0] in _NEED_ENTROPY:
        return _true_entropy(size)
    _used("unseeded_generator")
    return _next_bytes((caller, users_line()), size)


def _unseeded_generator() -> None:
    def seed(original: Any, generator: Any, a: Any = None, *args: Any, **kwargs: Any) -> Any:
        return original(generator, _entropy(8) if a is None else a, *args, **kwargs)

    def torch_seed(generator: Any) -> int:
        _used("unseeded_generator")
        generator.manual_seed(value := int.from_bytes(_next_bytes(users_line(), 7), "big"))
        return value

    os.urandom = vars(random)["_urandom"] = _entropy
    replace(random.Random, "seed", seed)
    random.seed = vars(random)["_inst"].seed
    after_import("torch", lambda torch: _force(torch.Generator, "seed", torch_seed))


def _clock() -> None:
    def reading(real: Callable[..., Any], convert: Callable[..., Any]) -> Callable[..., Any]:
        def read(*args: Any, **kwargs: Any) -> Any:
            caller = next(stack(), None)
            if not (caller and is_users_frame(caller)):  # libraries need their timeouts
                return real(*args, **kwargs)
            _used("clock")
            _calls["clock"] += 1
            return convert(_EPOCH_S + _calls["clock"] * _TICK_S, *args, **kwargs)

        return read

    class Clock:  # not a function, which would become a method where a class keeps one
        def __init__(self, name: str, convert: Callable[..., Any]) -> None:
            self.__name__, self._read = name, reading(getattr(time, name), convert)

        def __call__(self) -> Any:
            return self._read()

    for name in _CLOCKS:
        setattr(time, name, Clock(name, float))
        setattr(time, f"{name}_ns", Clock(f"{name}_ns", lambda seconds: int(seconds * 1e9)))
    now = reading(datetime.datetime.now, datetime.datetime.fromtimestamp)
    _force(datetime.datetime, "now", staticmethod(now))


def _force(kind: type, name: str, value: Any) -> None:
    """Set an attribute of a class that is written in C."""
    gc.get_referents(vars(kind))[0][name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _threads() -> None:
    def pin(torch: Any) -> None:
        def keep_one(original: Any, _: int) -> None:
            _used("threads")
            original(1)

        torch.set_num_threads(1)
        replace(torch, "set_num_threads", keep_one)

    after_import("torch", pin)


def _nondeterministic_kernel() -> None:
    def pin(torch: Any) -> None:
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        torch._C._set_deterministic_fill_uninitialized_memory(False)  # that is another pin
        torch._C._set_cudnn_benchmark(False)
        torch.use_deterministic_algorithms = lambda *_, **__: None
        type(torch.backends.cudnn).benchmark = property(lambda _: False, lambda *_: None)

    after_import("torch", pin)


def _uninitialised_memory() -> None:
    def pin_torch(torch: Any) -> None:
        from .operators import intercept, is_empty

        def filling(operator: Any, run: Callable[[], Any]) -> Any:
            result = run()
            if is_empty(operator) and result.layout is torch.strided:
                result.fill_(_FILLING if result.is_floating_point() else 0)
            return result

        intercept(filling)

    def filled(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        array = original(*args, **kwargs)
        if is_users_frame(next(stack())) and array.dtype.kind in "biuf":
            _used("uninitialised_memory")
            array.fill(_FILLING if array.dtype.kind == "f" else 0)
        return array

    def pin_numpy(numpy: Any) -> None:
        replace(numpy, "empty", filled)
        replace(numpy, "empty_like", filled)

    after_import("torch", pin_torch)
    after_import("numpy", pin_numpy)


def _shifted_draws() -> None:
    """Seed each of PyTorch's draws by where it is made, so that other draws cannot shift it."""

    def pin(torch: Any) -> None:
        from .operators import intercept, is_random

        def aligning(operator: Any, run: Callable[[], Any]) -> Any:
            if is_random(operator):
                site = str(operator), *map(_by_its_text, stack())
                seed = int.from_bytes(_next_bytes(site, 7), "big")
                for generator in (torch.default_generator, *torch.cuda.default_generators):
                    generator.manual_seed(seed ^ seeds[-1])
            return run()

        seeds = [0]
        observe(torch, "manual_seed", lambda seed: seeds.append(int(seed) % 2**56))
        intercept(aligning)

    after_import("torch", pin)


def _by_its_text(frame: Any) -> str:
    """Name a frame in a way that lines added above it do not change."""
    if is_users_frame(frame):
        return linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    return str(frame.f_code.co_name)


_PINS: dict[str, Callable[[], None]] = {
    "unseeded_generator": _unseeded_generator,
    "python_random": _python_random,
    "numpy_random": _numpy_random,
    "torch_random": _torch_random,
    "clock": _clock,
    "threads": _threads,
    "nondeterministic_kernel": _nondeterministic_kernel,
    "uninitialised_memory": _uninitialised_memory,
    "shifted_draws": _shifted_draws,
}
