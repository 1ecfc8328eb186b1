"""What the commands need to know about a primitive. A driver is a `Case` that names its `primitive`."""

from __future__ import annotations

import argparse
import inspect
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import Array, Operand, Shape, Tolerance, mismatch, poisoned_like
from jitdnn.cli.flags import KEYWORD_FLAGS, TYPES, Flag, dtype_named

Timed = Callable[[], object]
Keywords = dict[str, Any]

DRIVERS: dict[str, type[Case]] = {}  # by the name of the primitive
QUOTES = "\"'“”‘’"  # noqa: RUF001


@dataclass(frozen=True)
class Trial:
    """A case with real operands."""

    plan: jd.Plan
    bind: Callable[[Array], Timed]  # given `out`, the call that fills it
    expected: Array
    tolerance: Tolerance
    bind_rival: Callable[[], Timed]

    def mismatch(self) -> str | None:
        """Run once, and say how the result differs from the reference's, if it does."""
        out = poisoned_like(self.expected)
        self.bind(out)()
        return mismatch(out, self.expected, self.tolerance)


class Case(ABC):
    """One problem with its options. It holds no arrays, so it is cheap to list and to pickle."""

    function: str  # its name in jitdnn; the primitive's own by default
    grammar: ClassVar[str]  # how a problem is written, for --help
    default_batch: ClassVar[str]  # what runs when no problem is named, written as a batch file
    own_flags: ClassVar[Sequence[Flag]] = ()  # beside those of KEYWORD_FLAGS that the function has
    error: ClassVar[Tolerance | None] = None  # before the result is rounded; None wants the very values
    bytes_per_result: ClassVar[int] = 120  # a reference may hold a dozen float64 arrays

    operands: list[Operand]
    result: Shape
    extra_bytes = 0  # what checking and timing need, beside the operands and the results
    library = ""  # that of `rival`, which gets the bare operation in a type that it has; none for a copy

    flags: ClassVar[list[Flag]]
    parameters: list[str]  # of the function

    def __init_subclass__(cls, primitive: str = "") -> None:
        if primitive:
            DRIVERS[primitive], cls.function = cls, vars(cls).get("function", primitive)
            cls.parameters = parameters_of(cls.function)
            cls.flags = [*cls.own_flags, TYPES, *(f for f in KEYWORD_FLAGS if f.key in cls.parameters)]

    def __init__(self, text: str, settings: argparse.Namespace) -> None:
        self.text, self.settings = text, settings
        self.descriptor, self.name = _split_name(text)
        self.notes: list[str] = []  # the options that are not at their defaults
        self.keywords: Keywords = {"threads": settings.threads} if settings.threads else {}
        for key, flag in {flag.key: flag for flag in self.flags}.items():
            if (value := getattr(settings, key)) != flag.default:
                self.notes += filter(None, flag.notes(value))
                self.keywords |= {key: value} if key in self.parameters else {}
        self.read()

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        for flag in cls.flags:
            flag.add_to(parser)

    @abstractmethod
    def read(self) -> None:
        """Set `operands` and `result`, and add to `keywords`, which may hold `Operand`s."""

    def read_types(self, count: int) -> list[np.dtype[Any]]:
        """The types of `count` operands. It also sets the result's, and `types`, which spells them all."""
        given = self.settings.types
        names, stated = given[:count], given[count:]
        if len(given) not in (1, count, count + ("dtype" in self.parameters)):
            raise ValueError(f"{self.function} has {count} operands here, but got {len(given)} types")
        if result := self.keywords.get("dtype") or "".join(stated):
            if stated not in ([], [result]):
                raise ValueError("--types and --dtype name different result types")
            self.keywords["dtype"] = dtype_named(result)
        self.types = ":".join(filter(None, [*names, result]))
        wide = "f64" if "f64" in names else "f32"
        self.float_type = dtype_named(wide)  # what the rival works in
        suffix = "" if set(names) == {wide} else f" {wide}"
        self.rival_name = self.library + suffix if self.library else "numpy copy"
        return [dtype_named(name) for name in names] * (count // len(names))

    @cached_property
    def operations(self) -> int:
        return math.prod(self.result)

    def call(self, operands: list[Any], keywords: Keywords) -> partial[Any]:
        return partial(getattr(jd, self.function), *operands, **keywords)

    def filling(self, call: partial[Any], out: Array) -> Timed:
        """The call that writes into `out`. Unpacking arguments would be a good part of a tiny one's time."""
        function = call.func
        match () if call.keywords else call.args:
            case [x]:
                return lambda: function(x, out=out)
            case [a, b]:
                return lambda: function(a, b, out=out)
        return partial(call, out=out)

    def tolerance(self, expected: Array, plan: jd.Plan) -> Tolerance:
        if self.error is None:
            return Tolerance()
        return Tolerance.last_place(expected.dtype, self.error.absolute, self.error.relative)

    def rival(self, expected: Array, *operands: Any) -> Timed:
        """What `bench` compares with."""
        return partial(np.copyto, np.empty_like(expected), expected)

    def peak(self, threads: int) -> float | None:
        """Operations per second that the CPU's multiply units can do, where that is the limit."""
        return None

    def plan(self) -> jd.Plan:
        """Generate the kernel without spending memory on operands."""
        return _plan(self.call(*self._arguments(Operand.placeholder)))

    def trial_bytes(self) -> int:
        """The most memory that checking and timing will need. A reference works on float64 copies."""
        arrays: list[Operand] = []
        self._arguments(arrays.append)
        operands = sum(array.size * (array.dtype.itemsize + 8) for array in arrays)
        return operands + math.prod(self.result) * self.bytes_per_result + self.extra_bytes

    def samples(self) -> tuple[list[Any], Keywords]:
        """Real operands and keywords, the same ones every time."""
        return self._arguments(partial(Operand.sample, rng=np.random.default_rng(0)))

    def trial(self) -> Trial:
        operands, keywords = self.samples()
        result = getattr(jd, self.function)(*operands, **{**keywords, "isa": "reference"})
        expected = result.data if isinstance(result, jd.Blocked) else result
        plan = _plan(call := self.call(operands, keywords))
        bind_rival = partial(self.rival, expected, *operands)
        return Trial(plan, partial(self.filling, call), expected, self.tolerance(expected, plan), bind_rival)

    def summary(self) -> dict[str, object]:
        return {"problem": self.descriptor, "name": self.name, "types": self.types, "options": self.notes}

    def title(self) -> str:
        return " ".join(filter(None, [self.descriptor, self.name, self.types, *self.notes]))

    def _arguments(self, make: Callable[[Operand], Any]) -> tuple[list[Any], Keywords]:
        def made(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(made, value))
            return make(value) if isinstance(value, Operand) else value

        return made(self.operands), {name: made(value) for name, value in self.keywords.items()}


def parameters_of(function: str) -> list[str]:
    return list(inspect.signature(getattr(jd, function)).parameters)


def read_shape(text: str) -> Shape:
    if not re.fullmatch(r"[0-9]{1,18}(?:x[0-9]{1,18})*", text):
        raise ValueError(f"{text[:80]!r} is not a shape: write one such as 65536 or 64x1024")
    return tuple(map(int, text.split("x")))


def _plan(call: partial[Any]) -> jd.Plan:
    return jd.plan(call.func, *call.args, **call.keywords)


def _split_name(text: str) -> tuple[str, str]:
    """Part a descriptor from its name, which follows the first `n` and may be quoted."""
    descriptor, _, _ = text.replace("N", "n").partition("n")
    name = " ".join(text[len(descriptor) + 1 :].strip(QUOTES).split())
    if not name.isprintable():
        raise ValueError(f"the name {name!r} holds a control character")
    return descriptor.lower().removesuffix("_"), name
