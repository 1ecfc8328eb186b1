"""out += A @ B by Strassen's method, with 7 products of blocks in place of 8, or 49 in place of 64.

    for each product of the scheme
      for each piece of K and of N           (as large as the shared buffer holds)
        pack the sum of some blocks of B
        for each piece of M
          stage the sum of some blocks of A
          multiply those two, and add each tile, from its registers, to some blocks of the result

So the additions happen in copies that a product makes anyway, and in its epilogue. The copies are
fused loops, and the product is the ordinary kernel for a packed B. Threads share each launch.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...isa.dot import DotUnit
from ..epilogue import SUMS, Strides
from ..expr.node import Expr, read
from ..fused.formula import Formula
from ..fused.planner import plan_loop
from ..nest import Axis
from ..pack import Packing
from ..spec import Launch
from ..target import CACHE_LINE, Target, ceil_div, even_block, round_up
from . import for_vectors, planner
from .problem import MatmulProblem
from .schedule import MatmulSchedule

_DEEPEST = 1536  # of a piece of K
_SIDE_FOR_EACH_BALANCE = 80  # the least that paid on Zen 4, over the bytes it multiplies for each from memory


class Block(NamedTuple):
    sign: int
    row: int
    column: int


Blocks = tuple[Block, ...]


def _blocks(text: str) -> Blocks:
    """Each is a sign, and a row and a column that count from 1."""
    return tuple(Block(int(f"{each[0]}1"), int(each[1]) - 1, int(each[2]) - 1) for each in text.split())


_ONE_LEVEL = [  # (a sum of A's blocks) @ (one of B's) goes to these blocks of the result
    tuple(map(_blocks, product))
    for product in [
        ("+11 +22", "+11 +22", "+11 +22"),
        ("+21 +22", "+11", "+21 -22"),
        ("+11", "+12 -22", "+12 +22"),
        ("+22", "+21 -11", "+11 +21"),
        ("+11 +12", "+22", "+12 -11"),
        ("+21 -11", "+11 +12", "+22"),
        ("+12 -22", "+21 +22", "+11"),
    ]
]


def scheme(levels: int) -> list[tuple[Blocks, ...]]:
    """Each level cuts every block into four. Positive blocks come first, so that products share kernels."""

    def nested(outer: Blocks, inner: Blocks) -> Blocks:
        blocks = [
            Block(p.sign * q.sign, 2 * p.row + q.row, 2 * p.column + q.column) for p in outer for q in inner
        ]
        return tuple(sorted(blocks, key=lambda block: -block.sign))

    if levels == 1:
        return _ONE_LEVEL
    return [tuple(map(nested, outer, inner)) for outer in scheme(levels - 1) for inner in _ONE_LEVEL]


def least_side(target: Target) -> int:
    """Of a block whose product is long enough to pay for the additions, which wait for memory."""
    multiplied = target.level.vector_bytes / target.cycles(operations=1)
    return int(_SIDE_FOR_EACH_BALANCE * multiplied / target.core.memory_bytes)


def packing_for(unit: DotUnit, target: Target) -> Packing:
    return planner.constant_packing(unit.b_type, _DEEPEST, _DEEPEST, unit, target)


def _signed(total: Expr, sign: int, term: Expr) -> Expr:
    return total + term if sign > 0 else total - term


def _parts(length: int, most: int, multiple: int) -> list[range]:
    size = even_block(length, most, multiple)
    return [range(start, min(start + size, length)) for start in range(0, length, size)]


class Strassen:
    """The launches for a problem whose sides are those of one block, with N a multiple of a panel.

    `names` are those of A, B, the result and the shared buffer, of which the copies take the bytes in `room`.
    """

    def __init__(
        self,
        problem: MatmulProblem,
        unit: DotUnit,
        target: Target,
        threads: int,
        names: Sequence[str],
        room: range,
    ) -> None:
        self.problem, self.unit, self.target, self.threads, self.names = problem, unit, target, threads, names
        self.packing, size = packing_for(unit, target), unit.sum_type.size
        self.a_at, self.b_at = room.start, room.start + len(room) // 2
        self.depths = _parts(problem.k, _DEEPEST, CACHE_LINE)
        # An odd number of lines, so that A's rows fall in different sets of L1
        self.pitch = round_up(len(self.depths[0]) * size, CACHE_LINE) | CACHE_LINE
        self.rows = _parts(problem.m, len(room) // 2 // self.pitch, 1)
        self.columns = _parts(problem.n, len(room) // 2 // self.pitch, self.packing.panel)
        self._products: dict[tuple[int, ...], Launch] = {}

    def launches(self, levels: int) -> Iterator[Launch]:
        for (of_a, of_b, results), depth, columns in itertools.product(
            scheme(levels), self.depths, self.columns
        ):
            yield self._pack_b(of_b, depth, columns)
            for rows in self.rows:
                if len(self.rows) > 1 or columns is self.columns[0]:
                    yield self._stage_a(of_a, rows, depth)
                yield self._multiply(results, rows, depth, columns)

    def _corners(self, buffer: int, blocks: Blocks, rows: range, columns: range) -> list[int]:
        """The offset of this piece of each block."""
        (m, k, n), matrix = self.problem[:3], self.problem.matrices[buffer]
        height, width = ((m, k), (k, n), (m, n))[buffer]
        return [
            (row * height + rows.start) * matrix.row_stride
            + (column * width + columns.start) * matrix.column_stride
            for _, row, column in blocks
        ]

    def _summed(
        self, buffer: int, blocks: Blocks, origin: Sequence[int], axes: Sequence[Sequence[int]]
    ) -> Launch:
        """An axis is a length, its stride in the blocks, and its stride in the copy."""
        stored, wanted, count = self.problem.matrices[buffer].type, self.unit.sum_type, len(blocks)
        total = read(0, wanted)
        for index, block in enumerate(blocks[1:], 1):
            total = _signed(total, block.sign, read(index, wanted))
        formula = Formula.of("strassen_sum", self.target.level, (total,), (*[stored] * count, wanted))
        walked = [Axis(length, (*[source] * count, copy)) for length, source, copy in axes]
        loop = plan_loop(formula, walked, [], self.target, self.threads, origin, leader=0)
        return loop.launch((*[self.names[buffer]] * count, self.names[3]))

    def _stage_a(self, blocks: Blocks, rows: range, depth: range) -> Launch:
        a, size = self.problem.a, self.unit.sum_type.size
        axes = [(len(rows), a.row_stride, self.pitch), (len(depth), a.column_stride, size)]
        return self._summed(0, blocks, [*self._corners(0, blocks, rows, depth), self.a_at], axes)

    def _pack_b(self, blocks: Blocks, depth: range, columns: range) -> Launch:
        b, packing = self.problem.b, self.packing
        axes = [
            (len(depth), b.row_stride, packing.step),
            (len(columns) // packing.panel, packing.panel * b.column_stride, packing.panel_bytes(len(depth))),
            (packing.panel, b.column_stride, packing.granule),
        ]
        return self._summed(1, blocks, [*self._corners(1, blocks, depth, columns), self.b_at], axes)

    def _multiply(self, blocks: Blocks, rows: range, depth: range, columns: range) -> Launch:
        key = len(rows), len(depth), len(columns), *[block.sign for block in blocks]
        if key not in self._products:
            self._products[key] = self._product(key[0], key[1], key[2], key[3:])
        corners, launch = self._corners(2, blocks, rows, columns), self._products[key]
        return launch.moved([self.a_at, self.b_at, *corners, corners[-1]])

    def _schedule(self, problem: MatmulProblem) -> MatmulSchedule:
        """A piece of K is not cut again: with no sums waiting in L2, that measured 3% faster."""
        micro, _, _, cycles = for_vectors.schedule(problem, self.unit, self.target, True)
        nc = even_block(problem.n, self.target.l2 // 4 // (problem.k * self.unit.b_type.size), micro.nr)
        micro = micro._replace(a_ahead=ceil_div(micro.mr, nc // micro.nr), b_streams=1)
        return MatmulSchedule(micro, round_up(problem.k, CACHE_LINE), nc, cycles)

    def _product(self, m: int, k: int, n: int, signs: Sequence[int]) -> Launch:
        """Each block of the result is an array of the epilogue, and the last is also its result."""
        sums, target = self.unit.sum_type, self.target
        *updates, last = [
            _signed(read(index, sums), sign, read(SUMS, sums)) for index, sign in enumerate(signs)
        ]
        operands = Strides(sums, self.pitch, sums.size), Strides(sums, 0, 0)
        problem = MatmulProblem(
            m, k, n, (*operands, *[self.problem.out] * (len(signs) + 1)), last, self.packing
        )
        nominal, _, _ = planner.class_of(problem, target)
        choice = planner.scheduled(nominal, 0, True, self._schedule(nominal))
        kernel = choice.kernel._replace(epilogue=choice.kernel.epilogue._replace(updates=tuple(updates)))
        buffers = (*[self.names[3]] * 2, *[self.names[2]] * (len(signs) + 1))
        return Launch(
            kernel,
            planner.shares(problem, choice, target, self.threads),
            buffers,
            choice.schedule.cycles * m * n,
        )
