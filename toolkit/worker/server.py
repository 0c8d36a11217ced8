"""Answers the host's requests, one at a time."""

import importlib.metadata
import os
import socket
import sys
import traceback
from pathlib import Path
from typing import Any

from ..features.ops.worker import OpBench
from ..features.speed.worker import loader_epoch
from . import wire
from .checkpoints import read_checkpoint, read_named_arrays
from .failures import Mistake, blame_user, input_failure, is_out_of_memory, one_line
from .flops.count import count_macs
from .flops.counters import COUNTERS, with_inputs
from .memory import peak_resident_bytes, steady_allocator
from .models import build_model
from .runners.eager.adapter import ADAPTERS, Adapter
from .runners.eager.layer_settings import read_settings, write_settings
from .runners.eager.replay import Exchange, Replay, list_boundaries
from .runners.eager.runner import Phases, Trainer
from .runners.oneflow import TRAINERS
from .stopwatch import time_block
from .trees import as_arguments


class Operations:
    """What the host may ask for. `trainer.NAME` and the like reach a method of that part."""

    adapter: Adapter
    trainer: Trainer
    ops: OpBench
    part: object
    _mode: str
    _phases: Phases

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def start(self, framework: str, mode: str, threads: int) -> dict[str, Any]:
        self._mode = mode
        self.adapter = ADAPTERS[framework](threads)
        self.ops = OpBench(self.adapter, mode)
        return self.adapter.describe()

    def use_device(self, device: str) -> str | None:
        return self.adapter.use_device(device)

    def load_part(self, root: str, module: str) -> None:
        """Make `part` from a module of the host's. Only for a worker in the host's environment."""
        sys.path.insert(0, root)
        self.part = importlib.import_module(module).Part(self.adapter)

    def describe_zoo(self) -> str:
        name = self.adapter.zoo_module
        importlib.import_module(f"{name}.models")  # one built for another release fails here
        return f"{name} {importlib.metadata.version(name)}"

    def build(
        self, source: dict[str, Any], seed: int, dtype: str, learning_rate: float
    ) -> dict[str, Any]:
        vars(self).pop("trainer", None)  # free the last model first
        model = build_model(self.adapter, source, seed)
        self.trainer = TRAINERS[self._mode](
            self.adapter, model, dtype, learning_rate, source["max_outputs"]
        )
        return self.trainer.layout()

    def read_checkpoint(self, path: str) -> wire.Tensors:
        return read_checkpoint(self.adapter, Path(path))

    def read_named_arrays(self, path: str) -> wire.Tensors:
        return read_named_arrays(self.adapter, Path(path))

    def count_macs(self, source: dict[str, Any], seed: int, inputs: wire.Inputs) -> dict[str, Any]:
        model = build_model(self.adapter, source, seed).float().to(self.adapter.device)
        with blame_user(*input_failure(inputs)):
            return count_macs(model, *as_arguments(model, self.adapter.inputs(inputs, "float32")))

    def count(
        self, counter: str, source: dict[str, Any], shape: list[int], inputs: wire.Inputs | None
    ) -> list[int]:
        self.adapter.device = "cpu"
        model = build_model(self.adapter, source, seed=0).eval()
        if inputs is not None:
            model, shape = with_inputs(self.adapter, model, inputs), [1]
        # One sample, because thop counts per batch and flowflops per sample.
        return [int(n) for n in COUNTERS[counter](self.adapter, model, (1, *shape))]

    def list_boundaries(self, inputs: wire.Inputs, training: bool) -> object:
        return list_boundaries(self.adapter, self.trainer, inputs, training)

    def replay(self, calls: list[list[Any]], inputs: wire.Inputs, training: bool) -> None:
        """Answer at each stop, and take the next request, `resume`, as the reply to that."""
        Replay(self.adapter, self._exchange, calls).run(self.trainer, inputs, training)

    def read_settings(self, layer: str) -> dict[str, Any]:
        return read_settings(self.trainer.layer(layer))

    def write_settings(self, layer: str, values: dict[str, Any]) -> None:
        write_settings(self.trainer.layer(layer), values)

    def stage_training_step(self, inputs: wire.Inputs, labels: wire.Array | None) -> None:
        self._phases = self.trainer.phases(inputs, labels)

    def stage_forward(self, inputs: wire.Inputs) -> None:
        self._phases = {"forward": self.trainer.forward_only(inputs)}

    def stage_loader(self, files: list[str], batch_size: int, processes: int) -> None:
        self._phases = {}  # which ends the last loader's workers
        self._phases = {"epoch": loader_epoch(self.adapter, files, batch_size, processes)}

    def time_block(self, calls: int) -> dict[str, Any]:
        return time_block(self._phases, self.adapter.synchronize, calls)

    def peak_resident_bytes(self) -> int:
        return peak_resident_bytes()

    def steady_allocator(self) -> None:
        steady_allocator()


def _answer(operations: Operations, request: dict[str, Any]) -> dict[str, Any]:
    try:
        owner, _, name = request["operation"].rpartition(".")
        target = getattr(operations, owner) if owner else operations
        return {"value": getattr(target, name)(**request["arguments"])}
    except Exception as error:
        if getattr(error, "exit_code", None) == Mistake.exit_code:
            return {"failure": "mistake", "message": str(error)}
        traceback.print_exc()
        kind = "memory" if is_out_of_memory(error) else "error"
        return {"failure": kind, "message": one_line(error)}


def serve(socket_fd: int) -> None:
    """Serve until the host closes the socket. Standard output and error are only a log."""
    channel = socket.socket(fileno=socket_fd)
    channel.set_inheritable(False)

    def exchange(value: object) -> Any:
        wire.send(channel.sendall, {"value": value})
        return wire.receive(channel.recv_into)["arguments"]

    operations = Operations(exchange)
    try:
        while True:
            wire.send(channel.sendall, _answer(operations, wire.receive(channel.recv_into)))
    except (EOFError, ConnectionError):
        sys.stdout.flush()
        os._exit(0)
