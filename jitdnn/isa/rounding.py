"""Two ways to round just once on the way to a half type, which most CPUs have no arithmetic for."""

from .access import SUFFIX
from .operands import Vec
from .types import BF16
from .vector import Vectors

HIGH_WORD = 0xFFFF_0000
_A_OR_B_AND_C, _B_IF_C_ELSE_A = 0xF8, 0xD8  # truth tables of vpternlog
_ABOVE = 6  # a predicate of vpcmpuw
_ORDERED_AND_UNEQUAL = 12  # one of vcmpps


def accumulate_to_odd(vec: Vectors, total: Vec, left: Vec, right: Vec) -> None:
    """total += left * right, as the neighbour with an odd last bit unless exact. `left` is lost.

    That is never a tie of a narrower type, so rounding it again gives what rounding once would.
    Without AVX-512 the product must be exact.
    """
    with vec.asm.scope():
        if not vec.evex:
            _sum_to_odd(vec, total, left, right)
            return
        down, is_odd = vec.new(total), vec.asm.mask()
        vec.emit("fmadd231", down, left, right, rounding="rd")
        vec.emit("fmadd231", total, left, right, rounding="ru")
        vec.asm.emit(f"vptestm{SUFFIX[vec.type.size]}", is_odd, down, vec.bits(1))
        vec.select(total, is_odd, down, total)


def _sum_to_odd(vec: Vectors, total: Vec, left: Vec, right: Vec) -> None:
    """Knuth's two-sum finds what rounding to nearest lost.

    The product may also be so large or so small that its last bit cannot matter.
    """
    term, lost, part, sign_place = vec.new(total), vec.new(), left, 8 * vec.type.size - 1
    vec.mul(lost, left, right)
    vec.accumulate(total, left, right)
    vec.sub(part, total, lost)  # how much of the term is in the sum
    vec.sub(term, term, part)
    vec.sub(part, total, part)  # and of the product
    vec.sub(lost, lost, part)
    vec.add(lost, lost, term)
    vec.emit("cmp", is_inexact := part, lost, vec.constant(0), _ORDERED_AND_UNEQUAL)
    vec.bitwise("xor", lost, lost, total)
    vec.bitwise("and", lost, lost, is_inexact)
    vec.shift_right(lost, lost, sign_place)  # 1 if the sum was rounded away from zero
    vec.asm.emit(f"vpsub{SUFFIX[vec.type.size]}", total, total, lost)
    vec.shift_right(is_inexact, is_inexact, sign_place)
    vec.bitwise("or", total, total, is_inexact)


def join_pairs(vec: Vectors, kept: Vec, even: Vec, odd: Vec) -> None:
    """Rounds two registers of float32 to the even and the odd bfloat16 of `kept`. Both are lost.

    It gathers the words to keep and the words to drop, and rounds a whole register of them at once.
    A NaN must have nothing to drop, as one that came from a bfloat16, or be canonical: the sum saturates.
    """
    asm, dropped, words = vec.asm, even, vec.of(BF16)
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


def _take_high_words(vec: Vectors, target: Vec, source: Vec) -> None:
    if vec.evex:
        vec.asm.vpternlogd(target, source, vec.bits(HIGH_WORD), _B_IF_C_ELSE_A)
    else:
        vec.asm.vpblendw(target, target, source, 0xAA)
