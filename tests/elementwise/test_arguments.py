"""Types, scalars, errors, and what the plan and the command line say."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.cli import main
from tests.elementwise.exact import LEVELS, assert_same_bits, bits
from tests.levels import on_levels
from tests.tools import assemble

HALF, BRAIN, SINGLE = (np.arange(4).astype(dtype) for dtype in (np.float16, jd.bfloat16, np.float32))


@on_levels("avx2", "reference")
def test_result_types(isa):
    assert jd.fma(HALF, 2, [1, 1, 1, 1], isa=isa).dtype == np.float16
    assert jd.fmax(0.5, BRAIN, isa=isa).dtype == jd.bfloat16
    assert jd.fmin(HALF, BRAIN, isa=isa).dtype == np.float32
    assert jd.fmin(HALF, np.float32(1), isa=isa).dtype == np.float32
    assert jd.eltwise(BRAIN, ["add"], post_args=[SINGLE], isa=isa).dtype == jd.bfloat16
    assert jd.eltwise([1, 2], ["exp"], isa=isa).dtype == np.float64
    assert jd.eltwise(np.uint8([3]), [("linear", 0.5, -1)], isa=isa).tolist() == [0.5]
    assert jd.cast(HALF, "bfloat16", isa=isa).dtype == jd.bfloat16
    assert jd.cast(HALF, out=np.empty(4, np.int8), isa=isa).tolist() == [0, 1, 2, 3]


@on_levels("avx2", "reference")
def test_scalars_and_empty_arrays(isa):
    for function, count in ((jd.fma, 3), (jd.fmax, 2), (jd.neg, 1), (jd.abs, 1), (jd.exp2, 1)):
        for x in (np.float16(2), np.empty((3, 0), jd.bfloat16), np.float32("nan")):
            result = function(*[x] * count, ftz=True, isa=isa)
            assert (type(result), result.shape, result.dtype) == (np.ndarray, x.shape, x.dtype)
    assert np.isnan(jd.cast(np.nan, np.float16, isa=isa))
    assert jd.eltwise(0.0, ["gelu", "sigmoid"], isa=isa) == 0.5


def test_a_python_number_is_rounded_once():
    assert bits(jd.fmax(BRAIN[:1], 1 + 2**-8 + 2**-40)).tolist() == [0x3F81]


def test_byte_swapped_arrays():
    out = np.empty(4, ">f4")
    assert jd.neg(SINGLE.astype(">f4"), out=out) is out
    assert out.tolist() == [0, -1, -2, -3]


def test_a_repeated_call_sees_new_values_and_options():
    x = HALF.copy()
    for _ in range(3):
        x += 1
        for bound in (2.0, 3.0, 4):
            assert_same_bits(jd.fmin(x, bound), np.minimum(x, np.float16(bound)))
            assert_same_bits(jd.eltwise(x, [("clip", 0, bound)]), np.minimum(x, np.float16(bound)))
        assert jd.fma(x, x, x, sat=True).max() == 1 < jd.fma(x, x, x).max()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda out: jd.fma(HALF, HALF, HALF, sat=True, relu=True, out=out), ValueError, "sat and relu"),
        (lambda out: jd.fma(HALF, HALF, HALF[:3], out=out), ValueError, r"\(3,\) do not broadcast"),
        (lambda out: jd.fmax(HALF, np.ones(4), out=out), TypeError, "b is float64: cast"),
        (lambda out: jd.fmax(HALF, "1", out=out), TypeError, "b has type"),
        (lambda out: jd.abs(np.ones(4, np.int8), out=out), TypeError, "x is int8: cast"),
        (lambda out: jd.exp2([1, 2, 3, 4], out=out), TypeError, "x is float64: cast"),
        (lambda out: jd.neg(HALF, ftz="no", out=out), ValueError, "ftz must be True or False"),
        (lambda out: jd.neg(HALF[:3], out=out), ValueError, "out has shape"),
        (lambda out: jd.neg(HALF, out=[0] * 4), TypeError, "out must be an array"),
        (lambda out: jd.neg(HALF, out=np.broadcast_to(out, 4)), ValueError, "read-only"),
        (lambda out: jd.neg(HALF, threads=0, out=out), ValueError, "threads"),
        (lambda out: jd.neg(HALF, isa="neon", out=out), ValueError, "unknown isa"),
        (lambda out: jd.cast(HALF, np.float32, out=out), ValueError, "but out has type float16"),
        (lambda out: jd.cast(HALF, np.int64), TypeError, "int64"),
        (lambda out: jd.cast(HALF), TypeError, "needs a dtype"),
        (lambda out: jd.cast(np.ones(4, complex), out=out), TypeError, "complex128"),
        (lambda out: jd.eltwise(HALF, "gelu", out=out), ValueError, "must be a list"),
        (lambda out: jd.eltwise(HALF, ["swish"], out=out), ValueError, "unknown post-op 'swish'"),
        (lambda out: jd.eltwise(HALF, ["leaky_relu"], out=out), ValueError, "slope"),
        (lambda out: jd.eltwise(HALF, [("linear", "1", 0)], out=out), ValueError, "with numbers"),
        (lambda out: jd.eltwise(HALF, [("linear", np.nan, 0)], out=out), ValueError, "with numbers"),
        (lambda out: jd.eltwise(HALF, [("clip", 1, 0)], out=out), ValueError, "low bound above"),
        (lambda out: jd.eltwise(HALF, ["add"], out=out), ValueError, "post_args has 0"),
        (
            lambda out: jd.eltwise(HALF, ["mul"], post_args=[[1, 2]], out=out),
            ValueError,
            "does not broadcast",
        ),
    ],
)
def test_bad_arguments_leave_out_alone(call, error, words):
    out = np.full(4, 7, np.float16)
    with pytest.raises(error, match=words):
        call(out)
    assert (out == 7).all()


@pytest.mark.parametrize("level", LEVELS[:-1])
def test_listings_assemble_to_the_same_bytes(level):
    chain = ["gelu", "tanh", "silu", ("leaky_relu", 0.1)]
    for x in (HALF, BRAIN, SINGLE[::2]):
        for plan in (
            jd.plan(jd.fma, x, x, 1, ftz=True, relu=True, isa=level),
            jd.plan(jd.fmin, x, x, xorsign_abs=True, isa=level),
            jd.plan(jd.exp2, x, isa=level),
            jd.plan(jd.eltwise, x, chain, dtype=np.uint8, isa=level),
            jd.plan(jd.cast, x, jd.bfloat16, isa=level),
        ):
            assert assemble(plan.asm()) == plan.code


def test_explain_names_what_would_be_faster():
    assert "isa='avx512_fp16'" in jd.plan(jd.fma, HALF, HALF, HALF, isa="avx512").explain()
    assert "passed over" not in jd.plan(jd.fma, HALF, HALF, HALF, isa="avx512_fp16").explain()
    assert "np.ascontiguousarray" in jd.plan(jd.neg, np.ones(999, np.float32)[::2], isa="avx2").explain()


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        ("dump fma 1000 --types f16 --isa avx512_fp16", "vfmadd231ph"),
        ("dump cast 64x64 --dtype bf16 --isa avx512_bf16", "vcvtneps2bf16"),
        ("explain fmax 8x100:100 --types bf16 --propagate-nan --isa avx2", "fmax with propagate_nan"),
        ("explain eltwise 100 --post-ops add,clip:0:6 --isa amx", "eltwise with add, clip:0:6"),
        ("check fma 7x33:33:7x1 --types f16:bf16:f32 --ftz --sat", "1 of 1 passed"),
        ("check eltwise 7x33:33 --post-ops mul,gelu --types bf16", "1 of 1 passed"),
        ("check cast 777 --types f64:s8", "1 of 1 passed"),
        *((f"check {name} 777 --types f16", "1 of 1 passed") for name in ("fmin", "abs", "neg", "exp2")),
    ],
)
def test_command_line(words, printed, capfd):
    assert main(words.split()) == 0
    assert printed in capfd.readouterr().out


@pytest.mark.parametrize(
    "words",
    ["fma 3:4:5", "fma 3:3", "neg 3y", "cast 3", "exp2 3 --types s8", "fmin 3 --types f16:f16:f16:f16"],
)
def test_a_bad_command_gets_one_line(words, capfd):
    assert main(["explain", *words.split()]) == 2
    assert len(capfd.readouterr().err.splitlines()) == 1
