"""What every dot unit tells the tile.

A step multiplies `rows` x `depth` values of A by `depth` x `columns` values of B and adds the
products to one register of sums. In B, `group` consecutive K values of a column lie side by side.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from ..access import Count, broadcast, load_elements
from ..assembler import Assembler
from ..blocks import TILE_LOAD
from ..convert import load_packed
from ..levels import Level
from ..operands import Gpr, Mem, Number, Vec
from ..shuffle import add_neighbours
from ..types import Type
from ..vector import Vectors

Sums: TypeAlias = Any  # a register of the unit's own kind, which only the unit looks into


@dataclass(frozen=True)
class DotUnit(ABC):
    """The defaults suit any unit that keeps one row of sums in a vector register."""

    level: Level
    a_type: Type  # the operands as the unit reads them from memory
    b_type: Type
    sum_type: Type
    fold: int = 1  # lanes that share a column, each taking other K values: this fills a vector if N is small
    rows: int = 1

    name: ClassVar[str]
    per_lane: ClassVar[int] = 1  # products that one instruction adds to a lane
    latency: ClassVar[float] = 1  # between two steps on the same sums, in latencies of an FMA
    temporaries: ClassVar[int] = 0  # vector registers that `accumulate` needs
    run: ClassVar[int] = 0  # if the sums are kept narrow, the most steps before they must be set aside
    flushes: ClassVar[bool] = False  # it never leaves a subnormal sum
    has_tiles: ClassVar[bool] = False  # it is a `TileUnit`
    rearranges_a: ClassVar[bool] = False  # so that it reads only what `stage_a` has written

    def __str__(self) -> str:
        registers = "tile" if isinstance(self, TileUnit) else f"{self.level.vector_bytes * 8}-bit"
        runs = f"runs of {self.run} products in {self.b_type.numpy_name}, then " if self.run else ""
        return f"{self.instruction} on {registers} registers, {runs}sums in {self.sum_type.numpy_name}"

    # Shape and cost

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

    def reads(self, stored: Type) -> bool:
        """Whether B can stay in this type, as `replace(unit, b_type=stored)`."""
        return stored is self.b_type

    def max_rows(self, vectors: int) -> int:
        """The tallest tile so many vectors wide: its sums, the shorter side's operands, and one more."""
        registers = self.level.vector_registers - 1 - self.temporaries
        return max(registers // vectors - 1, registers // (vectors + 1))

    def operations(self, rows: float, vectors: int) -> float:
        """The vector instructions in one step of a whole tile, loads aside."""
        return rows * vectors

    def loads(self, rows: float, vectors: int) -> float:
        """In that step."""
        return rows + vectors

    def traffic(self, rows: float, vectors: int) -> float:
        """The loads again, with more weight on B's, which come from further away."""
        return self.loads(rows, 0) + 1.3 * vectors

    # Operands

    def shift(self, stored: Type) -> int:
        """What `stage_a` adds to every value of this type."""
        return 0

    def stage_a(
        self, asm: Assembler, target: Vec, source: Mem, stored: Type, count: int | Count, stride: Number
    ) -> None:
        """Loads `count` values as `a_type`. Whatever follows them adds nothing when B's padding is zero."""
        load_packed(asm, target, self.a_type, source, stored, count, stride, bool(self.shift(stored)))

    def block_at(self, asm: Assembler, pointer: Gpr, pitch: Number) -> Mem:
        """The address of an operand whose rows are `pitch` bytes apart. It may take a register."""
        return pointer + 0

    def load_a(self, vec: Vectors, source: Mem, count: int | Count, once: bool, index: int = 0) -> Sums:
        """`count` K values of a row, repeated for every column. If used `once`, they may stay in memory."""
        size, is_whole = self.a_type.size, count == self.depth
        if once and is_whole and self.depth * size == self.sum_type.size and vec.evex:
            return source.to_all_lanes()
        value = vec.new()
        if not is_whole:  # the rest must be zero and not what follows in memory: NaN times 0 is NaN
            load_elements(vec.asm, value, source, size, count, size)
        broadcast(vec.asm, value, source if is_whole else value, self.depth * size)
        return value

    def load_b(self, vec: Vectors, source: Mem, count: int | Count, index: int = 0) -> Sums:
        """`count` values, with zeros after them."""
        weights = vec.new()
        load_elements(vec.asm, weights, source, self.b_type.size, count, self.b_type.size)
        return weights

    # Sums

    @contextmanager
    def configured(self, asm: Assembler) -> Iterator[None]:
        """Goes around all of a kernel's tiles."""
        yield

    def zero(self, vec: Vectors, index: int = 0) -> Sums:
        return vec.new(0)

    @abstractmethod
    def accumulate(self, vec: Vectors, total: Sums, a: Sums, b: Sums) -> None: ...

    def set_aside(self, vec: Vectors, total: Sums, place: Mem) -> None:
        """Ends a run: adds its sums to the two vectors at `place`, and clears them."""
        raise NotImplementedError

    def take_back(self, vec: Vectors, total: Sums, place: Mem) -> None:
        """After the last run: loads all that was set aside, as lanes of `sum_type`."""
        raise NotImplementedError

    def load(self, vec: Vectors, total: Sums, source: Mem) -> None:
        vec.asm.vmovups(total, source)

    def store(self, vec: Vectors, target: Mem, total: Sums) -> None:
        vec.asm.vmovups(target, total)

    def hand_over(self, vec: Vectors, sums: list[Sums]) -> list[Vec]:
        """One row's sums as vectors with a lane for each column."""
        for _ in range(self.fold.bit_length() - 1):
            for index in range(0, len(sums), 2):
                add_neighbours(vec, sums[index], sums[min(index + 1, len(sums) - 1)])
            vec.asm.release(*sums[1::2])
            sums = sums[::2]
        return sums


@dataclass(frozen=True)
class TileUnit(DotUnit):
    """A unit whose registers hold 2-D blocks. Their shapes can be fitted to the problem."""

    has_tiles = True

    rows: int = TILE_LOAD.max_height
    width: int = 16  # the columns that a tile register holds: fewer only if N is less
    a_bytes: int = TILE_LOAD.max_width  # of one row of A in one step
    streams_b: bool = False  # B passes through L1 without pushing out the rows of A

    @property
    def depth(self) -> int:
        return self.a_bytes // self.a_type.size

    @abstractmethod
    def cycles(self, rows: float, vectors: int) -> float:
        """For one step of a whole tile, which the vector ports have no part in."""

    @abstractmethod
    def in_vectors(self) -> DotUnit:
        """For integers: a unit that reads the same packing of B, and sums in vector registers."""
