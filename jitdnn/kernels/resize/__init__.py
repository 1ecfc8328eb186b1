"""Resizing: each output is a weighted sum of a few inputs, which tables list for each axis."""
