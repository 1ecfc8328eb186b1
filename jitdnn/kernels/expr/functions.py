"""The language's functions of floats, by name. Each is written in simpler operations."""

from collections.abc import Callable

from . import exponentials as e
from . import logarithms as g
from . import trigonometry as t
from .division import fmod
from .node import Expr

FUNCTIONS: dict[str, Callable[..., Expr]] = {
    function.__name__: function
    for family in (
        (e.exp, e.exp2, e.expm1, e.sinh, e.cosh, e.tanh, e.erf),
        (e.sigmoid, e.silu, e.gelu, e.gelu_tanh, e.hardswish),
        (g.log, g.log2, g.log10, g.log1p, g.arcsinh, g.arccosh, g.arctanh, g.power, g.cbrt),
        (t.sin, t.cos, t.tan, t.arcsin, t.arccos, t.arctan, t.arctan2, t.hypot, fmod),
    )
    for function in family
}
