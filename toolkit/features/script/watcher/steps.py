"""Writes a line for each optimizer step: its loss, its rates, and digests of all that it used."""

from __future__ import annotations

import atexit
import itertools
import json
import operator
import os
import sys
import threading
import time
import weakref
from typing import Any

from .digests import Digester
from .hooks import FOLDER, after_import, guarded, note, observe, replace, stack, users_line
from .orders import STEPS, Orders

# The state follows from the gradients, which are digested whole. A sample tells a lost one: the
# start of the first and the last parameter's.
_STATE_BYTES = 4096
_MAX_LOADERS = 8  # of those started in one step
_MAX_LOSSES = 256  # wait on their device, unread
_NOT_SETTINGS = {"params", "param_names", "lr", "initial_lr"}
_as_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode
_HOOK = -1  # PyTorch's own keys count up from 0


class StepRecorder:
    def __init__(self, torch: Any, orders: Orders) -> None:
        self._torch, self._orders = torch, orders
        self._digest = Digester(torch, orders.algorithm)
        self._forward_hooks = torch.nn.modules.module._global_forward_pre_hooks
        self._on_forward = guarded(self._forward)
        self._is_compiled = False
        self._scaled: tuple[int, Any] = (0, None)
        self._tracer: Any = None
        self._model: Any = lambda: None  # the last that was seen to train
        self._settings: tuple[list[Any], str] = [], ""  # the last values, and their digest
        self._begin()

    def _begin(self) -> None:
        self._file: int | None = None
        self._step = self._depth = 0  # of steps within steps. An exception leaves it too high.
        self._numbers: Any = weakref.WeakKeyDictionary()
        self._counter = itertools.count()
        self._row: dict[str, Any] = {}
        self._losses: list[Any] = []
        self._undigested: Any = None  # the optimizer of the last step, if `every` skipped that

    def install(self) -> None:
        torch = self._torch
        optimizers, loaders = sys.modules["torch.optim.optimizer"], torch.utils.data.dataloader
        self._step_code = optimizers.Optimizer.profile_hook_step(len).__code__
        self._step_hooks = (
            optimizers.register_optimizer_step_pre_hook(guarded(self._before_step)),
            optimizers.register_optimizer_step_post_hook(guarded(self._after_step)),
        )
        observe(torch.autograd, "backward", self._backward)
        observe(loaders.DataLoader, "__iter__", self._loader_starts)
        replace(loaders._BaseDataLoaderIter, "__next__", self._next_batch)
        replace(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), "scale", self._scale)
        after_import("torch._dynamo.eval_frame", self._watch_for_compiling)
        os.register_at_fork(after_in_child=self._begin)
        atexit.register(guarded(self._at_exit))
        self._await_forward()
        self._trace_if_due()

    def _watch_for_compiling(self, frames: Any) -> None:
        def compiling(*_: Any, **__: Any) -> None:
            if not self._is_compiled:
                self._is_compiled = True
                self._forward_hooks.pop(_HOOK, None)
                uncompiled, autograd = self._torch._disable_dynamo, self._torch.autograd
                autograd.backward = uncompiled(autograd.backward)
                for handle in self._step_hooks:
                    hooks = handle.hooks_dict_ref()
                    hooks[handle.id] = uncompiled(hooks[handle.id])
                if self._tracer:
                    self._tracer.stop()
                    self._tracer = None
                note("compiled")

        observe(frames.OptimizeContext, "__init__", compiling)

    def _await_forward(self) -> None:
        """Be shown the next call of a model, and no other: a hook slows each module down."""
        if not self._is_compiled:
            self._forward_hooks[_HOOK] = self._on_forward

    def _forward(self, module: Any, args: Any) -> None:
        if not args or not self._torch.is_grad_enabled():  # a global hook is shown no keywords
            return
        if module is not self._model():
            if not any(p.requires_grad for p in module.parameters()):
                return
            self._model = weakref.ref(module)
        self._forward_hooks.pop(_HOOK, None)
        if self._is_due and not self._is_transforming():
            self._row["inputs"] = self._chained("inputs", args)
            if "forward_random" not in self._row:
                self._row["forward_random"] = self._digest.generators()

    def _chained(self, key: str, value: Any) -> str:
        return self._digest.of((self._row[key], value) if key in self._row else value)

    def _is_transforming(self) -> bool:
        """Say whether tensors are being traced or captured, and so must not be read."""
        torch = self._torch
        return bool(
            torch._C._is_tracing()
            or torch._C._are_functorch_transforms_active()
            or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
            or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
        )

    @property
    def _is_due(self) -> bool:
        return not self._step or (self._step + 1) % self._orders.every == 0

    def _loader_starts(self, loader: Any) -> None:
        started = self._row.setdefault("loaders", [])
        sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
        shuffles = getattr(sampler, "generator", False) is None
        facts = {
            "source": users_line(),
            "draws": bool(shuffles or (loader.num_workers and loader.generator is None)),
            "random": self._digest.generators(),
        }
        started[_MAX_LOADERS - 1 :] = [facts]

    def _next_batch(self, original: Any, iterator: Any) -> Any:
        batch = original(iterator)
        self._saw_batch(batch)
        return batch

    @guarded
    def _saw_batch(self, batch: Any) -> None:
        # Which step a batch from another thread would count for is chance.
        if self._is_due and threading.current_thread() is threading.main_thread():
            self._row["batches"] = self._chained("batches", batch)

    def _scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        if not self._is_compiled and isinstance(outputs, self._torch.Tensor):
            self._scaled = id(scaled), outputs.detach()
        return scaled

    def _backward(self, tensors: Any, *_: Any, **__: Any) -> None:
        if self._is_transforming() or self._torch._C._current_graph_task_id() != -1:
            return
        (scaled, unscaled), self._scaled = self._scaled, (0, None)
        for loss in tensors if isinstance(tensors, (list, tuple)) else [tensors]:
            if isinstance(loss, self._torch.Tensor) and loss.numel() == 1:
                loss = unscaled if id(loss) == scaled else loss
                self._losses.append(loss.item() if loss.is_cpu else loss.detach().clone())
        if len(self._losses) > _MAX_LOSSES:
            self._losses = [sum(map(float, self._losses))]
        self._await_forward()

    def _is_outermost(self) -> bool:
        """An optimizer that wraps another makes one step, not two."""
        if self._depth > 1:
            self._depth = sum(frame.f_code is self._step_code for frame in stack())
        return self._depth <= 1

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        self._depth += 1
        if optimizer not in self._numbers and self._is_outermost() and not self._is_transforming():
            self._numbers[optimizer] = next(self._counter)
            self._row["before"] = self._held_by(optimizer)

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        is_outermost = self._is_outermost()
        self._depth -= 1
        if not is_outermost or self._is_transforming():
            return
        if self._orders.host_pid:
            _end_without(self._orders.host_pid)
        is_due, row, self._row = self._is_due, self._row, {}
        losses, self._losses = self._losses, []
        row |= {"step": self._step, "time": round(time.time(), 3)}
        try:  # a step that cannot be read still counts
            row["optimizer"], parameters = self._numbers[optimizer], _parameters(optimizer)
            row["loss"] = sum(map(float, losses)) if losses else None
            row["rates"] = [_number(group.get("lr")) for group in optimizer.param_groups]
            if is_due:
                row["gradients"] = self._digest.of_values([p.grad for p in parameters])
                row |= self._held_by(optimizer)
                row["random"] = self._digest.generators()
                row["threads"] = self._torch.get_num_threads()
        finally:
            self._step += 1
            self._undigested = None if is_due else optimizer
            self._write(row, optimizer)
            self._await_forward()
            self._trace_if_due()

    def _at_exit(self) -> None:
        if optimizer := self._undigested:
            self._write({"step": self._step - 1, "final": self._held_by(optimizer)}, optimizer)

    def _held_by(self, optimizer: Any) -> dict[str, str]:
        parameters = _parameters(optimizer)
        groups, (known, digest) = optimizer.param_groups, self._settings
        settings = [group[name] for group in groups for name in group if name not in _NOT_SETTINGS]
        if len(settings) != len(known) or not all(map(operator.is_, settings, known)):
            named = [{n: v for n, v in group.items() if n not in _NOT_SETTINGS} for group in groups]
            self._settings = settings, (digest := self._digest.of(named))
        state: list[Any] = []
        for order in (parameters, reversed(parameters)):
            held: Any = next(filter(None, map(optimizer.state.get, order)), {})
            state += map(held.get, sorted(held))
        return {
            "weights": self._digest.of_values(parameters),
            "state": self._digest.of_values(state, _STATE_BYTES) if state else "",
            "settings": digest,
        }

    def _write(self, row: dict[str, Any], optimizer: Any) -> None:
        text = _as_json(row)
        if self._file is None:
            self._name = f"{time.time_ns()}-{os.getpid()}.jsonl"
            self._file = os.open(f"{FOLDER}/{STEPS}/{self._name}", os.O_WRONLY | os.O_CREAT, 0o600)
            group = self._torch.distributed
            rank = group.get_rank() if group.is_available() and group.is_initialized() else 0
            text = _as_json({"rank": rank, "algorithm": self._digest.algorithm}) + "\n" + text
        if self._tracer:  # first, because the host may end this process once it sees the row
            self._tracer.finish(self._name, _parameters(optimizer))
            self._tracer = None
        os.write(self._file, f"{text}\n".encode())

    def _trace_if_due(self) -> None:
        if self._step == self._orders.traced_step and not self._is_compiled:
            from .operators import StepTracer

            self._tracer = StepTracer(self._digest, self._step_code)


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _number(value: Any) -> float | None:
    return None if value is None else float(value)


def _end_without(pid: int) -> None:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        os._exit(1)
