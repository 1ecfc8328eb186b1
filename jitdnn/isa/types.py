"""The element types that generated code reads and writes."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    """Each type exists once, so identity is equality."""

    name: str
    numpy_name: str
    size: int
    limits: tuple[int, int] | None = None  # least and greatest value of an integer type
    part: Type | None = None  # of a complex type, which is a real part and then an imaginary one

    @property
    def integer(self) -> bool:
        return self.limits is not None

    @property
    def signed(self) -> bool:
        return self.limits is not None and self.limits[0] < 0

    @property
    def sign_bit(self) -> int:
        return 1 << 8 * self.size - 1

    def __repr__(self) -> str:
        return self.name


F64 = Type("f64", "float64", 8)
F32 = Type("f32", "float32", 4)
F16 = Type("f16", "float16", 2)
BF16 = Type("bf16", "bfloat16", 2)
S8, S16, S32, S64 = (
    Type(f"s{bits}", f"int{bits}", bits // 8, (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1))
    for bits in (8, 16, 32, 64)
)
U8, U16, U32, U64 = (Type(f"u{bits}", f"uint{bits}", bits // 8, (0, 2**bits - 1)) for bits in (8, 16, 32, 64))
C64, C128 = Type("c64", "complex64", 8, part=F32), Type("c128", "complex128", 16, part=F64)
BOOL = Type("bool", "bool", 1)
POSITION = Type("position", "uint8", 1)  # of a buffer with no memory: each element is its own offset

TYPES = (F64, F32, F16, BF16, S32, S8, U8)  # that primitives take; the others are for expressions
WIDE_TYPES = (S16, S32, S64, C64, C128)  # that only a dense matrix product multiplies
MATMUL_TYPES = tuple(dict.fromkeys(TYPES + WIDE_TYPES))
SIGNED = {element.size: element for element in (S8, S16, S32, S64)}
UNSIGNED = {element.size: element for element in (U8, U16, U32, U64)}

BY_NUMPY_NAME = {each.numpy_name: each for each in (*TYPES, *SIGNED.values(), *UNSIGNED.values(), BOOL)}
COMPLEX_BY_NUMPY_NAME = {each.numpy_name: each for each in (C64, C128)}

FRACTION_BITS = {F64: 52, F32: 23, F16: 10, BF16: 7}
EXPONENT_BIAS = {F64: 1023, F32: 127, F16: 15, BF16: 127}


def bits_of(value: float, element: Type) -> int:
    """The pattern of a number in this type. An integer saturates; a bfloat16 is rounded from float32."""
    if element.limits:
        return int(min(max(value, element.limits[0]), element.limits[1])) % (2 * element.sign_bit)
    if element is BF16:
        single = bits_of(value, F32)
        return (single + 0x7FFF + (single >> 16 & 1)) >> 16
    try:
        return int.from_bytes(struct.pack("<" + "?efd"[element.size.bit_length() - 1], value), "little")
    except OverflowError:
        return bits_of(math.copysign(math.inf, value), element)


def float_lanes(stored: Type) -> Type:
    """The type in which values of this one are worked on."""
    return F64 if stored is F64 else F32
