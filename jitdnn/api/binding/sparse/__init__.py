"""Sparse operands: their formats, their checking, and the products that take one."""
