"""A call neither depends on the state that it finds in the CPU nor changes it."""

import struct
from contextlib import contextmanager

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.isa.assembler import Assembler
from jitdnn.isa.levels import AMX, BASELINE
from jitdnn.isa.operands import rcx
from jitdnn.runtime import mxcsr
from jitdnn.runtime.host import system
from jitdnn.runtime.memory import install_forever
from jitdnn.runtime.native import function_at
from tests.levels import NATIVE
from tests.matmul.products import assert_same, ones
from tests.tools import linux_only, run_python

FLUSHING, ROUNDING_DOWN, INEXACT_SEEN = 0x9FC0, 0x3F80, 0x1FA0

native_levels = pytest.mark.parametrize("level", jd.cpu().isas)


@contextmanager
def mxcsr_of(value):
    exchange = mxcsr.exchanger()
    before = exchange(value)
    try:
        yield exchange
    finally:
        exchange(before)


@pytest.mark.parametrize("level", NATIVE)
@pytest.mark.parametrize("threads", [1, 2])
def test_the_callers_flush_to_zero_does_not_reach_the_sums(level, threads):
    a, b = np.eye(256, dtype=np.float32) * np.float32(2.0**-126), ones(256, 256) / 2
    with mxcsr_of(FLUSHING):
        assert not (a * b).any()
        results = [jd.matmul(a, b, isa=level, threads=threads) for _ in range(2)]
    for result in results:
        assert_same(result, np.full((256, 256), 2.0**-127))


def test_workers_do_not_inherit_the_mode_of_the_thread_that_started_them():
    run_python(f"""
        import numpy as np, jitdnn as jd
        from jitdnn.runtime import mxcsr

        a, b = np.eye(512, dtype="f4") * np.float32(2.0**-126), np.full((512, 512), 0.5, "f4")
        mxcsr.exchanger()({FLUSHING})
        assert all((jd.matmul(a, b, threads=2).view("u4") == 1 << 22).all() for _ in range(20))
    """)


@pytest.mark.parametrize("mode", [FLUSHING, ROUNDING_DOWN])
def test_the_callers_mode_does_not_reach_scalars_and_lists(mode):
    one, values = ones(1, 1), [0.1, 1e-40]
    jd.cache_clear()
    with mxcsr_of(mode):
        results = jd.matmul(one, [values]), jd.matmul(one, ones(1, 2), scale=values)
    for result in results:
        assert_same(result, np.float32([values]))


@native_levels
@pytest.mark.parametrize("mode", [mxcsr.DEFAULT, FLUSHING, ROUNDING_DOWN, INEXACT_SEEN])
def test_mxcsr_is_left_as_found(level, mode):
    overflows = np.full((200, 200), 1e30, np.float32)
    jd.matmul(ones(1), ones(1))  # start-up parses integers, for which CPython itself sets the inexact flag
    for _ in range(2):
        with mxcsr_of(mode) as exchange:
            jd.matmul(overflows, overflows, isa=level, threads=2)
            assert exchange(mode) == mode


def test_mxcsr_is_left_as_found_after_an_error():
    with mxcsr_of(FLUSHING) as exchange:
        with pytest.raises(ValueError, match="do not match"):
            jd.matmul(ones(2), ones(3))
        assert exchange(FLUSHING) == FLUSHING


def _function(level, write):
    asm = Assembler(level, "probe", system.CONVENTION)
    write(asm)
    return function_at(install_forever(asm.finish()), 0)


@native_levels
@linux_only
def test_the_upper_halves_are_clean_afterwards(level):
    with open("/proc/cpuinfo") as file:
        if "xgetbv1" not in file.read():
            pytest.skip("this CPU does not say which registers are in use")
    in_use = _function(BASELINE, lambda asm: (asm.mov(rcx, 1), asm.xgetbv()))
    dense, a, out = jd.Matmul(b=ones(40, 40), isa=level), ones(40, 40), ones(40, 40)
    upper_halves, states = 0x44, []
    for _ in range(20):  # the CPU may say "in use" of clean registers, but never the reverse
        dense(a, out=out)
        states.append(in_use() & upper_halves)
    assert 0 in states[1:]


@pytest.mark.skipif("amx" not in NATIVE, reason="needs AMX")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_another_library_loads_its_own_tile_configuration_between_calls(dtype):
    foreign = struct.pack("<B15x16H16B", 1, *[4] * 8, *[0] * 8, *[1] * 8, *[0] * 8)
    configure = _function(AMX, lambda asm: asm.ldtilecfg(asm.constant(foreign)))
    a = np.ones((64, 64), jd.bfloat16 if dtype == "bfloat16" else dtype)
    try:
        for _ in range(3):
            configure()
            assert (jd.matmul(a, a, isa="amx") == 64).all()
    finally:
        _function(AMX, lambda asm: asm.tilerelease())()
