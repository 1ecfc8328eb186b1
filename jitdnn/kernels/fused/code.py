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
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from ...isa.access import Count
from ...isa.assembler import Assembler
from ...isa.operands import Vec
from ...isa.program import Program
from ...isa.types import POSITION, SIGNED
from ...isa.vector import Vectors
from ..expr.emit import Sink, emit
from ..expr.legalise import operations
from ..expr.node import Expr, apply, fma, read, select, walk
from ..expr.powers import across_lanes
from ..nest import Cursors, Nest, repeat, step
from ..summation import add_compensated
from .formula import SCALAR, Access, Formula, FusedTask, Shifted
from .operands import UNROLL, Operands, Step
from .passes import MOST_REDUCTIONS, SAVED, Pass, is_buffer, split

_WORKING_REGISTERS = 9  # vectors, that an expression always has
_SPARE_REGISTERS = 2  # for a count; an indirect buffer needs two more
_MOST_UNROLLED_OPERATIONS = 8
_MOST_STREAMED_OPERATIONS = 40  # a longer step waits for its arithmetic, and not for memory
_PLAIN_STEPS = 8  # of a long sum, between two compensated additions
_ALIGN_FROM_STEPS = 16  # in a shorter row, the extra step costs more than stores that cross cache lines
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
    shifted: Shifted
    group: int  # the length of a short axis that shares the lanes. The index then counts such groups
    prefetches: tuple[int, ...]  # the buffers that come from beyond L2

    @property
    def can_stream(self) -> bool:
        formula = self.formula
        is_wide = formula.step * formula.types[-1].size >= _LEAST_STREAMED_BYTES
        is_plain = not (formula.reductions or formula.indirect) and len(formula.results) == 1
        is_plain &= formula.operations <= _MOST_STREAMED_OPERATIONS and POSITION not in formula.types
        return is_plain and is_wide and {*self.accesses} <= {Access.DENSE, Access.REPEATED}

    def generate(self) -> Program:
        return _Loop(self).write()


def _combine(op: str, total: Expr, term: Expr) -> Expr:
    is_product = op == "add" and term.op == "mul" and not term.type.integer
    return fma(term.operands[0], term.operands[1], total) if is_product else apply(op, total, term)


def _permuted(value: Expr, lanes: Sequence[int]) -> Expr:
    parts = value.type.size // 4
    words = b"".join(struct.pack("<i", lane * parts + part) for lane in lanes for part in range(parts))
    return apply("permute", read(words.ljust(64, b"\0"), value.type), value)


def _neutral(op: str) -> float:
    return {"add": 0, "mul": 1}.get(op, -math.inf if op.startswith("max") else math.inf)


