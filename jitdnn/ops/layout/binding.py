"""The layout functions' arrays as a `Call`, and their plans. Elements have a type that kernels know."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...isa.levels import Level
from ...isa.types import Type
from ...kernels.reorder import code
from ...kernels.reorder.boxes import Digits, Dimension, copies_and_blanks, plain
from ...kernels.reorder.clear import Pattern
from ...kernels.reorder.padding import zero_padding
from ...kernels.reorder.schedule import Transfer, transfer
from ...reference import layout as reference
from ...reference.cast import cast
from ..arrays import Array, Layout, Shape, as_out
from ..call import Call
from ..machine import machine
from ..plan import LONG_CALL_CYCLES, Plan, kernel
from .tags import Format


def plan_transfer(chosen: Transfer, problem: str) -> Plan:
    def notes() -> list[str]:
        lines = dict.fromkeys(note for body in chosen.schedule.bodies for note in _describe(body, level))
        return [f"problem: {problem}", *(lines or ["nothing to write"])]

    level, generated = chosen.schedule.level, kernel(code.generate, chosen.schedule)
    return Plan(level, generated, chosen.shares, notes, is_long=chosen.cycles > LONG_CALL_CYCLES)


def _describe(body: code.Body, level: Level) -> Iterator[str]:
    line = body.tail if body.line is None else body.line
    assert line is not None
    if isinstance(line, Pattern):
        mode = line.mode(level)
        yield f"mode {mode.name.lower()}: {mode.value}; {sum(map(len, line.runs))} bytes at each step"
    elif not line.squares:
        yield "zeros: stored apart from the data"
    elif (square := line.squares[0]).height > 1:
        sides = f"{len(square.rows)} x {len(square.columns)}"
        yield f"transposes of {sides}, in granules of {square.granule_bytes} bytes"
    elif square.stride == square.source.size or square.length == 1:
        yield "runs: copied in whole registers"
    else:
        yield "runs: gathered an element at a time, since the source has no dense axis worth transposing"


def _call(
    inputs: list[Array],
    out: object,
    shape: Shape,
    stored: Type,
    planner: Callable[..., Plan],
    key: tuple[object, ...],
    compute: Callable[[], Array],
    isa: object,
    threads: object,
) -> Call:
    level, most = machine().settings(isa, threads)
    result = None if out is None else as_out(out, shape)
    return Call(level, inputs, result, shape, stored, planner, (level, most, *key), compute, len(inputs))


def dimensions(source: Sequence[Digits], target: Format, strides: Shape) -> list[Dimension]:
    sides = zip(target.shape, source, target.digits(strides), target.padded, strict=True)
    return [Dimension(length, old, new, 0, padded - length) for length, old, new, padded in sides]


def _sizes(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def _plan_copy(level: Level, threads: int, name: str, sides: list[Dimension], x: Layout, out: Layout) -> Plan:
    boxes = copies_and_blanks(sides, out.type.size)
    chosen = transfer(name, (x.type, out.type), *boxes, machine().target(level), threads)
    return plan_transfer(chosen, f"{_sizes(x.shape)} to {_sizes(out.shape)}, in {sum(map(len, boxes))} boxes")


def _plan_reorder(level: Level, threads: int, old: Format, new: Format, x: Layout, out: Layout) -> Plan:
    return _plan_copy(level, threads, "reorder", dimensions(old.digits(x.strides), new, out.strides), x, out)


def reorder(x: Array, old: Format, new: Format, out: Array, *options: object) -> Call:
    """`x` and `out` are physical arrays."""
    if x.shape != old.physical:
        raise ValueError(f"the data has shape {x.shape}, but its tag needs {old.physical}")

    def compute() -> Array:
        values = reference.unblock(x, old.owners, old.padded, old.shape)
        values = values if x.dtype == out.dtype else cast(values, out.dtype)
        return reference.block(values, new.owners, new.padded, new.physical)

    key = old, new, Layout.of(x)
    return _call([x], out, new.physical, Layout.of(out).type, _plan_reorder, key, compute, *options)


def _plan_zero_pad(level: Level, threads: int, form: Format, out: Layout) -> Plan:
    sides = dimensions([plain(0)] * len(form.shape), form, out.strides)
    chosen = zero_padding(sides, out.type, machine().target(level), threads)
    return plan_transfer(chosen, f"the padding of {_sizes(form.shape)} in {_sizes(form.padded)}")


def zero_pad(form: Format, data: Array, *options: object) -> Call:
    def compute() -> Array:
        values = reference.unblock(data, form.owners, form.padded, form.shape)
        return reference.block(values, form.owners, form.padded, form.physical)

    call = _call(
        [data], data, form.physical, Layout.of(data).type, _plan_zero_pad, (form,), compute, *options
    )
    call.first_elementwise = 0  # it works in place
    return call


def _widths(pad_width: object, rank: int) -> tuple[tuple[int, int], ...]:
    try:
        widths = np.broadcast_to(np.asarray(pad_width), (rank or 1, 2))[:rank]
    except ValueError:
        raise ValueError(
            f"pad_width must be an integer, a (before, after) pair, or a pair for each of {rank} axes, "
            f"not {pad_width!r}"
        ) from None
    if widths.size and (widths.dtype.kind not in "iu" or widths.min() < 0):
        raise ValueError(f"pad_width must hold integers from 0 up, not {pad_width!r}")
    return tuple((int(before), int(after)) for before, after in widths)


def _plan_pad(
    level: Level, threads: int, widths: tuple[tuple[int, int], ...], x: Layout, out: Layout
) -> Plan:
    sides = [
        Dimension(length, plain(old), plain(new), *pair)
        for length, old, new, pair in zip(x.shape, x.strides, out.strides, widths, strict=True)
    ]
    return _plan_copy(level, threads, "pad", sides, x, out)


def pad(x: Array, pad_width: object, out: object, *options: object) -> Call:
    widths, layout = _widths(pad_width, x.ndim), Layout.of(x)
    shape = tuple(length + sum(pair) for length, pair in zip(x.shape, widths, strict=True))

    def compute() -> Array:
        return reference.embed(x, [before for before, _ in widths], shape)

    return _call([x], out, shape, layout.type, _plan_pad, (widths, layout), compute, *options)
