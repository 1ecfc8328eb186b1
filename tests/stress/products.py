"""Random dense and sparse products, and convolutions."""

import math
from dataclasses import replace

import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import Tolerance
from tests.stress.case import Case
from tests.stress.draw import BYTES, FLOATS, TYPES, WIDE

_EXACT_STEPS = ["relu", "add", "mul", ("clip", -3, 40), ("leaky_relu", 0.5), ("linear", 0.25, 1)]
_CURVES = ["gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "exp", "hardswish"]
_CONVOLUTIONS = ["any", "any", "3x3", "1x1", "depthwise", "first", "planar", "sequence"]
_CURVE_ERROR = Tolerance(1e-6, 1e-6)
_WINOGRAD_ERROR = Tolerance(2**-5, 2**-6)  # after post-ops that magnify it; a lost product is 1 or more


def post_ops(draw, shape):
    """Only the last step may round, so that no error is magnified."""
    steps = draw.choices(_EXACT_STEPS, k=draw.choice([0, 0, 1, 1, 2, 3, 9]))
    arrays = [draw.whole(draw.broadcastable(shape), draw.choice(TYPES)) for s in steps if s in ("add", "mul")]
    curves = [draw.choice(_CURVES)] * draw.chance(0.2)
    return {"post_ops": steps + curves, "post_args": arrays}, _CURVE_ERROR if curves else Tolerance()


def _types(draw):
    if draw.chance(0.25):
        return draw.choices(BYTES, k=2)
    return draw.choices(FLOATS, k=2) if draw.chance(0.3) else [draw.choice(FLOATS)] * 2


def _options(draw, a_type, shape, bias_shape, scale_shape):
    options, error = post_ops(draw, shape)
    if draw.chance(0.3):
        options["bias"] = draw.whole(bias_shape, draw.choice(TYPES))
    if draw.chance(0.2):
        options["scale"] = 0.5 if draw.chance(0.5) else draw.whole(scale_shape, draw.choice(FLOATS))
    if draw.chance(0.25):
        options["dtype"] = draw.choice(TYPES)
    if draw.chance(0.25):
        options["fpmath"] = draw.choice(["bf16", "f16", "any"])
    if draw.chance(0.25):
        options["accumulation"] = "relaxed"
    if draw.chance(0.1):
        options["ftz"] = True
    if a_type in BYTES and draw.chance(0.5):
        options["zero_point"] = draw.choice([128, -128, 3, 300, draw.randint(0, 255)])
    return options, error


def _product(draw, operands, a_type, shape, has_columns, constants):
    options, error = _options(
        draw, a_type, shape, draw.broadcastable(shape), shape[-1:] if has_columns else ()
    )
    return Case(jd.matmul, operands, options, error, None if constants is None else jd.Matmul, constants)


def _constants(draw):
    return draw.choice([None, None, None, (), ("a",), ("b",), ("b",), ("a", "b")])


def _matmul_shapes(draw, constants):
    """Of a, b and the result."""
    batch, form = draw.shape(draw.choice([0, 0, 0, 1, 2, 3]), 12), draw.random()
    work = draw.work(20_000_000) // (math.prod(batch) or 1)
    m, k, n = (min(side, 3000) for side in draw.shape(3, work))
    if form < 0.4:
        m, k, n = (draw.size(round(2 * work ** (1 / 3))) for _ in range(3))
    elif form < 0.5:
        batch, (m, k, n) = (draw.nearby(draw.size(work // 1000 + 50, 40)),), (draw.size(12) for _ in range(3))
    elif form < 0.6 and not draw.is_emulated:  # threads share K
        batch, m, n = draw.shape(len(batch[:1]), 3), draw.size(40), draw.size(draw.choice([40, 40, 600]))
        k = draw.size(600_000 // (m + n), 130_000 // (m + n))
    is_fixed = (constants and "b" in constants) or max(k, n) <= 12
    m, k, n = draw.nearby(m), *((k, n) if is_fixed else map(draw.nearby, (k, n)))
    a_shape = (k,) if draw.chance(0.05) else (*draw.broadcastable(batch), m, k)
    b_shape = (k,) if draw.chance(0.05) else (*draw.broadcastable(batch), k, n)
    shape = np.broadcast_shapes(a_shape[:-2], b_shape[:-2]) + a_shape[-2:-1] + b_shape[1:][-1:]
    return a_shape, b_shape, shape


def matmul(draw):
    (a_type, b_type), constants = _types(draw), _constants(draw)
    a_shape, b_shape, shape = _matmul_shapes(draw, constants)
    operands = {"a": draw.whole(a_shape, a_type, True), "b": draw.whole(b_shape, b_type, True)}
    case = _product(draw, operands, a_type, shape, len(b_shape) > 1, constants)
    return replace(case, is_invariant=constants == ("b",) and draw.chance(0.3))


def wide_matmul(draw):
    """Integers of any bits, whose sums wrap around, and complex numbers."""
    types, constants = [draw.choice(WIDE)] * 2, _constants(draw)
    types[draw.randrange(2)] = (
        draw.choice([*WIDE, *BYTES, np.float32, np.float64]) if draw.chance(0.4) else types[0]
    )
    common, (*shapes, shape) = np.result_type(*types), _matmul_shapes(draw, constants)
    values = draw.bits if common.kind == "i" else draw.whole
    operands = {name: values(*each) for name, *each in zip("ab", shapes, types, strict=True)}
    steps = draw.choices(["add", "mul", *["relu"] * (common.kind != "c")], k=draw.choice([0, 0, 1, 2]))
    sides = [values(draw.broadcastable(shape), common.type) for step in steps if step != "relu"]
    options = {"post_ops": steps, "post_args": sides}
    options |= {"bias": values(draw.broadcastable(shape), common.type)} if draw.chance(0.3) else {}
    return Case(
        jd.matmul, operands, options, Tolerance(), None if constants is None else jd.Matmul, constants
    )


def _csr(draw, rows, columns, entries):
    """With empty and heavy rows, repeated indices, and at times one pattern for neighbouring rows."""
    twins = draw.choice([1, 1, 1, 2, 4])
    weights = draw.numbers.random(-(-rows // twins)) ** draw.choice([0, 1, 20]) + 1e-9
    lengths = draw.numbers.multinomial(entries // twins, weights / weights.sum())
    patterns = np.split(draw.numbers.integers(0, columns, lengths.sum()), np.cumsum(lengths)[:-1])
    patterns = list(map(np.sort, patterns)) if draw.chance(0.5) else patterns
    patterns = [pattern for pattern in patterns for _ in range(twins)][:rows]
    indices, indptr = (
        draw.place(array.astype(draw.choice([np.int32, np.int32, np.int64])), is_dense=True)
        for array in (np.concatenate(patterns), np.cumsum([0, *map(len, patterns)]))
    )
    data = draw.whole(indices.shape, draw.choice(FLOATS), is_dense=draw.chance(0.9))
    return jd.CSR(data, indices, indptr, (rows, columns))


def sparse(draw):
    most = 60 if draw.is_emulated else 600
    m, k, n = draw.size(most), draw.size(4 * most), draw.size(most // 3)
    entries = draw.size(min(m * k, draw.work(300_000) // n + 1)) - draw.chance(0.1)
    dtype, batch = draw.choice(FLOATS), draw.shape(draw.choice([0, 0, 0, 0, 1]), 3)
    batch, width = ((), ()) if draw.chance(0.1) else (batch, (n,))
    on_left = draw.chance(0.6)
    rows, columns = (m, k) if on_left else (k, m)
    matrix = _csr(draw, rows, columns, entries) if draw.chance(0.7) else _csr(draw, columns, rows, entries).T
    if on_left:
        operands = {"a": matrix, "b": draw.whole((*batch, k, *width), dtype, True)}
        return _product(draw, operands, dtype, (*batch, m, *width), bool(width), _constants(draw))
    operands = {"a": draw.whole((*batch, *width, k), dtype, True), "b": matrix}
    return _product(draw, operands, dtype, (*batch, *width, m), True, _constants(draw))


def conv(draw):
    (x_type, w_type), kind = _types(draw), draw.choice(_CONVOLUTIONS)
    rank = {"3x3": 2, "sequence": 1}.get(kind) or draw.choice([1, 2, 2, 2, 3])
    work = draw.work(20_000_000)
    groups = draw.size(100) if kind == "depthwise" else draw.choice([1, 1, 1, 1, 2, 3])
    most = {"depthwise": draw.choice([1, 1, 4, 9])}.get(kind, 40 if draw.is_emulated else 200)
    inputs = draw.size(4 if kind in ("first", "planar") else most)
    outputs = draw.size(6 if kind == "planar" else most)
    taps = {"3x3": (3, 3), "1x1": (1,) * rank}.get(kind) or [
        draw.size((40, 8, 4)[rank - 1]) for _ in range(rank)
    ]
    is_plain = kind == "3x3" or draw.chance(0.4)
    stride, dilation = ([1 if is_plain else draw.choice([1, 1, 2, 2, 3, 5]) for _ in taps] for _ in range(2))
    budget = min(
        work // (groups * inputs * outputs * math.prod(taps)), 100_000 // (groups * max(inputs, outputs))
    )
    batch, *sides = draw.shape(rank + 1, budget + 4)
    if draw.chance(0.6):
        batch, sides = (
            draw.choice([1, 1, 2]),
            [draw.randint(1, round(budget ** (1 / rank)) + 1) for _ in taps],
        )
    channels_last = draw.chance({"sequence": 0.9, "planar": 0.2}.get(kind, 0.6))
    if kind == "sequence" and channels_last:
        sides = list(map(draw.nearby, sides))
    batch, padding, lengths = draw.nearby(batch), [], []
    for side, count, step, gap in zip(sides, taps, stride, dilation, strict=True):
        span = (count - 1) * gap + 1
        before, after = draw.choice([(0, 0), (span // 2,) * 2, draw.choices(range(span + 2), k=2)])
        padding.append((before, after := max(after, span - side - before)))
        lengths.append((side + before + after - span) // step + 1)

    x_shape, shape = (
        (batch, *pixels, channels) if channels_last else (batch, channels, *pixels)
        for pixels, channels in ((sides, groups * inputs), (lengths, groups * outputs))
    )
    options, error = _options(draw, x_type, shape, (groups * outputs,), (groups * outputs,))
    options |= {"stride": stride, "dilation": dilation, "padding": padding}
    options |= {"groups": groups, "channels_last": channels_last, "algorithm": "direct"}
    sums_are_float32 = not {x_type, w_type} & {np.float64, *BYTES}
    may_round = sums_are_float32 and tuple(taps[-2:]) == (3, 3) and draw.chance(0.7)
    if may_round:
        gentle = [step for step in options["post_ops"] if step not in ("add", "mul", "exp")]
        options |= {"post_ops": ["add", *gentle], "post_args": [draw.whole(shape, x_type)]}
        options["algorithm"], error = (
            draw.choice(["auto", "winograd" if kind == "3x3" else "auto"]),
            _WINOGRAD_ERROR,
        )
    x, w = draw.whole(x_shape, x_type, not may_round), draw.whole((groups * outputs, inputs, *taps), w_type)
    return Case(jd.conv, {"x": x, "w": w}, options, error, draw.choice([None, jd.Conv]), ("w",))


def _backwards(draw):
    """A random convolution's operands and geometry, and the shape of its result."""
    forward = conv(draw)
    (x, w), names = forward.operands.values(), ("stride", "dilation", "padding", "groups", "channels_last")
    window = {name: forward.options[name] for name in names}
    return x, w, window, (len(x), *jd.conv(x[:0], w, isa="reference", **window).shape[1:])


def conv_weight_grad(draw):
    x, w, window, shape = _backwards(draw)
    types = draw.choices(FLOATS, k=2) if draw.chance(0.3) else [draw.choice(FLOATS)] * 2
    x, grad = map(draw.whole, (x.shape, shape), types)
    may_round = w.shape[2:] == (3, 3) and draw.chance(0.5)
    options = window | {"algorithm": "auto" if may_round else "direct"}
    options |= {"dtype": draw.choice(FLOATS)} if draw.chance(0.25) else {}
    error = _WINOGRAD_ERROR if may_round else Tolerance()
    return Case(jd.conv_weight_grad, {"x": x, "grad": grad, "w_shape": w.shape}, options, error)


def conv_transpose(draw):
    x, w, window, shape = _backwards(draw)
    if not all(sides := x.shape[1:-1] if window["channels_last"] else x.shape[2:]):
        return conv_transpose(draw)
    reach = (np.array(w.shape[2:]) - 1) * window["dilation"] + 1
    spare = (sides + np.sum(window["padding"], 1) - reach) % window["stride"]
    channels = (w.shape[1] * window["groups"],)
    options, error = _options(draw, x.dtype.type, x.shape, channels, channels)
    options |= window | {"output_padding": spare.tolist(), "algorithm": "direct"}
    operands = {"x": draw.whole(shape, x.dtype.type), "w": w}
    return Case(jd.conv_transpose, operands, options, error, draw.choice([None, jd.ConvTranspose]), ("w",))
