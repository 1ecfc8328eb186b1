"""The matrices of F(m, 3), made from their points, and the code that applies one to registers.

    m outputs = At @ ((G @ 3 weights) * (Bt @ (m + 2) inputs))

which is the Toom-Cook product, transposed (Lavin and Gray, 2015). The points are 0, infinity and pairs
of opposites. Opposite points give rows or columns that differ only in the sign of every second entry,
and `combine` computes the halves that they share once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from ....isa import convert
from ....isa.operands import Mem, Vec
from ....isa.types import S16, S32
from ....isa.vector import Vectors

TAPS = 3

Row = tuple[float, ...]
Rows = tuple[Row, ...]

# 5/8 and 3/2 leave less than half the error of the usual 1 and 2, and keep Bt and At exact in binary.
_POINTS = {2: (0, 1, -1), 4: (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)}
SIZES = tuple(_POINTS)


class Transforms(NamedTuple):
    inputs: Rows  # Bt
    weights: Rows  # G
    outputs: Rows  # At


def _polynomial(roots: Sequence[float]) -> Row:
    """The coefficients, lowest power first."""
    terms: Row = (1,)
    for root in roots:
        terms = tuple(low - root * high for low, high in zip((0, *terms), (*terms, 0), strict=True))
    return terms


@cache
def transforms(size: int) -> Transforms:
    points = _POINTS[size]
    inputs, weights = [], []
    for point in points:
        others = [other for other in points if other != point]
        inputs.append((*_polynomial(others), 0))
        weights.append(
            tuple(point**tap / math.prod(point - other for other in others) for tap in range(TAPS))
        )
    outputs = tuple((*(point**power for point in points), float(power == size - 1)) for power in range(size))
    return Transforms((*inputs, _polynomial(points)), (*weights, (0, 0, 1)), outputs)


WHOLE_SHIFT = 2  # twice G has only whole numbers, and makes the results 2 ** WHOLE_SHIFT times too large


@cache
def whole_transforms() -> Transforms:
    """F(2, 3) for integers, which it multiplies exactly."""
    inputs, weights, outputs = transforms(2)
    scaled = zip((inputs, weights, outputs), (1, 2, 1), strict=True)
    return Transforms(
        *(tuple(tuple(int(scale * entry) for entry in row) for row in rows) for rows, scale in scaled)
    )


Terms = list[tuple[float, Vec]]  # a sum of multiples


class Combiner:
    """Multiplies a matrix by a column of registers. It `holds` its factors in any that are spare."""

    def __init__(self, vec: Vectors, matrix: Rows, holds: bool = True) -> None:
        self._vec, self._matrix = vec, matrix
        factors = sorted({abs(entry) for row in matrix for entry in row} - {0, 1})
        room = max(0, vec.asm.free_vectors() - 2 * len(matrix[0])) * holds
        self._held = {factor: vec.new(factor) for factor in factors[:room]}

    def combine(self, values: Sequence[Vec]) -> Iterator[Vec]:
        """Each row's result, in a new register of the caller's scope. `values` may be overwritten."""
        rows = iter(self._fold_columns(values))
        pending = next(rows, None)
        while pending is not None:
            terms, pending = pending, next(rows, None)
            if pending is not None and [(abs(f), v) for f, v in terms] == [(abs(f), v) for f, v in pending]:
                yield from self._butterfly(terms, pending)
                pending = next(rows, None)
            else:
                yield self._sum(terms)

    def store(self, values: Sequence[Vec], first: Mem, stride: int, as_words: bool = False) -> None:
        for index, value in enumerate(self.combine(values)):
            if as_words:
                convert.resize(self._vec.asm, value, S32, S16.size)
            self._vec.asm.vmovups(first + index * stride, value.sized(value.size // (1 + as_words)))
            self._vec.asm.release(value)

    def both_sides(self, load: Callable[[int, int], Vec], halfway: Mem, first: Mem, stride: int) -> None:
        """matrix @ square @ matrix.T, stored row by row. It goes down the columns first, into `halfway`.

        Integers end as 16-bit words.
        """
        vec, height, side = self._vec, len(self._matrix), range(len(self._matrix[0]))
        for column in side:
            with vec.asm.scope():
                self.store(
                    [load(row, column) for row in side], halfway + column * vec.bytes, len(side) * vec.bytes
                )
        for row in range(height):
            with vec.asm.scope():
                values = [vec.new(halfway + (row * len(side) + column) * vec.bytes) for column in side]
                self.store(values, first + row * height * stride, stride, vec.type is S32)

    def _fold_columns(self, values: Sequence[Vec]) -> list[Terms]:
        """Replaces two values whose columns differ only in sign by their sum and their difference."""
        vec, rows, values = self._vec, [list(row) for row in self._matrix], list(values)
        for left in range(len(values) - 1):
            if all(abs(row[left]) == abs(row[left + 1]) for row in rows):
                first, second, difference = values[left], values[left + 1], vec.new()
                vec.sub(difference, first, second)
                vec.add(first, first, second)
                vec.asm.release(second)
                values[left + 1] = difference
                for row in rows:
                    row[left : left + 2] = (row[left], 0) if row[left] == row[left + 1] else (0, row[left])
        return [
            [(factor, value) for factor, value in zip(row, values, strict=True) if factor] for row in rows
        ]

    def _butterfly(self, first: Terms, second: Terms) -> tuple[Vec, Vec]:
        """shared + scale * opposed, and shared - scale * opposed."""
        opposed = [term for term in first if term not in second]
        scale = opposed[-1][0]
        plus = self._sum([term for term in first if term in second])
        minus = self._vec.new(plus)
        with self._vec.asm.scope():
            scaled = [(factor / scale, value) for factor, value in opposed]
            rest = self._sum(scaled) if len(scaled) > 1 else scaled[0][1]
            self._add(plus, plus, scale, rest)
            self._add(minus, minus, -scale, rest)
        return plus, minus

    def _sum(self, terms: Terms) -> Vec:
        (factor, partial), *rest = sorted(terms, key=lambda term: term[0] != 1)
        total = self._vec.new()
        if factor != 1:
            self._vec.mul(total, partial, self._factor(factor))
            partial = total
        for factor, value in rest:
            self._add(total, partial, factor, value)
            partial = total
        self._vec.move(total, partial)
        return total

    def _add(self, target: Vec, partial: Vec, factor: float, value: Vec) -> None:
        vec = self._vec
        if abs(factor) == 1:
            vec.binary("add" if factor > 0 else "sub", target, partial, value)
        else:
            vec.move(target, partial)
            vec.binary("fmadd231" if factor > 0 else "fnmadd231", target, value, self._factor(abs(factor)))

    def _factor(self, factor: float) -> Vec | Mem:
        return self._held.get(factor) or self._vec.constant(factor)
