"""Architectures as their exporters write them. `python -m tests.onnx.zoo` runs them beside ONNX Runtime."""
