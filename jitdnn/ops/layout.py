"""Copies between layouts, and their padding. Blocked inputs and results are the physical arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._late import forward_public_names
from ..isa.levels import Level
from ..isa.types import Type
from ..kernels.reorder.boxes import Digits, Dimension, copies_and_blanks, plain
from ..kernels.reorder.clear import ZeroPattern
from ..kernels.reorder.code import InnerLoops
from ..kernels.reorder.padding import zero_padding
from ..kernels.reorder.schedule import ReorderPlan, transfer
from ..kernels.spec import Launch
from ..reference import layout as reference
from ..reference.cast import Array, cast, numpy_type, type_of
from .format import Format
from .op import OUT, Context, Layout, Lowering, Op, Shape

forward_public_names(__name__)


@dataclass(frozen=True)
class ReorderOp(Op):
    """The two formats have one logical shape, and nest."""

    operands = ("x",)

    type: Type  # of the result
    old: Format
    new: Format

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        _check_physical(inputs[0], self.old)
        return self.type, self.new.physical

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        sides = _dimensions(self.old.digits(inputs[0].strides), self.new, out.strides)
        return _copy("reorder", sides, inputs[0], out, context)

    def reference(self, inputs: Sequence[Array]) -> Array:
        old, new = self.old, self.new
        values = reference.unblock(inputs[0], old.owners, old.padded, old.shape)
        values = values if type_of(values.dtype) is self.type else cast(values, numpy_type(self.type))
        return reference.block(values, new.owners, new.padded, new.physical)


@dataclass(frozen=True)
class ZeroPadOp(Op):
    """Its launch writes only the padding, so the result must be the input itself."""

    operands = overwritable = ("x",)

    format: Format

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        _check_physical(inputs[0], self.format)
        return inputs[0].type, inputs[0].shape

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        form = self.format
        sides = _dimensions([plain(0)] * len(form.shape), form, out.strides)
        chosen = zero_padding(sides, out.type, context.target, context.threads)
        return _lowering(chosen, f"the padding of {_sizes(form.shape)} in {_sizes(form.padded)}")

    def reference(self, inputs: Sequence[Array]) -> Array:
        return ReorderOp(type_of(inputs[0].dtype), self.format, self.format).reference(inputs)


@dataclass(frozen=True)
class PadOp(Op):
    operands = ("x",)

    widths: tuple[tuple[int, int], ...]  # the zeros before and after, along each axis

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return inputs[0].type, self._padded(inputs[0].shape)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        x = inputs[0]
        sides = [
            Dimension(length, plain(old), plain(new), *pair)
            for length, old, new, pair in zip(x.shape, x.strides, out.strides, self.widths, strict=True)
        ]
        return _copy("pad", sides, x, out, context)

    def reference(self, inputs: Sequence[Array]) -> Array:
        corner = [before for before, _ in self.widths]
        return reference.embed(inputs[0], corner, self._padded(inputs[0].shape))

    def _padded(self, shape: Shape) -> Shape:
        return tuple(length + sum(pair) for length, pair in zip(shape, self.widths, strict=True))


def _check_physical(x: Layout, form: Format) -> None:
    if x.shape != form.physical:
        raise ValueError(f"the data has shape {x.shape}, but its tag needs {form.physical}")


def _dimensions(source: Sequence[Digits], target: Format, strides: Shape) -> list[Dimension]:
    sides = zip(target.shape, source, target.digits(strides), target.padded, strict=True)
    return [Dimension(length, old, new, 0, padded - length) for length, old, new, padded in sides]


def _sizes(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def _copy(name: str, sides: list[Dimension], x: Layout, out: Layout, context: Context) -> Lowering:
    boxes = copies_and_blanks(sides, out.type.size)
    chosen = transfer(name, (x.type, out.type), *boxes, context.target, context.threads)
    return _lowering(chosen, f"{_sizes(x.shape)} to {_sizes(out.shape)}, in {sum(map(len, boxes))} boxes")


def _lowering(chosen: ReorderPlan, problem: str) -> Lowering:
    kernel, shares, cycles = chosen

    def notes() -> list[str]:
        lines = dict.fromkeys(note for body in kernel.bodies for note in _describe(body, kernel.level))
        return [f"problem: {problem}", *(lines or ["nothing to write"])]

    return Lowering([Launch(kernel, shares, ("x", OUT), cycles)], notes)


def _describe(body: InnerLoops, level: Level) -> Iterator[str]:
    line = body.tail if body.line is None else body.line
    assert line is not None
    if isinstance(line, ZeroPattern):
        mode = line.mode(level)
        yield f"mode {mode.name.lower()}: {mode.value}; {sum(map(len, line.ranges))} bytes at each step"
    elif not line.squares:
        yield "zeros: stored apart from the data"
    elif (square := line.squares[0]).height > 1:
        sides = f"{len(square.rows)} x {len(square.columns)}"
        yield f"transposes of {sides}, in granules of {square.granule_bytes} bytes"
    elif square.stride == square.source.size or square.length == 1:
        yield "runs: copied in whole registers"
    else:
        yield "runs: gathered an element at a time, since the source has no dense axis worth transposing"
