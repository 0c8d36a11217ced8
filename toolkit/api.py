"""What the package `samerun` offers. It makes no run."""

import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .backends.pool import Pool
from .core import defaults
from .core.errors import InputError, WorkerError
from .core.errors import SamerunError as SamerunError
from .core.files import scratch
from .features.compare.config import compare_config, settle_backends
from .features.compare.job import Comparison
from .features.compare.live import compare_live, is_module
from .features.compare.result import CompareResult
from .measure.flops import Cost, summarise_cost
from .parity.input_files import RealInputs, inputs_of, read_inputs
from .parity.name_map import NameMap, name_map_of, read_name_map
from .parity.verdict import fault_line
from .worker.flops.count import count_macs
from .worker.runners.graphs.plugin import Runtime as Runtime

File = str | os.PathLike[str]
Model = File | Callable[..., object]  # a module is callable too
DtypeName = Literal["float32", "bfloat16", "float16", "int8"]
DeviceName = Literal["cpu", "cuda"]
BackendName = Literal[
    "torch",
    "oneflow",
    "torch-compile",
    "oneflow-graph",
    "jax",
    "onnxruntime",
    "torch-export",
    "aot-inductor",
]
GivenInputs = File | ArrayLike | Sequence[Any] | Mapping[str, Any]
Names = File | Mapping[str, str | Sequence[str]]


def compare(
    model: Model,
    candidate_model: Model | None = None,
    *,
    reference: BackendName | str | None = None,
    candidate: BackendName | str | None = None,  # any other name is a plug-in's
    reference_python: File | None = None,
    candidate_python: File | None = None,
    weights: File | None = None,
    name_map: Names | None = None,
    inputs: GivenInputs | None = None,
    input_shape: Sequence[int] | None = None,
    batch_size: int | None = None,
    steps: int = defaults.STEPS,
    time_budget: float = 0,
    margin: float = defaults.MARGIN,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    threads: int | None = None,
    seed: int = defaults.SEED,
    timeout: float = defaults.TIMEOUT_S,
    mode: Literal["auto", "train", "infer"] = "auto",
    probes: Literal["auto", "none"] = "auto",
    convert: str | Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    reference_dtype: DtypeName | None = None,
    candidate_dtype: DtypeName | None = None,
    reference_device: DeviceName | None = None,
    candidate_device: DeviceName | None = None,
    dynamic_axes: Sequence[int] | None = None,
    quantiser: Literal["auto", "dynamic", "static"] = "auto",
    keep_float: Sequence[str] = (),
) -> CompareResult:
    """Do what `samerun compare` does, and return what its result.json would hold.

    The models may be two PyTorch modules, of which copies are compared in this process. Else each
    is a zoo name, "FILE.py:FUNC", or a function at the top level of a file, which its side runs in
    a process of its own. Either way the candidate may be an .onnx or .pt2 file. Nothing is timed
    unless `time_budget` is given.
    """
    options = locals() | {
        "reference_python": reference_python and os.fspath(reference_python),
        "candidate_python": candidate_python and os.fspath(candidate_python),
        "weights": weights and os.fspath(weights),
        "input_shape": None if input_shape is None else tuple(map(int, input_shape)),
        "allocator": "auto",
        "keep_float": [keep_float] if isinstance(keep_float, str) else keep_float,
    }
    if is_module(model) or is_module(candidate_model):
        return compare_live(options, _names(name_map), inputs)
    other = "same" if candidate_model is None else _model_text(candidate_model)
    options |= {
        "model": _model_text(model),
        "candidate_model": other,
        "convert": convert and _model_text(convert),
        "batch_size": defaults.BATCH_SIZE if batch_size is None else batch_size,
        "save_checkpoint": "no",
    }
    options |= settle_backends(options, Path)
    config = compare_config(options, Path, _names(name_map), _inputs(inputs))
    with scratch() as folder:
        try:
            return Comparison(config, Pool(folder / "logs"), folder).run()
        except WorkerError as error:
            if (logs := folder / "logs").exists():
                kept = shutil.move(logs, tempfile.mkdtemp(prefix="samerun-logs-"))
                error.add_note(f"What the workers printed is in {kept}.")
            raise


def assert_match(result: CompareResult) -> None:
    """Raise AssertionError, with every fault and its cause, unless parity is `match`."""
    __tracebackhide__ = True  # pytest then points at the caller
    parity = result.parity
    if parity.verdict != "match":
        reasons = [fault_line(fault) for fault in parity.faults] or [parity.reason]
        raise AssertionError("\n  ".join([f"parity is {parity.verdict}:", *reasons]))


def count_flops(model: Any, /, *args: Any, **kwargs: Any) -> Cost:
    """Count `model(*args, **kwargs)` for a PyTorch module, in evaluation mode and in this process.

    The model, its inputs and PyTorch's random state are left as they were.
    """
    return summarise_cost(count_macs(model, args, kwargs))


def _model_text(model: Model) -> str:
    if isinstance(model, (str, os.PathLike)):
        return os.fspath(model)
    name = getattr(model, "__qualname__", "")
    module = sys.modules.get(getattr(model, "__module__", ""))
    if module is None or not name.isidentifier() or getattr(module, name, None) is not model:
        raise InputError(
            f"Each side builds its model in another process, so a {type(model).__name__} from this "
            "one cannot be used. Give two PyTorch modules, or a function "
            "without arguments at the top level of a .py file."
        )
    if not (file := getattr(module, "__file__", None)) or not inspect.getsourcefile(module):
        raise InputError(f"{name} is not in a .py file. Move it into one, and import it.")
    return f"{file}:{name}"


def _names(name_map: Names | None) -> NameMap | None:
    if name_map is None:
        return None
    return name_map_of(name_map) if isinstance(name_map, Mapping) else read_name_map(Path(name_map))


def _inputs(inputs: GivenInputs | None) -> RealInputs | None:
    if inputs is None:
        return None
    if isinstance(inputs, (str, os.PathLike)):
        return read_inputs([Path(inputs)])
    if isinstance(inputs, Mapping):
        return inputs_of({str(name): np.asarray(array) for name, array in inputs.items()})
    several = inputs if isinstance(inputs, Sequence) else [inputs]
    return inputs_of({f"arr_{index}": np.asarray(array) for index, array in enumerate(several)})
