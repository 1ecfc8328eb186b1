"""The moves that add a network's layers."""

import math

import numpy as np

from tests.onnx.random.growing import require
from tests.onnx.random.moves import flag, integers, move, one_of


def _columns(g):
    return g.draw.size(40)


@move(6)
def product(g, x):
    require(x.ndim)
    if x.ndim == 2 and g.draw.chance(0.5):
        first, second, columns = flag(g), flag(g), _columns(g)
        w = g.operand((x.shape[not first], columns)[:: -1 if second else 1], x.dtype)
        c = g.operand(g.draw.broadcastable((x.shape[bool(first)], columns)), x.dtype)
        scales = {"alpha": g.maybe(2.0), "beta": g.maybe(-1.0)}
        return g.add("Gemm", x, w, g.maybe(c), transA=first, transB=second, **scales)
    if x.ndim > 1 and g.draw.chance(0.2):
        equation = one_of(g, "...ij,...kj->...ik ...ij,...ij->...j ...ij,...ik")
        return g.add("Einsum", x, x, equation=equation)
    for _ in range(g.draw.choice([1, 1, 3])):  # which may be merged
        batch = g.draw.broadcastable(x.shape[:-2]) if g.draw.chance(0.3) else ()
        shape = (*batch, x.shape[-1], _columns(g)) if g.draw.chance(0.9) else x.shape[-1:]
        made = g.add("MatMul", x, g.operand(shape, x.dtype))
    return made


@move(2)
def attention(g, x):
    require(x.ndim > 1 and x.size and x.dtype.kind == "f")
    keys = g.add("Tanh", x, rounds=True)
    scores = g.add("MatMul", x, g.add("Transpose", keys, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]))
    scores = g.add("Mul", scores, x.dtype.type(0.125))
    if g.draw.chance(0.5):
        scores = g.add("Add", scores, g.operand(g.draw.broadcastable(scores.shape), x.dtype))
    return g.add("MatMul", g.add("Softmax", scores, axis=x.ndim - 1, rounds=True), x)


def window(g, x):
    require(3 <= x.ndim <= 5 and x.size)
    lengths = x.shape[2:]
    taps = [g.draw.choice([1, 2, 3, 3]) for _ in lengths] if g.draw.chance(0.4) else [3] * len(lengths)
    taps = [min(pair) for pair in zip(taps, lengths, strict=True)]
    settings = {"kernel_shape": taps, "strides": g.maybe([g.draw.choice([1, 1, 2]) for _ in taps])}
    if g.draw.chance(0.25):
        return settings | {"auto_pad": one_of(g, "SAME_UPPER SAME_LOWER VALID")}
    gaps = [
        2 if 2 * n - 1 <= length and g.draw.chance(0.2) else 1
        for n, length in zip(taps, lengths, strict=True)
    ]
    return settings | {"pads": g.maybe([g.draw.randrange(n) for n in taps * 2]), "dilations": g.maybe(gaps)}


def filters(g, x, settings):
    """The shape of the weights."""
    groups = settings["group"] = g.draw.choice([1, 1, 1, x.shape[1], math.gcd(x.shape[1], 2)])
    each = g.draw.size(20 if groups < 3 else 2)
    return groups * each, x.shape[1] // groups, *settings["kernel_shape"]


