"""Matrix products, in benchdnn's notation."""

import math
import re
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from jitdnn.cli.arrays import Array, Operand, Shape
from jitdnn.cli.case import Keywords, Timed, read_shape
from jitdnn.cli.drivers.product import TRANSPOSE, ProductCase
from jitdnn.cli.flags import Flag, one_of
from jitdnn.cli.memory import require_memory

_SHAPE = r"[0-9]{1,18}(?:x[0-9]{1,18})+"
_CONSTANT_COPIES = 2  # a prepared primitive's own copy, and the packed one
_STRASSEN_GROWTH = 64  # of a sum: 16 products over a quarter of K, whose factors are each sums of 4

DESCRIPTOR = re.compile(rf"{_SHAPE}(?::{_SHAPE}){{1,2}}")


class MatmulCase(ProductCase, primitive="matmul"):
    grammar = "A problem is MxK:KxN, as in 128x768:768x3072. Batch axes go first: 12x128x64:12x64x128."
    default_batch = """
        256x256:256x256  1024x1024:1024x1024  12x128x64:12x64x128  4096x8x8:4096x8x8  4096x512:512x8
        --prepared
        8x8:8x8  1x768:768x3072  16x768:768x3072  128x768:768x3072  3136x64:64x256
    """
    takes_wide_types = True
    own_flags = (
        Flag("--prepared", "the same as --constant b", sets=("constant", "b")),
        Flag("--constant a|b", "pack this operand once, with jd.Matmul", one_of("a", "b"), note="const {}"),
        Flag("--invariant", "give each row the same bits in any batch; b is then constant"),
        Flag("--algorithm|--alg NAME", "auto, direct or strassen", str.lower, "auto", note="{}"),
        TRANSPOSE,
    )

    def read(self) -> None:
        if not DESCRIPTOR.fullmatch(self.descriptor):
            problem = self.text[:80]
            raise ValueError(f"{problem!r} is not a matmul problem: write MxK:KxN, as in 128x768:768x3072")
        a, b, self.result = read_shapes(self.descriptor)
        self.operations = 2 * math.prod(self.result) * a[-1]
        terms = a[-1] * (_STRASSEN_GROWTH if self.settings.algorithm == "strassen" else 1)
        self.operands = stored(self.read_product(a, b, terms, b[-1]), self.settings.transpose)
        if constant := self.settings.constant or (self.settings.invariant and "b"):
            self.constant, size = constant, math.prod(a if constant == "a" else b)
            self.extra_bytes = _CONSTANT_COPIES * size * self.float_type.itemsize
            require_memory(self.extra_bytes)

    def call(self, operands: list[Any], keywords: Keywords) -> partial[Any]:
        return super().call(operands, keywords | ({"invariant": True} if self.settings.invariant else {}))

    def rival(self, expected: Array, *operands: Any) -> Timed:
        a, b = (operand.astype(self.float_type, copy=False) for operand in operands)
        out, matmul = np.empty(self.result, self.float_type), np.matmul
        return lambda: matmul(a, b, out=out)


def stored(operands: list[Operand], transposed: str | None) -> list[Operand]:
    """`a` and `b`, with those that `--transpose` names laid out column by column."""
    return [
        replace(x, shape=(*x.shape[:-2], x.shape[-1], x.shape[-2]), view=methodcaller("swapaxes", -1, -2))
        if name in (transposed or "")
        else x
        for name, x in zip("ab", operands, strict=True)
    ]


def read_shapes(descriptor: str) -> tuple[Shape, Shape, Shape]:
    """The shapes of a, b and the result, from `[b0x...]MxK:[b0x...]KxN[:[b0x...]MxN]`."""
    a, b, *stated = map(read_shape, descriptor.split(":"))
    if len(a) != len(b):
        raise ValueError(f"{descriptor}: a has {len(a)} axes and b has {len(b)}; write 1 for a shared axis")
    if a[-1] != b[-2]:
        raise ValueError(f"{descriptor}: a has {a[-1]} columns but b has {b[-2]} rows")
    batch = list(zip(a[:-2], b[:-2], strict=True))
    for left, right in batch:
        if left != right and 1 not in (left, right):
            raise ValueError(f"{descriptor}: batch sizes {left} and {right} do not broadcast")
    result = (*(right if left == 1 else left for left, right in batch), a[-2], b[-1])
    if stated and stated != [result]:
        raise ValueError(f"{descriptor}: the result's shape is {'x'.join(map(str, result))}")
    return a, b, result
