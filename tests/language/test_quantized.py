"""Quantised weights, beside the gguf package and the decoded product."""

import pickle
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

import jitdnn as jd
from jitdnn.frontends.quantized.gguf import BLOCK_TYPES
from tests.jit.checking import check, normal
from tests.levels import level_parameters
from tests.memory import guarded


def level_case(level, *others):
    return pytest.param(level, *others, marks=level_parameters([level])[0].marks, id=others[1])


def tensor(name, rows, blocks=2):
    """Random bits, but for finite scales."""
    rng, kind = np.random.default_rng(rows), BLOCK_TYPES[name]
    data = rng.integers(0, 256, (rows, blocks, kind.size), np.uint8)
    for at in kind.halves.values():
        data.view(np.float16)[..., at] = rng.normal(0, 0.01, (rows, blocks))
    return SimpleNamespace(data=guarded(data.reshape(rows, -1)), tensor_type=gguf.GGMLQuantizationType[name])


def check_products(q, isa):
    weights = np.asarray(q).astype(float)
    for rows in (1, 7, 15):
        a = normal(rows, q.shape[0])
        bound = abs(a) @ abs(weights)
        assert (abs(jd.matmul(guarded(a), q, isa=isa) - a @ weights) <= 1e-5 * bound).all()
        assert (abs(jd.matmul(a, q, fpmath="int8", isa=isa) - a @ weights) <= 2e-2 * bound).all()
        # These need no rounding, and would saturate a sum of pairs in 16 bits.
        extreme = np.where(a > -1, np.float32(127), np.float32(-127))
        assert (
            abs(jd.matmul(extreme, q, fpmath="int8", isa=isa) - extreme @ weights)
            <= 1e-5 * abs(extreme) @ abs(weights)
        ).all()


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_a_gguf_type_is_decoded_bit_for_bit(name):
    source = tensor(name, 37, 3)
    q, wanted = jd.Quantized.from_gguf(source), gguf.dequantize(source.data, source.tensor_type).T
    assert q.shape == wanted.shape and np.asarray(q).tobytes() == wanted.tobytes()
    assert np.array_equal(q[:, [[5, -1]]], wanted[:, [[5, -1]]]) and np.array_equal(q[:, 3], wanted[:, 3])
    assert np.array_equal(pickle.loads(pickle.dumps(q)), wanted)
    assert jd.Quantized.from_gguf(whole := tensor(name, 32)).nbytes <= 1.03 * whole.data.nbytes


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_products_with_a_gguf_type(name, isa):
    check_products(jd.Quantized.from_gguf(tensor(name, 85)), isa)


