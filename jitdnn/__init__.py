"""A pure-Python JIT that writes x86-64 kernels for numpy arrays. Only the names here are public."""

from typing import TYPE_CHECKING

from ._late import load_bfloat16 as _load_bfloat16
from .api.blocked import Blocked
from .api.conv import Conv, conv
from .api.conv_gradients import ConvTranspose, conv_transpose, conv_weight_grad
from .api.cpu import cpu, get_num_threads, set_num_threads
from .api.csr import CSR
from .api.dispatch import plan
from .api.elementwise import abs, cast, eltwise, exp2, fma, fmax, fmin, neg
from .api.layout import pad, reorder, zero_pad
from .api.matmul import Matmul, matmul
from .api.network import attention, avg_pool, layer_norm, max_pool, resize, rms_norm, softmax
from .frontends.jit import TraceError, jit
from .frontends.onnx.load import load
from .frontends.quantized.matrix import Quantized, quantize
from .ops.machine import UnsupportedIsaError
from .ops.plan import Plan, cache_clear, cache_info

__version__ = "0.1.0"
__all__ = [
    "CSR",
    "Blocked",
    "Conv",
    "ConvTranspose",
    "Matmul",
    "Plan",
    "Quantized",
    "TraceError",
    "UnsupportedIsaError",
    "abs",
    "attention",
    "avg_pool",
    "bfloat16",
    "cache_clear",
    "cache_info",
    "cast",
    "conv",
    "conv_transpose",
    "conv_weight_grad",
    "cpu",
    "eltwise",
    "exp2",
    "fma",
    "fmax",
    "fmin",
    "get_num_threads",
    "jit",
    "layer_norm",
    "load",
    "matmul",
    "max_pool",
    "neg",
    "pad",
    "plan",
    "quantize",
    "reorder",
    "resize",
    "rms_norm",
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
        return globals().setdefault(name, _load_bfloat16())
