"""The attributes that convolutions and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..table import Tensor
from .common import chosen


class Window(NamedTuple):
    """A node's attributes, with their defaults filled in for one image."""

    taps: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: list[tuple[int, int]]

    @classmethod
    def of(
        cls,
        lengths: Sequence[int],
        kernel_shape: Sequence[int],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
    ) -> Window:
        rank = len(lengths)
        pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
        pairs = list(zip(pads[:rank], pads[rank:], strict=True))
        window = cls(kernel_shape, strides or [1] * rank, dilations or [1] * rank, pairs)
        if auto_pad in ("NOTSET", "VALID", ""):
            return window
        axes = zip(lengths, window.stride, window.reach, strict=True)
        totals = [
            max(reach - 1 - ((length - 1) % step if step > 1 else 0), 0) for length, step, reach in axes
        ]
        return window._replace(padding=halves(totals, auto_pad))

    @property
    def reach(self) -> list[int]:
        return [(taps - 1) * gap + 1 for taps, gap in zip(self.taps, self.dilation, strict=True)]

    @property
    def options(self) -> dict[str, Any]:
        return {"stride": self.stride, "dilation": self.dilation, "padding": self.padding}


def halves(totals: Sequence[int], auto_pad: str) -> list[tuple[int, int]]:
    order = chosen({"SAME_UPPER": 1, "SAME_LOWER": -1}, auto_pad, "auto_pad")
    return [(total // 2, total - total // 2)[::order] for total in totals]  # type: ignore[misc]


def conv_options(
    x: Tensor, w: Tensor, group: int = 1, kernel_shape: object = None, **window: Any
) -> dict[str, Any]:
    return {"groups": group, **Window.of(x.shape[2:], w.shape[2:], **window).options}
