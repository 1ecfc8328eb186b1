"""Matrix products, in benchdnn's notation."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import Array, Make, Shape, placeholder, sample
from jitdnn.cli.case import Case, Trial, split_name
from jitdnn.cli.drivers.product import Product
from jitdnn.cli.flags import add_product_flags, short_name
from jitdnn.cli.memory import require_memory

_SHAPE = r"[0-9]{1,18}(?:x[0-9]{1,18})+"
_DESCRIPTOR = re.compile(rf"{_SHAPE}(?::{_SHAPE}){{1,2}}")
_CONSTANT_COPIES = 2  # a prepared primitive's own copy, and the packed one


class MatmulCase(Case):
    grammar = "A problem is MxK:KxN, as in 128x768:768x3072. Batch axes go first: 12x128x64:12x64x128."
    default_batch = """
        256x256:256x256  1024x1024:1024x1024  12x128x64:12x64x128  4096x8x8:4096x8x8  4096x512:512x8
        --prepared
        8x8:8x8  1x768:768x3072  16x768:768x3072  128x768:768x3072  3136x64:64x256
    """

    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group("operands").add_argument
        add("--prepared", action="store_const", const="b", dest="constant", help="the same as --constant b")
        add("--constant", choices=["a", "b"], help="pack this operand once, with jd.Matmul")
        add("--transpose", choices=["a", "b", "ab"], default="", help="store these operands column by column")
        add_product_flags(parser)

    def __init__(self, text: str, flags: argparse.Namespace) -> None:
        self.descriptor, self.name = split_name(text)
        if not _DESCRIPTOR.fullmatch(self.descriptor):
            raise ValueError(f"{text[:80]!r} is not a matmul problem: write MxK:KxN, as in 128x768:768x3072")
        self._a, self._b, self._result = _shapes(self.descriptor)
        self._constant: str | None = flags.constant
        self._transposed: str = flags.transpose
        self._product = Product(flags)
        self.types = self._product.types()
        self.notes = [f"const {self._constant}"] if self._constant else []
        self.notes += [f"{operand}.T" for operand in self._transposed] + self._product.notes()
        self.operations = 2 * math.prod(self._result) * self._a[-1]

    def plan(self) -> jd.Plan:
        product = self._product
        require_memory(self._constant_bytes())
        a_shape, b_shape = self._stored_shapes()
        a, b = self._views(placeholder(a_shape, product.a_type), placeholder(b_shape, product.b_type))
        target, operands, options = self._call(a, b, *self._options(placeholder))
        return jd.plan(target, *operands, **options)

    def trial_bytes(self) -> int:
        product = self._product
        # The reference works on float64 copies, and holds several arrays of the result's shape.
        operands = sum(
            math.prod(shape) * (dtype.itemsize + 8)
            for shape, dtype in ((self._a, product.a_type), (self._b, product.b_type))
        )
        per_result = 32 + product.float_type().itemsize * (1 + product.post_arg_count())
        return operands + self._constant_bytes() + math.prod(self._result) * per_result

    def trial(self) -> Trial:
        product, rng = self._product, np.random.default_rng(0)
        a, b = self._views(*product.operands(rng, *self._stored_shapes(), terms=self._a[-1]))
        keywords, post_args = self._options(lambda shape, dtype: sample(rng, shape, dtype, 8, 2.0))
        expected = jd.matmul(a, b, **{**keywords, **post_args, "isa": "reference"})
        target, operands, options = self._call(a, b, keywords, post_args)

        def bind(out: Array) -> Callable[[], object]:
            if options:
                return lambda: target(*operands, out=out, **options)
            # Unpacking arguments would be a good part of a tiny product's time.
            first = operands[0]
            return (lambda: target(first, out=out)) if self._constant else (lambda: target(a, b, out=out))

        # numpy is given its best case: the bare product, in a type that its BLAS has.
        blas_type = product.float_type()

        def bind_rival() -> Callable[[], object]:
            x, y = a.astype(blas_type, copy=False), b.astype(blas_type, copy=False)
            out, matmul = np.empty(self._result, blas_type), np.matmul
            return lambda: matmul(x, y, out=out)

        rival = "numpy" if a.dtype == b.dtype == blas_type else f"numpy {short_name(blas_type)}"
        plan = jd.plan(target, *operands, **options)
        return Trial(plan, bind, expected, product.tolerance(expected), rival, bind_rival)

    def peak(self, threads: int) -> float | None:
        return self._product.peak(threads)

    def _stored_shapes(self) -> tuple[Shape, Shape]:
        a, b = (
            (*shape[:-2], shape[-1], shape[-2]) if name in self._transposed else shape
            for name, shape in (("a", self._a), ("b", self._b))
        )
        return a, b

    def _views(self, a: Array, b: Array) -> tuple[Array, Array]:
        return (
            a.swapaxes(-1, -2) if "a" in self._transposed else a,
            b.swapaxes(-1, -2) if "b" in self._transposed else b,
        )

    def _options(self, make: Make) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords that are given when preparing, and those that are given at each call."""
        return self._product.keywords(self._result[-1], make), self._product.post_args(self._result, make)

    def _call(
        self, a: Array, b: Array, keywords: dict[str, Any], post_args: dict[str, Any]
    ) -> tuple[Any, tuple[Array, ...], dict[str, Any]]:
        """What to call, and with which operands and keywords."""
        if self._constant == "a":
            return jd.Matmul(a=a, **keywords), (b,), post_args
        if self._constant == "b":
            return jd.Matmul(b=b, **keywords), (a,), post_args
        return jd.matmul, (a, b), keywords | post_args

    def _constant_bytes(self) -> int:
        if self._constant is None:
            return 0
        shape = self._a if self._constant == "a" else self._b
        return _CONSTANT_COPIES * math.prod(shape) * self._product.float_type().itemsize


def _shapes(descriptor: str) -> tuple[Shape, Shape, Shape]:
    """The shapes of a, b and the result, from `[b0x...]MxK:[b0x...]KxN[:[b0x...]MxN]`."""
    a, b, *stated = (tuple(map(int, shape.split("x"))) for shape in descriptor.split(":"))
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
