"""Every primitive in plain numpy: the fallback, and the oracle of `jitdnn check`. Private."""

from .matmul import matmul

__all__ = ["matmul"]
