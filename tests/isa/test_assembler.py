"""Control flow, registers, the stack and constants."""

import operator
import re

import numpy as np
import pytest

from jitdnn.isa.assembler import Assembler, OutOfRegistersError
from jitdnn.isa.levels import AVX2, AVX512
from jitdnn.isa.operands import rax
from tests.isa.running import run
from tests.tools import assemble


def words(write, count=1):
    """What the code leaves in so many words. Its listing is checked too."""
    result = np.zeros(count, np.int64)
    program = run("avx2", write, result)
    assert assemble(program.listing()) == program.code
    return result.tolist()


@pytest.mark.parametrize("body", [1, 28, 29, 30, 31, 32, 100])  # around the reach of a short jump
@pytest.mark.parametrize(("outer", "inner"), [(1, 1), (3, 5)])
def test_nested_loops(body, outer, inner):
    def write(asm, result):
        with asm.loop(outer, inner=False), asm.loop(asm.gpr(inner)):
            for _ in range(body):
                asm.add(result, 1)

    assert words(write) == [body * outer * inner]


@pytest.mark.parametrize(
    ("condition", "holds"),
    [("e", operator.eq), ("ne", operator.ne), ("l", operator.lt), ("le", operator.le), ("g", operator.gt)],
)
def test_conditions(condition, holds):
    pairs = [(-1, 0), (0, 0), (1, 0), (1 << 40, 1 << 40), (0, 1 << 40)]

    def write(asm, result):
        for index, (left, right) in enumerate(pairs):
            with asm.scope(), asm.when(asm.gpr(left), condition, right):
                asm.mov(result + 8 * index, 1)

    assert words(write, len(pairs)) == [holds(*pair) for pair in pairs]


@pytest.mark.parametrize("start", [0, 4])
def test_a_while_loop_may_run_no_times(start):
    def write(asm, result):
        left = asm.gpr(start)
        with asm.while_(left, "g", 0):
            asm.add(result, left)
            asm.dec(left)

    assert words(write) == [sum(range(start + 1))]


def test_distances_and_immediates_beyond_32_bits():
    far = 5 << 32

    def write(asm, result):
        base, slot = asm.pointer(result - far), asm.slot(far)
        asm.advance(slot, -3 * far)
        asm.mov(base + far, asm.gpr(slot))
        asm.mov(base + asm.gpr(1) * 8 + far, 7)

    assert words(write, 2) == [-2 * far, 7]


def test_a_far_store_of_a_wide_immediate_is_refused_and_not_miscompiled():
    with pytest.raises(OutOfRegistersError, match="r11"):
        Assembler(AVX2, "far").copy(rax + (1 << 40), 1 << 50)


def test_every_register_and_slot_holds_its_own_value():
    def write(asm, result):
        places = [asm.gpr(n) for n in range(12)] + [asm.slot(n, size=8 * n) for n in range(12, 20)]
        for index, place in enumerate(places):
            asm.copy(result + 8 * index, place)

    assert words(write, 20) == list(range(20))


@pytest.mark.parametrize(
    ("level", "kind", "count"), [(AVX2, "vector", 16), (AVX512, "vector", 32), (AVX2, "gpr", 14)]
)
def test_a_scope_gives_registers_back_and_nothing_spills(level, kind, count):
    asm = Assembler(level, "greedy")
    for _ in range(2):
        with asm.scope():
            assert len({getattr(asm, kind)() for _ in range(count)}) == count
            with pytest.raises(OutOfRegistersError, match="greedy"):
                getattr(asm, kind)()


def test_equal_constants_are_pooled_and_aligned():
    def write(asm, result):
        for index, content in enumerate([b"\1" * 8, b"\2" * 64, b"\1" * 8]):
            asm.mov(result + 8 * index, asm.pointer(asm.constant(content)))

    small, large, again = words(write, 3)
    assert (again, large % 64, small) == (small, 0, large + 64)


def test_an_unknown_mnemonic_is_an_error():
    with pytest.raises(AttributeError, match="vaddsp"):
        Assembler(AVX2, "typo").vaddsp()


def test_a_large_frame_touches_every_page_on_its_way_down():
    asm = Assembler(AVX2, "frame")
    asm.slot(size=3 * 4096 + 100)
    prologue = re.findall(r"sub rsp, (\d+)|(mov qword ptr \[rsp\])", asm.finish().listing())
    steps, stores = prologue[::2], prologue[1::2]
    assert all(int(size) <= 4096 - 64 for size, _ in steps) and all(store for _, store in stores)
    assert sum(int(size) for size, _ in steps) >= 3 * 4096 + 100


def test_each_constant_is_aligned_whatever_the_others_sizes():
    asm = Assembler(AVX2, "constants")
    contents = [bytes([mark]) * size for mark, size in zip(b"abcd", (264, 4, 64, 32), strict=True)]
    for content in contents:
        asm.constant(content)
    code = asm.finish().code
    assert [
        code.index(content) % alignment for content, alignment in zip(contents, (8, 4, 64, 32), strict=True)
    ] == [0] * 4
