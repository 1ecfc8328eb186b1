"""results = expressions(operands), for each row of the task.

    along a row                                across rows
    for each row                               for each step of rows, one to a lane
      for each pass                              for each pass
        for each step of the row                   for each element of those rows
        fold the lanes of each total

A function with no reduction is one pass along rows. The steps at the end of an axis are short: their loads
and stores are masked, and nothing else differs, so a value's result does not depend on where it is.

Registers: an index, a limit, a spare, and the first few buffers' pointers; the others are on the stack.
Totals are in vector registers, and the expressions have the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from ...isa import convert
from ...isa.access import Count, broadcast, store_elements
from ...isa.assembler import Assembler
from ...isa.operands import Gpr, Mem, Number, Variable, Vec
from ...isa.program import Program
from ...isa.types import F64, SIGNED
from ...isa.vector import Vectors
from ..expr.emit import Sink, emit
from ..expr.legalise import operations
from ..expr.node import Expr, apply, fma, read, select, walk
from ..nest import Cursors, Nest, own_word, repeat, step
from ..summation import add_compensated
from ..target import CACHE_LINE
from .formula import Access, Formula, FusedTask
from .passes import KEPT, MOST_REDUCTIONS, SAVED, Pass, split

_POINTER_REGISTERS = 5
_UNROLL, _MOST_UNROLLED_OPERATIONS = 4, 8  # a light step needs others beside it to hide its latency
_PLAIN_STEPS = 64  # of a long sum, between two compensated additions
_ALIGN_FROM_STEPS = 16  # in a shorter row, the extra step costs more than stores that cross cache lines
_PREFETCH_BYTES = 4096
_LEAST_STREAMED_BYTES = 16


class FusedKernel(NamedTuple):
    """No length or stride is compiled in."""

    formula: Formula
    accesses: tuple[Access, ...]
    is_fixed: tuple[bool, ...]  # for each buffer, whether a row has just one element of it
    rank: int  # of the axes that lead from row to row
    row_rank: int  # of a row's own axes, less that of the lanes
    is_across: bool  # each lane has a row of its own; otherwise the lanes lie along one row
    keeps: bool  # a row is short enough for its costly values to wait in scratch between passes
    compensates: bool  # a row is so long that its sums would drift

    @property
    def can_stream(self) -> bool:
        formula = self.formula
        is_wide = formula.step * formula.types[-1].size >= _LEAST_STREAMED_BYTES
        is_plain = not formula.reductions and len(formula.results) == 1
        return is_plain and is_wide and {*self.accesses} <= {Access.DENSE, Access.REPEATED}

    def generate(self) -> Program:
        return _Loop(self).write()


class _Step(NamedTuple):
    """One register's worth of elements, some steps past the index."""

    ahead: int
    elements: int | Count
    streams: bool = False


def _combine(op: str, total: Expr, term: Expr) -> Expr:
    is_product = op == "add" and term.op == "mul" and not term.type.integer
    return fma(term.operands[0], term.operands[1], total) if is_product else apply(op, total, term)


def _neutral(op: str) -> float:
    return {"add": 0, "mul": 1}.get(op, -math.inf if op.startswith("max") else math.inf)


