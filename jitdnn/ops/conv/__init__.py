"""`conv` and `Conv`: the arguments, checked. The generators are loaded when one of them is first used."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from ..._late import late_import
from ...isa.types import F64
from ..arrays import Array, Layout, as_operand, is_untyped
from ..call import Call, LazyDispatcher, Primitive, planned_by
from ..options import Options
from ..postops import PostOps
from ..precision import sum_type

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[PerAxis]

_GEOMETRY_ARGUMENTS = 6


def _bind(
    x: object, w: object, out: object, post_args: object, dtype: npt.DTypeLike | None, *rest: object
) -> Call:
    with late_import:
        from .binding import Filters, bind_conv
        from .geometry import Geometry

    image = as_operand(x, "x", Layout.of(as_operand(w, "w", F64)).type if is_untyped(x) else F64)
    weights = as_operand(w, "w", Layout.of(image).type)
    geometry = Geometry.parse(weights.shape, *rest[:_GEOMETRY_ARGUMENTS])
    options = Options.parse(dtype, *rest[_GEOMETRY_ARGUMENTS:])
    return bind_conv(options, image, Filters(weights, geometry, is_constant=False), out, post_args)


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

    The other options are those of `matmul`.
    """
    window = stride, padding, dilation, groups, channels_last, algorithm
    options = bias, scale, zero_point, post_ops, fpmath, accumulation, isa, threads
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
        isa: str | None = None,
        threads: int | None = None,
    ) -> None:
        with late_import:
            from .binding import Filters, bind_conv, check_options
            from .geometry import Geometry

        options = Options.parse(dtype, bias, scale, zero_point, post_ops, fpmath, accumulation, isa, threads)
        options, plain, takes_any_type = options.detached(), as_operand(w, "w", F64).copy(), is_untyped(w)
        geometry = Geometry.parse(plain.shape, stride, padding, dilation, groups, channels_last, algorithm)
        own = Layout.of(plain).type
        if not takes_any_type:
            check_options(options, geometry, sum_type(own, own))
        by_type = {own: Filters(plain, geometry, is_constant=True)}

        def bind(x: object, /, *, out: object = None, post_args: object = None) -> Call:
            image = as_operand(x, "x", own)
            wanted = Layout.of(image).type if takes_any_type else own
            if wanted not in by_type:
                by_type[wanted] = Filters(as_operand(plain.tolist(), "w", wanted), geometry, is_constant=True)
            return bind_conv(options, image, by_type[wanted], out, post_args)

        def arguments() -> dict[str, object]:
            return (
                {"w": plain.tolist() if takes_any_type else plain} | geometry.keywords() | options.keywords()
            )

        self._prepare(bind, arguments, options.most_threads)
