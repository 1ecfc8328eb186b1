"""Runs shipped kernels on an emulated Sapphire Rapids, for the levels that the host lacks."""
