"""The element types that generated code reads and writes."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    """Each type exists once, so identity is equality."""

    name: str
    numpy_name: str
    size: int
    limits: tuple[int, int] | None = None  # least and greatest value of an integer type

    @property
    def integer(self) -> bool:
        return self.limits is not None

    def __repr__(self) -> str:
        return self.name


F64 = Type("f64", "float64", 8)
F32 = Type("f32", "float32", 4)
F16 = Type("f16", "float16", 2)
BF16 = Type("bf16", "bfloat16", 2)
S32 = Type("s32", "int32", 4, (-(2**31), 2**31 - 1))
S16 = Type("s16", "int16", 2, (-(2**15), 2**15 - 1))  # only inside kernels
S8 = Type("s8", "int8", 1, (-128, 127))
U8 = Type("u8", "uint8", 1, (0, 255))

TYPES = (F64, F32, F16, BF16, S32, S8, U8)


def float_lanes(stored: Type) -> Type:
    """The type in which values of this one are worked on."""
    return F64 if stored is F64 else F32
