"""The gradient of a depthwise filter. A channel has a lane, and each tap is a running sum."""

from __future__ import annotations

from ....isa import convert
from ....isa.operands import Gpr, Mem, Number
from ....isa.program import Program
from ...nest import Cursors, step
from .code import GradientKernel, GradientWriter


class DepthwiseGradient(GradientKernel):
    """Its tasks treat all the groups as one, with no more than NR channels."""

    name = "depthwise"

    @property
    def inputs(self) -> frozenset[int]:
        return frozenset({1})

    def generate(self) -> Program:
        return _DepthwiseWriter(self).write()


class _DepthwiseWriter(GradientWriter):
    def multiply(self, totals: Mem, counts: Cursors, columns: int) -> None:
        asm, vec, kernel, size = self.asm, self.vec, self.kernel, self.vec.type.size

        def line(x: Gpr, grad: Gpr, length: Mem) -> None:
            with asm.loop(length):
                for first, total in zip(range(0, columns, vec.lanes), sums, strict=True):
                    with asm.scope():
                        count = min(vec.lanes, columns - first)
                        convert.load(vec, value := vec.new(), x + first * size, vec.type, count, size)
                        vec.accumulate(
                            total, value, convert.operand(vec, grad + first * size, vec.type, count, size)
                        )
                step(
                    asm, (x, grad), (kernel.x.output_strides[kernel.along], kernel.grad.strides[kernel.along])
                )

        with self.each_tap(totals) as (window, own), asm.scope():
            sums = [vec.new(0) for _ in range(0, columns, vec.lanes)]
            self.each_line(window, counts, line)
            self.add_to_totals(own, [sums])

    def finish(self, result: Mem, inputs: Number) -> None:
        super().finish(result, 1)
