"""Registers, addresses and labels. Arithmetic on a register is an address: `rax + rcx * 4 + 64`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias


class Register:
    """Each register exists once, so identity is equality. `kind` is its name in the instruction table."""

    __slots__ = ("index", "kind", "name", "size")

    def __init__(self, name: str, kind: str, index: int, size: int) -> None:
        self.name, self.kind, self.index, self.size = name, kind, index, size

    def __repr__(self) -> str:
        return self.name


class Gpr(Register):
    """A general-purpose register."""

    __slots__ = ()

    def sized(self, size: int) -> Gpr:
        """The low `size` bytes of the same register."""
        return GPRS[size][self.index]

    def __add__(self, other: int | Gpr | Mem) -> Mem:
        if isinstance(other, int):
            return Mem(self, other)
        if isinstance(other, Gpr):
            return Mem(self, 0, other)
        return Mem(self, other.displacement, other.index, other.scale)

    def __sub__(self, displacement: int) -> Mem:
        return Mem(self, -displacement)

    def __mul__(self, scale: int) -> Mem:
        return Mem(None, 0, self, scale)


class Vec(Register):
    """An xmm, ymm or zmm register."""

    __slots__ = ()

    def sized(self, size: int) -> Vec:
        """The narrowest view of the same register that holds `size` bytes."""
        return VECTORS[16 if size <= 16 else 32 if size <= 32 else 64][self.index]


class Mask(Register):
    """An AVX-512 mask register."""

    __slots__ = ()


class Tmm(Register):
    """An AMX tile register."""

    __slots__ = ()


class Label:
    """A place in the code: a jump's target or, as the base of a `Mem`, a constant's address."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


class Mem:
    """`[base + index * scale + displacement]`, or relative to rip when the base is a label.

    `size` is in bytes; 0 leaves it to the instruction. `broadcast` is EVEX's embedded broadcast.
    """

    __slots__ = ("base", "broadcast", "displacement", "index", "scale", "size")

    def __init__(
        self,
        base: Gpr | Label | None,
        displacement: int = 0,
        index: Gpr | Vec | None = None,
        scale: int = 1,
        size: int = 0,
        broadcast: bool = False,
    ) -> None:
        self.base, self.displacement, self.index, self.scale = base, displacement, index, scale
        self.size, self.broadcast = size, broadcast

    def __add__(self, offset: int) -> Mem:
        return Mem(self.base, self.displacement + offset, self.index, self.scale, self.size, self.broadcast)

    def __sub__(self, offset: int) -> Mem:
        return self + -offset

    def sized(self, size: int) -> Mem:
        return Mem(self.base, self.displacement, self.index, self.scale, size)

    def to_all_lanes(self) -> Mem:
        """The one element at this address, repeated in every lane."""
        return Mem(self.base, self.displacement, self.index, self.scale, broadcast=True)


@dataclass(frozen=True)
class Variable:
    """A size or a stride that is not compiled in: a word of the task's record, times a constant."""

    index: int
    factor: int = 1

    @property
    def word(self) -> Mem:
        return TASK + 8 * self.index

    def __mul__(self, factor: int) -> Number:
        return Variable(self.index, self.factor * factor) if factor else 0

    __rmul__ = __mul__


Number: TypeAlias = int | Variable
Operand: TypeAlias = Register | Mem | Label | int

_WORDS = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"]
_GPR_NAMES = {
    8: [f"r{word}" for word in _WORDS] + [f"r{i}" for i in range(8, 16)],
    4: [f"e{word}" for word in _WORDS] + [f"r{i}d" for i in range(8, 16)],
    2: _WORDS + [f"r{i}w" for i in range(8, 16)],
    1: [f"{word.rstrip('x')}l" for word in _WORDS] + [f"r{i}b" for i in range(8, 16)],
}
GPRS = {
    size: tuple(Gpr(name, f"r{size * 8}", index, size) for index, name in enumerate(names))
    for size, names in _GPR_NAMES.items()
}
VECTORS = {
    size: tuple(Vec(f"{kind}{index}", kind, index, size) for index in range(32))
    for size, kind in ((16, "xmm"), (32, "ymm"), (64, "zmm"))
}
MASKS = tuple(Mask(f"k{index}", "k", index, 8) for index in range(8))
TILES = tuple(Tmm(f"tmm{index}", "tmm", index, 1024) for index in range(8))

rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15 = GPRS[8]
TASK = rsi  # where a kernel keeps the address of its task
