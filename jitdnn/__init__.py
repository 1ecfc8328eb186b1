"""A pure-Python JIT that writes x86-64 kernels for numpy arrays. Only the names here are public.

Each is imported when it is first used, so a program pays only for the parts that it runs.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from . import _late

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
_NAMES = {
    "api.blocked": "Blocked",
    "api.conv": "Conv conv",
    "api.conv_gradients": "ConvTranspose conv_transpose conv_weight_grad",
    "api.cpu": "cpu get_num_threads set_num_threads",
    "api.csr": "CSR",
    "api.dispatch": "plan",
    "api.elementwise": "abs cast eltwise exp2 fma fmax fmin neg",
    "api.layout": "pad reorder zero_pad",
    "api.matmul": "Matmul matmul",
    "api.network": "attention avg_pool layer_norm max_pool resize rms_norm softmax",
    "frontends.jit": "TraceError jit",
    "frontends.onnx.load": "load",
    "frontends.quantized.matrix": "Quantized quantize",
    "ops.machine": "UnsupportedIsaError",
    "ops.plan": "Plan cache_clear cache_info",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

if TYPE_CHECKING:
    from ml_dtypes import bfloat16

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
else:

    def __getattr__(name: str) -> object:
        if name == "bfloat16":
            return globals().setdefault(name, _late.load_bfloat16())
        if name not in _HOMES:
            raise AttributeError(f"module 'jitdnn' has no attribute {name!r}")
        with _late.late_import:
            module = _import_module(f".{_HOMES[name]}", __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
