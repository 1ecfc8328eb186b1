"""`reorder`, `zero_pad` and `pad`."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import Array, Make, Shape, Tolerance, placeholder, sample
from jitdnn.cli.case import Case, Trial, read_shape, split_name
from jitdnn.cli.flags import add_isa_flag, dtype_named, short_name
from jitdnn.ops.layout import tags

_REFERENCE_BYTES = 64  # for each element
_WIDTHS = re.compile(r"[0-9]{1,9}(:[0-9]{1,9})?")


class _LayoutCase(Case):
    grammar = "A problem is a logical shape, as in 1x17x56x56."
    default_batch = "1x17x56x56 8x200x28x28"

    function: ClassVar[Callable[..., Any]]

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--types", "--dt", type=dtype_named, default="f32", metavar="TYPE", help="default: f32"
        )
        add_isa_flag(parser.add_argument)

    def __init__(self, text: str, flags: argparse.Namespace) -> None:
        self.descriptor, self.name = split_name(text)
        self._shape, self._type, self._flags = read_shape(self.descriptor), flags.types, flags
        self.types, self.notes = short_name(self._type), [f"isa={flags.isa}"] * (flags.isa is not None)
        self._result = self._shape  # the physical shape
        self.operations = math.prod(self._shape)

    def _bind(self, make: Make, out: Array | None) -> tuple[list[Any], dict[str, Any]]:
        raise NotImplementedError

    def _call(self, make: Make, out: Array | None = None, **options: object) -> partial[Any]:
        operands, own = self._bind(make, out)
        common = {"isa": self._flags.isa, "threads": self._flags.threads}
        return partial(type(self).function, *operands, **(common | own | options))

    def plan(self) -> jd.Plan:
        call = self._call(_untouched)
        return jd.plan(call.func, *call.args, **call.keywords)

    def trial_bytes(self) -> int:
        return (self.operations + math.prod(self._result)) * _REFERENCE_BYTES

    def trial(self) -> Trial:
        def make(shape: Shape, dtype: np.dtype[Any]) -> Array:
            return sample(np.random.default_rng(0), shape, dtype, 24, 200.0)

        result = self._call(make, isa="reference")()
        expected = result.data if isinstance(result, jd.Blocked) else result

        def bind_rival() -> Callable[[], object]:
            return partial(np.copyto, np.empty_like(expected), expected)

        return Trial(self.plan(), partial(self._call, make), expected, Tolerance(), "numpy copy", bind_rival)

    def _blocked(self, make: Make, tag: str) -> jd.Blocked:
        return jd.Blocked(make(tags.parse(tag, self._shape).physical, self._type), self._shape, tag)

    def _tag(self, given: str | None) -> str:
        """By default the second dimension, or the only one, is in blocks of 16."""
        letters = "abcdefghijkl"[: len(self._shape)]
        blocked = letters[:2][-1]
        return given or f"{letters.replace(blocked, blocked.upper())}16{blocked}"


def _untouched(shape: Shape, dtype: np.dtype[Any]) -> Array:
    return placeholder(shape, dtype, is_writable=True)


class ReorderCase(_LayoutCase):
    function = jd.reorder

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        super().add_flags(parser)
        parser.add_argument("--tag", "--dtag", metavar="TAG", help="the result's layout; default: as nChw16c")
        parser.add_argument("--from", "--stag", dest="source", metavar="TAG", help="default: logical order")
        parser.add_argument("--dtype", type=dtype_named, metavar="TYPE", help="the result's type")

    def __init__(self, text: str, flags: argparse.Namespace) -> None:
        super().__init__(text, flags)
        self._target = self._tag(flags.tag)
        self._result = tags.parse(self._target, self._shape).physical
        self.types += f":{short_name(flags.dtype)}" if flags.dtype else ""
        self.notes.insert(0, f"{flags.source or 'plain'} to {self._target}")

    def _bind(self, make: Make, out: Array | None) -> tuple[list[Any], dict[str, Any]]:
        source, dtype = self._flags.source, self._flags.dtype or self._type
        x = self._blocked(make, source) if source else make(self._shape, self._type)
        data = _untouched(self._result, dtype) if out is None else out
        return [x, self._target], {"out": jd.Blocked(data, self._shape, self._target)}


class ZeroPadCase(_LayoutCase):
    function = jd.zero_pad

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        super().add_flags(parser)
        parser.add_argument("--tag", metavar="TAG", help="the layout; default: as nChw16c")

    def __init__(self, text: str, flags: argparse.Namespace) -> None:
        super().__init__(text, flags)
        self._target = self._tag(flags.tag)
        self._result = tags.parse(self._target, self._shape).physical
        self.notes.insert(0, self._target)

    def _bind(self, make: Make, out: Array | None) -> tuple[list[Any], dict[str, Any]]:
        dirty = self._blocked(make, self._target)
        if out is not None:
            out[...] = dirty.data
        return [dirty if out is None else jd.Blocked(out, self._shape, self._target)], {}


class PadCase(_LayoutCase):
    function = jd.pad

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        super().add_flags(parser)
        text = "for all axes, or for each, as in 0,0,1,2:3, where 2:3 is before and after; default: 1"
        parser.add_argument(
            "--pad-width", "--pad_width", type=_widths, default="1", metavar="LIST", help=text
        )

    def __init__(self, text: str, flags: argparse.Namespace) -> None:
        super().__init__(text, flags)
        if len(flags.pad_width) not in (1, len(self._shape)):
            raise ValueError(
                f"--pad-width has {len(flags.pad_width)} entries for the axes of {self.descriptor}"
            )
        self._widths = flags.pad_width * (len(self._shape) // len(flags.pad_width))
        self._result = tuple(n + sum(pair) for n, pair in zip(self._shape, self._widths, strict=True))

    def _bind(self, make: Make, out: Array | None) -> tuple[list[Any], dict[str, Any]]:
        return [make(self._shape, self._type), self._widths], {"out": out}


def _widths(text: str) -> list[tuple[int, int]]:
    if not all(map(_WIDTHS.fullmatch, entries := text.split(","))):
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not a list of widths, such as 0,0,1,2:3")
    return [(int(ends[0]), int(ends[-1])) for ends in (entry.split(":") for entry in entries)]


LAYOUT_CASES: dict[str, type[Case]] = {"reorder": ReorderCase, "zero_pad": ZeroPadCase, "pad": PadCase}
