"""A pure-Python JIT that writes x86-64 kernels for numpy arrays. Only the names here are public."""

from typing import TYPE_CHECKING

from ._late import late_import
from .ops.call import plan
from .ops.conv import Conv, conv
from .ops.elementwise import abs, cast, eltwise, exp2, fma, fmax, fmin, neg
from .ops.layout import Blocked, pad, reorder, zero_pad
from .ops.machine import UnsupportedIsaError, cpu, get_num_threads, set_num_threads
from .ops.matmul import Matmul, matmul
from .ops.network import avg_pool, layer_norm, max_pool, softmax
from .ops.plan import Plan, cache_clear, cache_info
from .ops.sparse.csr import CSR

__version__ = "0.1.0"
__all__ = [
    "CSR",
    "Blocked",
    "Conv",
    "Matmul",
    "Plan",
    "UnsupportedIsaError",
    "abs",
    "avg_pool",
    "bfloat16",
    "cache_clear",
    "cache_info",
    "cast",
    "conv",
    "cpu",
    "eltwise",
    "exp2",
    "fma",
    "fmax",
    "fmin",
    "get_num_threads",
    "layer_norm",
    "matmul",
    "max_pool",
    "neg",
    "pad",
    "plan",
    "reorder",
    "set_num_threads",
    "softmax",
    "zero_pad",
]

if TYPE_CHECKING:
    from ml_dtypes import bfloat16
else:

    def __getattr__(name: str) -> type:
        if name != "bfloat16":
            raise AttributeError(f"module 'jitdnn' has no attribute {name!r}")
        with late_import:
            from ml_dtypes import bfloat16  # slow to import, so only when it is first touched

        return globals().setdefault(name, bfloat16)
