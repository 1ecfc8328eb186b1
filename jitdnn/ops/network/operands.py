"""What the functions here check alike."""

from ...isa.types import F64
from ..arrays import Array, Layout, as_operand


def as_floats(x: object, function: str) -> Array:
    array = as_operand(x, "x", F64)
    if (element := Layout.of(array).type).integer:
        raise TypeError(f"{function} takes floats, but x is {element.numpy_name}: cast it, as to np.float32")
    return array
