"""Functions of whole rows: each row is read a few times, while it is in the cache, and written once.

    softmax      e = exp(x - max(x));  out = e / sum(e)
    layer_norm   d = x - mean(x);      out = d / sqrt(mean(d * d) + eps) * weight + bias

If a row is dense, vectors lie along it, and its partial results are folded across the lanes. If not, they
lie across rows: each lane has a row of its own. The buffers are x, any weight and bias, and the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from ..isa import convert
from ..isa.assembler import Assembler
from ..isa.levels import Level
from ..isa.operands import Gpr, Mem, Vec
from ..isa.program import Program
from ..isa.shuffle import across_lanes
from ..isa.types import Type, float_lanes
from ..isa.vector import EXPONENT_BIAS, FRACTION_BITS, Vectors
from . import exponentials
from .nest import Axis, Cursors, Nest, each_width, fork, merge_axes, repeat, step, task_record
from .partition import Box, partition
from .target import Target, ceil_div

_CHAINS = 4  # of partial results, to hide the latency of an addition
_MOST_PLAIN_TERMS = 256  # in a lane; a longer sum carries its rounding errors along, as in Kahan's method
_VECTOR_CYCLES, _ROW_CYCLES = 10, 40


@dataclass(frozen=True)
class Softmax:
    name = "softmax"


@dataclass(frozen=True)
class LayerNorm:
    name = "layer_norm"

    eps: float
    steps: tuple[str, ...]  # "mul" for a weight, then "add" for a bias


@dataclass(frozen=True)
class Schedule:
    level: Level
    function: Softmax | LayerNorm
    types: tuple[Type, ...]
    row: tuple[Axis, ...]
    across: Axis | None  # the axis of the lanes, unless that is the row's last
    rank: int
    room: int  # bytes of scratch that stay in the cache

    @property
    def lane_type(self) -> Type:
        return float_lanes(self.types[0])

    @property
    def lanes(self) -> int:
        return self.level.vector_bytes // self.lane_type.size

    @property
    def length(self) -> int:
        return math.prod(axis.length for axis in self.row)

    @property
    def vectors(self) -> int:
        """In one pass."""
        last = self.row[-1].length
        return self.length if self.across else self.length // last * ceil_div(last, self.lanes)


def schedule(
    function: Softmax | LayerNorm,
    types: tuple[Type, ...],
    row: Sequence[Axis],
    outer: Sequence[Axis],
    target: Target,
    threads: int,
) -> tuple[Schedule, list[list[list[int]]], float]:
    """The kernel, each thread's tasks, and their cycles. A task's own word is its rows across the lanes."""

    def in_order(axes: Sequence[Axis]) -> list[Axis]:
        return merge_axes(sorted(axes, key=lambda axis: -abs(axis.strides[0])))

    row, outer, across = in_order(row) or [Axis(1, tuple(each.size for each in types))], in_order(outer), None
    if outer and outer[-1].strides[0] == types[0].size != row[-1].strides[0]:
        across = outer.pop()
    plan = Schedule(target.level, function, types, tuple(row), across, len(outer), target.l2 // 4)
    lanes, cycles = across or Axis(1, (0,) * len(types)), plan.vectors * _VECTOR_CYCLES + _ROW_CYCLES

    def task(box: Box) -> list[int]:
        first, last = box[-1].start * plan.lanes, min(box[-1].stop * plan.lanes, lanes.length)
        return task_record([first * stride for stride in lanes.strides], outer, box[:-1], last - first)

    sides = [*(axis.length for axis in outer), ceil_div(lanes.length, plan.lanes)]
    shares = partition(sides, threads, lambda box: math.prod(box) * cycles)
    return plan, [list(map(task, share)) for share in shares], math.prod(sides) * cycles


def generate(plan: Schedule) -> Program:
    asm = Assembler(plan.level, f"{plan.function.name}_{plan.level.name}_{plan.types[0].name}")
    vec, nest = Vectors(asm, plan.lane_type), Nest(asm, len(plan.types), plan.rank)

    def compute(at: Cursors, rows: int) -> None:
        with asm.scope():
            row = _Row(vec, plan, at, rows)
            if isinstance(plan.function, LayerNorm):
                _layer_norm(row, plan.function)
            else:
                _softmax(row, nest.scratch if plan.vectors * vec.bytes <= plan.room else None)

    with nest.axes() as at:
        if not plan.across:
            compute(at, 1)
        else:
            strides = [vec.lanes * stride for stride in plan.across.strides]
            inner = fork(asm, at, strides)

            def vector_of_rows(rows: int) -> None:
                compute(inner, rows)
                step(asm, inner, strides)

            each_width(asm, nest.word(0), vec.lanes, plan.across.length, vector_of_rows)
    return asm.finish()


@dataclass(frozen=True)
class _Spot:
    """One vector of a pass."""

    row: _Row
    places: Sequence[Mem]  # in each buffer
    count: int
    chain: int

    def _access(self, buffer: int) -> tuple[Type, int, int]:
        plan = self.row.plan
        return plan.types[buffer], self.count, (plan.across or plan.row[-1]).strides[buffer]

    def load(self, buffer: int = 0) -> Vec:
        convert.load(self.row.vec, value := self.row.vec.new(), self.places[buffer], *self._access(buffer))
        return value

    def store(self, value: Vec) -> None:
        convert.store(self.row.vec, self.places[-1], value, *self._access(-1))

    def beyond_the_row(self, value: Vec, filler: float) -> None:
        vec = self.row.vec
        if self.count < vec.lanes and not self.row.plan.across:
            size = vec.type.size
            inside = vec.asm.constant((b"\xff" * self.count * size).ljust(vec.bytes, b"\0"))
            with vec.asm.scope():
                outside = vec.new(inside)
                vec.bitwise("andn", outside, outside, vec.constant(filler))
                vec.bitwise("and", value, value, inside)
                vec.bitwise("or", value, value, outside)


@dataclass(frozen=True)
class _Row:
    vec: Vectors
    plan: Schedule
    at: Cursors
    rows: int  # side by side in the lanes

    def each(self, emit: Callable[[_Spot], None]) -> None:
        """One pass."""
        asm, (*outer, last) = self.vec.asm, self.plan.row
        size, count = (1, self.rows) if self.plan.across else (self.vec.lanes, self.vec.lanes)
        with asm.scope(), ExitStack() as loops:
            at = self.at
            for axis in outer:
                at = loops.enter_context(repeat(asm, at, axis.length, axis.strides))
            pointers = list(zip(map(asm.gpr, at), last.strides, strict=True))

            def several(length: int) -> None:
                for chain, first in enumerate(range(0, length, size)):
                    places = [pointer + first * stride for pointer, stride in pointers]
                    with asm.scope():
                        emit(_Spot(self, places, count if first + size <= length else length - first, chain))

            whole, rest = divmod(last.length, _CHAINS * size)
            if whole:
                with asm.loop(whole):
                    several(_CHAINS * size)
                    for pointer, stride in pointers:
                        asm.advance(pointer, _CHAINS * size * stride)
            several(rest)

    def reduce(self, name: str, term: Callable[[_Spot], Vec]) -> Vec:
        """The "max" or the "add" of the row's terms, in every lane that has that row."""
        vec, neutral = self.vec, -math.inf if name == "max" else 0
        total = vec.new(neutral)
        with vec.asm.scope():
            chains = [total, *(vec.new(neutral) for _ in range(min(_CHAINS, self.plan.vectors) - 1))]
            is_long_sum = name == "add" and self.plan.vectors > _MOST_PLAIN_TERMS
            errors = [vec.new(0) for _ in chains if is_long_sum]

            def accumulate(spot: _Spot) -> None:
                spot.beyond_the_row(value := term(spot), neutral)
                if errors:
                    _add_with_carry(vec, chains[spot.chain], errors[spot.chain], value)
                else:
                    vec.binary(name, chains[spot.chain], chains[spot.chain], value)

            self.each(accumulate)
            for chain in chains[1:]:
                vec.binary(name, total, total, chain)
        if not self.plan.across:
            across_lanes(vec, name, total)
        return total


