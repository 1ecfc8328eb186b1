"""Random attention, and products with quantised weights."""

from types import SimpleNamespace

import gguf
import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import Tolerance
from jitdnn.frontends.quantized.gguf import BLOCK_TYPES
from tests.stress.case import Case
from tests.stress.draw import HALVES, replayed
from tests.stress.products import post_ops

_FLOATS = [np.float32, np.float32, *HALVES]


def _mask(draw, shape):
    kind, hidden = draw.choice([bool, *_FLOATS]), draw.choice([0.1, 0.5, 0.95])
    is_seen = draw.numbers.random(shape) > hidden
    added = np.where(is_seen, draw.numbers.integers(-3, 3, shape), -np.inf)
    return draw.place(np.asarray(is_seen if kind is bool else added, kind))


def attention(draw):
    """The operands are whole numbers up to 4, so only the softmax's weights are ever rounded."""
    batch, shared, group = (
        draw.shape(draw.choice([0, 1, 1, 2]), 4),
        draw.size(4),
        draw.choice([1, 1, 2, 3, 8]),
    )
    width = draw.choice([draw.size(40 if draw.is_emulated else 300), 16, 64])
    value_width = width if draw.chance(0.7) else draw.size(2 * width)
    work = draw.work(4_000_000) // (max(width, 16) * shared * group) + 2
    queries = draw.size(7) if draw.chance(0.5) else draw.size(min(work, 200))
    queries, keys = (
        draw.nearby(queries),
        draw.nearby(draw.size(min(work // queries, 5000))) - draw.chance(0.01),
    )
    types = draw.choices(_FLOATS, k=3) if draw.chance(0.3) else [draw.choice(_FLOATS)] * 3
    shapes = (shared * group, queries, width), (shared, keys, width), (shared, keys, value_width)
    q, k, v = (draw.whole((*batch, *shape), dtype) for shape, dtype in zip(shapes, types, strict=True))
    options = {"causal": draw.chance(0.4), "scale": draw.choice([None, None, 0.125, -0.0625, 0])}
    if draw.chance(0.4):
        options["mask"] = _mask(draw, draw.broadcastable((*q.shape[:-1], keys)))
    if draw.chance(0.3):
        options["key_lengths"] = lengths = draw.numbers.integers(0, keys + 1, draw.broadcastable(batch))
        for unread in (k, v):
            if unread.strides[-2] and unread.flags.writeable:
                unread[..., lengths.max(initial=0) :, :] = np.nan
    if draw.chance(0.2):
        options["dtype"] = draw.choice(_FLOATS)
    if draw.chance(0.25):
        options |= {"fpmath": draw.choice(["bf16", "f16", "any"])}
    is_rounded = "fpmath" in options or types[0] in HALVES
    return Case(jd.attention, {"q": q, "k": k, "v": v}, options, Tolerance(2**-5 if is_rounded else 1e-4))


def _from_gguf(draw, k, n):
    name = draw.choice(list(BLOCK_TYPES))
    kind, code = BLOCK_TYPES[name], gguf.GGMLQuantizationType[name]
    blocks = draw.numbers.integers(0, 256, (n, -(-k // kind.form.depth), kind.size), np.uint8)
    for at in kind.halves.values():
        blocks.view(np.float16)[..., at] = draw.numbers.choice([-1, 0.5, 1], blocks.shape[:2])
    data = blocks.reshape(n, -1)
    matrix = jd.Quantized.from_gguf(SimpleNamespace(data=draw.place(data, is_dense=True), tensor_type=code))
    return matrix, gguf.dequantize(data, code).T


def _from_codes(draw, k, n):
    bits, group = draw.choice([4, 8]), draw.choice([32, 32, 128, draw.size(2 * k)])
    codes, shape = draw.place(draw.numbers.integers(0, 2**bits, (k, n), np.uint8)), (-(-k // group), n)
    scales = draw.place(draw.numbers.choice([-1, 0.5, 1], shape).astype(draw.choice(_FLOATS[1:3])))
    points = draw.choice([None, *(draw.numbers.integers(0, 2**bits, shape) + half for half in (0, 0.5))])
    offsets = 2.0 ** (bits - 1) if points is None else points.repeat(group, 0)[:k]
    matrix = jd.Quantized(codes, scales, points, bits=bits, group=group)
    return matrix, (scales.repeat(group, 0)[:k] * (codes.astype(float) - offsets)).astype(np.float32)


@replayed
def _products(draw, matrix, decoded):
    (k, n), dtype = matrix.shape, draw.choice(_FLOATS)
    rows = draw.size(draw.choice([8, 8, min(draw.work(20_000_000) // (k * n), 400)]))
    outer = draw.choice([(), (draw.nearby(rows),), (draw.nearby(rows),), (2, draw.nearby(rows))])
    options, error = post_ops(draw, (*outer, n))
    a = draw.whole((*outer, k), dtype)
    if draw.chance(0.5):  # these values need no rounding to 8 bits
        least = 0 if draw.is_emulated else -1
        a = draw.filled(lambda: (draw.numbers.integers(least, 2, (*outer, k)) * (127 / 32)).astype(dtype))
        options = {"fpmath": draw.choice(["int8", "int8", "int8", "any", "bf16"])}
        share = 1e-6 if options["fpmath"] == "int8" else 2**-8
        error = Tolerance(share * 4 * float(abs(decoded).sum(0).max()))
    options |= {"bias": draw.whole((n,), np.float32)} if draw.chance(0.3) else {}
    options["dtype"] = draw.choice([dtype, np.float32])

    def oracle(a, _, fpmath=None, **options):
        return jd.matmul(a, decoded, **options)

    form = (
        {"primitive": jd.Matmul, "constants": ("b",), "is_invariant": draw.chance(0.3)}
        if draw.chance(0.4)
        else {}
    )
    return Case(jd.matmul, {"a": a, "b": matrix}, options, error, oracle=oracle, **form)


def quantized(draw):
    k, n = draw.size(300 if draw.is_emulated else 1500, 3), draw.size(40 if draw.is_emulated else 300)
    matrix, decoded = draw.choice([_from_gguf, _from_codes])(draw, k, n)
    yield from _products(draw, matrix, decoded)
