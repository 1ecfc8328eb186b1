"""The options that every product takes, and how they become one chain of post-ops."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy.typing as npt

from ..isa.types import Type
from ..kernels.postops import PostOp
from .arrays import Array, Shape, as_real, check_broadcast, named_type
from .machine import machine, positive_threads
from .postops import loadable, parse_post_ops, post_arguments
from .precision import Precision


@dataclass(frozen=True)
class Options:
    """Everything about a product but its operands, `out` and `post_args`."""

    dtype: Type | None
    bias: Array | None
    scale: Array | None
    zero_point: Array | None
    post_ops: tuple[PostOp, ...]
    precision: Precision
    most_threads: int | None

    @classmethod
    def parse(
        cls,
        dtype: npt.DTypeLike | None,
        bias: object,
        scale: object,
        zero_point: object,
        post_ops: object,
        fpmath: object,
        accumulation: object,
        isa: object,
        threads: object,
    ) -> Options:
        return cls(
            None if dtype is None else named_type(dtype),
            None if bias is None else as_real(bias, "bias"),
            None if scale is None else as_real(scale, "scale"),
            None if zero_point is None else as_real(zero_point, "zero_point"),
            parse_post_ops(post_ops),
            Precision.parse(isa, fpmath, accumulation),
            None if threads is None else positive_threads(threads),
        )

    def detached(self) -> Options:
        """With copies of the caller's arrays, for a prepared primitive."""
        bias, scale, zero = (
            None if side is None else side.copy() for side in (self.bias, self.scale, self.zero_point)
        )
        return replace(self, bias=bias, scale=scale, zero_point=zero)

    @property
    def threads(self) -> int:
        return self.most_threads or machine().threads

    def check_columns(self, n: int) -> None:
        scale = self.scale
        if scale is not None and scale.size != 1 and not scale.size == scale.shape[-1] == n:
            raise ValueError(
                f"scale must be a scalar or one value for each of {n} columns, not shape {scale.shape}"
            )

    def chain(
        self, a: Type, sums: Type, result: Shape, post_args: object
    ) -> tuple[tuple[PostOp, ...], list[Array]]:
        """Scale, bias and post-ops as one chain, with an array for each of its "add" and "mul"."""
        if self.zero_point is not None and not a.integer:
            raise ValueError(f"zero_point is for an integer a, not {a.numpy_name}")
        named = [
            (f"post_args[{i}]", array) for i, array in enumerate(post_arguments(self.post_ops, post_args))
        ]
        chain = self.post_ops
        if self.bias is not None:
            chain, named = (PostOp("add"), *chain), [("bias", self.bias), *named]
        if (scale := self.scale) is not None:
            scale = scale.reshape(()) if scale.size == 1 and scale.ndim > len(result) else scale
            chain, named = (PostOp("mul"), *chain), [("scale", scale), *named]
        for what, array in named:
            check_broadcast(array, result, what)
        return chain, [loadable(array, sums, what) for what, array in named]
