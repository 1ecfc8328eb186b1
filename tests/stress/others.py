"""Random calls of everything that is not a product."""

import math
from itertools import product

import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import Tolerance
from tests.stress.case import Case
from tests.stress.draw import BYTES, FLOATS, HALVES, TYPES
from tests.stress.products import post_ops

_FUNCTIONS = {  # the operands, and the flags
    jd.fma: ("abc", ["ftz", "sat"]),
    jd.fmin: ("ab", ["ftz", "propagate_nan", "xorsign_abs"]),
    jd.fmax: ("ab", ["ftz", "propagate_nan", "xorsign_abs"]),
    jd.abs: ("x", ["ftz"]),
    jd.neg: ("x", ["ftz"]),
}


def _shape(draw, least_rank=0):
    return draw.free_shape(draw.randint(least_rank, 5), draw.work(200_000))


def _result(draw, types=TYPES):
    return {"dtype": draw.choice(types)} if draw.chance(0.25) else {}


def elementwise(draw):
    function, shape, types = draw.choice(list(_FUNCTIONS)), _shape(draw), [np.float32, *HALVES]
    names, flags = _FUNCTIONS[function]
    types = types if draw.chance(0.2) else [draw.choice(types)]
    values = draw.choice([draw.bits, draw.normal])
    operands = {
        name: values(draw.broadcastable(shape) if draw.chance(0.3) else shape, draw.choice(types))
        for name in names
    }
    options = {flag: draw.chance(0.3) for flag in flags}
    if function is jd.fma and not options["sat"]:
        options["relu"] = draw.chance(0.3)
    return Case(function, operands, options | _result(draw))


def exp2(draw):
    x = draw.normal(_shape(draw), draw.choice([np.float32, *HALVES]))
    return Case(jd.exp2, {"x": x}, {"ftz": draw.chance(0.3) and x.dtype != np.float16}, Tolerance(0, 2**-23))


def cast(draw):
    return Case(jd.cast, {"x": draw.bits(_shape(draw), draw.choice(TYPES))}, {"dtype": draw.choice(TYPES)})


def eltwise(draw):
    x = draw.whole(_shape(draw), draw.choice(TYPES), may_be_nan=True)
    options, error = post_ops(draw, x.shape)
    return Case(jd.eltwise, {"x": x}, options | _result(draw), error)


