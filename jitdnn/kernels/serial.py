"""Three loops in which each step depends on the last, so that no expression of lanes can stand for them.

    top        out[row] = the places of the row's largest keys, in falling order; of equal keys, the first
    suppress   out[row] = the places of the boxes that overlap no earlier one that was kept; then -1
    combine    out = base, and then out[places[i]] = out[places[i]] op values[i] for each i in turn

Every element has 8 bytes, but for a box: four float32, (-left, -top, right, bottom). Rows are dense.
The kernels use general registers, and the low lanes of five vector ones. A task is a range of rows.
"""

from dataclasses import dataclass
from enum import IntEnum

from ..isa.assembler import Assembler
from ..isa.levels import Level
from ..isa.operands import Gpr, Label, Mem, Vec
from ..isa.program import Program
from .nest import Nest

_SWAP_HALVES = 0b01_00_11_10


class RowTask(IntEnum):
    INPUTS = 0  # in each row
    OUTPUTS = 1


@dataclass(frozen=True)
class TopKernel:
    """The result's row is a binary heap with the worst place at its root, until it is sorted."""

    level: Level

    def generate(self) -> Program:
        asm = Assembler(self.level, "top_k")
        nest = Nest(asm, 2, 1)
        with nest.axes() as at:
            keys, heap = map(asm.gpr, at)
            size, item = asm.gpr(nest.word(RowTask.OUTPUTS)), asm.gpr(nest.word(RowTask.OUTPUTS))
            asm.comment("the first places make the heap")
            with asm.while_(item, "g", 0):
                asm.dec(item)
                _sift(asm, keys, heap, size, item, item)
            asm.comment("each later one may replace the worst")
            asm.mov(item, size)
            with asm.while_(item, "l", nest.word(RowTask.INPUTS)):
                asm.mov(worst := asm.gpr(heap + 0), keys + worst * 8)
                with asm.when(worst, "l", keys + item * 8):
                    _sift(asm, keys, heap, size, item, 0)
                asm.inc(item)
            asm.comment("the worst moves to the end, again and again")
            with asm.while_(size, "g", 1):
                asm.dec(size)
                asm.mov(item, heap + size * 8)
                asm.mov(heap + size * 8, asm.gpr(heap + 0))
                _sift(asm, keys, heap, size, item, 0)
        return asm.finish()


def _sift(asm: Assembler, keys: Gpr, heap: Gpr, size: Gpr, item: Gpr, start: Gpr | int) -> None:
    """Puts the item at `start` in the heap, or as far below it as it belongs."""
    with asm.scope():
        hole, child, worse, other, key = asm.gpr(start), asm.gpr(), asm.gpr(), asm.gpr(), asm.gpr()
        again, has_child, done = (asm.label(name) for name in ("sift", "child", "sifted"))

        def jump_if_worse(first: Gpr, second: Gpr, target: Label) -> None:
            asm.mov(key, keys + first * 8)
            asm.jump_if(key, "l", keys + second * 8, target)
            asm.jump(better := asm.label("better"), "g")
            asm.jump_if(first, "g", second, target)
            asm.place(better)

        asm.place(again)
        asm.lea(child, hole + hole * 1 + 1)
        asm.jump_if(child, "ge", size, done)
        asm.mov(worse, heap + child * 8)
        asm.lea(other, child + 1)
        asm.jump_if(other, "ge", size, has_child)
        asm.mov(other, heap + other * 8)
        jump_if_worse(worse, other, has_child)
        asm.inc(child)
        asm.mov(worse, other)
        asm.place(has_child)
        jump_if_worse(item, worse, done)
        asm.mov(heap + hole * 8, worse)
        asm.mov(hole, child)
        asm.jump(again)
        asm.place(done)
        asm.mov(heap + hole * 8, item)


@dataclass(frozen=True)
class SuppressKernel:
    """Its buffers are the boxes, how many of each row's count, the most overlap allowed, and the result."""

    level: Level

    def generate(self) -> Program:
        asm = Assembler(self.level, "suppress_boxes")
        nest = Nest(asm, 4, 1)
        with nest.axes() as at:
            boxes, count, limit, out = map(asm.gpr, at)
            place, kept, most = asm.gpr(0), asm.gpr(0), nest.word(RowTask.OUTPUTS)
            zero, spare, area, union, shared = (asm.vector().sized(16) for _ in range(5))
            skip, full = asm.label("overlaps"), asm.label("full")

            def measure(box: Vec) -> None:
                """Its first lane becomes its area."""
                asm.vpermilps(spare, box, _SWAP_HALVES)
                asm.vaddps(box, box, spare)
                asm.vmaxps(box, box, zero)
                asm.vmovshdup(spare, box)
                asm.vmulss(box, box, spare)

            asm.vxorps(zero, zero, zero)
            with asm.while_(place, "l", count + 0):
                asm.jump_if(kept, "ge", most, full)
                earlier, own, other = asm.gpr(0), asm.gpr(place), asm.gpr()
                asm.add(own, own)
                asm.vmovups(area, boxes + own * 8)
                measure(area)
                with asm.while_(earlier, "l", kept):
                    asm.imul(other, out + earlier * 8, 2)
                    asm.vmovups(union, boxes + other * 8)
                    asm.vminps(shared, union, boxes + own * 8)
                    measure(union)
                    measure(shared)
                    asm.vaddss(union, union, area)
                    asm.vsubss(union, union, shared)
                    asm.vdivss(shared, shared, union)
                    asm.vucomiss(shared, limit + 0)
                    asm.jump(skip, "a")
                    asm.inc(earlier)
                asm.mov(out + kept * 8, place)
                asm.inc(kept)
                asm.place(skip)
                asm.inc(place)
            with asm.while_(kept, "l", most):
                asm.mov((out + kept * 8).sized(8), -1)
                asm.inc(kept)
            asm.place(full)
        return asm.finish()


@dataclass(frozen=True)
class CombineKernel:
    """Its buffers are the base, the places, the values and the result. Floats only add or multiply."""

    level: Level
    op: str  # "add", "mul", "max" or "min"
    is_float: bool

    def generate(self) -> Program:
        asm = Assembler(self.level, f"scatter_{self.op}_{'f64' if self.is_float else 's64'}")
        nest = Nest(asm, 4, 1)
        with nest.axes() as at:
            base, places, values, out = map(asm.gpr, at)
            index, place, total = asm.gpr(0), asm.gpr(), asm.gpr()
            with asm.while_(index, "l", nest.word(RowTask.OUTPUTS)):
                asm.mov(total, base + index * 8)
                asm.mov(out + index * 8, total)
                asm.inc(index)
            asm.mov(index, 0)
            with asm.while_(index, "l", nest.word(RowTask.INPUTS)):
                asm.mov(place, places + index * 8)
                self._combine(asm, out + place * 8, values + index * 8, total)
                asm.inc(index)
        return asm.finish()

    def _combine(self, asm: Assembler, target: Mem, value: Mem, total: Gpr) -> None:
        if self.is_float:
            asm.vmovsd(lane := asm.vector().sized(16), target)
            asm.emit(f"v{self.op}sd", lane, lane, value)
            asm.vmovsd(target, lane)
            return
        asm.mov(total, target)
        if self.op in ("max", "min"):
            asm.cmp(total, value)
        asm.emit({"add": "add", "mul": "imul", "max": "cmovl", "min": "cmovg"}[self.op], total, value)
        asm.mov(target, total)
