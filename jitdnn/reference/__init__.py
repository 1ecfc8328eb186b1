"""Every primitive in plain numpy: the fallback, and the oracle of `jitdnn check`. Private."""

from .conv import conv
from .matmul import matmul

__all__ = ["conv", "matmul"]
