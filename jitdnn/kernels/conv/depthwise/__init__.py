"""Depthwise convolution, and groups so small that several fit in a vector."""
