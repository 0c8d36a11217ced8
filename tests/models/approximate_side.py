"""ONNX Runtime with a rewrite of its own switched on, which changes what GELU computes."""

from toolkit.worker.runners.graphs.onnxruntime import OnnxRunner


class ApproximateRunner(OnnxRunner):
    def options(self, level):
        options = super().options(level)
        options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
        return options
