"""Long sums that drift, and values that underflow."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.isa.assembler import Assembler
from jitdnn.isa.levels import AVX2, BASELINE
from jitdnn.isa.operands import r10, rax
from jitdnn.runtime.host import system
from jitdnn.runtime.memory import Executable, aligned_zeros, install_forever
from jitdnn.runtime.native import address_of, function_at
from tests.levels import NATIVE

DENORMAL_OR_UNDERFLOW = 0b10010  # flags of the MXCSR

natively = pytest.mark.parametrize("level", sorted({"avx2", "avx512", "reference"} & set(NATIVE)))


@natively
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("value", "side"), [(0.7, 512), (1, 5000)])
def test_a_global_average_does_not_drift(level, channels_last, value, side):
    x = np.full((1, side, side, 1) if channels_last else (1, 1, side, side), value, np.float32)
    mean = jd.avg_pool(x, side, channels_last=channels_last, isa=level)
    assert mean.item() == pytest.approx(value, rel=2e-6)


@natively
@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 20), (30, 2)])
def test_a_long_product_does_not_drift(level, m, n):
    k = 3_000_000
    a, b = np.broadcast_to(np.float32(0.7), (m, k)), np.ones((k, n), np.float32)
    for result in (jd.matmul(a, b, isa=level), jd.Matmul(b=b, isa=level)(a)):
        np.testing.assert_allclose(result, 0.7 * k, rtol=1e-4)


@natively
def test_a_long_softmax_sums_to_one(level):
    assert jd.softmax(np.zeros(30_000_000, np.float32), isa=level)[0] == pytest.approx(1 / 3e7, rel=1e-6)


@pytest.mark.parametrize(("dtype", "size"), [("f4", 1e-25), ("f4", 1e-44), ("f8", 1e-200)])
def test_a_tiny_variance_does_not_underflow(width_isa, dtype, size):
    result = jd.layer_norm(np.array([size, -size], dtype), eps=0, isa=width_isa)
    np.testing.assert_allclose(result, [1, -1], rtol=1e-6)


def _raises_subnormal_flags(plan, x):
    """Calls the kernel itself, since a job puts the MXCSR back."""
    asm = Assembler(BASELINE, "flags")
    flags = asm.slot()
    asm.stmxcsr(flags.sized(4))
    asm.and_(flags, ~0x3F)
    asm.ldmxcsr(flags.sized(4))
    asm.call_program(plan._kernels[0].spec.generate())
    asm.stmxcsr(flags.sized(4))
    asm.mov(rax, flags)
    code, out, scratch = Executable("flags", asm.finish().code), np.empty_like(x), aligned_zeros(1 << 20)
    buffers, task = np.int64([address_of(x), address_of(out)]), np.int64(plan._launches[0].shares[0][0])
    stub = Assembler(AVX2, "stub", system.CONVENTION)
    stub.mov(r10, code.address)
    stub.call_kernel(r10, *stub.arguments[:3])
    call = function_at(install_forever(stub.finish()), 3)
    return bool(call(*map(address_of, (buffers, task, scratch))) & DENORMAL_OR_UNDERFLOW)


def _written_out(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("level", sorted({"avx2", "avx512"} & set(NATIVE)))
@pytest.mark.parametrize(("dtype", "barely_there"), [("f4", -95), ("f8", -720)])
def test_masked_scores_make_no_subnormal(rng, level, dtype, barely_there):
    for mask in (-1e4, -1e9, -np.inf, np.finfo(dtype).min, barely_there):
        x = np.where(np.tri(37, dtype=bool), rng.standard_normal((37, 37)), mask).astype(dtype)
        for plan in (jd.plan(jd.softmax, x, isa=level), jd.plan(jd.jit(_written_out, isa=level), x)):
            assert _raises_subnormal_flags(plan, x) == (mask == barely_there)
        np.testing.assert_allclose(jd.softmax(x, isa=level), _written_out(x), 1e-5, np.finfo(dtype).tiny)
