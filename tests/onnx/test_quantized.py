"""Quantised models run on the integer kernels, and give ONNX Runtime's codes."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import jitdnn as jd
from jitdnn.frontends.onnx.checking import relative_error
from tests.jit.checking import normal, whole
from tests.levels import on_levels
from tests.onnx.building import MICROSOFT, Graph, kernels, session

FEED = {"x": normal(2, 8, 10, 10)}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    g = Graph()
    x = g.Relu(g.Conv(g.input(FEED["x"], name="x"), normal(16, 8, 3, 3) / 8, normal(16)))
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = g.Concat(x, g.Add(x, g.Sigmoid(g.Conv(x, normal(16, 16, 3, 3) / 12, pads=[1] * 4))), axis=1)
    x = g.Gemm(g.Flatten(g.GlobalAveragePool(x)), normal(24, 32) / 6, normal(24), transB=1)
    model = g.model(last := g.MatMul(x, normal(24, 20)))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(last, 1, [2, 20]))
    onnx.save(model, path := tmp_path_factory.mktemp("quantized") / "model.onnx")
    return path


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = iter([FEED])

    def get_next(self):
        return next(self.left, None)


@pytest.mark.parametrize("by_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "codes"), [("dynamic", "QInt8"), ("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8")]
)
def test_what_onnx_runtimes_quantiser_writes(original, tmp_path, form, codes, by_channel):
    path, codes = tmp_path / "quantized.onnx", quantization.QuantType[codes]
    options = {"per_channel": by_channel, "reduce_range": True}  # or ONNX Runtime saturates without VNNI
    if form == "dynamic":
        quantization.quantize_dynamic(original, path, weight_type=codes, **options)
    else:
        form = quantization.QuantFormat[form]
        quantization.quantize_static(original, path, Samples(), form, activation_type=codes, **options)
    results = [each.run(None, FEED) for each in (jd.load(path, strict=True), session(onnx.load(path)))]
    assert relative_error(*results) < 0.01
    products = [
        each for each in kernels(jd.load(path, isa="avx512_vnni"), FEED) if each[:4] in ("conv", "matm")
    ]
    assert len(products) == 4 and all("_vnni_u8s8_" in each for each in products)


def through_codes(g, x, scale=2.0, zero=np.uint8(3)):  # noqa: B008
    return g.DequantizeLinear(g.QuantizeLinear(x, np.float32(scale), zero), np.float32(scale), zero)


@on_levels("avx2", "avx512")
@pytest.mark.parametrize("zero", [np.uint8(3), np.uint8(128), np.int8(-5)])
def test_ties_go_to_even_whatever_the_zero_point(isa, zero):
    g = Graph()
    x = through_codes(g, g.input(whole(9, 20, low=-50, high=50)), 1)
    product = g.MatMul(x, g.DequantizeLinear(whole(20, 17, dtype=np.int8, low=-1, high=2), np.float32(1)))
    outputs = [through_codes(g, each, 2, zero) for each in (product, g.Relu(product), g.Add(x, x), x)]
    g.check(*outputs, exact=True, isa=isa)


def test_pools_and_concatenations_work_on_codes():
    g = Graph()
    x = through_codes(g, g.input(whole(1, 4, 8, 8, low=-9, high=99)))
    small = through_codes(g, g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))
    large = through_codes(g, g.Resize(small, None, np.float32([1, 1, 2, 2])))
    model = g.check(g.QuantizeLinear(g.Concat(x, large, axis=1), np.float32(4), np.uint8(0)), exact=True)
    assert [each for each in kernels(model, g.feed) if "32" in each] == []


@pytest.mark.parametrize(
    ("bits", "has_zeros", "level"), [(4, False, 0), (4, True, 0), (8, True, 0), (4, False, 4)]
)
def test_weights_of_a_few_bits(rng, bits, has_zeros, level):
    g, (k, n) = Graph(), (120, 24)
    codes, zeros = (rng.integers(0, 256, shape, np.uint8) for shape in ((n, 4, 4 * bits), (n, bits // 2)))
    inputs = g.input(normal(2, 3, k)), codes, normal(n, 4) / 50, zeros if has_zeros else None, None, normal(n)
    settings = {"K": k, "N": n, "bits": bits, "block_size": 32, "accuracy_level": level}
    model = jd.load(proto := g.model(g.MatMulNBits(*inputs, domain=MICROSOFT, **settings)), strict=True)
    error = relative_error(model.run(None, g.feed), session(proto).run(None, g.feed))
    assert error < (0.01 if level else 1e-5)
    assert any(each.startswith("quantized") for each in kernels(model, g.feed))


def test_a_dynamically_quantised_lstm():
    g = Graph()
    w, r = (whole(2, depth, 64, dtype=np.int8, low=-60, high=60) for depth in (24, 16))
    coding = [np.float32([0.004, 0.003]), np.int8([0, 0])] * 2
    inputs = g.input(normal(5, 3, 24)), w, r, normal(2, 128), *[None] * 4, *coding
    proto = g.model(
        g.DynamicQuantizeLSTM(*inputs, domain=MICROSOFT, hidden_size=16, direction="bidirectional")
    )
    assert (
        relative_error(*[each.run(None, g.feed) for each in (jd.load(proto, strict=True), session(proto))])
        < 0.02
    )
