"""Random ONNX graphs, beside ONNX Runtime and `onnx.reference`."""
