"""Traces numpy functions. Importing a module of functions lists them for the tracer."""

from . import indexing, joining, products, reductions, shapes, ufuncs

__all__ = ["indexing", "joining", "products", "reductions", "shapes", "ufuncs"]
