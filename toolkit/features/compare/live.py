"""Compares two modules of the caller's process, with no file, worker process or store."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...backends.pool import Pool
from ...core import defaults
from ...core.errors import InputError
from ...parity.input_files import RealInputs, inputs_of, read_inputs
from ...parity.name_map import NameMap
from ...parity.zoo import ModelSource
from ...worker.runners.live import Live, process_kept
from ...worker.trees import tensors_in
from .config import backend_of, compare_config
from .job import Comparison
from .result import CompareResult


def is_module(model: object) -> bool:
    torch: Any = sys.modules.get("torch")  # whoever has a module has imported it
    return torch is not None and isinstance(model, torch.nn.Module)


def compare_live(options: dict[str, Any], names: NameMap | None, inputs: Any) -> CompareResult:
    """`options` are the arguments of `samerun.compare`."""
    torch: Any = sys.modules["torch"]
    model, other = options["model"], options["candidate_model"]
    file = os.fspath(other) if isinstance(other, (str, os.PathLike)) else ""
    modules = [model, model if other is None or backend_of(file, Path) else other]
    is_int8 = other is None and options["candidate_dtype"] == "int8"
    usual = backend_of(file, Path) or ("onnxruntime" if is_int8 else "torch")
    reference, candidate = options["reference"] or "torch", options["candidate"] or usual
    in_process = "Modules are compared in this process"
    as_functions = "give functions that build them"
    if not all(map(is_module, modules)):
        raise InputError("Give both models as modules, or both as functions that build them.")
    if (
        reference != "torch"
        or candidate not in ("torch", "onnxruntime", "torch-export")
        or options["reference_python"]
        or options["candidate_python"]
    ):
        raise InputError(f"{in_process}. For another backend or interpreter, {as_functions}.")
    if options["time_budget"]:
        raise InputError(f"{in_process}, and a speed verdict takes fresh ones: {as_functions}.")
    if inputs is None and options["input_shape"] is None:
        raise InputError("Give the modules' inputs=, or an input_shape= for noise.")
    given, real = _arguments(torch, inputs)
    sources = [ModelSource(type(module).__name__, live=Live(module, given)) for module in modules]
    sources[1] = sources[0] if other is None else sources[1]
    on_gpu = all(any(p.is_cuda for p in module.parameters()) for module in modules)
    whole = len(real.first) if real and given is not None else defaults.BATCH_SIZE
    convert = options["convert"]
    settled = {
        "model": sources[0],
        "candidate_model": file or sources[1],
        "reference": reference,
        "candidate": candidate,
        "convert": ModelSource("convert", live=convert) if callable(convert) else convert,
        "device": options["device"] if options["device"] != "auto" else "cuda" if on_gpu else "cpu",
        "threads": options["threads"] or torch.get_num_threads(),
        "batch_size": whole if options["batch_size"] is None else options["batch_size"],
        "save_checkpoint": "no",
    }
    config = compare_config(options | settled, Path, names, real)
    with process_kept():
        return Comparison(config, Pool(Path(), in_process=True), None).run()


def _arguments(torch: Any, inputs: Any) -> tuple[Any, RealInputs | None]:
    """Return the arguments as a tuple or a dict, and the tensors in them."""
    if inputs is None or isinstance(inputs, (str, os.PathLike)):
        return None, None if inputs is None else read_inputs([Path(inputs)])

    def converted(value: Any) -> Any:
        return torch.tensor(value) if isinstance(value, np.ndarray) else value

    if isinstance(inputs, Mapping):
        given: Any = {name: converted(value) for name, value in inputs.items()}
    else:
        given = tuple(map(converted, inputs if isinstance(inputs, (tuple, list)) else [inputs]))
    tensors = (t.detach().cpu() for t in tensors_in(torch, given))
    arrays = [(t.float() if t.is_floating_point() else t).numpy() for t in tensors]
    names = [f"arr_{index}" for index in range(len(arrays))]
    if isinstance(given, dict):  # a graph takes them by name, and `tensors_in` sorts them so
        counts = ((str(key), len(tensors_in(torch, given[key]))) for key in sorted(given, key=str))
        names = [f"{key}_{at}" if n > 1 else key for key, n in counts for at in range(n)]
    return given, inputs_of(dict(zip(names, arrays, strict=True)))
