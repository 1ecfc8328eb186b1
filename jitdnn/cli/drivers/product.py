"""The options of a sum of products, and test data on which its sums are exact.

Operands are multiples of a power of two, with so few bits that no partial sum is ever rounded. Then
the order of summation does not matter, and a single lost term shows, however long the sum.
"""

from __future__ import annotations

import argparse
from functools import cache
from typing import Any

import numpy as np

from jitdnn.cli.arrays import SIGNIFICAND_BITS, Array, Make, Shape, Tolerance, sample
from jitdnn.cli.flags import PostOp, result_type, short_name, spelled
from jitdnn.cli.timing import wait_for_idle_threads
from jitdnn.ops.peak import measure_peak

_TAKE_AN_ARRAY = ("add", "mul")
_KEEP_INTEGERS = ("add", "relu", "clip")
_POST_OP_ULPS = 16


class Product:
    """What `add_product_flags` collects."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self.a_type: np.dtype[Any] = flags.types[0]
        self.b_type: np.dtype[Any] = flags.types[1]
        self.result_type = result_type(flags.types[2], flags.dtype)
        self.bias: bool = flags.bias
        self.scale: float | str | None = flags.scale
        self.post_ops: tuple[PostOp, ...] = flags.post_ops
        self.zero_point: int | None = flags.zero_point
        self.threads: int | None = flags.threads
        self.modes: dict[str, str] = _given(
            fpmath=flags.fpmath, accumulation=flags.accumulation, isa=flags.isa
        )

    def types(self) -> str:
        """As `--types` spells them."""
        a, b = short_name(self.a_type), short_name(self.b_type)
        if self.result_type is not None:
            return f"{a}:{b}:{short_name(self.result_type)}"
        return a if a == b else f"{a}:{b}"

    def notes(self) -> list[str]:
        values = _given(**self.modes, zero_point=self.zero_point, scale=self.scale)
        steps = list(map(spelled, self.post_ops))
        return [f"{name}={value}" for name, value in values.items()] + ["bias"] * self.bias + steps

    def keywords(self, columns: int, make: Make) -> dict[str, Any]:
        """The options that a prepared primitive takes, with their arrays from `make`."""
        return _given(
            dtype=self.result_type,
            bias=make((columns,), self.post_op_type()) if self.bias else None,
            scale=make((columns,), self.post_op_type()) if self.scale == "per-column" else self.scale,
            zero_point=self.zero_point,
            post_ops=list(self.post_ops) or None,
            threads=self.threads,
            **self.modes,
        )

    def post_args(self, result: Shape, make: Make) -> dict[str, Any]:
        """The keywords of each call."""
        arrays = [make(result, self.post_op_type()) for _ in range(self.post_arg_count())]
        return {"post_args": arrays} if arrays else {}

    def post_arg_count(self) -> int:
        return sum(op in _TAKE_AN_ARRAY for op in self.post_ops)

    def float_type(self) -> np.dtype[Any]:
        return np.dtype("float64" if "float64" in (self.a_type.name, self.b_type.name) else "float32")

    def post_op_type(self) -> np.dtype[Any]:
        names = (op if isinstance(op, str) else op[0] for op in self.post_ops)
        if self.a_type.kind in "iu" and self.scale is None and all(name in _KEEP_INTEGERS for name in names):
            return np.dtype(np.int32)
        return self.float_type()

    def operands(self, rng: np.random.Generator, a: Shape, b: Shape, terms: int) -> tuple[Array, Array]:
        """Operands whose sums of `terms` products are exact, and about 1 in size to suit activations."""
        growth = max(terms - 1, 0).bit_length()  # the bits that summing can add
        limits = [max((SIGNIFICAND_BITS[self.float_type().name] - growth) // 2, 1)]
        limits += [SIGNIFICAND_BITS.get(dtype.name, 8) for dtype in (self.a_type, self.b_type)]
        if self.modes.get("fpmath", "strict") != "strict":
            limits.append(SIGNIFICAND_BITS["bfloat16"])
        if self.modes.get("accumulation", "strict") != "strict":
            limits.append(1)  # leaves float16 room for runs of 512 products
        bits = min(limits)
        return sample(rng, a, self.a_type, bits, 2.0), sample(rng, b, self.b_type, bits, 0.5 ** (growth // 2))

    def tolerance(self, expected: Array) -> Tolerance:
        """Nothing for the sums; a few ulps for what follows them, which can tip the final rounding."""
        if self.post_op_type().kind == "i" or not (self.bias or self.post_ops or self.scale is not None):
            return Tolerance()
        largest = float(np.abs(expected, dtype=np.float64).max(initial=1, where=np.isfinite(expected)))
        noise = _POST_OP_ULPS * float(np.finfo(self.float_type()).eps) * largest
        return Tolerance.last_place(expected.dtype, noise)

    def peak(self, threads: int) -> float | None:
        return _peak(self.a_type, self.b_type, threads, **self.modes)


@cache
def _peak(a_type: np.dtype[Any], b_type: np.dtype[Any], threads: int, **modes: str) -> float | None:
    wait_for_idle_threads()
    return measure_peak(a_type, b_type, threads=threads, **modes)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
