"""OpenVINO as a runtime of samerun: `samerun compare --model resnet18 --candidate openvino`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.modules["openvino_telemetry"] = None  # without that package, OpenVINO reports to nobody

import openvino  # noqa: E402


class OpenVino:
    version = openvino.__version__

    def __init__(self, threads: int) -> None:
        self._settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",  # by default it takes bfloat16 where the CPU has it
            "ENABLE_CPU_PINNING": False,  # samerun has the two sides take turns on the cores
        }

    def convert(self, program: Any, folder: Path) -> Path:
        path = folder / "model.xml"
        openvino.save_model(openvino.convert_model(program), path, compress_to_fp16=False)
        return path

    def load(self, path: Path) -> Callable[[list[np.ndarray]], tuple[np.ndarray, ...]]:
        request = openvino.Core().compile_model(path, "CPU", self._settings).create_infer_request()
        return lambda arrays: request.infer(arrays, share_inputs=True).to_tuple()
