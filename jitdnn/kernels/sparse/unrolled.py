"""The kernel for a small constant pattern, which is written into the code: no indices and no loops.

The only buffer of A's is its values, in the type of the sums. Rows go in tiles that fill the
registers, and a row of B is loaded once for all the rows of a tile that use it. A tile of R rows and
V vectors needs R * V + V + 2 registers.
"""

from collections import defaultdict
from collections.abc import Iterator

from ...isa.program import Program
from . import strip as strips
from .problem import Blocking
from .strip import Strip, Strips
from .sums import accumulate, b_vector, new_row, store_row, value

Pattern = tuple[tuple[int, ...], ...]  # each row's indices


def tiles(pattern: Pattern, blocking: Blocking) -> Iterator[range]:
    height = (blocking.level.vector_registers - 2) // blocking.vectors - 1
    return (range(first, min(first + height, len(pattern))) for first in range(0, len(pattern), height))


def generate(plan: Strips, pattern: Pattern) -> Program:
    return strips.generate("unrolled", plan, 1, lambda strip: _body(strip, pattern))


def _body(strip: Strip, pattern: Pattern) -> None:
    asm, vec, is_plain, vectors = strip.asm, strip.vec, strip.strips.is_plain, range(len(strip.counts))
    strip.pack(0)
    with asm.scope():
        values, entry = asm.gpr(strip.a[0]), 0
        target = strip.out_row(0) + 0 if is_plain else strip.sums
        stride = strip.strips.epilogue.out.row_stride if is_plain else strip.blocking.pitch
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
                        at = strip.rows + index * strip.source.row_stride
                        b = [b_vector(strip, at, vector, in_register=True) for vector in vectors]
                        for row, source in users[index]:
                            with asm.scope():
                                factor = value(strip, source, vec.type, in_register=len(b) > 1)
                                for total, operand in zip(sums[row], b, strict=True):
                                    accumulate(strip, total, operand, factor)
                for row in tile:
                    store_row(strip, target + row * stride, sums[row], is_padded=not is_plain)
    if not is_plain:
        strip.finish(0, len(pattern))
