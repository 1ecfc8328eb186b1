"""What all sums of products share: options, a prepared twin, and test data on which the sums are exact.

Operands are multiples of a power of two, with so few bits that no partial sum is ever rounded. Then
the order of summation does not matter, and a single lost term shows, however long the sum.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

import jitdnn as jd
from jitdnn.api.binding.wide import sums_in, working_type
from jitdnn.api.cpu import level_for
from jitdnn.api.options import parse_precision
from jitdnn.cli.arrays import SIGNIFICAND_BITS, Array, Operand, Shape, Tolerance
from jitdnn.cli.case import Case, Keywords
from jitdnn.cli.flags import Flag, one_of, short_name
from jitdnn.cli.timing import wait_for_idle_threads
from jitdnn.isa.levels import REFERENCE
from jitdnn.isa.types import WIDE_TYPES, Type
from jitdnn.ops.peak import measure_peak
from jitdnn.ops.precision import ProductSize
from jitdnn.reference.cast import numpy_type, type_of

_KEEP_INTEGERS = ("add", "relu", "clip")
_POST_OP_ULPS = 16

PREPARED = Flag("--prepared", "prepare the weights once, with jd.Matmul or jd.Conv")
TRANSPOSE = Flag(
    "--transpose a|b|ab",
    "store these operands column by column",
    one_of("a", "b", "ab"),
    note=lambda names: [f"{name}.T" for name in names],
)


class ProductCase(Case):
    library, bytes_per_result = "numpy", 40
    constant: str | None = None  # the parameter that the prepared twin is given
    takes_wide_types = False

    def read_product(self, a: Shape, b: Shape, terms: int, columns: int) -> list[Operand]:
        """Operands whose sums of `terms` products are exact, and about 1 in size to suit activations."""
        settings = self.settings
        if len(settings.types) > 3:
            raise ValueError("--types names more than three types")
        types = self.read_types(2)
        result = [self.keywords["dtype"]] if "dtype" in self.keywords else []
        names = [short_name(dtype.name) for dtype in types + result]
        self.types = ":".join(names if result else dict.fromkeys(names))

        if is_wide := self.takes_wide_types and any(type_of(dtype) in WIDE_TYPES for dtype in types):
            self.float_type = _working_type(*types, *result)
            self.rival_name = self.library

        steps = [op if isinstance(op, str) else op[0] for op in settings.post_ops]
        integers = sum(dtype.kind in "iu" for dtype in types)
        stays_integer = integers == len(types) and settings.scale is None and set(steps) <= {*_KEEP_INTEGERS}
        if is_wide:
            stays_integer = self.float_type.kind == "i"
        self._is_exact = stays_integer or not (settings.bias or steps or settings.scale is not None)
        per_column = Operand(
            (columns,), np.dtype(np.int32) if stays_integer and not is_wide else self.float_type
        )
        if settings.bias:
            self.keywords["bias"] = per_column
        if settings.scale == "per-column":
            self.keywords["scale"] = per_column
        if arrays := [replace(per_column, shape=self.result) for step in steps if step in ("add", "mul")]:
            self.keywords["post_args"] = arrays

        if is_wide and stays_integer:  # sums that wrap around are exact too
            pairs = zip((a, b), types, strict=True)
            return [Operand(shape, dtype, integer_bits=8 * dtype.itemsize) for shape, dtype in pairs]
        terms *= 1 + (self.float_type.kind == "c")
        growth = max(terms - 1, 0).bit_length()  # the bits that summing can add
        limits = [max((SIGNIFICAND_BITS[self.float_type.name] - growth) // 2, 1)]
        limits += [SIGNIFICAND_BITS.get(dtype.name, 8) for dtype in types]
        if integers == 1 or (integers and is_wide):  # multiplied as floats, whose sums must stay exact
            return [
                Operand(a, types[0], 1, integer_bits=min(limits)),
                Operand(b, types[1], 1, integer_bits=min(limits)),
            ]
        if settings.fpmath not in (None, "strict"):
            limits.append(SIGNIFICAND_BITS["bfloat16"])
        if settings.accumulation not in (None, "strict"):
            limits.append(1)  # leaves float16 room for runs of 512 products
        return [Operand(a, types[0], min(limits)), Operand(b, types[1], min(limits), 0.5 ** (growth // 2))]

    def call(self, operands: list[Any], keywords: Keywords) -> partial[Any]:
        if self.constant is None:
            return super().call(operands, keywords)
        named, options = dict(zip(self.parameters, operands, strict=False)), dict(keywords)
        each_call = {"post_args": options.pop("post_args")} if "post_args" in options else {}
        options[self.constant] = named.pop(self.constant)
        return partial(
            getattr(jd, self.function.title().replace("_", ""))(**options), *named.values(), **each_call
        )

    def tolerance(self, expected: Array, plan: jd.Plan) -> Tolerance:
        """Nothing for the sums; a few ulps for what follows them, which can tip the final rounding."""
        if self._is_exact:
            return Tolerance()
        noise = _POST_OP_ULPS * Tolerance.last_place(self.float_type).relative * max(largest(expected), 1)
        return Tolerance.last_place(expected.dtype, noise)

    def peak(self, threads: int) -> float | None:
        modes = {name: self.keywords[name] for name in {"fpmath", "accumulation", "isa"} & {*self.keywords}}
        a, b = (type_of(operand.dtype) for operand in self.operands[:2])
        sums = sums_in(type_of(self.float_type)) if {a, b} & {*WIDE_TYPES} else None
        return _peak(a, b, sums, threads, **modes)


def _working_type(a: np.dtype[Any], b: np.dtype[Any], result: np.dtype[Any] | None = None) -> np.dtype[Any]:
    return numpy_type(working_type(type_of(a), type_of(b), None if result is None else type_of(result)))


def largest(values: Array) -> float:
    return float(
        np.abs(values.astype(complex if values.dtype.kind == "c" else float)).max(
            initial=0, where=np.isfinite(values)
        )
    )


@cache
def _peak(
    a: Type, b: Type, sums: Type | None, threads: int, isa: str | None = None, **modes: str
) -> float | None:
    if (level := level_for(isa)) is REFERENCE:
        return None
    wait_for_idle_threads()
    return measure_peak(
        parse_precision(modes.get("fpmath", "strict"), modes.get("accumulation", "strict")).unit(
            level, a, b, ProductSize(sums=sums)
        ),
        threads,
    )
