"""Which lanes an elementwise function runs in, and how one step's elements get there and back."""

from collections.abc import Callable
from dataclasses import dataclass

from . import convert
from .floats import Floats, floats, has_arithmetic
from .levels import Level
from .operands import Mem, Vec
from .types import BF16, F32, F64, S32, Type

Load = Callable[[int], Vec]  # puts that input in a new register

_HIGH_WORD = 0xFFFF_0000
_A_OR_B_AND_C, _B_IF_C_ELSE_A = 0xF8, 0xD8  # truth tables of vpternlog
_ABOVE = 6  # a predicate of vpcmpuw


@dataclass(frozen=True)
class Types:
    inputs: tuple[Type, ...]
    out: Type

    @property
    def are_alike(self) -> bool:
        return set(self.inputs) == {self.out}

    @property
    def promoted(self) -> Type:
        """The type that the inputs are taken as, before anything is done with them."""
        return self.inputs[0] if len(set(self.inputs)) == 1 else F32

    @property
    def wide_lanes(self) -> Type:
        return F64 if F64 in (*self.inputs, self.out) else F32

    @property
    def exact_lanes(self) -> Type:
        """For a function that only moves bits: the narrowest lanes through which `out` is rounded once."""
        if self.are_alike:
            return self.out
        if all(element.integer for element in (*self.inputs, self.out)):
            return S32
        return F64 if S32 in self.inputs and self.out is BF16 else self.wide_lanes

    def arithmetic_lanes(self, level: Level) -> Type:
        return self.out if self.are_alike and has_arithmetic(level, self.out) else self.wide_lanes

    def fma_lanes(self, level: Level) -> Type:
        """The lanes are `out`'s own, or have the bits to spare that `accumulate_to_odd` needs."""
        if self.out is F32 or self.are_alike or (level.evex and not self.out.integer):
            return self.arithmetic_lanes(level)
        return F64

    def step(self, level: Level, lanes: Type) -> int:
        """How many elements `transform` takes at a time. Those of one operand fit in one register."""
        return level.vector_bytes // (self.out if self._in_pairs(lanes) else lanes).size

    def transform(self, vec: Floats, address: Callable[[int], Mem], compute: Callable[[Load], Vec]) -> Vec:
        """One step's results, packed as `out`. `address` says where an input's elements lie side by side."""
        if self._in_pairs(vec.type):
            return _transform_pairs(vec, address, compute)

        def load(index: int) -> Vec:
            register, stored = vec.new(), self.inputs[index]
            convert.load(vec, register, address(index), stored, vec.lanes, stored.size)
            return register

        return convert.narrow(vec, compute(load), self.out)

    def _in_pairs(self, lanes: Type) -> bool:
        return self.are_alike and self.out is BF16 and lanes is F32


def _transform_pairs(vec: Floats, address: Callable[[int], Mem], compute: Callable[[Load], Vec]) -> Vec:
    """A bfloat16 is the top of a float32, so the even and the odd elements each widen with no shuffle."""

    def load_even(index: int) -> Vec:
        register = vec.new(address(index))
        vec.shift_left(register, register, 16)
        return register

    def load_odd(index: int) -> Vec:
        register = vec.new(address(index))
        vec.bitwise("and", register, register, vec.bits(_HIGH_WORD))
        return register

    return _join_pairs(vec, compute(load_even), compute(load_odd))


def _join_pairs(vec: Floats, even: Vec, odd: Vec) -> Vec:
    """Gathers the words to keep and the words to drop, and rounds a whole register of them at once.

    A NaN came from a bfloat16, and has nothing to drop, or is canonical, and the sum saturates.
    """
    asm, kept, dropped = vec.asm, vec.new(), even
    words = floats(asm, BF16)
    one = words.bits(1)
    vec.shift_right(kept, even, 16)
    _take_high_words(vec, kept, odd)
    vec.shift_left(odd, odd, 16)
    _take_high_words(vec, dropped, odd)
    if vec.evex:
        with asm.scope():
            goes_up = asm.mask()
            asm.vpternlogd(dropped, kept, one, _A_OR_B_AND_C)  # after an odd word, a tie is more than half
            asm.vpcmpuw(goes_up, dropped, words.bits(0x8000), _ABOVE)
            asm.vpaddsw(kept, kept, one, mask=goes_up)
    else:  # the carry out of dropped + 0x7FFF + kept's last bit
        vec.bitwise("and", odd, kept, one)
        vec.bitwise("or", odd, odd, words.bits(0x7FFE))
        asm.vpavgw(dropped, dropped, odd)
        asm.vpsrlw(dropped, dropped, 15)
        asm.vpaddsw(kept, kept, dropped)
    return kept


def _take_high_words(vec: Floats, target: Vec, source: Vec) -> None:
    if vec.evex:
        vec.asm.vpternlogd(target, source, vec.bits(_HIGH_WORD), _B_IF_C_ELSE_A)
    else:
        vec.asm.vpblendw(target, target, source, 0xAA)
