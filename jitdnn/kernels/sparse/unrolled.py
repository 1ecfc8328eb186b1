"""The kernel for a small constant pattern, which is written into the code: no indices and no loops.

The only buffer of A's is its values, in the type of the sums. Rows go in tiles that fill the
registers, and a row of B is loaded once for all the rows of a tile that use it. A tile of R rows and
V vectors needs R * V + V + 2 registers.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ...isa.program import Program
from .problem import SparseBlocking
from .strip import Strip, StripLoop
from .sums import a_value, add_multiple, load_b_row, new_row, store_row

Pattern = tuple[tuple[int, ...], ...]  # each row's indices


def tiles(pattern: Pattern, blocking: SparseBlocking) -> Iterator[range]:
    height = (blocking.level.vector_registers - 2) // blocking.vectors - 1
    return (range(first, min(first + height, len(pattern))) for first in range(0, len(pattern), height))


@dataclass(frozen=True)
class UnrolledKernel:
    loop: StripLoop
    pattern: Pattern
    buffers: ClassVar[tuple[str, ...]] = ("laid_out",)

    def generate(self) -> Program:
        return self.loop.generate("unrolled", len(self.buffers), lambda strip: _body(strip, self.pattern))


def _body(strip: Strip, pattern: Pattern) -> None:
    asm, vec, is_plain = strip.asm, strip.vec, strip.loop.is_plain
    strip.pack(0)
    with asm.scope():
        values, entry = asm.gpr(strip.a[0]), 0
        target = strip.out_row(0) + 0 if is_plain else strip.sums
        stride = strip.loop.out.row_stride if is_plain else strip.blocking.pitch
        for tile in tiles(pattern, strip.blocking):
            asm.comment(f"rows {tile.start} to {tile.stop - 1}")
            users = defaultdict(list)
            for row in tile:
                for index in pattern[row]:
                    users[index].append((row, values + entry * vec.type.size))
                    entry += 1
            with asm.scope():
                sums = {row: new_row(strip) for row in tile}
                for index in sorted(users):
                    with asm.scope():
                        b = load_b_row(strip, strip.rows + index * strip.source.row_stride)
                        for row, value in users[index]:
                            with asm.scope():
                                add_multiple(strip, sums[row], b, a_value(strip, value, vec.type))
                for row in tile:
                    store_row(strip, target + row * stride, sums[row], is_padded=not is_plain)
    if not is_plain:
        strip.finish(0, len(pattern))
