"""Which cases of the operator catalogue does `torch.onnx.export` get wrong without an error?

`python benchmarks/exporter.py [OPERATOR ...]` exports each case that PyTorch accepts, runs it on
ONNX Runtime with one thread, and prints those that differ. docs/exporter-faults.md explains them.
"""

import importlib
import logging
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from functools import cache
from io import StringIO
from typing import Any

import numpy as np
import onnx
import torch
from torch.onnx._internal.exporter._registration import ONNXRegistry

from toolkit.core.arrays import Array
from toolkit.features.ops.calls import Case, Operand
from toolkit.features.ops.catalogue import CATALOGUE, Operator, choose_operators
from toolkit.features.ops.op_call import OpCall, find, flattened
from toolkit.worker.runners.pytorch import TorchRunner
from toolkit.worker.trees import tensors_in, with_tensors

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as it is imported
ort: Any = importlib.import_module("onnxruntime")
ADAPTER = TorchRunner(1)
RTOL, ATOL = 1e-3, 1e-5


class Wrapped(torch.nn.Module):
    """One case, whose tensors are all inputs, so that no optimiser folds it into a constant."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case = case
        call = replace(case.call, training=False, backward=False)
        ready = OpCall(ADAPTER, "eager", call)
        self.target = find(torch, call.path) if ready.layer is None else ready.layer
        keywords = ready.forward.keywords
        self.given = lambda tensors: with_tensors(torch, [ready.inputs, keywords], tensors)
        self.inputs = [t.clone() for t in tensors_in(torch, [ready.inputs, keywords])]
        self.expected = [t.detach().numpy().copy() for t in self(self.inputs)]

    def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        inputs, keywords = self.given(tensors)
        return flattened(torch, self.target(*inputs, **keywords))


class Together(torch.nn.ModuleList):
    """Many cases in one export, which costs little more than one."""

    def forward(self, inputs: list[list[torch.Tensor]]) -> list[list[torch.Tensor]]:
        return [one(tensors) for one, tensors in zip(self, inputs, strict=True)]


def accepted(operator: Operator) -> Iterator[Wrapped]:
    for case in operator.cases(0):
        if case.compares == "values" and case.name not in ("realistic", "evaluation mode"):
            try:
                wrapped = Wrapped(case)
            except Exception:  # PyTorch refuses it
                continue
            yield wrapped


def is_ordinary(one: Wrapped) -> bool:
    """Whether no tensor is empty, and all that PyTorch takes and gives is finite."""
    call = one.case.call
    scalars = [v for v in (*call.inputs, *call.arguments.values()) if isinstance(v, float)]
    arrays = [*map(Operand.array, call.operands), *one.expected]
    return not np.isnan(scalars).any() and all(a.size and np.isfinite(a).all() for a in arrays)


def exported(cases: list[Wrapped]) -> Iterator[tuple[Wrapped, onnx.ModelProto | None]]:
    """Give each case its own part of the graph, so that none keeps another from running.

    A failed export is halved until its causes stand alone, and those get no graph.
    """
    inputs = ([one.inputs for one in cases],)
    try:
        with redirect_stderr(StringIO()):
            program = torch.export.export(Together(cases).eval(), inputs)
            model = torch.onnx.export(program, verbose=False).model_proto
    except Exception:
        if half := len(cases) // 2:
            yield from exported(cases[:half])
            yield from exported(cases[half:])
        else:
            yield cases[0], None
        return
    extractor = onnx.utils.Extractor(model)
    taken, given = iter(model.graph.input), iter(model.graph.output)
    for one in cases:
        sources = [next(taken).name for _ in one.inputs]
        yield one, extractor.extract_model(sources, [next(given).name for _ in one.expected])


def run(model: onnx.ModelProto, one: Wrapped, level: str) -> list[Array]:
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    feed = {v.name: t.numpy() for v, t in zip(model.graph.input, one.inputs, strict=True)}
    return session.run(None, feed)


def difference(expected: list[Array], found: list[Array]) -> str | None:
    for place, (ours, theirs) in enumerate(zip(expected, found, strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"output {place}: {ours.dtype}{ours.shape} became {theirs.dtype}{theirs.shape}"
        is_float = ours.dtype.kind == "f"
        same = np.isclose(theirs, ours, RTOL, ATOL, equal_nan=True) if is_float else ours == theirs
        if not same.all():
            return f"output {place}: {ours[~same][:3]} became {theirs[~same][:3]}"
    return None


def judge(one: Wrapped, model: onnx.ModelProto | None) -> tuple[str, str]:
    """Return the outcome, and for a difference what it is."""
    if model is None:
        return "not exported", ""
    try:
        found = run(model, one, "ORT_ENABLE_ALL")
    except Exception:
        return "not loaded or run", ""
    if not (text := difference(one.expected, found)):
        return "agree", ""
    plain = "fails"
    with suppress(Exception):
        found = run(model, one, "ORT_DISABLE_ALL")
        plain = "differs" if difference(one.expected, found) else "agrees"
    return "differ", f"{text}; {plain} with ONNX Runtime's optimisations off"


def main(operators: list[Operator]) -> None:
    counts: dict[str, Counter[str]] = {"ordinary": Counter(), "edge": Counter()}
    for operator in operators:
        for one, model in exported(list(accepted(operator))):
            inputs = "ordinary" if is_ordinary(one) else "edge"
            outcome, text = judge(one, model)
            counts[inputs][outcome] += 1
            if text:
                print(f"{inputs}: {operator.name}, {one.case.name}: {text}", flush=True)
    for inputs, outcomes in counts.items():
        print(f"{outcomes.total()} cases with {inputs} inputs: {dict(outcomes.most_common())}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()
    # Each export would build the same table of translations, which is most of its time.
    ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))
    chosen = choose_operators(sys.argv[1:], []) or CATALOGUE.values()
    main([one for one in chosen if one.family not in ("optimizer", "object")])
