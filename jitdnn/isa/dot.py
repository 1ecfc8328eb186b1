"""Dot units: one multiply-accumulate step, described so that a tile can be written once for all of them.

A step multiplies `rows` x `depth` values of A by `depth` x `columns` values of B and adds the
products to one register of sums. In B, `group` consecutive K values of a column lie side by side.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from . import convert
from .access import broadcast, load_bytes
from .levels import Level
from .operands import Mem, Vec
from .shuffle import add_neighbours
from .types import Type
from .vector import Vectors


@dataclass(frozen=True)
class DotUnit(ABC):
    """The defaults suit any unit that keeps one row of sums in a vector register."""

    level: Level
    a_type: Type  # the operands as the unit reads them from memory
    b_type: Type
    sum_type: Type
    fold: int = (
        1  # lanes that share one column, each taking other K values: this fills a vector when N is small
    )

    name: ClassVar[str]
    per_lane: ClassVar[int] = 1  # products that one instruction adds to a lane
    latency: ClassVar[int] = 4  # cycles between two steps on the same sums

    @property
    @abstractmethod
    def instruction(self) -> str:
        """The mnemonic that does the multiplying."""

    @property
    def lanes(self) -> int:
        return self.level.vector_bytes // self.sum_type.size

    @property
    def columns(self) -> int:
        return self.lanes // self.fold

    @property
    def group(self) -> int:
        return self.per_lane * self.fold

    @property
    def depth(self) -> int:
        return self.group

    def max_rows(self, vectors: int) -> int:
        """The tallest tile so many vectors wide: its sums, the shorter side's operands, and one more."""
        registers = self.level.vector_registers - 1
        return max(registers // vectors - 1, registers // (vectors + 1))

    def cycles(self, rows: float, vectors: int) -> float:
        """For one step of a whole tile, on a core with two multiply units and two vector loads a cycle."""
        return max(rows * vectors / 2, (rows + vectors) / 2, self.latency)

    def zero(self, vec: Vectors) -> Vec:
        return vec.new(0)

    def load_a(self, vec: Vectors, source: Mem, count: int, once: bool) -> Vec | Mem:
        """`count` K values of a row, repeated for every column. One that is used `once` may stay in memory."""
        size, whole = count * self.a_type.size, self.depth * self.a_type.size
        if once and size == whole == self.sum_type.size and vec.evex:
            return source.to_all_lanes()
        value = vec.new()
        if size < whole:  # the rest must be zero and not what follows in memory: NaN times 0 is NaN
            load_bytes(vec.asm, value, source, size)
        broadcast(vec.asm, value, value if size < whole else source, whole)
        return value

    def load_b(self, vec: Vectors, source: Mem, count: int) -> Vec:
        """`count` values, with zeros after them."""
        weights = vec.new()
        load_bytes(vec.asm, weights, source, count * self.b_type.size)
        return weights

    @abstractmethod
    def accumulate(self, vec: Vectors, total: Vec, a: Vec | Mem, b: Vec) -> None: ...

    def hand_over(self, vec: Vectors, sums: list[Vec]) -> list[Vec]:
        """One row's sums as vectors with a lane for each column."""
        for _ in range(self.fold.bit_length() - 1):
            for index in range(0, len(sums), 2):
                add_neighbours(vec, sums[index], sums[min(index + 1, len(sums) - 1)])
            vec.asm.release(*sums[1::2])
            sums = sums[::2]
        return sums


class Fma(DotUnit):
    """vfmadd231ps or vfmadd231pd. B may be of a narrower type, and is widened as it is loaded."""

    name = "fma"

    @property
    def instruction(self) -> str:
        return "vfmadd231pd" if self.sum_type.size == 8 else "vfmadd231ps"

    def load_b(self, vec: Vectors, source: Mem, count: int) -> Vec:
        weights = vec.new()
        convert.load(vec, weights, source, self.b_type, count, self.b_type.size)
        return weights

    def accumulate(self, vec: Vectors, total: Vec, a: Vec | Mem, b: Vec) -> None:
        vec.accumulate(total, b, a)