class _Loop:
    def __init__(self, spec: FusedKernel) -> None:
        self.spec, self.formula = spec, (formula := spec.formula)
        self.types, self.lanes = formula.types, formula.step // spec.group
        names = (
            dict.fromkeys(self.types)
            if len({*self.types}) == 1
            else (*self.types[:3], self.types[-1])[-len(self.types) :]
        )
        self.asm = asm = Assembler(
            formula.level, "_".join([formula.name, *map(str, names), formula.level.name])
        )
        positions = [buffer for buffer, element in enumerate(self.types) if element is POSITION]
        self.bytes, self.nest = formula.level.vector_bytes, Nest(asm, len(self.types), spec.rank, positions)
        self.plan = split(formula.results, spec.is_fixed, spec.keeps)
        self.lent: dict[Expr, Vec] = {}
        self.index, self.limit = asm.gpr(), asm.gpr()
        self.operands = Operands(asm, self.nest, spec, self.plan, self.index)

    def write(self) -> Program:
        asm, spec = self.asm, self.spec
        with self.nest.axes() as at:
            if spec.is_across:
                unroll = self._unroll([root for each in self.plan.passes for root in each.roots])
                self._cover(unroll, partial(self._rows, at))
            else:
                self._rows(at, [Step(0, 1)])
        if spec.can_stream:
            with asm.when(self.nest.word(FusedTask.STREAMS), "ne", 0):
                asm.sfence()
        return asm.finish()

    def _unroll(self, roots: Sequence[Expr]) -> int:
        most_totals = max((len(each.reductions) for each in self.plan.passes), default=0)
        is_light = operations(roots, self.formula.level) <= _MOST_UNROLLED_OPERATIONS
        is_gathered = Access.STRIDED in self.spec.accesses
        return UNROLL if is_light and 0 < UNROLL * most_totals <= MOST_REDUCTIONS and not is_gathered else 1

    # Rows and passes

    def _rows(self, at: Cursors, rows: Sequence[Step]) -> None:
        """One row, or the rows of those steps."""
        for each in self.plan.passes:
            self.operands.pointers = dict(enumerate(at))
            for row in rows:
                self._emit(
                    [(value, partial(self.operands.put, place, row)) for value, place in each.saves], row
                )
            with self.asm.scope():
                self._pass(each, at, rows)
        self.operands.pointers = dict(enumerate(at))
        for row in rows:
            self._emit(
                [(value, partial(self.operands.store, buffer, row)) for value, buffer in self.plan.finals],
                row,
            )

    def _pass(self, current: Pass, at: Cursors, rows: Sequence[Step]) -> None:
        asm, spec = self.asm, self.spec
        asm.comment(
            "a pass: "
            + ", ".join([*(each.op for each in current.reductions), *["store"] * len(current.stores)])
        )
        unroll = len(rows) if spec.is_across else 1 if current.scans else self._unroll(current.roots)
        totals = [
            [Vectors(asm, term.type).new(_neutral(op)) for op, term, _ in current.reductions]
            for _ in range(unroll)
        ]
        sums = _LongSums(asm, current, totals if spec.compensates else [], spec.is_across)
        if self.plan.kept:
            asm.mov(self.operands.kept, self.nest.scratch)

        def several(steps: Sequence[Step]) -> None:
            for each in steps:
                self._step(current, each, totals[each.ahead])
            sums.after_step()

        buffers = [len(self.types) - 1] if current.scans else [buffer for _, buffer in current.stores]
        buffers += [node.value for node in filter(is_buffer, walk(current.roots))]
        buffers += [offsets for buffer, offsets in self.formula.indirect if buffer in buffers]
        self.lent = self._invariants(current, rows)
        with self._each_run(at, list(map(self.operands.leader, buffers))):
            several(rows) if spec.is_across else self._cover(unroll, several)
        sums.finish()
        for number, (op, term, place) in enumerate(current.reductions):
            chains = {read(("total", chain), term.type): own[number] for chain, own in enumerate(totals)}
            results = list(chains) if spec.is_across else [self._folded(op, list(chains))]
            sinks = [partial(self.operands.put, place, row) for row in rows]
            emit(asm, list(zip(results, sinks, strict=True)), partial(self.operands.load, rows[0]), chains)

    def _invariants(self, current: Pass, rows: Sequence[Step]) -> dict[Expr, Vec]:
        """Loads what is the same at every step of the pass, as far as there are registers to spare."""
        asm, lent = self.asm, {}
        for node in walk(current.roots):
            kind = node.value[0] if node.op == "read" and isinstance(node.value, tuple) else None
            is_the_same = kind == SCALAR or (kind == SAVED and len(rows) == 1)
            if is_the_same and asm.free_vectors() > _WORKING_REGISTERS:
                place = self.operands.load(rows[0], node)
                lent[node] = place if isinstance(place, Vec) else Vectors(asm, node.type).new(place)
        return lent

    def _folded(self, op: str, chains: list[Expr]) -> Expr:
        """The total of all their lanes, in every lane."""
        while len(chains) > 1:
            chains = [apply(op, *pair) for pair in zip(chains[::2], chains[1::2], strict=True)]
        return across_lanes(op, chains[0], self.lanes)

    def _prefixes(self, op: str, terms: Expr) -> Expr:
        """In each lane, the total of the lanes up to it."""
        for bit in range(self.lanes.bit_length() - 1):
            earlier = _permuted(terms, [max(lane - (1 << bit), 0) for lane in range(self.lanes)])
            exists = read("lane", SIGNED[terms.type.size]) >= 1 << bit
            terms = select(exists, apply(op, earlier, terms), terms)
        return terms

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
            spare = _SPARE_REGISTERS + 2 * bool(self.formula.indirect)
            pointers = [(asm.gpr if asm.free_gprs() > spare else asm.slot)(cursor) for cursor in at]
            self.operands.pointers = dict(zip(buffers, pointers, strict=True))
            with asm.loop(axes[-1][0] if axes else 1, inner=self.spec.is_across):
                yield
                if axes:
                    step(asm, pointers, axes[-1][1])

    # Steps

    def _cover(self, unroll: int, several: Callable[[Sequence[Step]], None]) -> None:
        """Walks the index along the lanes' axis. A long result first takes a short step to its alignment."""
        asm, length, lanes = self.asm, self.nest.word(FusedTask.LENGTH), self.lanes
        whole, short = asm.label("whole"), asm.label("short")
        asm.mov(self.index, 0)
        if not (self.formula.reductions or self.formula.indirect) and self.spec.accesses[-1] is Access.DENSE:
            asm.jump_if(length, "l", _ALIGN_FROM_STEPS * lanes, whole)
            asm.mov(self.limit, 0)
            asm.sub(self.limit, self.operands.pointers[len(self.types) - 1])
            asm.and_(self.limit, lanes * self.types[-1].size - 1)
            asm.shr(self.limit, self.types[-1].size.bit_length() - 1)
            asm.jump_if(self.limit, "ne", 0, short)
        asm.jump(whole)
        asm.place(short)
        with asm.scope():
            asm.comment("a short step")
            count = Count(asm, self.limit, lanes)
            members = count
            if (group := self.spec.group) > 1:
                asm.imul(self.operands.spare, count.value, group)
                members = Count(asm, self.operands.spare, lanes * group)
            several([Step(0, count, members=members)])
            asm.add(self.index, count.value)
        asm.place(whole)
        for steps in dict.fromkeys([unroll, 1]):
            asm.mov(self.limit, length)
            asm.sub(self.limit, steps * lanes)
            if self.spec.can_stream:
                self._stream(several)
            with asm.while_(self.index, "le", self.limit):
                asm.comment(f"{steps * lanes} elements")
                several([Step(ahead, lanes) for ahead in range(steps)])
                asm.add(self.index, steps * lanes)
        asm.mov(self.limit, length)
        asm.sub(self.limit, self.index)
        asm.jump(short, "nz")

    def _stream(self, several: Callable[[Sequence[Step]], None]) -> None:
        asm, out, whole = self.asm, len(self.types) - 1, Step(0, self.lanes, streams=True)
        with asm.when(self.nest.word(FusedTask.STREAMS), "ne", 0):
            asm.lea(self.operands.spare, self.operands.address(out, whole))
            asm.and_(
                self.operands.spare, self.lanes * self.types[out].size - 1
            )  # not 0 if the elements are misaligned
            with asm.when(self.operands.spare, "e", 0), asm.while_(self.index, "le", self.limit):
                asm.comment(f"{self.lanes} elements, stored past the caches")
                several([whole])
                asm.add(self.index, self.lanes)

    def _step(self, current: Pass, at: Step, totals: Sequence[Vec]) -> None:
        results: list[tuple[Expr, Sink]] = []
        given = {
            read(("total", number), each.term.type): totals[number]
            for number, each in enumerate(current.reductions)
        }
        for (op, term, _), (total, register) in zip(current.reductions, given.items(), strict=True):
            updated, index = _combine(op, total, term), SIGNED[term.type.size]
            if current.scans:
                running = updated if self.spec.is_across else apply(op, total, self._prefixes(op, term))
                results.append((running, partial(self.operands.store, len(self.types) - 1, at)))
                updated = (
                    running if self.spec.is_across else _permuted(running, [self.lanes - 1] * self.lanes)
                )
            elif isinstance(at.elements, Count) and not self.spec.is_across:
                updated = select(read("count", index) > read("lane", index), updated, total)
            results.append((updated, register))
        results += [(value, partial(self.operands.put, place, at)) for value, place in current.keeps]
        results += [(value, partial(self.operands.store, buffer, at)) for value, buffer in current.stores]
        emit(self.asm, results, partial(self.operands.load, at), given, self.lent)
        self.asm.advance(self.operands.kept, self.plan.kept * self.bytes)

    def _emit(self, results: Sequence[tuple[Expr, Sink]], at: Step) -> None:
        emit(self.asm, results, partial(self.operands.load, at))


