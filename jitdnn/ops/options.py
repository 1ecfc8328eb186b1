"""The options that every product takes, and how they become one chain of post-ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy.typing as npt

from ..isa.types import F32, S32, Type
from ..kernels.epilogue import integer_steps
from ..kernels.postops import PostOp
from .arrays import Array, Shape, as_real, check_broadcast, converted, named_type
from .machine import machine, positive_threads
from .postops import loadable, parse_post_ops, post_arguments
from .precision import Precision, sum_type


@dataclass(frozen=True)
class Options:
    """Everything about a product but its operands, `out` and `post_args`."""

    dtype: Type | None
    bias: Array | None
    scale: Array | None
    zero_point: int | None
    post_ops: tuple[PostOp, ...]
    precision: Precision
    most_threads: int | None
    asked: tuple[
        object, object, object
    ]  # fpmath, accumulation and isa as given: the level suits only this CPU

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
            None if zero_point is None else _zero_point(zero_point),
            parse_post_ops(post_ops),
            Precision.parse(isa, fpmath, accumulation),
            None if threads is None else positive_threads(threads),
            (fpmath, accumulation, isa),
        )

    def keywords(self) -> dict[str, object]:
        """Plain values that `parse` would turn into these options."""
        return {
            "dtype": self.dtype and self.dtype.numpy_name,
            "bias": self.bias,
            "scale": self.scale,
            "zero_point": self.zero_point,
            "post_ops": [(op.name, *op.parameters) if op.parameters else op.name for op in self.post_ops],
            **dict(zip(("fpmath", "accumulation", "isa"), self.asked, strict=True)),
            "threads": self.most_threads,
        }

    def detached(self) -> Options:
        """With copies of the caller's arrays, for a prepared primitive."""
        bias, scale = (None if side is None else side.copy() for side in (self.bias, self.scale))
        return replace(self, bias=bias, scale=scale)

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
        exact = _integer_steps(chain, [array for _, array in named]) if sums.integer else 0
        in_floats = F32 if sums.integer else sums
        lanes = (sums if index < exact else in_floats for index, op in enumerate(chain) if op.takes_array)
        return chain, [loadable(array, lane, what) for (what, array), lane in zip(named, lanes, strict=True)]


def default_type(a: Type, b: Type, chain: Sequence[PostOp], arrays: Sequence[Array]) -> Type:
    """Of a product's result, given what `Options.chain` returned."""
    sums = sum_type(a, b)
    if sums.integer:
        return sums if _integer_steps(chain, arrays) == len(chain) else F32
    return a if a is b else sums


def _integer_steps(chain: Sequence[PostOp], arrays: Sequence[Array]) -> int:
    return integer_steps(chain, (array.dtype.kind in "biu" for array in arrays))


def _zero_point(value: object) -> int:
    array = as_real(value, "zero_point")
    if array.size != 1:
        raise ValueError(f"zero_point must be a scalar, not of shape {array.shape}")
    return int(converted(array, S32, "zero_point").item())
