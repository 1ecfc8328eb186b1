"""`ftz=True` on every product and convolution."""

import pickle

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.cli import main
from tests.levels import on_levels

TINY = 2.0**-130


def _full(value, *shape, dtype=np.float32):
    return np.full(shape, value, dtype)


def _sparse():
    return jd.CSR(_full(TINY, 2), np.array([0, 1]), np.array([0, 1, 2]), (2, 2))


def _quantized():
    return jd.Quantized(np.full((32, 2), 9), _full(TINY, 1, 2), bits=4, group=32)


def _stored(primitive):
    return pickle.loads(pickle.dumps(primitive))


# Subnormal weights times large values, so that no result is subnormal itself
X, W, ROWS = _full(2.0**100, 1, 2, 4, 4), _full(TINY, 2, 2, 2, 2), _full(2.0**100, 2, 2)
CALLS = {
    "matmul": lambda **options: jd.matmul(ROWS, W[0, 0], **options),
    "float64": lambda **options: jd.matmul(
        ROWS.astype(float), _full(2.0**-1030, 2, 2, dtype=float), **options
    ),
    "complex": lambda **options: jd.matmul(ROWS, 1j * W[0, 0], **options),
    "Matmul": lambda **options: _stored(jd.Matmul(b=W[0, 0], **options))(ROWS),
    "sparse": lambda **options: jd.matmul(_sparse(), ROWS, **options),
    "prepared sparse": lambda **options: _stored(jd.Matmul(a=_sparse(), **options))(ROWS),
    "quantized": lambda **options: jd.matmul(X.reshape(1, 32), _quantized(), **options),
    "conv": lambda **options: jd.conv(X, W, **options),
    "Conv": lambda **options: _stored(jd.Conv(W, **options))(X),
    "conv_transpose": lambda **options: jd.conv_transpose(X, W, stride=2, **options),
    "ConvTranspose": lambda **options: _stored(jd.ConvTranspose(W, stride=2, **options))(X),
    "conv_weight_grad": lambda **options: jd.conv_weight_grad(X, _full(TINY, 1, 2, 3, 3), W.shape, **options),
}


@on_levels("avx2", "avx512", "reference")
@pytest.mark.parametrize("name", CALLS)
def test_subnormal_operands_are_zeros_only_when_asked(isa, name):
    for _ in range(2):  # the second time through the fast entry
        assert not CALLS[name](ftz=True, isa=isa).any()
        assert CALLS[name](isa=isa).all()
    with pytest.raises(ValueError, match="ftz must be True or False"):
        CALLS[name](ftz="yes")


def test_subnormal_results_are_zeros_on_every_thread():
    x = _full(2.0**-70, 200, 200)
    assert not jd.matmul(x, x, ftz=True, threads=2).any()
    assert jd.matmul(x[:1], x, threads=2).all()


def test_a_pickle_names_it_only_if_it_is_on():
    assert b"ftz" not in pickle.dumps(jd.Conv(W))


@pytest.mark.parametrize("name", ["matmul", "Matmul", "prepared sparse", "quantized", "conv_weight_grad"])
def test_inside_jit(name):
    """The function's switch and the primitive's each suffice, whatever else either one gives."""
    primitive, operand = {
        "matmul": (lambda x, **options: jd.matmul(x, W[0, 0], **options), ROWS),
        "Matmul": (lambda x, **options: jd.Matmul(b=W[0, 0], accumulation="relaxed", **options)(x), ROWS),
        "prepared sparse": (lambda x, **options: jd.Matmul(a=_sparse(), **options)(x), ROWS),
        "quantized": (lambda x, **options: jd.matmul(x, _quantized(), **options), X.reshape(1, 32)),
        "conv_weight_grad": (lambda x, **options: jd.conv_weight_grad(x, W[:1], (2, 2, 3, 3), **options), X),
    }[name]
    assert jd.jit(primitive)(operand).all()
    assert not jd.jit(primitive, ftz=True)(operand).any()
    assert not jd.jit(primitive, ftz=True, isa="reference")(operand).any()
    assert not jd.jit(lambda x: primitive(x, ftz=True), accumulation="relaxed")(operand).any()


def test_it_leaves_the_functions_fpmath_in_force():
    x = _full(1, 64, 64)
    traced = jd.jit(lambda x: jd.matmul(x, x, ftz=True), fpmath="bf16", isa="avx512_bf16")
    assert "vdpbf16ps" in jd.plan(traced, x).asm()


def test_a_model():
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(W[0, 0], "w"))
    assert jd.load(model)(ROWS).all()
    assert not jd.load(model, ftz=True)(ROWS).any()
    assert "b: holds 4 subnormals" in jd.plan(jd.load(model), ROWS).explain()


def test_normal_numbers_keep_their_bits(width_isa, rng):
    """No conversion, decoder or post-op may count on subnormals of its own."""
    x, w = rng.standard_normal((9, 64), np.float32), rng.standard_normal((64, 20), np.float32)
    halves = (w * 1e-5).astype(np.float16)
    for b, options in [
        (halves, {"dtype": np.float16}),
        (w, {"dtype": jd.bfloat16, "post_ops": ["gelu", "exp", "tanh"]}),
        (jd.quantize(w), {}),
    ]:
        flushing, plain = (jd.matmul(x, b, ftz=each, isa=width_isa, **options) for each in (True, False))
        assert flushing.tobytes() == plain.tobytes()


@pytest.mark.parametrize(
    ("prepare", "operand", "note"),
    [
        (lambda **options: jd.Matmul(b=W[0, 0], **options), ROWS, "b: holds 4 subnormals"),
        (lambda **options: jd.Matmul(a=W[0, 0, :1, :1], **options), ROWS[:1], "a: holds 1 subnormal,"),
        (lambda **options: jd.Matmul(b=_sparse().T, **options), ROWS, "holds 2 subnormals"),
        (lambda **options: jd.Matmul(b=_quantized(), **options), X.reshape(1, 32), "b: holds 2 subnormals"),
        (lambda **options: jd.Conv(W, **options), X, "w: holds 16 subnormals"),
    ],
)
def test_explain_points_out_subnormal_weights(prepare, operand, note):
    primitive = prepare()
    assert note in jd.plan(primitive, operand).explain()
    assert note in jd.plan(jd.jit(lambda x: primitive(x)), operand).explain()
    assert note not in jd.plan(prepare(ftz=True), operand).explain()


def test_other_weights_with_the_same_plan_get_no_note():
    assert "subnormal" in jd.plan(jd.Matmul(b=W[0, 0]), ROWS).explain()
    assert "subnormal" not in jd.plan(jd.Matmul(b=np.float32([[0, np.nan], [-0.0, 1]])), ROWS).explain()


@pytest.mark.parametrize(
    "command",
    ["matmul 5x40:40x9 --invariant", "conv mb1ic4ih5oc4kh3", "conv mb1ic4ih5oc4kh3 --dir BWD_W"],
)
def test_the_command_line(command, capsys):
    assert main(["explain", *command.split(), "--ftz"]) == 0
    text = capsys.readouterr().out
    assert "_ftz" in text and ("invariant" in text) == ("--invariant" in command)
    assert main(["check", *command.split(), "--ftz"]) == 0
