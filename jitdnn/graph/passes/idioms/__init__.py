"""Finds what is written out but has a faster form with the same meaning, NaNs included."""

from .replace import replace_idioms

__all__ = ["replace_idioms"]
