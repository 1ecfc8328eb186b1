"""Partial and strided accesses, typed loads and stores, and shuffles, at both vector widths."""

import numpy as np
import pytest

from jitdnn.isa import access, convert, shuffle
from jitdnn.isa.levels import level_named
from jitdnn.isa.types import F32, F64, TYPES
from jitdnn.isa.vector import Vectors
from jitdnn.reference.cast import cast, numpy_type
from tests.isa.running import run
from tests.memory import guarded

EDGES = [0.0, -0.0, 0.5, 1.5, -2.5, 127.5, -128.5, 255.5, 65519.9, 65520, 2**31, -(2**31) - 256, 1e39, np.nan]
EDGES += [
    np.inf,
    -np.inf,
    2.0**-25,
    3 * 2.0**-25,
    2.0**-133,
    1 + 2**-11 + 2**-40,
    1 + 2**-8 + 2**-40,
    1 + 2**-8,
]


@pytest.fixture
def width(width_isa):
    return level_named(width_isa).vector_bytes


@pytest.mark.parametrize(("size", "step"), [(1, 1), (4, 1), (1, 2), (2, 3), (4, -1), (8, 2)])
def test_an_access_touches_just_its_elements(width_isa, width, size, step):
    for count in range(1, width // size + 1):
        source = guarded(np.arange(1, 1 + count * abs(step), dtype=f"u{size}")[::step])
        target, register = guarded(np.zeros(count * abs(step), source.dtype)[::step]), np.ones(width, "u1")

        def write(asm, source, target, register, count=count):
            value = asm.vector()
            asm.vmovups(value, register)
            access.load_elements(asm, value, source, size, count, size * step)
            asm.vmovups(register, value)
            access.store_elements(asm, target, value, size, count, size * step)

        run(width_isa, write, source, target, register)
        assert target.tolist() == source.tolist()
        assert register.tobytes() == source.tobytes().ljust(width, b"\0")


@pytest.mark.parametrize("size", [1, 2, 4, 8, 16, 32])
def test_broadcasts_from_memory_and_from_a_register(width_isa, width, size):
    def write(asm, source, result):
        value = asm.vector()
        access.broadcast(asm, value, source, size)
        asm.vmovups(result, value)
        access.load_bytes(asm, value, source, size)
        access.broadcast(asm, value, value, size)
        asm.vmovups(result + width, value)

    source, result = guarded(np.arange(1, size + 1, dtype="u1")), np.zeros(2 * width, "u1")
    run(width_isa, write, source, result)
    assert result.tolist() == np.resize(source, 2 * width).tolist()


def converted(isa, lanes, values, stored):
    """Loads the values into such lanes and stores them, a register at a time and then a tail."""
    source, result = guarded(values), guarded(np.zeros(len(values), numpy_type(stored)))
    (loaded,) = (element for element in TYPES if numpy_type(element) == values.dtype)

    def write(asm, source, result):
        vec = Vectors(asm, lanes)
        value = vec.new()
        for first in range(0, len(values), vec.lanes):
            count = min(vec.lanes, len(values) - first)
            convert.load(vec, value, source + first * loaded.size, loaded, count, loaded.size)
            convert.store(vec, result + first * stored.size, value, stored, count, stored.size)

    run(isa, write, source, result)
    return result


def assert_same_numbers(result, expected):
    np.testing.assert_array_equal(result.astype(float), expected.astype(float))
    assert (np.signbit(result.astype(float)) == np.signbit(expected.astype(float)))[result == 0].all()


@pytest.mark.parametrize("lanes", [F32, F64], ids=repr)
@pytest.mark.parametrize("stored", TYPES, ids=repr)
def test_a_store_rounds_once_and_saturates(width_isa, lanes, stored):
    values = cast(np.array(EDGES), numpy_type(lanes))
    assert_same_numbers(converted(width_isa, lanes, values, stored), cast(values, numpy_type(stored)))


@pytest.mark.parametrize(
    ("lanes", "stored"),
    [(lanes, stored) for lanes in (F32, F64) for stored in TYPES if stored.size <= lanes.size],
    ids=repr,
)
def test_a_load_widens(width_isa, lanes, stored):
    values = cast(np.array(EDGES), numpy_type(stored))
    assert_same_numbers(converted(width_isa, lanes, values, lanes), cast(values, numpy_type(lanes)))


@pytest.mark.parametrize(
    ("rows", "granule"), [(1, 4), (2, 1), (4, 1), (2, 2), (8, 4), (4, 8), (2, 16), (2, 32)]
)
def test_interleaving_deals_from_each_row_in_turn(width_isa, width, rng, rows, granule):
    def write(asm, source, result):
        vec = Vectors(asm, F32)
        registers = [vec.new(source + width * row) for row in range(rows)]
        for row, register in enumerate(shuffle.interleave(asm, registers, granule)):
            asm.vmovups(result + width * row, register)

    source = rng.integers(0, 256, (rows, width // granule, granule), np.uint8)
    result = np.zeros_like(source)
    run(width_isa, write, source, result)
    assert result.tobytes() == source.swapaxes(0, 1).tobytes()


@pytest.mark.parametrize("lanes", [F32, F64], ids=repr)
def test_adding_neighbours(width_isa, width, lanes):
    def write(asm, source, result):
        vec = Vectors(asm, lanes)
        first = vec.new(source)
        shuffle.add_neighbours(vec, first, vec.new(source + width))
        asm.vmovups(result, first)

    source = np.arange(2 * width // lanes.size, dtype=numpy_type(lanes)) ** 2
    result = np.zeros_like(source[::2])
    run(width_isa, write, source, result)
    assert result.tolist() == (source[::2] + source[1::2]).tolist()
