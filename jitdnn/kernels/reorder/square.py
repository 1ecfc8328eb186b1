"""The step of every copy: load some rows into registers, transpose them, and store the columns.

    target[columns[j] + i] = convert(source[rows[i] + j])        in granules of a few elements

Rows are contiguous in the target and columns in the source, so all loads and stores are wide. With one
row this is a plain copy, and with two or four an interleave. It takes a register for each row, and two more.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ...isa.access import Count, displaced, load_bytes, most, store_bytes
from ...isa.assembler import Assembler
from ...isa.convert import leaves_copies, load_packed
from ...isa.operands import Mem, Number, Vec
from ...isa.shuffle import interleave
from ...isa.types import Type


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


@dataclass(frozen=True)
class Square:
    source: Type
    target: Type
    granule: int  # elements that stay together
    rows: tuple[Number | None, ...]  # where each starts in the source; None for a row of zeros
    length: int | Count  # elements in a row. Any columns beyond them are zeros.
    stride: Number  # between those elements
    columns: tuple[int, ...]  # where each starts in the target
    flips: bool = False  # as in `load_packed`

    @property
    def granule_bytes(self) -> int:
        return self.granule * self.target.size

    @property
    def height(self) -> int:
        """The shuffles need a power of two."""
        return _power_of_two(len(self.rows))

    @property
    def width(self) -> int:
        """Of the registers, in bytes."""
        return max(16, max(self.height, _power_of_two(len(self.columns))) * self.granule_bytes)

    def stores(self) -> Iterator[tuple[int, int, int]]:
        """Each one's place in the transposed registers, its size, and its place in the target."""
        size, pitch = len(self.rows) * self.granule_bytes, self.height * self.granule_bytes
        first = 0
        for index, column in enumerate(self.columns, 1):
            is_continued = size == pitch and self.columns[index : index + 1] == (column + size,)
            if not is_continued or index * pitch % self.width == 0:
                yield first * pitch, (index - first) * size, self.columns[first]
                first = index


def move(
    asm: Assembler,
    square: Square,
    source: Mem,
    target: Mem,
    streams: bool = False,
    height: int | Count = 0,
    first: int = 0,
) -> None:
    """A square that `streams` must store whole, aligned registers.

    If `height` is a count, only so many rows exist, of which `first` came before this square's.
    """
    with asm.scope():
        rows = [*square.rows, *[None] * (square.height - len(square.rows))]
        loaded = [asm.vector().sized(square.width) for _ in rows]
        for index, (register, row) in enumerate(zip(loaded, rows, strict=True), first):
            if row is None or isinstance(height, Count):
                asm.vxorps(*[register.sized(16)] * 3)
            if row is not None:
                with asm.when(height.value, "g", index) if isinstance(height, Count) else asm.scope():
                    _load(asm, square, register, source, row)
        registers, spill = interleave(asm, loaded, square.granule_bytes), None
        stores = list(square.stores())
        for index, (start, size, place) in enumerate(stores):
            register, within = registers[start // square.width], start % square.width
            if within:  # a reload brings it to the bottom, whatever its size, and takes no shuffle
                assert spill
                load_bytes(asm, register, spill + within, size)
            elif any(later % square.width for later, _, _ in stores[index + 1 : index + 2]):
                spill = spill or asm.slot(size=square.width)
                asm.vmovups(spill, register)
            if streams:
                asm.vmovntps(target + place, register)
            else:
                store_bytes(asm, target + place, register, size)


def _load(asm: Assembler, square: Square, register: Vec, source: Mem, row: Number) -> None:
    start = displaced(asm, source, row)
    load_packed(
        asm, register, square.target, start, square.source, square.length, square.stride, square.flips
    )
    length = most(square.length)
    if length < len(square.columns) * square.granule and leaves_copies(
        asm.level, square.target, square.source
    ):
        kept = (b"\xff" * length * square.target.size).ljust(square.width, b"\0")
        asm.vandps(register, register, asm.constant(kept))
