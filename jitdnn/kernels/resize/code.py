"""out = the sum over each axis's taps of their weights' product * x.

    for each output of the outer axes
      find the rows of x that it blends, and the weight of each
      dense run (channels)                      picked run (pixels)
        for each vector of the run                for each step of the table
          blend the rows                            blend a window of the rows
                                                    for each tap: permute the window, and weigh it

A step of a picked run has as many outputs as find their inputs within one register: a whole register's
worth when enlarging. So nothing is gathered, and nothing passes through memory between the axes.

The tables follow the code. The task has the start and the stop of each loop, and of a picked
run's steps. The rows' pointers and weights are in registers as far as those last, and then on the stack.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ...isa import convert
from ...isa.access import broadcast
from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.operands import Gpr, Mem, Vec
from ...isa.program import Program
from ...isa.types import Type
from ...isa.vector import Vectors
from ..expr.emit import emit
from ..expr.node import Expr, apply, fma, read
from ..nest import Nest

WORD = 8
_UNROLL = 4
_RUN_REGISTERS = 7  # general ones
_WORKING_REGISTERS = 7  # vectors


class Loop(NamedTuple):
    """An outer axis. One that is resized has a table, of each output's taps' offsets and then weights."""

    x_stride: int
    out_stride: int
    taps: int = 1
    is_weighted: bool = False
    table: bytes = b""


class DenseRun(NamedTuple):
    length: int
    x_stride: int
    out_stride: int


class PickedRun(NamedTuple):
    """A step's words are the offsets of its outputs, of its pattern, and of each window in a row.

    A pattern is a register of lane numbers for each tap, and then one of weights for each.
    """

    outputs: int  # of a step
    out_stride: int
    width: int  # of a window, in elements
    windows: int  # one for all the taps, or one for each
    taps: int
    is_weighted: bool
    steps: bytes
    patterns: bytes


class ResizeKernel(NamedTuple):
    level: Level
    x: Type
    lanes: Type
    out: Type
    loops: tuple[Loop, ...]
    run: DenseRun | PickedRun

    def generate(self) -> Program:
        return _Writer(self).write()


def permutes_bytes(level: Level, lanes: Type) -> bool:
    """Whether it takes vpshufb, which reaches only 16 bytes."""
    return lanes.size < (2 if level.evex else 4)


class _Row(NamedTuple):
    pointer: Gpr | Mem
    weight: Vec | Mem | None


def _weighted_sum(terms: Sequence[tuple[Expr, Expr | None]]) -> Expr:
    (total, weight), *others = terms
    total = total * weight if weight else total
    for term, weight in others:
        assert weight
        total = fma(term, weight, total)
    return total


class _Writer:
    def __init__(self, spec: ResizeKernel) -> None:
        kind = "pixels" if isinstance(spec.run, PickedRun) else "channels"
        self.spec, self.asm = spec, Assembler(spec.level, f"resize_{kind}_{spec.lanes}_{spec.level.name}")
        self.vec, self.nest = Vectors(self.asm, spec.lanes), Nest(self.asm, 2, 0)
        self.asm.release(self.nest.scratch)

    def write(self) -> Program:
        with self.nest.axes() as (x, out):
            self._loops(0, [_Row(x, None)], out)
        return self.asm.finish()

    def _loops(self, depth: int, rows: Sequence[_Row], out: Gpr | Mem) -> None:
        asm, run = self.asm, self.spec.run
        if depth == len(self.spec.loops):
            self._dense(run, rows, out) if isinstance(run, DenseRun) else self._picked(run, rows, out)
            return
        loop, is_last = self.spec.loops[depth], depth + 1 == len(self.spec.loops)

        def pointer(origin: Gpr | Mem, distance: Gpr | Mem) -> Gpr | Mem:
            place = (asm.gpr if is_last and asm.free_gprs() > _RUN_REGISTERS - 2 else asm.slot)(origin)
            asm.advance(place, distance)
            return place

        def times(stride: int) -> Gpr:
            asm.copy(distance, stride)
            asm.imul(distance, index)
            return distance

        with asm.scope():
            index = (asm.gpr if is_last else asm.slot)(self.nest.word(2 * depth))
            with asm.while_(index, "l", self.nest.word(2 * depth + 1)):
                distance, entry = asm.gpr(), asm.gpr()
                inner_out = pointer(out, times(loop.out_stride))
                if loop.table:
                    asm.lea(entry, asm.constant(loop.table))
                    asm.add(entry, times(WORD * loop.taps * (1 + loop.is_weighted)))
                    weigh = partial(self._weight, loop, depth, entry)
                    inner = [
                        _Row(pointer(row.pointer, entry + WORD * tap), weigh(tap, row.weight))
                        for row in rows
                        for tap in range(loop.taps)
                    ]
                else:
                    times(loop.x_stride)
                    inner = [_Row(pointer(row.pointer, distance), row.weight) for row in rows]
                asm.release(distance, entry)
                self._loops(depth + 1, inner, inner_out)
                asm.add(index, 1)

    def _weight(
        self, loop: Loop, depth: int, entry: Gpr, tap: int, outer: Vec | Mem | None
    ) -> Vec | Mem | None:
        asm, vec = self.asm, self.vec
        if not loop.is_weighted:
            return outer
        broadcast(asm, weight := vec.new(), entry + WORD * (loop.taps + tap), vec.type.size)
        if outer:
            vec.mul(weight, weight, outer)
        is_final = not any(inner.is_weighted for inner in self.spec.loops[depth + 1 :])
        if is_final and asm.free_vectors() >= _WORKING_REGISTERS:
            return weight
        asm.vmovups(slot := asm.slot(size=vec.bytes), weight)
        asm.release(weight)
        return slot

    # Runs

    def _address(self, pointer: Gpr | Mem, offset: Gpr | None, spare: Gpr) -> Mem:
        if isinstance(pointer, Mem):
            self.asm.mov(spare, pointer)
            pointer = spare
        return pointer + (offset or 0)

    def _blend(self, rows: Sequence[_Row], window: int) -> Expr:
        lanes = self.vec.type
        return _weighted_sum(
            [
                (
                    read(("row", number, window), lanes),
                    read(("weight", number), lanes) if row.weight else None,
                )
                for number, row in enumerate(rows)
            ]
        )

    def _emit(
        self, result: Expr, rows: Sequence[_Row], load: Callable[..., Vec | Mem], store: Callable[[Vec], None]
    ) -> None:
        """`load` takes the key of any read but a row's weight."""
        weights = {read(("weight", number), self.vec.type): row.weight for number, row in enumerate(rows)}
        lent = {node: weight for node, weight in weights.items() if isinstance(weight, Vec)}
        emit(self.asm, [(result, store)], lambda node: weights.get(node) or load(*node.value), lent=lent)

    def _dense(self, run: DenseRun, rows: Sequence[_Row], out: Gpr | Mem) -> None:
        asm, vec, spec, spare = self.asm, self.vec, self.spec, self.asm.gpr()
        rounds, rest = divmod(run.length, _UNROLL * vec.lanes)
        x_offset, out_offset = (asm.gpr(0), asm.gpr(0)) if rounds > 1 else (None, None)

        def step(first: int, count: int) -> None:
            def load(_: str, number: int, __: int) -> Vec | Mem:
                source = self._address(rows[number].pointer, x_offset, spare) + first * run.x_stride
                return convert.operand(vec, source, spec.x, count, run.x_stride)

            def store(value: Vec) -> None:
                target = self._address(out, out_offset, spare) + first * run.out_stride
                convert.store(vec, target, value, spec.out, count, run.out_stride)

            self._emit(self._blend(rows, 0), rows, load, store)

        def cover(length: int) -> None:
            for first in range(0, length, vec.lanes):
                step(first, min(vec.lanes, length - first))

        if x_offset and out_offset:
            with asm.loop(rounds):
                cover(_UNROLL * vec.lanes)
                asm.advance(x_offset, _UNROLL * vec.lanes * run.x_stride)
                asm.advance(out_offset, _UNROLL * vec.lanes * run.out_stride)
        cover(rest if rounds > 1 else run.length)

    def _picked(self, run: PickedRun, rows: Sequence[_Row], out: Gpr | Mem) -> None:
        asm, vec, spec, step_bytes = self.asm, self.vec, self.spec, WORD * (2 + run.windows)
        step, end, pattern, offset, spare = (asm.gpr() for _ in range(5))
        asm.lea(spare, asm.constant(run.steps))
        for bound, register in enumerate((step, end)):
            asm.imul(register, self.nest.word(2 * len(spec.loops) + bound), step_bytes)
            asm.add(register, spare)
        current = None  # the window whose offset is in the register

        def load(kind: str, number: int, window: int = 0) -> Vec | Mem:
            nonlocal current
            if kind == "pattern":
                return pattern + number * vec.bytes
            if window != current:
                asm.mov(offset, step + WORD * (2 + (current := window)))
            source = self._address(rows[number].pointer, offset, spare)
            return convert.operand(vec, source, spec.x, run.width, spec.x.size)

        def store(value: Vec) -> None:
            asm.mov(offset, step + 0)
            convert.store(
                vec, self._address(out, offset, spare), value, spec.out, run.outputs, run.out_stride
            )

        def tap(number: int) -> tuple[Expr, Expr | None]:
            order, weights = (read(("pattern", each), vec.type) for each in (number, run.taps + number))
            window = self._blend(rows, number % run.windows)
            if permutes_bytes(spec.level, vec.type):
                return apply("permute_bytes", window, order), None
            return apply("permute", order, window), weights if run.is_weighted else None

        with asm.while_(step, "b", end):
            asm.comment(f"{run.outputs} outputs")
            asm.lea(pattern, asm.constant(run.patterns))
            asm.add(pattern, step + WORD)
            self._emit(_weighted_sum(list(map(tap, range(run.taps)))), rows, load, store)
            asm.add(step, step_bytes)
