"""A convolution's two gradients: `conv_transpose` for its input, and `conv_weight_grad` for its weights."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from .arrays import Array
from .conv import Padding, PerAxis, prepare
from .dispatch import LazyDispatcher, Primitive, deferred, planned_by
from .options import Options
from .postops import PostOps

_bind, _bind_weight_grad = deferred("conv", "bind"), deferred("conv", "bind_weight_grad")
_transpose, _weight_grad = LazyDispatcher(_bind, out_at=2), LazyDispatcher(_bind_weight_grad, out_at=3)


@planned_by(_bind)
def conv_transpose(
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
    output_padding: PerAxis = 0,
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
    """The transposed convolution, as PyTorch defines it. It is also the gradient of `conv` for x.

    w: (C, O / groups, *filter), which is the w of the convolution that it transposes.
    padding: cut from the ends of the result. "same" leaves inputs * stride outputs.
    output_padding: more outputs at the far end of each axis; less than its stride or its dilation.

    The other options are those of `conv`.
    """
    window = stride, padding, dilation, groups, channels_last, algorithm, output_padding
    options = bias, scale, zero_point, post_ops, fpmath, accumulation, ftz, isa, threads
    return _transpose.call(x, w, out, post_args, dtype, *window, *options)


class ConvTranspose(Primitive):
    """A prepared `conv_transpose`, which is called as a `Conv` is."""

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
        output_padding: PerAxis = 0,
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
        prepare(self, options, w, stride, padding, dilation, groups, channels_last, algorithm, output_padding)


@planned_by(_bind_weight_grad)
def conv_weight_grad(
    x: npt.ArrayLike,
    grad: npt.ArrayLike,
    w_shape: Sequence[int],
    *,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    algorithm: str = "auto",
    ftz: bool = False,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """The gradient for w of `conv(x, w, ...)` with the same options, given the gradient for its result.

    x, grad: floats, both in the order that `channels_last` says.
    w_shape: (O, C / groups, *filter), which is the shape of the result.
    """
    window = stride, padding, dilation, groups, channels_last, algorithm
    return _weight_grad.call(x, grad, w_shape, out, dtype, *window, ftz, isa, threads)
