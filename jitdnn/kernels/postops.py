"""Post-ops: functions from a register to the same register, for every kernel that has a result to finish."""

from collections.abc import Callable
from dataclasses import dataclass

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
        """A few instructions and one spare register, so worth repeating for every vector of a tile."""
        return self.takes_array or self.name == "relu"

    def __str__(self) -> str:
        return ":".join([self.name, *(f"{parameter:g}" for parameter in self.parameters)])


def apply(vec: Vectors, op: PostOp, x: Vec, array: Vec | Mem | None = None) -> None:
    """x = op(x). `array` is the other operand of "add" and "mul"."""
    with vec.asm.scope():
        if array is not None:
            vec.binary(op.name, x, x, array)
        else:
            _FUNCTIONS[op.name](vec, x, *op.parameters)


def _relu(vec: Vectors, x: Vec) -> None:
    vec.max(x, vec.new(0), x)  # in this order a NaN survives


_FUNCTIONS: dict[str, Callable[..., None]] = {"relu": _relu}
