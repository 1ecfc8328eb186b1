"""Attention, with a running softmax."""
