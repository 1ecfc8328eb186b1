"""Loads ONNX models. `load.py` is the way in; each operator is a few lines of numpy in `operators/`."""