class _Loop:
    def __init__(self, spec: FusedKernel) -> None:
        self.spec, self.formula = spec, (formula := spec.formula)
        self.types, self.lanes = formula.types, formula.step
        names = (
            dict.fromkeys(self.types)
            if len({*self.types}) == 1
            else (*self.types[:3], self.types[-1])[-len(self.types) :]
        )
        self.asm = asm = Assembler(
            formula.level, "_".join([formula.name, *map(str, names), formula.level.name])
        )
        self.bytes, self.nest = formula.level.vector_bytes, Nest(asm, len(self.types), spec.rank)
        self.plan = split(formula.results, spec.is_fixed, spec.keeps)
        self.index, self.limit, self.spare = asm.gpr(), asm.gpr(), asm.gpr()
        self.kept = asm.gpr() if self.plan.kept else self.spare
        self.pointers: dict[int, Gpr | Mem] = {}
        self.saved = asm.slot(size=self.plan.saved * _UNROLL * self.bytes)

    def write(self) -> Program:
        asm, spec = self.asm, self.spec
        with self.nest.axes() as at:
            if spec.is_across:
                unroll = self._unroll([root for each in self.plan.passes for root in each.roots])
                self._cover(unroll, partial(self._rows, at))
            else:
                self._rows(at, [_Step(0, 1)])
        if spec.can_stream:
            with asm.when(self.nest.word(FusedTask.STREAMS), "ne", 0):
                asm.sfence()
        return asm.finish()

    def _unroll(self, roots: Sequence[Expr]) -> int:
        most_totals = max((len(each.reductions) for each in self.plan.passes), default=0)
        is_light = operations(roots, self.formula.level) <= _MOST_UNROLLED_OPERATIONS
        is_gathered = Access.STRIDED in self.spec.accesses
        return _UNROLL if is_light and 0 < _UNROLL * most_totals <= MOST_REDUCTIONS and not is_gathered else 1

    # Rows and passes

    def _rows(self, at: Cursors, rows: Sequence[_Step]) -> None:
        """One row, or the rows of those steps."""
        for each in self.plan.passes:
            self.pointers = dict(enumerate(at))
            for row in rows:
                self._emit([(value, partial(self._put, place, row)) for value, place in each.saves], row)
            with self.asm.scope():
                self._pass(each, at, rows)
        self.pointers = dict(enumerate(at))
        for row in rows:
            self._emit(
                [(value, partial(self._store, buffer, row)) for value, buffer in self.plan.finals], row
            )

    def _pass(self, current: Pass, at: Cursors, rows: Sequence[_Step]) -> None:
        asm, spec = self.asm, self.spec
        asm.comment(
            "a pass: "
            + ", ".join([*(each.op for each in current.reductions), *["store"] * len(current.stores)])
        )
        unroll = len(rows) if spec.is_across else self._unroll(current.roots)
        totals = [
            [Vectors(asm, term.type).new(_neutral(op)) for op, term, _ in current.reductions]
            for _ in range(unroll)
        ]
        sums = _LongSums(asm, current, totals if spec.compensates else [])
        if self.plan.kept:
            asm.mov(self.kept, self.nest.scratch)

        def several(steps: Sequence[_Step]) -> None:
            for each in steps:
                self._step(current, each, totals[each.ahead])
            sums.after_step()

        reads = [
            node.value for node in walk(current.roots) if node.op == "read" and isinstance(node.value, int)
        ]
        with self._each_run(at, [*(buffer for _, buffer in current.stores), *reads]):
            several(rows) if spec.is_across else self._cover(unroll, several)
        sums.finish()
        for number, (op, term, place) in enumerate(current.reductions):
            chains = {read(("total", chain), term.type): own[number] for chain, own in enumerate(totals)}
            results = list(chains) if spec.is_across else [self._folded(op, list(chains))]
            sinks = [partial(self._put, place, row) for row in rows]
            emit(asm, list(zip(results, sinks, strict=True)), partial(self._load, rows[0]), chains)

    def _folded(self, op: str, chains: list[Expr]) -> Expr:
        """The total of all their lanes, in every lane."""
        while len(chains) > 1:
            chains = [apply(op, *pair) for pair in zip(chains[::2], chains[1::2], strict=True)]
        total = chains[0]
        for bit in reversed(range(self.lanes.bit_length() - 1)):
            total = apply(op, total, apply("swap", total, value=total.type.size << bit))
        return total

    @contextmanager
    def _each_run(self, at: Cursors, buffers: Sequence[int]) -> Iterator[None]:
        """Runs the block at each point of the row's other axes, with `pointers` at those buffers."""
        asm, buffers, width = self.asm, list(dict.fromkeys(buffers)), len(self.types) + 1
        firsts = [FusedTask.STRIDES + len(self.types) + axis * width for axis in range(self.spec.row_rank)]
        axes = [
            (self.nest.word(first), [self.nest.word(first + 1 + each) for each in buffers])
            for first in firsts
        ]
        with asm.scope(), ExitStack() as loops:
            at = tuple(at[buffer] for buffer in buffers)
            for length, strides in axes[:-1]:
                at = loops.enter_context(repeat(asm, at, length, strides))
            pointers = [
                (asm.gpr if place < _POINTER_REGISTERS else asm.slot)(cursor)
                for place, cursor in enumerate(at)
            ]
            self.pointers = dict(zip(buffers, pointers, strict=True))
            with asm.loop(axes[-1][0] if axes else 1, inner=self.spec.is_across):
                yield
                if axes:
                    step(asm, pointers, axes[-1][1])

    # Steps

    def _cover(self, unroll: int, several: Callable[[Sequence[_Step]], None]) -> None:
        """Walks the index along the lanes' axis. A long result first takes a short step to its alignment."""
        asm, length, lanes = self.asm, self.nest.word(FusedTask.LENGTH), self.lanes
        whole, short = asm.label("whole"), asm.label("short")
        asm.mov(self.index, 0)
        if not self.formula.reductions and self.spec.accesses[-1] is Access.DENSE:
            asm.jump_if(length, "l", _ALIGN_FROM_STEPS * lanes, whole)
            asm.mov(self.limit, 0)
            asm.sub(self.limit, self.pointers[len(self.types) - 1])
            asm.and_(self.limit, lanes * self.types[-1].size - 1)
            asm.shr(self.limit, self.types[-1].size.bit_length() - 1)
            asm.jump_if(self.limit, "ne", 0, short)
        asm.jump(whole)
        asm.place(short)
        with asm.scope():
            asm.comment("a short step")
            count = Count(asm, self.limit, lanes)
            several([_Step(0, count)])
            asm.add(self.index, count.value)
        asm.place(whole)
        for steps in dict.fromkeys([unroll, 1]):
            asm.mov(self.limit, length)
            asm.sub(self.limit, steps * lanes)
            if self.spec.can_stream:
                self._stream(several)
            with asm.while_(self.index, "le", self.limit):
                asm.comment(f"{steps * lanes} elements")
                several([_Step(ahead, lanes) for ahead in range(steps)])
                asm.add(self.index, steps * lanes)
        asm.mov(self.limit, length)
        asm.sub(self.limit, self.index)
        asm.jump(short, "nz")

    def _stream(self, several: Callable[[Sequence[_Step]], None]) -> None:
        asm, out, whole = self.asm, len(self.types) - 1, _Step(0, self.lanes, streams=True)
        with asm.when(self.nest.word(FusedTask.STREAMS), "ne", 0):
            asm.lea(self.spare, self._address(out, whole))
            asm.and_(
                self.spare, self.lanes * self.types[out].size - 1
            )  # not 0 if the elements are misaligned
            with asm.when(self.spare, "e", 0), asm.while_(self.index, "le", self.limit):
                asm.comment(f"{self.lanes} elements, stored past the caches")
                for buffer in self.pointers.keys() - {out}:
                    for line in range(0, self.lanes * self.types[buffer].size, CACHE_LINE):
                        asm.prefetcht0(self._address(buffer, whole) + (_PREFETCH_BYTES + line))
                several([whole])
                asm.add(self.index, self.lanes)

    def _step(self, current: Pass, at: _Step, totals: Sequence[Vec]) -> None:
        results: list[tuple[Expr, Sink]] = []
        given = {
            read(("total", number), each.term.type): totals[number]
            for number, each in enumerate(current.reductions)
        }
        for (op, term, _), (total, register) in zip(current.reductions, given.items(), strict=True):
            updated, index = _combine(op, total, term), SIGNED[term.type.size]
            if isinstance(at.elements, Count) and not self.spec.is_across:
                updated = select(read("count", index) > read("lane", index), updated, total)
            results.append((updated, register))
        results += [(value, partial(self._put, place, at)) for value, place in current.keeps]
        results += [(value, partial(self._store, buffer, at)) for value, buffer in current.stores]
        emit(self.asm, results, partial(self._load, at), given)
        self.asm.advance(self.kept, self.plan.kept * self.bytes)

    def _emit(self, results: Sequence[tuple[Expr, Sink]], at: _Step) -> None:
        emit(self.asm, results, partial(self._load, at))

    # Operands

    def _stride(self, buffer: int) -> Number:
        if (access := self.spec.accesses[buffer]) is Access.STRIDED:
            return own_word(len(self.types), self.spec.rank, FusedTask.STRIDES + buffer)
        return self.types[buffer].size * {Access.REPEATED: 0, Access.DENSE: 1, Access.EVERY_SECOND: 2}[access]

    def _address(self, buffer: int, at: _Step) -> Mem:
        """It holds until the next one is asked for."""
        asm, pointer, stride, ahead = (
            self.asm,
            self.pointers[buffer],
            self._stride(buffer),
            at.ahead * self.lanes,
        )
        if isinstance(stride, Variable):
            asm.lea(self.spare, self.index + ahead)
            asm.imul(self.spare, stride.word)
            asm.add(self.spare, pointer)
            return self.spare + 0
        if isinstance(pointer, Mem):
            asm.mov(self.spare, pointer)
            pointer = self.spare
        return pointer + self.index * stride + ahead * stride if stride else pointer + 0

    def _place(self, node: Expr, at: _Step) -> Mem:
        kind, number = node.value
        if kind == KEPT:
            return self.kept + int(number) * self.bytes
        assert kind == SAVED
        return self.saved + (int(number) * _UNROLL + at.ahead * self.spec.is_across) * self.bytes

    def _load(self, at: _Step, node: Expr) -> Vec | Mem:
        asm, vec, key = self.asm, Vectors(self.asm, node.type), node.value
        if isinstance(key, tuple):
            return self._place(node, at)
        if key == "lane":
            return asm.constant(
                b"".join(lane.to_bytes(node.type.size, "little") for lane in range(vec.lanes))
            )
        if isinstance(key, int) and self.spec.accesses[key] is not Access.EVERY_SECOND:
            return convert.operand(
                vec, self._address(key, at), self.types[key], at.elements, self._stride(key)
            )
        value = vec.new()
        if node.op == "length":
            low = vec.new(0).sized(16)
            asm.emit(
                "vcvtsi2sd" if node.type is F64 else "vcvtsi2ss",
                low,
                low,
                self.nest.word(FusedTask.ROW_LENGTH),
            )
            broadcast(asm, value, low, node.type.size)
            asm.release(low)
        elif key == "count":
            assert isinstance(at.elements, Count)
            broadcast(asm, value, at.elements.value, node.type.size)
        elif isinstance(at.elements, Count):
            convert.load(vec, value, self._address(key, at), self.types[key], at.elements, self._stride(key))
        else:
            stored = self.types[key]
            convert.load_every_second(asm, value, self._address(key, at), stored.size, at.elements)
            convert.widen(vec, value, value.sized(vec.lanes * stored.size), stored)
        return value

    def _put(self, node: Expr, at: _Step, value: Vec) -> None:
        self.asm.vmovups(self._place(node, at), value)

    def _store(self, buffer: int, at: _Step, value: Vec) -> None:
        target, size = self._address(buffer, at), self.types[buffer].size
        if at.streams:
            self.asm.vmovntps(target, value.sized(self.lanes * size))
        else:
            store_elements(self.asm, target, value, size, at.elements, self._stride(buffer))


class _LongSums:
    """Moves a pass's sums to the stack every so many steps, before they can drift."""

    def __init__(self, asm: Assembler, current: Pass, totals: Sequence[Sequence[Vec]]) -> None:
        self._asm, size = asm, asm.level.vector_bytes
        self._sums = [
            (Vectors(asm, term.type), total, asm.slot(size=size), asm.slot(size=size))
            for own in totals
            for (op, term, _), total in zip(current.reductions, own, strict=True)
            if op == "add" and not term.type.integer
        ]
        for _, zeros, *places in self._sums:
            for place in places:
                asm.vmovups(place, zeros)
        self._left = asm.gpr(_PLAIN_STEPS) if self._sums else None

    def after_step(self) -> None:
        if self._left:
            self._asm.dec(self._left)
            with self._asm.when(self._left, "e", 0):
                self.finish()
                for vec, total, _, _ in self._sums:
                    vec.move(total, 0)
                self._asm.mov(self._left, _PLAIN_STEPS)

    def finish(self) -> None:
        """Leaves each whole sum in its register."""
        for each in self._sums:
            add_compensated(*each)
