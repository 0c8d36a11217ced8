"""Runtimes whose model is a file: ONNX Runtime, `torch.export` and AOTInductor."""