def _add_with_carry(vec: Vectors, total: Vec, error: Vec, value: Vec) -> None:
    """`error` is how much too large `total` is."""
    vec.sub(value, value, error)
    vec.move(error, total)
    vec.add(total, total, value)
    vec.sub(error, total, error)
    vec.sub(error, error, value)


def _softmax(row: _Row, scratch: Gpr | None) -> None:
    """The exponentials wait in scratch, or are computed twice if the row is too long for that."""
    vec, asm = row.vec, row.vec.asm
    asm.comment("the largest value")
    largest, kept = row.reduce("max", _Spot.load), scratch and asm.gpr(scratch)

    def exponential(spot: _Spot) -> Vec:
        vec.sub(value := spot.load(), value, largest)
        spot.beyond_the_row(value, 0)
        with asm.scope():
            exponentials.exp(vec, value)
        if kept:
            asm.vmovups(kept + 0, value)
            asm.add(kept, vec.bytes)
        return value

    def finish(spot: _Spot) -> None:
        value = vec.new(kept + 0) if kept else exponential(spot)
        if kept:
            asm.add(kept, vec.bytes)
        vec.mul(value, value, factor)
        spot.store(value)

    asm.comment("the sum of the exponentials")
    factor = row.reduce("add", exponential)
    vec.div(factor, vec.new(1), factor)
    asm.comment("divide by it")
    if kept and scratch:
        asm.mov(kept, scratch)
    row.each(finish)


