"""Quantised matrices. Packing, decoding and rounding activations are numpy functions under `jit`."""