@pytest.mark.parametrize(("k", "group"), [(64, 32), (70, 32), (23, 5), (300, 128), (300, 1000), (0, 32)])
@pytest.mark.parametrize("zeros", [None, "u1", "f4"])
@pytest.mark.parametrize("bits", [4, 8])
def test_codes_and_scales(k, group, zeros, bits, width_isa, rng):
    codes, scales = (
        rng.integers(0, 2**bits, (k, 21)),
        normal(-(-k // group), 21, dtype="f2" if k == 70 else "f4"),
    )
    points = zeros and rng.uniform(0, 2**bits, scales.shape).astype(zeros)
    q = jd.Quantized(codes, scales, points, bits=bits, group=group)
    offsets = np.float32(2 ** (bits - 1)) if zeros is None else points.repeat(group, 0)[:k].astype("f4")
    assert np.array_equal(np.asarray(q), scales.repeat(group, 0)[:k] * (codes.astype("f4") - offsets))
    check_products(q, width_isa)


@pytest.mark.parametrize("name", ["Q4_0", "Q4_K", "Q8_0"])
def test_many_rows_over_several_blocks(name, width_isa, small_caches):
    q, a = jd.Quantized.from_gguf(tensor(name, 200, 5)), normal(300, 5 * BLOCK_TYPES[name].form.depth)
    weights, bias = np.asarray(q).astype(float), normal(200)
    for mode, tolerance in (("strict", 1e-5), ("int8", 2e-2)):
        got = jd.matmul(guarded(a), q, bias=bias, fpmath=mode, isa=width_isa)
        assert (abs(got - a @ weights - bias) <= tolerance * (abs(a) @ abs(weights) + abs(bias))).all()
    assert "decoded by panels" in jd.plan(jd.matmul, a, q, isa=width_isa).explain()


@pytest.mark.parametrize("name", ["Q4_0", "Q5_1", "Q6_K"])
@pytest.mark.parametrize(
    ("isa", "options", "instruction", "tolerance"),
    [
        level_case("amx", {"fpmath": "int8"}, "tdpbsud", 1e-5),
        level_case("amx", {"fpmath": "bf16"}, "tdpbf16ps", 2**-8),
        level_case("avx512_bf16", {"fpmath": "bf16"}, "vdpbf16ps", 2**-8),
        level_case("avx512_fp16", {"fpmath": "f16", "accumulation": "relaxed"}, "vfmadd231ph", 2**-8),
    ],
    indirect=["isa"],
)
def test_the_narrow_units(name, isa, options, instruction, tolerance, rng):
    """These rows need no rounding, and have no negative byte, which Bochs would misread."""
    q = jd.Quantized.from_gguf(tensor(name, 37))
    a, weights = rng.integers(0, 128, (55, q.shape[0])).astype("f4"), np.asarray(q).astype(float)
    a[:, ::16] = 127
    got = jd.matmul(guarded(a / 128), q, isa=isa, **options) * 128
    assert (abs(got - a @ weights) <= tolerance * a @ abs(weights)).all()
    assert instruction in jd.plan(jd.matmul, a, q, isa=isa, **options).asm()


def test_the_reference():
    check_products(jd.Quantized.from_gguf(tensor("Q5_K", 1100, 1)), "reference")


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("bits", [4, 8])
def test_quantize(bits, symmetric):
    w = normal(100, 9)
    w[:, 0] = 0
    error = abs(np.asarray(jd.quantize(w, bits=bits, symmetric=symmetric)) - w)
    assert 0 < error.max() <= abs(w).max() / 2 ** (bits - 1) and not error[:, 0].any()


def test_traps(isa):
    block = SimpleNamespace(
        data=np.uint8([[0, 0x38] + [0xF0] * 16]), tensor_type=gguf.GGMLQuantizationType.Q4_0
    )
    assert np.asarray(jd.Quantized.from_gguf(block))[:, 0].tolist() == [-4] * 16 + [3.5] * 16
    q = jd.Quantized([[8]] + [[9]] * 31, [[1.0]], bits=4, group=32)
    assert jd.matmul(a := np.float32([1000] + [0.25] * 31), q, isa=isa).tolist() == [7.75]
    for mode in ("strict", "int8"):
        assert np.isnan(jd.matmul(a * np.nan, q, fpmath=mode, isa=isa)).all()


def test_options_prepared_and_traced():
    q, x, bias = jd.quantize(normal(64, 40)), normal(2, 5, 64), normal(40)
    total, weights = normal(2, 5, 40), np.asarray(q)
    wanted = np.maximum(x @ weights * 2 + bias, 0) + total
    layer = pickle.loads(pickle.dumps(jd.Matmul(b=q, bias=bias, scale=2, post_ops=["relu", "add"])))
    assert layer(x, post_args=[total], out=total) is total
    np.testing.assert_allclose(total, wanted, atol=1e-4)
    assert (
        (x.astype("f2") @ q).dtype == np.float16
        and (x[0, 0] @ q).shape == (40,)
        and (x[:0] @ q).shape == (0, 5, 40)
    )
    assert 'fpmath="int8"' in jd.plan(jd.matmul, x, q).explain()
    compiled = check(lambda x, ids: np.tanh((x + q[:, ids].T) @ q + bias), x, np.int32([1, 2, 3, 39, -1]))
    assert "fused: add, tanh" in jd.plan(compiled, x, np.zeros(5, "i4")).explain()
    with pytest.raises(IndexError):
        compiled(x, np.int32([1, 2, 3, 40, 0]))
    assert "rounded to 8 bits" in jd.plan(jd.jit(lambda x: x @ q, fpmath="int8"), x).explain()
    big = jd.quantize(normal(512, 700))
    assert np.array_equal(*(jd.matmul(normal(50, 512), big, threads=count) for count in (1, 3)))


def test_bad_arguments():
    codes, scales = np.zeros((64, 3), np.uint8), np.ones((2, 3))
    q = jd.Quantized(codes, scales, bits=4, group=32)
    for error, words, call in [
        (ValueError, "4 or 8", lambda: jd.Quantized(codes, scales, bits=3, group=32)),
        (ValueError, "positive", lambda: jd.quantize(codes, group=0)),
        (ValueError, "0 to 15", lambda: jd.Quantized(codes + 16, scales, bits=4, group=32)),
        (ValueError, r"shape \(4, 3\)", lambda: jd.Quantized(codes, scales, bits=4, group=16)),
        (ValueError, "NaN", lambda: jd.quantize(codes * np.nan)),
        (ValueError, "do not match", lambda: normal(2, 63) @ q),
        (TypeError, "cast a", lambda: np.ones((2, 64), np.int8) @ q),
        (TypeError, "only be b", lambda: jd.matmul(q, normal(3, 3))),
        (
            TypeError,
            "Q2_K",
            lambda: jd.Quantized.from_gguf(SimpleNamespace(tensor_type=gguf.GGMLQuantizationType.Q2_K)),
        ),
        (IndexError, "whole columns", lambda: q[0]),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_a_big_endian_file_is_refused(tmp_path):
    file = gguf.GGUFWriter(tmp_path / "big.gguf", "llama", endianess=gguf.GGUFEndian.BIG)
    file.add_tensor("w", tensor("Q8_0", 4).data, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    file.write_header_to_file(), file.write_kv_data_to_file(), file.write_tensors_to_file(), file.close()
    with pytest.raises(ValueError, match="big-endian"):
        jd.Quantized.from_gguf(gguf.GGUFReader(tmp_path / "big.gguf").tensors[0])


def test_float64_and_numpys_matmul():
    q, x = jd.quantize(normal(70, 9)), normal(2, 3, 70, dtype="f8")
    np.testing.assert_allclose(jd.matmul(x, q, bias=1), x @ np.asarray(q) + 1, rtol=1e-12)
    out = np.empty((2, 3, 9), "f4")
    assert np.matmul(x.astype("f4"), q, out=out) is out and np.allclose(out, x @ q, atol=1e-4)
    with pytest.raises(TypeError):
        np.add(x, q)
