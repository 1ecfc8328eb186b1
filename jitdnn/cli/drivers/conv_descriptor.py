"""benchdnn's notation for convolutions and pooling, as in `g2mb1ic64ih56oc64kh3ph1`."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

_ENTRY = re.compile(r"(g|mb|ic|oc|[iokspd][dhw])([0-9]+)_?")
_LARGEST = 2**31 - 1
_EXAMPLE = "as in mb1ic64ih56oc64kh3ph1"


def _truncated(dividend: int, divisor: int) -> int:
    """Division as C has it, which the notation's defaults are defined by."""
    return abs(dividend) // divisor * (-1 if dividend < 0 else 1)


@dataclass(frozen=True)
class Axis:
    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int  # from 1, as in `conv`; the notation counts from 0
    before: int  # if negative, the first inputs are not used

    @classmethod
    def read(cls, values: dict[str, int], letter: str, is_transposed: bool) -> Axis | None:
        """That of a transposed convolution is turned round, into the convolution's that it transposes."""
        inputs, outputs, taps, gaps = (values.get(key + letter, 0) for key in "iokd")
        stride, before = values.get("s" + letter, 1), values.get("p" + letter)
        if not (inputs or outputs or taps or gaps or before or stride != 1):
            return None
        if not (inputs and taps and stride):
            raise ValueError(f"i{letter} and k{letter} must be given, and they and s{letter} must be above 0")
        span = (taps - 1) * (gaps + 1) + 1
        if is_transposed:
            inputs, outputs = outputs or (inputs - 1) * stride + span - 2 * (before or 0), inputs
            if inputs < 1:
                raise ValueError(f"p{letter} leaves nothing of the result")
        if not outputs:
            before = before or 0
            outputs = _truncated(inputs - span + 2 * before, stride) + 1
            if outputs < 1:
                raise ValueError(
                    f"k{letter} covers {span} pixels, but there are {inputs + 2 * before} with padding"
                )
        elif before is None:
            before = _truncated((outputs - 1) * stride - inputs + span, 2)
        return cls(inputs, outputs, taps, stride, gaps + 1, before)

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def window(self) -> tuple[slice, tuple[int, int]]:
        """The inputs to pass to `conv`, and their padding. Negative padding is a crop."""
        needed, start = (self.outputs - 1) * self.stride + self.span, max(0, -self.before)
        before, present = min(max(0, self.before), needed), max(0, self.inputs - start)
        after = needed - before - present
        kept = present + after if after <= -self.stride else present
        return slice(start, start + kept), (before, max(0, after))

    @property
    def spare(self) -> int:
        """The inputs of the `window`, padding included, that come after the last one read."""
        kept, padding = self.window()
        return int(kept.stop - kept.start) + sum(padding) - (self.outputs - 1) * self.stride - self.span

    def even_padding(self) -> int | tuple[int, int]:
        """One number for both ends, where that gives the same outputs."""
        kept, (before, after) = self.window()
        outputs = (kept.stop - kept.start + 2 * before - self.span) // self.stride + 1
        return before if outputs == self.outputs else (before, after)

    def products(self) -> int:
        """The (output, tap) pairs that fall inside the input."""
        (few, step), (many, other) = sorted([(self.taps, self.dilation), (self.outputs, self.stride)])
        first = np.arange(few) * step - self.before
        start, stop = (np.clip(-((first - edge) // other), 0, many) for edge in (0, self.inputs))
        return int((stop - start).sum())


@dataclass(frozen=True)
class Descriptor:
    groups: int
    batch: int
    inputs: int  # channels, over all groups
    outputs: int
    axes: tuple[Axis, ...]

    @classmethod
    def read(cls, text: str, is_pooling: bool = False, is_transposed: bool = False) -> Descriptor:
        values, at = {"g": 1, "mb": 2}, 0
        while at < len(text):
            if not (entry := _ENTRY.match(text, at)):
                raise ValueError(f"cannot read {text[at : at + 20]!r}: write keys and numbers, {_EXAMPLE}")
            if float(entry[2]) > _LARGEST:
                raise ValueError(f"{entry[1]} is too large: the most is {_LARGEST}")
            values[entry[1]], at = int(entry[2]), entry.end()
        groups, inputs, outputs = (values.get(key, 0) for key in ("g", "ic", "oc"))
        if is_pooling:
            if not inputs or groups != 1 or outputs not in (0, inputs):
                raise ValueError("pooling needs ic, above 0, and has neither g nor an oc of its own")
            outputs = inputs
        if not (groups and inputs and outputs):
            raise ValueError(f"ic and oc must be given, and they and g must be above 0, {_EXAMPLE}")
        if inputs % groups or outputs % groups:
            raise ValueError(f"ic and oc count the channels of all groups, so must be multiples of g{groups}")
        depth, height, width = (Axis.read(values, letter, is_transposed) for letter in "dhw")
        if depth and bool(height) != bool(width):
            raise ValueError("a depth needs both a height and a width, or neither")
        axes = tuple(filter(None, (depth, height or depth, width or height or depth)))
        if not axes:
            raise ValueError(f"no spatial axis is given: write ih and kh, {_EXAMPLE}")
        return cls(groups, values["mb"], *((outputs, inputs) if is_transposed else (inputs, outputs)), axes)
