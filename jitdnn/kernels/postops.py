"""Post-ops: functions from a register to the same register, for every kernel that has a result to finish."""

from collections.abc import Callable
from dataclasses import dataclass

from .._late import late_import
from ..isa.operands import Mem, Vec
from ..isa.vector import Vectors


@dataclass(frozen=True)
class PostOp:
    name: str
    parameters: tuple[float, ...] = ()

    @property
    def takes_array(self) -> bool:
        return self.name in ("add", "mul")

    @property
    def is_light(self) -> bool:
        """A few instructions and two spare registers, so worth repeating for every vector of a tile."""
        return self.takes_array or self.name in _LIGHT

    def __str__(self) -> str:
        return ":".join([self.name, *(f"{parameter:g}" for parameter in self.parameters)])


def apply(vec: Vectors, op: PostOp, x: Vec, array: Vec | Mem | None = None) -> None:
    """x = op(x). `array` is the other operand of "add" and "mul".

    int32 lanes take "add", "relu", and "clip" with whole bounds.
    """
    with vec.asm.scope():
        if array is not None:
            vec.binary(op.name, x, x, array)
        elif op.is_light:
            _LIGHT[op.name](vec, x, *op.parameters)
        else:
            with late_import:
                from . import exponentials  # most programs never need it, or its tables

            getattr(exponentials, op.name)(vec, x)


def _relu(vec: Vectors, x: Vec) -> None:
    vec.at_least(x, 0)


def _leaky_relu(vec: Vectors, x: Vec, slope: float) -> None:
    sloped = vec.new()
    vec.mul(sloped, x, slope)
    vec.select(x, vec.compare(x, "<", 0), sloped, x)


def _clip(vec: Vectors, x: Vec, low: float, high: float) -> None:
    vec.at_least(x, low)
    vec.at_most(x, high)


def _linear(vec: Vectors, x: Vec, scale: float, shift: float) -> None:
    vec.multiply_add(x, vec.new(scale), shift)


def _hardswish(vec: Vectors, x: Vec) -> None:
    """x * clip(x + 3, 0, 6) / 6. Raising x itself to -3 also keeps -inf * 0 away."""
    vec.at_least(x, -3)
    gate = vec.new()
    vec.add(gate, x, 3)
    vec.mul(gate, gate, 1 / 6)
    vec.min(gate, gate, 1)
    vec.mul(x, x, gate)


_LIGHT: dict[str, Callable[..., None]] = {
    "relu": _relu,
    "leaky_relu": _leaky_relu,
    "clip": _clip,
    "linear": _linear,
    "hardswish": _hardswish,
}