def _layer_norm(row: _Row, function: LayerNorm) -> None:
    """Works on (x - x[0]) * scale, so that no square overflows and a large mean costs no precision."""
    vec, asm, length = row.vec, row.vec.asm, row.plan.length
    fraction, bias = FRACTION_BITS[vec.type], EXPONENT_BIAS[vec.type]

    def magnitude(spot: _Spot) -> Vec:
        vec.magnitude(value := spot.load(), value)
        return value

    def shifted(spot: _Spot) -> Vec:
        vec.binary("fmsub213", value := spot.load(), scale, first)
        return value

    def deviation(spot: _Spot) -> Vec:
        vec.sub(value := shifted(spot), value, mean)
        return value

    def square(spot: _Spot) -> Vec:
        vec.mul(value := deviation(spot), value, value)
        return value

    def finish(spot: _Spot) -> None:
        vec.mul(value := deviation(spot), value, factor)
        for buffer, name in enumerate(function.steps, 1):
            vec.binary(name, value, value, spot.load(buffer))
        spot.store(value)

    asm.comment("a power of two that brings the row below 4")
    scale = row.reduce("max", magnitude)
    vec.max(scale, scale, 1)
    vec.min(scale, scale, 2.0 ** (bias - 1))
    vec.bitwise("and", scale, scale, vec.bits(2 * bias + 1 << fraction))
    with asm.scope():
        vec.div(scale, vec.new(1), scale)
    first = vec.new()
    with asm.scope():
        stride = row.plan.across.strides[0] if row.plan.across else 0
        convert.load(vec, first, asm.gpr(row.at[0]) + 0, row.plan.types[0], row.rows, stride)
    vec.mul(first, first, scale)
    asm.comment("the mean")
    mean = row.reduce("add", shifted)
    vec.div(mean, mean, length)
    asm.comment("the variance")
    factor = row.reduce("add", square)
    with asm.scope():
        vec.mul(eps := vec.new(function.eps), eps, scale)
        vec.mul(eps, eps, scale)
        vec.max(eps, eps, min(function.eps, 2.0 ** (1 - bias)))  # a constant row must not give 0 / 0
        vec.div(factor, factor, length)
        vec.add(factor, factor, eps)
        vec.emit("sqrt", factor, factor)
        vec.div(factor, vec.new(1), factor)
    asm.comment("normalise")
    row.each(finish)
