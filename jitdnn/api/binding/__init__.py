"""Checks each function's arguments into a `Call`. Loaded on first use, with the generators."""
