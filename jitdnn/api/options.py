"""The options that every product takes."""

from __future__ import annotations

from typing import NamedTuple

import numpy.typing as npt

from ..isa.levels import Level
from ..isa.types import MATMUL_TYPES, S32, TYPES, Type
from ..ops.machine import machine
from ..ops.precision import Precision
from .arrays import Array, as_numbers, as_real, converted, named_type
from .cpu import level_for, positive_threads
from .postops import PostOp, parse_post_ops
from .switches import switch

_FPMATH = {name: name for name in ("strict", "bf16", "f16", "int8", "any")}
_ALGORITHMS = {name: name for name in ("auto", "direct", "strassen")}
_ACCUMULATION = {"strict": "strict", "relaxed": "relaxed", "f16": "relaxed", "any": "relaxed"}


class Options(NamedTuple):
    """Everything about a product but its operands, `out` and `post_args`."""

    dtype: Type | None
    bias: Array | None
    scale: Array | None
    zero_point: int | None
    post_ops: tuple[PostOp, ...]
    precision: Precision
    level: Level
    most_threads: int | None
    asked: tuple[object, ...]  # fpmath, accumulation and isa as given: the level suits only this CPU
    is_strassen: bool = False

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
        ftz: object,
        isa: object,
        threads: object,
        *,
        invariant: object = False,
        algorithm: object = "auto",
        may_be_wide: bool = False,
    ) -> Options:
        """If the operands `may_be_wide` and turn out not to be, `real` finishes the checks."""
        read = as_numbers if may_be_wide else as_real
        return cls(
            None if dtype is None else named_type(dtype, MATMUL_TYPES if may_be_wide else TYPES),
            None if bias is None else read(bias, "bias"),
            None if scale is None else read(scale, "scale"),
            None if zero_point is None else _zero_point(zero_point),
            parse_post_ops(post_ops),
            parse_precision(fpmath, accumulation, ftz, invariant),
            level_for(isa),
            None if threads is None else positive_threads(threads),
            (fpmath, accumulation, isa),
            _choice(algorithm, "algorithm", _ALGORITHMS) == "strassen",
        )

    def real(self) -> Options:
        """Refuses what only suits a product of wide integers or of complex numbers."""
        if self.dtype and self.dtype not in TYPES:
            named_type(self.dtype.numpy_name)
        for what, side in (("bias", self.bias), ("scale", self.scale)):
            if side is not None and side.dtype.kind == "c":
                as_real(side, what)
        return self

    def keywords(self) -> dict[str, object]:
        """Plain values that `parse` would turn into these options. Older releases lack the later ones."""
        switches = [name for name in ("ftz", "invariant") if getattr(self.precision, name)]
        return {
            "dtype": self.dtype and self.dtype.numpy_name,
            "bias": self.bias,
            "scale": self.scale,
            "zero_point": self.zero_point,
            "post_ops": [(op.name, *op.parameters) if op.parameters else op.name for op in self.post_ops],
            **dict(zip(("fpmath", "accumulation", "isa"), self.asked, strict=True)),
            **dict.fromkeys(switches, True),
            **({"algorithm": "strassen"} if self.is_strassen else {}),
            "threads": self.most_threads,
        }

    def detached(self) -> Options:
        """With copies of the caller's arrays, for a prepared primitive."""
        bias, scale = (None if side is None else side.copy() for side in (self.bias, self.scale))
        return self._replace(bias=bias, scale=scale)

    @property
    def threads(self) -> int:
        return self.most_threads or machine().threads

    def check_columns(self, n: int) -> None:
        scale = self.scale
        if scale is not None and scale.size != 1 and not scale.size == scale.shape[-1] == n:
            raise ValueError(
                f"scale must be a scalar or one value for each of {n} columns, not shape {scale.shape}"
            )


def parse_precision(
    fpmath: object, accumulation: object, ftz: object = False, invariant: object = False
) -> Precision:
    return Precision(
        _choice(fpmath, "fpmath", _FPMATH),
        _choice(accumulation, "accumulation", _ACCUMULATION),
        switch(ftz, "ftz"),
        switch(invariant, "invariant"),
    )


def _choice(value: object, what: str, meanings: dict[str, str]) -> str:
    if not isinstance(value, str) or value.lower() not in meanings:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, meanings))}, not {value!r}")
    return meanings[value.lower()]


def _zero_point(value: object) -> int:
    array = as_real(value, "zero_point")
    if array.size != 1:
        raise ValueError(f"zero_point must be a scalar, not of shape {array.shape}")
    return int(converted(array, S32, "zero_point").item())
