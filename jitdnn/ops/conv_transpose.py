"""The transposed convolution: an ordinary one for each phase, with all their weights packed together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..kernels.conv.phases import parts
from ..kernels.conv.problem import ConvProblem
from ..kernels.spec import Launch, merged
from ..kernels.target import CACHE_LINE, round_up
from ..reference import conv as reference
from ..reference.cast import Array
from .conv import ConvolutionOp, FilterPacker, describe
from .op import OUT, Context, Layout, Lowering, Packer


@dataclass(frozen=True)
class PhasesPacker(Packer):
    phases: tuple[tuple[FilterPacker, int, int], ...]  # each with its offsets in the weights and in the copy

    def size(self) -> int:
        last, _, start = self.phases[-1]
        return start + last.size()

    def lower(self, source: Layout, context: Context) -> Sequence[Launch]:
        known = {packer: packer.lower(source, context) for packer in {phase[0] for phase in self.phases}}
        own = (
            launch.shifted({"source": first, OUT: start})
            for packer, first, start in self.phases
            for launch in known[packer]
        )
        return merged(own, context.threads)


class ConvTransposeOp(ConvolutionOp):
    def _reference_sums(self, x: Array, w: Array, window: reference.Window, sums: Array) -> None:
        reference.conv_transpose(x, w, window, self.zero_point, sums)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        whole = self._whole(self._problem(inputs, out, context))
        pieces = list(parts(whole))
        methods = {each: self._method(each, out, context) for each in dict.fromkeys(p for p, _ in pieces)}
        if any(method.packer for method in methods.values()):
            for problem in [each for each, method in methods.items() if each.w.inputs and not method.packer]:
                methods[problem] = self._method(problem, out, context, must_pack=True)
        launches, packers, end = [], [], 0
        for problem, offsets in pieces:
            launch, packer, _ = methods[problem]
            if packer:
                packers.append((packer, offsets["w"], end))
                offsets["w"], end = end, end + round_up(packer.size(), CACHE_LINE)
            launches.append(launch.shifted(offsets))

        def notes() -> Iterator[str]:
            count = sum(bool(problem.w.inputs) for problem, _ in pieces)
            yield f"{describe(whole, len(out.shape) - 2)}, transposed"
            yield f"phases: {count}, each an ordinary convolution, so no zeros are inserted. The first:"
            yield from (f"  {note}" for note in methods[pieces[0].problem].notes())

        return Lowering(
            merged(launches, context.threads), notes, {"w": PhasesPacker(tuple(packers))} if packers else {}
        )

    def _whole(self, problem: ConvProblem) -> ConvProblem:
        """The weights' first two axes change places, and a stride counts even with one output."""
        w, strides = problem.w, (1, 1, *self.geometry.stride)[-3:]
        return replace(
            problem,
            axes=tuple(replace(axis, stride=step) for axis, step in zip(problem.axes, strides, strict=True)),
            w=replace(
                w,
                inputs=w.outputs,
                outputs=w.inputs,
                input_stride=w.output_stride,
                output_stride=w.input_stride,
            ),
        )
