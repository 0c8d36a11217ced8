"""The default checks of two other tools, on a port's ONNX file and the reference's outputs."""

from pathlib import Path

import onnx_ir
import torch
from polygraphy.backend.onnxrt import OnnxrtRunner
from polygraphy.comparator import Comparator, IterationResult, RunResults
from polygraphy.logger import G_LOGGER
from torch.onnx.verification import verify_onnx_program

from mutation import exports
from mutation.architecture import call
from mutation.detectors import Answer
from mutation.port import Port

# At which `torch.onnx.export(verify=True)` warns.
_ABSOLUTE, _RELATIVE = 5e-3, 0.1


def ask_polygraphy(port: Port, path: Path) -> Answer:
    """As `polygraphy run --onnxrt --load-inputs --load-outputs` does."""
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    session, inputs = exports.session_of(path), port.architecture.inputs()
    with torch.no_grad():
        outputs = call(port.architecture.reference(), inputs)
    names = (output.name for output in session.get_outputs())
    expected = IterationResult(dict(zip(names, (one.numpy() for one in outputs), strict=True)))
    runs = Comparator.run([OnnxrtRunner(session)], data_loader=[exports.feed(session, inputs)])
    passed = Comparator.compare_accuracy(RunResults([("torch", [expected]), *runs.items()]))
    return Answer("match" if passed else "mismatch", is_a_peers=True)


def ask_verification(port: Port, path: Path) -> Answer:
    """It holds a file against the program that it came from, so it is given the reference's."""
    made = torch.onnx.ONNXProgram(onnx_ir.load(path), exports.reference_program(port.architecture))
    made.initialize_inference_session(exports.session_of)
    try:
        infos = verify_onnx_program(made)
        warns = any(i.max_abs_diff >= _ABSOLUTE or i.max_rel_diff >= _RELATIVE for i in infos)
    except RuntimeError:  # another shape
        warns = True
    return Answer("mismatch" if warns else "match", is_a_peers=True)
