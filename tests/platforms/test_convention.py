"""Windows' calling convention. These run on Linux too, where the same stubs are written for the occasion."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.isa.assembler import Assembler
from jitdnn.isa.convention import SYSTEM_V, WINDOWS
from jitdnn.isa.levels import AVX2
from jitdnn.isa.operands import GPRS, VECTORS, r8, r9, r10, rax, rcx, rdi, rdx, rsi, rsp
from jitdnn.runtime import cpuid, mxcsr, pool_code
from jitdnn.runtime.host import system
from jitdnn.runtime.memory import aligned_zeros, install_forever, own_scratch
from jitdnn.runtime.native import address_of
from tests.matmul.products import integers, product
from tests.platforms.caller import MARKS, SAVED, SAVED_VECTORS, Caller


def written(write, convention=WINDOWS):
    asm = Assembler(AVX2, "test", convention)
    write(asm)
    return install_forever(asm.finish())


def call(function, *arguments):
    caller = Caller(function, *arguments)
    result = caller()
    assert caller.marks() == MARKS
    return result


@pytest.fixture
def windows_stubs(monkeypatch):
    jd.matmul([1.0], [1.0])  # first, so that the process's own stubs are made for this system

    def write(make, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(system, "CONVENTION", WINDOWS)
            return make(*arguments)

    return write


def test_the_caller_notices_each_register_that_is_lost():
    faults = [lambda asm, each=GPRS[8][index]: asm.inc(each) for index in SAVED]
    faults += [lambda asm, each=VECTORS[16][index]: asm.vxorps(each, each, each) for index in SAVED_VECTORS]
    for fault in [*faults, lambda asm: asm.mov(rsp + 40, 0)]:
        caller = Caller(written(fault, SYSTEM_V))  # which saves nothing that was not claimed
        caller()
        assert caller.marks() != MARKS


@pytest.mark.parametrize("frame_bytes", [0, 8, 3 * 4096 + 100])
def test_a_function_that_takes_every_register_gives_them_back(frame_bytes):
    def write(asm):
        if frame_bytes:
            asm.slot(0, size=frame_bytes)
        while asm.free_gprs():
            asm.gpr(7)
        while asm.free_vectors():
            asm.vxorps(vector := asm.vector(), vector, vector)

    assert call(written(write)) == 7


def test_arguments_reach_their_registers_and_the_stack_above_the_shadow_space():
    seen = np.zeros(8, np.int64)

    def callee(asm):  # bare, as compiled code may be
        asm.mov(rax, address_of(seen))
        for index in range(4):
            asm.mov(rsp + 8 * (1 + index), (rcx, rdx, r8, r9)[index])  # the shadow space is the callee's
        for index in range(7):
            asm.copy(rax + 8 * index, rsp + 8 * (1 + index))
        asm.mov(rax + 56, rsp)

    def write(asm):
        kept = asm.slot(99)
        asm.call_function(written(callee, SYSTEM_V), 10, *asm.arguments[:3], 50, -60, 1 << 40)
        asm.mov(rax, kept)

    assert call(written(write), 20, 30, 40) == 99
    assert seen[:7].tolist() == [10, 20, 30, 40, 50, -60, 1 << 40] and seen[7] % 16 == 8


def test_a_kernel_may_lose_what_only_windows_saves():
    def kernel(asm):
        asm.lea(rax, rdi + rsi * 2 + 0)
        asm.add(rax, rdx)
        asm.mov(rsi, 0), asm.mov(rdi, 0)
        for vector in VECTORS[16][:16]:
            asm.vxorps(vector, vector, vector)

    def write(asm):
        asm.mov(r10, written(kernel, SYSTEM_V))
        asm.call_kernel(r10, *asm.arguments[:3])

    assert call(written(write), 100, 10, 3) == 123


def test_arguments_that_cannot_be_put_in_place_are_refused():
    for function, arguments in [(0, [rdx, rcx]), (rcx + 8, [1])]:
        with pytest.raises(AssertionError):
            Assembler(AVX2, "tangle", WINDOWS).call_function(function, *arguments)


def test_the_stubs_that_ask_the_cpu(windows_stubs):
    ask, answer = windows_stubs(cpuid._cpuid_function), np.zeros(4, np.uint32)
    call(ask.address, 7, 0, address_of(answer))
    assert answer[1] >> 5 & 1  # AVX2
    call(ask.address, 7, 1000, address_of(answer))
    assert not answer.any()
    xgetbv = windows_stubs(cpuid._xgetbv_function)
    assert call(xgetbv.address, 0) & 6 == 6


def test_the_stub_that_sets_the_mxcsr(windows_stubs):
    exchange = install_forever(windows_stubs(mxcsr._exchange))
    assert call(exchange, call(exchange, 0x9FC0)) == 0x9FC0


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("level", jd.cpu().isas)
def test_a_pool_runs_real_kernels(windows_stubs, rng, level, threads):
    """It has no workers, so the caller steals their shares."""
    state = aligned_zeros(pool_code.POOL_BYTES)
    run_tasks = install_forever(windows_stubs(pool_code.run_tasks, address_of(state)))
    run = install_forever(windows_stubs(pool_code.run, address_of(state), run_tasks))
    arrays = integers(rng, (200, 300)), integers(rng, (300, 250)), np.zeros((200, 250), np.float32)
    plan = jd.plan(jd.matmul, *arrays[:2], isa=level, threads=threads)
    addresses, room = np.array(list(map(address_of, arrays)), np.int64), np.zeros(64, np.int64)
    assert call(run, plan._job().address, address_of(addresses), address_of(room), own_scratch()) == 0
    assert plan.threads == threads and np.array_equal(arrays[2], product(*arrays[:2]))
