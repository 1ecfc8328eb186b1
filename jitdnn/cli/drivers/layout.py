"""`reorder`, `zero_pad` and `pad`."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jitdnn as jd
from jitdnn.api import tags
from jitdnn.cli.arrays import Array, Operand
from jitdnn.cli.case import Case, Timed, read_shape
from jitdnn.cli.flags import Flag

_TAG = Flag("--tag|--dtag TAG", "the layout; default: as nChw16c", str, note="")
_FROM = Flag("--from|--stag TAG", "the input's layout; default: logical order", str, note="")


class _LayoutCase(Case):
    grammar = "A problem is a logical shape, as in 1x17x56x56."
    default_batch = "1x17x56x56 8x200x28x28"

    def read_plain(self) -> Operand:
        self.shape = read_shape(self.descriptor)
        self.operations = math.prod(self.shape)
        return Operand(self.shape, self.read_types(1)[0], bits=24, bound=200.0)

    def read_tag(self) -> str:
        """By default the second dimension, or the only one, is in blocks of 16."""
        letters = "abcdefghijkl"[: len(self.shape)]
        blocked = letters[:2][-1]
        return self.settings.tag or f"{letters.replace(blocked, blocked.upper())}16{blocked}"

    def blocked(self, plain: Operand, tag: str) -> Operand:
        view = partial(jd.Blocked, shape=self.shape, tag=tag)
        return replace(plain, shape=tags.parse(tag, self.shape).physical, view=view, is_written=True)


class ReorderCase(_LayoutCase, primitive="reorder"):
    own_flags = (_TAG, _FROM)

    def read(self) -> None:
        x, source, tag = self.read_plain(), vars(self.settings)["from"], self.read_tag()
        out = self.blocked(replace(x, dtype=self.keywords.pop("dtype", x.dtype)), tag)
        self.operands, self.result = [self.blocked(x, source) if source else x], out.shape
        self.keywords |= {"tag": tag, "out": out}  # or planning would allocate the result
        self.notes.insert(0, f"{source or 'plain'} to {tag}")

    def filling(self, call: partial[Any], out: Array) -> Timed:
        return partial(call, out=self.keywords["out"].view(out))


class ZeroPadCase(_LayoutCase, primitive="zero_pad"):
    own_flags = (_TAG,)

    def read(self) -> None:
        x = self.blocked(self.read_plain(), tag := self.read_tag())
        self.operands, self.result = [x], x.shape
        self.notes.insert(0, tag)

    def filling(self, call: partial[Any], out: Array) -> Timed:
        (dirty,), _ = self.samples()  # the reference has cleaned the call's own
        out[...] = dirty.data
        return partial(call.func, self.operands[0].view(out), **call.keywords)


class PadCase(_LayoutCase, primitive="pad"):
    def read(self) -> None:
        self.operands, widths = [self.read_plain()], self.settings.pad_width
        if len(widths) not in (1, len(self.shape)):
            raise ValueError(f"--pad-width has {len(widths)} entries for the axes of {self.descriptor}")
        self.keywords["pad_width"] = widths = widths * (len(self.shape) // len(widths))
        self.result = tuple(length + sum(pair) for length, pair in zip(self.shape, widths, strict=True))
