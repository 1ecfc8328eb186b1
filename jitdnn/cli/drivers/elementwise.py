"""The elementwise functions. Each is a primitive of its own name."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import Array, Make, Tolerance, placeholder, sample
from jitdnn.cli.case import Case, Trial, read_shape, split_name
from jitdnn.cli.flags import add_isa_flag, add_post_ops_flag, dtype_named, result_type, short_name, spelled

_REFERENCE_BYTES = 120  # for each element: the reference holds a dozen float64 arrays
_POST_OP_ERROR = 1e-5

_MODIFIERS = {
    "ftz": "flush subnormal inputs and results to zero",
    "sat": "clamp the result to [0, 1]",
    "relu": "clamp the result at 0",
    "propagate_nan": "give NaN if either operand is NaN",
    "xorsign_abs": "compare magnitudes, and give the result the sign of the product",
}


class ElementwiseCase(Case):
    grammar = "A problem is a shape, as in 65536 or 64x1024, or one for each operand, as in 64x1024:1024."
    default_batch = "1000 65536 2048x2048"

    function: ClassVar[str]
    arity: ClassVar[int] = 1
    modifiers: ClassVar[tuple[str, ...]] = ("ftz",)

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group("types and arithmetic").add_argument
        add(
            "--types",
            "--dt",
            type=lambda text: [dtype_named(name) for name in text.split(":")],
            default="f32",
            metavar="A[:B...]",
            help="one type for all operands, or one for each and then perhaps the result's; f32 by default",
        )
        add("--dtype", type=dtype_named, metavar="TYPE", help="the result's type")
        add_isa_flag(add)
        for name in cls.modifiers:
            spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
            add(*spellings, action="store_true", help=_MODIFIERS[name])

    def __init__(self, text: str, flags: argparse.Namespace) -> None:
        self.descriptor, self.name = split_name(text)
        shapes = list(map(read_shape, self.descriptor.split(":")))
        count, types = self._count_operands(flags), list(flags.types)
        result = result_type(types.pop() if len(types) == count + 1 else None, flags.dtype)
        for what, given in (("shapes", shapes), ("types", types)):
            if len(given) not in (1, count):
                raise ValueError(f"{self.function} has {count} operands here, but got {len(given)} {what}")
        self.types = ":".join(map(short_name, types if result is None else [*types, result]))
        self._operands = list(
            zip(shapes * (count // len(shapes)), types * (count // len(types)), strict=True)
        )
        self._options: dict[str, Any] = {name: True for name in self.modifiers if getattr(flags, name)}
        self.notes = [*self._options, *[f"isa={flags.isa}"] * (flags.isa is not None)]
        self._options |= {"dtype": result, "isa": flags.isa, "threads": flags.threads}
        self.operations = math.prod(np.broadcast_shapes(*shapes))

    def plan(self) -> jd.Plan:
        operands, options = self._arguments(placeholder)
        return jd.plan(getattr(jd, self.function), *operands, **options)

    def trial_bytes(self) -> int:
        return self.operations * (_REFERENCE_BYTES + 8 * len(self._operands))

    def trial(self) -> Trial:
        function, rng = getattr(jd, self.function), np.random.default_rng(0)
        operands, options = self._arguments(lambda shape, dtype: sample(rng, shape, dtype, 24, 4.0))
        expected = function(*operands, **{**options, "isa": "reference"})

        def bind(out: Array) -> Callable[[], object]:
            return partial(function, *operands, out=out, **options)

        def bind_rival() -> Callable[[], object]:
            return partial(np.copyto, np.empty_like(expected), expected)

        plan = jd.plan(function, *operands, **options)
        return Trial(plan, bind, expected, self._tolerance(expected.dtype), "numpy copy", bind_rival)

    def _count_operands(self, flags: argparse.Namespace) -> int:
        return self.arity

    def _arguments(self, make: Make) -> tuple[list[Any], dict[str, Any]]:
        return [make(shape, dtype) for shape, dtype in self._operands], self._options

    def _tolerance(self, result: np.dtype[Any]) -> Tolerance:
        return Tolerance()


class FmaCase(ElementwiseCase):
    function, arity, modifiers = "fma", 3, ("ftz", "sat", "relu")


class FminCase(ElementwiseCase):
    function, arity, modifiers = "fmin", 2, ("ftz", "propagate_nan", "xorsign_abs")


class FmaxCase(FminCase):
    function = "fmax"


class AbsCase(ElementwiseCase):
    function = "abs"


class NegCase(ElementwiseCase):
    function = "neg"


class CastCase(ElementwiseCase):
    function, modifiers = "cast", ()


class Exp2Case(ElementwiseCase):
    function = "exp2"

    def _tolerance(self, result: np.dtype[Any]) -> Tolerance:
        return Tolerance.last_place(result)


class EltwiseCase(ElementwiseCase):
    """The operands after the first are the arrays of "add" and "mul"."""

    function, modifiers = "eltwise", ()

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        super().add_flags(parser)
        add_post_ops_flag(parser.add_argument)

    def __init__(self, text: str, flags: argparse.Namespace) -> None:
        super().__init__(text, flags)
        self._post_ops = list(flags.post_ops)
        self.notes += map(spelled, self._post_ops)

    def _count_operands(self, flags: argparse.Namespace) -> int:
        return 1 + sum(op in ("add", "mul") for op in flags.post_ops)

    def _arguments(self, make: Make) -> tuple[list[Any], dict[str, Any]]:
        (x, *arrays), options = super()._arguments(make)
        return [x, self._post_ops], {**options, "post_args": arrays}

    def _tolerance(self, result: np.dtype[Any]) -> Tolerance:
        return Tolerance.last_place(result, _POST_OP_ERROR, _POST_OP_ERROR)


ELEMENTWISE_CASES: dict[str, type[Case]] = {
    case.function: case
    for case in (FmaCase, FminCase, FmaxCase, AbsCase, NegCase, Exp2Case, CastCase, EltwiseCase)
}
