"""What one access to a 2-D block of memory may be on each level. Kernels ask, and copy what it refuses.

A block is `height` rows of `width` consecutive bytes, `pitch` bytes apart.
"""

from dataclasses import dataclass

from .levels import Level


@dataclass(frozen=True)
class BlockRule:
    access: str
    max_width: int  # bytes
    width_step: int  # the width is a multiple of this
    max_height: int
    pitch_step: int  # any pitch works, but unless it is a multiple of this, rows straddle cache lines
    alignment: int  # of the first row, for the same reason
    count: int  # blocks that registers hold at once
    partial: bool  # whether one access can be narrower than the others of its kernel

    def refusal(self, length: int, element: int, stride: int, width: int | None = None) -> str | None:
        """Why rows of `length` elements, `stride` bytes apart, cannot be walked `width` bytes at a time."""
        width = width or self.max_width
        if stride != element and length > 1:
            return f"a {self.access} takes consecutive bytes, but the elements are {stride} bytes apart"
        if not self.partial and length * element % width:
            return f"a {self.access} takes {width} whole bytes, but a row has {length * element}"
        return None

    def slowdown(self, pitch: int) -> str | None:
        if pitch % self.pitch_step:
            return (
                f"a {self.access} is slower unless its pitch is a multiple of {self.pitch_step}, not {pitch}"
            )
        return None


TILE_LOAD = BlockRule("tile load", 64, 4, 16, pitch_step=64, alignment=64, count=8, partial=False)
TILE_STORE = BlockRule("tile store", 64, 4, 16, pitch_step=64, alignment=64, count=8, partial=False)


def rules_for(level: Level) -> tuple[BlockRule, ...]:
    width, registers = level.vector_bytes, level.vector_registers
    in_vectors = (
        BlockRule("vector load", width, 1, registers, pitch_step=1, alignment=1, count=1, partial=True),
        BlockRule("vector store", width, 1, registers, pitch_step=1, alignment=1, count=1, partial=True),
        # The shuffles need a spare register, and a power of two of rows.
        BlockRule("transpose", width, 1, registers // 2, pitch_step=1, alignment=1, count=1, partial=True),
    )
    return (*in_vectors, TILE_LOAD, TILE_STORE) if "amx_tile" in level.features else in_vectors


def rule(level: Level, access: str) -> BlockRule:
    return next(found for found in rules_for(level) if found.access == access)