class _LongSums:
    """Moves a pass's sums to the stack every so many steps, before they can drift.

    Along a row, the chains of one sum are first added to each other, and so share one compensation.
    """

    def __init__(
        self, asm: Assembler, current: Pass, totals: Sequence[Sequence[Vec]], is_across: bool
    ) -> None:
        self._asm, size = asm, asm.level.vector_bytes
        self._sums = [
            (Vectors(asm, term.type), chains, asm.slot(size=size), asm.slot(size=size))
            for (op, term, _), own in zip(current.reductions, zip(*totals, strict=True), strict=False)
            if op == "add" and not term.type.integer
            for chains in ([(total,) for total in own] if is_across else [own])
        ]
        for _, zeros, *places in self._sums:
            for place in places:
                asm.vmovups(place, zeros[0])
        self._left = asm.gpr(_PLAIN_STEPS) if self._sums else None

    def after_step(self) -> None:
        if self._left:
            self._asm.dec(self._left)
            with self._asm.when(self._left, "e", 0):
                self.finish()
                for vec, chains, _, _ in self._sums:
                    vec.move(chains[0], 0)
                self._asm.mov(self._left, _PLAIN_STEPS)

    def finish(self) -> None:
        """Leaves each whole sum in the register of its first chain, and zeros in the others."""
        for vec, chains, total, carry in self._sums:
            while half := len(chains) // 2:
                for kept, added in zip(chains[:half], chains[half:], strict=True):
                    vec.add(kept, kept, added)
                    vec.move(added, 0)
                chains = chains[:half]
            add_compensated(vec, chains[0], total, carry)