def pool(draw):
    rank, channels_last = draw.choice([1, 2, 2, 3]), draw.chance(0.5)
    is_max, is_wide = draw.chance(0.5), draw.chance(0.25) and not draw.is_emulated
    kernel = [draw.size(((300, 40, 9) if is_wide else (80, 14, 5))[rank - 1]) for _ in range(rank)]
    dilation = [draw.choice([1, 1, 1, 2, 3]) if is_max else 1 for _ in kernel]
    is_uneven = draw.chance(0.3)
    padding = [
        (draw.randrange(taps), draw.randrange(taps)) if is_uneven else (taps // 2,) * 2 for taps in kernel
    ]
    padding = [(0, 0)] * rank if draw.chance(0.4) else padding
    batch, channels, *sides = draw.free_shape(rank + 2, draw.work(50_000) // (1 + 3 * is_wide))
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]
    sides = [max(side, span - sum(pair), 1) for side, span, pair in zip(sides, spans, padding, strict=True)]
    while batch * channels > 1 and batch * channels * math.prod(sides) > 200_000:
        batch, channels = -(-batch // 2), -(-channels // 2)
    shape = (batch, *sides, channels) if channels_last else (batch, channels, *sides)
    options = {"kernel": kernel, "padding": padding, "channels_last": channels_last} | _result(draw, FLOATS)
    options["stride"] = None if draw.chance(0.3) else [draw.size(4) for _ in kernel]
    function, error = (jd.max_pool, Tolerance()) if is_max else (jd.avg_pool, Tolerance(0, 2**-22))
    options["ceil_mode"] = draw.chance(0.3)
    options |= {"dilation": dilation} if is_max else {"count_include_pad": draw.chance(0.5)}
    x = draw.whole(shape, draw.choice(FLOATS + BYTES), may_be_nan=True)
    return Case(function, {"x": x}, options, error)


def resize(draw):
    rank, channels_last, is_linear = draw.choice([1, 2, 2, 3]), draw.chance(0.5), draw.chance(0.5)
    shape = [max(side, 1) for side in draw.shape(rank + 2, draw.work(10_000))]
    sides = shape[1:-1] if channels_last else shape[2:]
    size = [
        draw.choice([side, 2 * side, draw.size(5 * side // rank), draw.randint(1, 2 * side)])
        for side in sides
    ]
    shape[0] = draw.nearby(shape[0])
    options = {"size": size, "channels_last": channels_last} | _result(draw, FLOATS)
    options |= {"mode": "linear", "align_corners": draw.chance(0.5)} if is_linear else {}
    dtype = draw.choice(FLOATS + BYTES)
    x, error = (draw.whole(shape, dtype), 1e-4) if dtype in BYTES else (draw.normal(shape, dtype), 1e-5)
    return Case(jd.resize, {"x": x}, options, Tolerance(error * is_linear))


def softmax(draw):
    x = draw.normal(_shape(draw, 1), draw.choice(FLOATS))
    options = {"axis": draw.randrange(-x.ndim, x.ndim)} | _result(draw, FLOATS)
    return Case(jd.softmax, {"x": x}, options, Tolerance(0, 1e-5))


def layer_norm(draw):
    x = draw.normal(_shape(draw, 1), draw.choice(FLOATS))
    names = draw.choice([[], ["weight"], ["bias"], ["weight", "bias"]])
    row = x.shape[-draw.randint(1, x.ndim) if "weight" in names else -1 :]
    options = {name: draw.whole(row, draw.choice(FLOATS)) for name in names} | _result(draw, FLOATS)
    return Case(jd.layer_norm, {"x": x}, options, Tolerance(2e-5, 2e-5))


def rms_norm(draw):
    x = draw.normal(_shape(draw, 1), draw.choice(FLOATS))
    options = {"weight": draw.whole(x.shape[-1:], draw.choice(FLOATS))} if draw.chance(0.5) else {}
    return Case(jd.rms_norm, {"x": x}, options | _result(draw, FLOATS), Tolerance(1e-6, 1e-5))


def _tag(draw, rank):
    letters = draw.sample("abcdef"[:rank], rank)
    blocks = list(product([2, 3, 4, 8, 16, 16], letters))
    blocks = draw.choices(blocks, k=draw.choice([0, 1, 1, 2, 3]))
    while math.prod(size for size, _ in blocks) > 64:
        blocks.pop()
    inner = "".join(f"{size}{letter}" for size, letter in blocks)
    return "".join(letter.upper() if letter in inner else letter for letter in letters) + inner


def _dirty(draw, shape, dtype):
    """A `Blocked` with any bits in its padding."""
    tag = _tag(draw, len(shape))
    physical = jd.reorder(np.zeros(shape, dtype), tag, isa="reference").data.shape
    data = draw.bits(physical, dtype, is_dense=True)
    data.flags.writeable = True
    return jd.Blocked(data, shape, tag)


def reorder(draw):
    def reorder(x, **options):
        return jd.reorder(x, **options).data

    shape, dtype = draw.shape(draw.randint(1, 5), draw.work(30_000)), draw.choice(TYPES)
    x = _dirty(draw, shape, dtype) if draw.chance(0.4) else draw.bits(shape, dtype)
    return Case(reorder, {"x": x}, {"tag": _tag(draw, len(shape))} | _result(draw), out_is_dense=True)


def zero_pad(draw):
    def zero_pad(x, out=None, **options):
        data = np.empty_like(x.data) if out is None else out
        data[...] = x.data
        return jd.zero_pad(jd.Blocked(data, x.shape, x.tag), **options).data

    shape = draw.shape(draw.randint(1, 5), draw.work(30_000))
    return Case(zero_pad, {"x": _dirty(draw, shape, draw.choice(TYPES))}, {}, out_is_dense=True)


def pad(draw):
    x = draw.bits(draw.shape(draw.randint(1, 4), draw.work(30_000)), draw.choice(TYPES))
    widths = [draw.choices([0, 0, 1, 2, 5 if length > 4 else 1], k=2) for length in x.shape]
    return Case(jd.pad, {"x": x}, {"pad_width": widths})
