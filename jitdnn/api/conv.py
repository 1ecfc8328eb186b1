"""`conv` and `Conv`: the public faces. The generators are loaded when one is first used."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from .._late import late_import
from .arrays import Array
from .dispatch import LazyDispatcher, Primitive, deferred, planned_by
from .options import Options
from .postops import PostOps

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[PerAxis]

_bind = deferred("conv", "bind")
_dispatcher = LazyDispatcher(_bind, out_at=2)


@planned_by(_bind)
def conv(
    x: npt.ArrayLike,
    w: npt.ArrayLike,
    *,
    out: Array | None = None,
    post_args: Sequence[npt.ArrayLike] | None = None,
    dtype: npt.DTypeLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    algorithm: str = "auto",
    bias: npt.ArrayLike | None = None,
    scale: npt.ArrayLike | None = None,
    zero_point: int | None = None,
    post_ops: PostOps | None = None,
    fpmath: str = "strict",
    accumulation: str = "strict",
    ftz: bool = False,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """Cross-correlation in 1-D, 2-D or 3-D, as PyTorch defines it.

    x: (N, C, *spatial), or (N, *spatial, C) with `channels_last`. The result is in the same order.
    w: always (O, C / groups, *filter).
    stride, dilation: an integer, or one for each axis.
    padding: an integer, an integer or a (before, after) pair for each axis, "valid" or "same".
        It stands for real zero, whatever `zero_point` is.
    algorithm: "direct" rules out Winograd's method, and "winograd" demands it.
    bias, scale: a scalar, or one value for each output channel.

    The other options are those of `matmul`. It takes no wide integers or complex numbers.
    """
    window = stride, padding, dilation, groups, channels_last, algorithm
    options = bias, scale, zero_point, post_ops, fpmath, accumulation, ftz, isa, threads
    return _dispatcher.call(x, w, out, post_args, dtype, *window, *options)


class Conv(Primitive):
    """A prepared `conv`. The weights are copied, and each packing of them is made once, by its first call.

    Call it with an image of any size, and optionally `out=` and `post_args=`:

        layer = Conv(weights, padding=1, bias=bias, post_ops=["add", "relu"])
        y = layer(x, post_args=[residual])
    """

    __module__ = "jitdnn"
    __slots__ = ()

    def __init__(
        self,
        w: npt.ArrayLike,
        *,
        dtype: npt.DTypeLike | None = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        channels_last: bool = False,
        algorithm: str = "auto",
        bias: npt.ArrayLike | None = None,
        scale: npt.ArrayLike | None = None,
        zero_point: int | None = None,
        post_ops: PostOps | None = None,
        fpmath: str = "strict",
        accumulation: str = "strict",
        ftz: bool = False,
        isa: str | None = None,
        threads: int | None = None,
    ) -> None:
        options = Options.parse(
            dtype, bias, scale, zero_point, post_ops, fpmath, accumulation, ftz, isa, threads
        )
        prepare(self, options, w, stride, padding, dilation, groups, channels_last, algorithm)


def prepare(primitive: Primitive, options: Options, w: object, *geometry: object) -> None:
    with late_import:
        from .binding.conv import ConvConstants

    constants = ConvConstants(options.detached(), w, *geometry)
    primitive._prepare(constants.bind, constants.arguments, options.most_threads)
