"""Convolutions: the problem, the parts that kernels share, and one kernel for each kind of layer."""