@move(10)
def convolution(g, x):
    outputs, inputs, *taps = shape = filters(g, x, settings := window(g, x))
    bias = g.maybe(g.operand(outputs, x.dtype))
    if g.draw.chance(0.75):  # Winograd's method rounds
        return g.add("Conv", x, g.operand(shape, x.dtype), bias, rounds=inputs >= 16, **settings)
    settings["output_padding"] = g.maybe(
        [g.draw.randrange(n) for n in settings["strides"] or [1] * len(taps)]
    )
    if any(step > n for step, n in zip(settings["strides"] or taps, taps, strict=True)):
        settings.pop("auto_pad", None)  # ONNX Runtime's result would be shorter than the specification's
    w = g.operand((x.shape[1], outputs // settings["group"], *taps), x.dtype)
    return g.add("ConvTranspose", x, w, bias, rounds=inputs >= 16, **settings)


@move(5)
def pooling(g, x):
    name = one_of(g, "MaxPool MaxPool AveragePool AveragePool LpPool GlobalAveragePool GlobalMaxPool")
    settings = window(g, x)
    settings |= {"ceil_mode": None if "auto_pad" in settings else flag(g), "count_include_pad": flag(g)}
    has_places = name == "MaxPool" and x.is_exact and g.opset > 7 and g.draw.chance(0.15)
    return g.add(name, x, outputs=1 + has_places, rounds="Max" not in name, **settings)


@move(3)
def resizing(g, x):
    require(3 <= x.ndim <= 4 and x.size and x.dtype == np.float32)
    scales = np.float32([1, 1, *[g.draw.choice([2, 2, 1, 1.5, 0.5, 4]) for _ in x.shape[2:]]])
    mode = one_of(g, "nearest linear" + " cubic" * (g.opset >= 11))
    settings = {"mode": mode, "rounds": mode != "nearest", "scales": scales}
    if g.opset < 11:
        return g.add("Upsample" if g.opset < 10 else "Resize", x, **settings | {"scales": np.ceil(scales)})
    if g.draw.chance(0.4):
        sizes = integers(np.ceil(x.shape * scales))
        settings |= {"sizes": sizes, "scales": np.float32([]) if g.opset < 13 else None}
    ways = one_of(g, "half_pixel asymmetric align_corners pytorch_half_pixel")
    settings |= {
        "coordinate_transformation_mode": g.maybe(ways),
        "nearest_mode": g.maybe(one_of(g, "floor ceil")),
    }
    return g.add("Resize", x, roi=np.float32([]) if g.opset < 13 else None, **settings)


@move(1)
def recurrence(g, x):
    require(x.ndim == 3 and x.size and x.dtype == np.float32)
    name, direction = one_of(g, "RNN GRU LSTM"), one_of(g, "forward reverse bidirectional")
    sides, width = 1 + (direction == "bidirectional"), g.draw.size(20)
    gates = width * {"RNN": 1, "GRU": 3, "LSTM": 4}[name]
    w, r, b = (
        g.numbers((sides, *each), x.dtype) / 16
        for each in ((gates, x.shape[2]), (gates, width), (2 * gates,))
    )
    states = {
        key: g.maybe(g.operand((sides, x.shape[1], width), x.dtype)) for key in ("initial_h", "initial_c")
    }
    settings = {"direction": direction, "hidden_size": width, "linear_before_reset": flag(g), **states}
    return g.add(name, x, w, r, g.maybe(b), outputs=2, rounds=True, **settings)


def _coding(g, dtype, count=()):
    """A scale and a zero point. Powers of two keep the arithmetic exact."""
    low, high = (-9, 9) if dtype == np.int8 else g.draw.choice([(0, 9), (120, 130)])
    zero = g.numbers(count, dtype, low, high) * dtype(g.draw.chance(0.7))
    return np.float32(2.0 ** g.numbers(count, int, 0, 2)), np.asarray(zero)


def _through_codes(g, x):
    coding = _coding(g, g.draw.choice([np.int8, np.uint8]))
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, *coding), *coding)


@move(8)
def quantised(g, x):
    require(x.is_exact and x.dtype == np.float32 and x.ndim > 1 and x.size)
    is_conv, form = x.ndim > 2 and g.draw.chance(0.6), one_of(g, "QDQ QDQ QLinear Integer plain")
    if form == "plain":
        return _through_codes(g, x)
    settings = window(g, x) if is_conv else {}
    shape = filters(g, x, settings) if is_conv else (x.shape[-1], _columns(g))
    axis, dtype = int(not is_conv), g.draw.choice([np.int8, np.uint8])
    scale, zero = _coding(g, dtype, shape[axis] if g.opset >= 13 and g.draw.chance(0.5) else ())
    w = (g.numbers(shape, int, -1, 1) + int(zero.flat[0])).clip(np.iinfo(dtype).min).astype(dtype)
    name = "Conv" if is_conv else "MatMul"
    if form == "QDQ":
        bias = [g.maybe(g.numbers(shape[0], np.float32))] * is_conv
        weights = g.add("DequantizeLinear", w, scale, zero, axis=axis)
        result = g.add(name, _through_codes(g, x), weights, *bias, **settings)
        return _through_codes(g, g.add("Relu", result) if g.draw.chance(0.3) else result)
    codes = g.add("QuantizeLinear", x, *(coding := _coding(g, own := g.draw.choice([np.int8, np.uint8]))))
    if form == "Integer":
        return g.add("Cast", g.add(f"{name}Integer", codes, w, coding[1], zero, **settings), to=1)
    bias, last = [g.maybe(g.numbers(shape[0], np.int32))] * is_conv, _coding(g, own)
    result = g.add(f"QLinear{name}", codes, *coding, w, scale, zero, *last, *bias, **settings)
    return g.add("DequantizeLinear", result, *last)
