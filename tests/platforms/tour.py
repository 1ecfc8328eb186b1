"""Uses every public name and every command once, beside numpy: `python -m tests.platforms.tour FOLDER`."""

import contextlib
import io
import pickle
import sys
from pathlib import Path

import numpy as np
import onnx.parser
from numpy.lib.stride_tricks import sliding_window_view

import jitdnn as jd
from jitdnn.cli import main

rng = np.random.default_rng(0)


def draw(*shape):
    return rng.standard_normal(shape, np.float32)


def agrees(call, expected, tolerance=1e-4):
    for _ in range(2):  # a repeat may take the fast entry
        np.testing.assert_allclose(np.asarray(call(), float), expected, tolerance, tolerance)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def products():
    a, b = draw(200, 128), draw(128, 300)
    agrees(lambda: jd.matmul(a, b, threads=2), a @ b)
    agrees(lambda: jd.matmul(a, b, ftz=True), a @ b)
    dense = pickle.loads(pickle.dumps(jd.Matmul(b=b, post_ops=["relu"])))
    agrees(lambda: dense(a), np.maximum(a @ b, 0))
    whole = (a * 9).astype(int)
    agrees(lambda: jd.matmul(whole, whole.T), whole @ whole.T, 0)
    agrees(lambda: jd.matmul(whole.astype(np.int8), whole.T.astype(np.int8)), whole @ whole.T, 0)
    agrees(
        lambda: jd.matmul(jd.cast(whole.astype(float), jd.bfloat16), np.eye(128, dtype=jd.bfloat16)), whole, 0
    )
    agrees(lambda: jd.matmul(jd.CSR(b[0, :2], [5, 7], [0, 1, 2], (2, 128)), b), b[0, :2, None] * b[[5, 7]])
    weights = pickle.loads(pickle.dumps(jd.quantize(b)))
    assert isinstance(weights, jd.Quantized)
    agrees(lambda: weights[:, [3, 1]], b[:, [3, 1]], 0.5)
    agrees(lambda: a @ weights, a @ np.asarray(weights))
    agrees(lambda: jd.Matmul(b=weights, fpmath="int8")(a[:1]), a[:1] @ np.asarray(weights), 0.5)


def convolutions():
    x, w, grad = draw(1, 16, 8, 8), draw(16, 16, 3, 3), draw(1, 16, 6, 6)
    windows = sliding_window_view(x, (3, 3), (2, 3))
    agrees(lambda: jd.conv(x, w), y := np.einsum("nchwij,ocij->nohw", windows, w))
    agrees(lambda: jd.Conv(w, algorithm="winograd")(x), y, 1e-3)
    agrees(lambda: jd.conv(x, w[:, :1], groups=16), np.einsum("nchwij,cij->nchw", windows, w[:, 0]))
    agrees(lambda: jd.conv_weight_grad(x, grad, w.shape), np.einsum("nchwij,nohw->ocij", windows, grad))
    agrees(lambda: np.vdot(jd.conv_transpose(grad, w), x), np.vdot(grad, y), 1e-3)
    agrees(lambda: np.vdot(jd.ConvTranspose(w)(grad), x), np.vdot(grad, y), 1e-3)
    agrees(lambda: jd.max_pool(x, 3, stride=1), windows.max((4, 5)))
    agrees(lambda: jd.avg_pool(x, 3, stride=1), windows.mean((4, 5)))
    agrees(lambda: jd.resize(x, (16, 16)), x.repeat(2, 2).repeat(2, 3))
    agrees(lambda: jd.pad(x, 1), np.pad(x, 1))
    blocked = jd.reorder(x, "nChw5c")
    agrees(lambda: jd.zero_pad(jd.Blocked(blocked.data, x.shape, "nChw5c")), x)


def rows():
    x, y, z = draw(3, 2, 9, 16)
    agrees(lambda: jd.fma(jd.abs(x), jd.neg(y), jd.exp2(z)), abs(x) * -y + 2**z)
    agrees(lambda: jd.eltwise(jd.fmin(x, jd.fmax(y, z)), ["tanh"]), np.tanh(np.fmin(x, np.fmax(y, z))))
    agrees(lambda: jd.cast(np.float32([np.nan, 1e10, -np.inf, 2.5]), np.int8), [0, 127, -128, 2], 0)
    agrees(lambda: jd.softmax(x), softmax(x))
    agrees(lambda: jd.layer_norm(x), (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True))
    agrees(lambda: jd.rms_norm(x), x / np.sqrt((x * x).mean(-1, keepdims=True)))
    agrees(lambda: jd.attention(x, y, z), softmax(x @ y.swapaxes(1, 2) / 4) @ z)


def programs(folder):
    w, weights = draw(32, 8), jd.quantize(draw(32, 8))

    def function(given, rows):
        x = given["x"]
        return softmax(x @ w + x @ weights)[rows] + np.argmax(x, axis=1)[rows, None]

    jitted = jd.jit(function)
    for length in (5, 9):
        arguments = {"x": draw(length, 32)}, np.array([4, 0])
        agrees(lambda arguments=arguments: jitted(*arguments), function(*arguments))
    assert isinstance(plan := jd.plan(jitted, *arguments), jd.Plan) and plan.explain()
    assert raises(IndexError, jitted, arguments[0], np.array([9, 0]))
    assert raises(jd.TraceError, jd.jit(lambda x: float(x.sum())), w)
    jitted.clear()

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        layer (float[n, 32] x) => (float[n, 8] y) { h = MatMul(x, w) y = Softmax(h) }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, path := folder / "model.onnx", save_as_external_data=True, size_threshold=0)
    for x in (draw(3, 32), draw(3, 32)):  # the second finds it in the disk cache
        agrees(lambda x=x: jd.load(path, strict=True)(x), softmax(x @ w))
    return path


def machine():
    jd.set_num_threads(jd.get_num_threads())
    assert jd.cpu().threads >= 1 and jd.cache_info().maxsize
    jd.cache_clear()
    square = draw(8, 8)
    assert "tdpbf16ps" in jd.plan(jd.matmul, *[draw(64, 64).astype(jd.bfloat16)] * 2, isa="amx").asm()
    assert "amx" in jd.cpu().isas or raises(jd.UnsupportedIsaError, jd.matmul, square, square, isa="amx")


def commands(model):
    for line in (
        ["probe"],
        ["explain", "conv", "ic8oc8ih8kh3"],
        ["dump", "8x8:8x8", "--isa=avx2", "-o", str(model.with_name("kernel.s"))],
        ["check", "17x33:33x65"],
        ["bench", "8x8:8x8"],
        ["explain", str(model), "--shape", "x=3x32"],
        ["check", str(model), "--shape", "x=3x32"],
    ):
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(line) == 0, line


def raises(error, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except error:
        return True
    return False


def everything(folder):
    products(), convolutions(), rows()
    commands(programs(Path(folder)))
    machine()
    print(f"all agree on {sys.platform}, with {jd.cpu().isa}")


if __name__ == "__main__":
    everything(sys.argv[1])
