"""Every primitive in plain numpy: the fallback, and the oracle of `jitdnn check`. Private."""

from .conv import conv
from .matmul import matmul
from .sparse import finish_sums, sparse_product

__all__ = ["conv", "finish_sums", "matmul", "sparse_product"]
