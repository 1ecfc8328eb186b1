"""ONNX's operators, by family. Importing a module lists its own in the table."""

from . import elementwise, indexing, normalization, products, reductions, shapes, windows

__all__ = ["elementwise", "indexing", "normalization", "products", "reductions", "shapes", "windows"]
