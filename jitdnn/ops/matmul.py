"""The product of two dense operands, with the shapes of np.matmul."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._late import forward_public_names
from ..isa.levels import Level
from ..isa.types import Type
from ..kernels.matmul import for_stacks, pieces, planner
from ..kernels.matmul.problem import MatmulProblem
from ..kernels.nest import Axis
from ..kernels.pack import Packing
from ..kernels.reorder.schedule import transfer
from ..kernels.spec import Launch
from ..kernels.symbolic import are_equal
from ..kernels.target import ceil_div, contiguous_strides
from ..reference import matmul as reference
from ..reference.cast import Array, numpy_type, type_of
from ..runtime.memory import SHARED_BYTES
from .machine import machine
from .op import OUT, SHARED, Context, Layout, Lowering, Packer, Shape
from .plan import remembered
from .precision import Precision, ProductSize, sum_type
from .product import ProductOp, Shapes

_FEW_COLUMNS = 4
_MIRROR_GAIN = 0.9  # of the cycles, below which the transposed product is taken

forward_public_names(__name__)


@dataclass(frozen=True)
class MatrixPacker(Packer):
    """For a constant B."""

    packing: Packing
    batch: Shape
    k: int
    n: int

    @classmethod
    def of(
        cls, precision: Precision, level: Level, a: Type, b: Type, shape: Shape, sums: Type | None = None
    ) -> MatrixPacker:
        """The unit for many rows decides. The one for few reads the same packing."""
        batch, _, k, n, _, _ = Shapes.of(shape[-2:][:1], shape)
        unit = precision.unit(level, a, b, ProductSize(k=k, n=n or 1, sums=sums))
        return cls(planner.constant_packing(b, k, n or 1, unit, machine().target(level)), batch, k, n)

    @property
    def _matrix_bytes(self) -> int:
        return ceil_div(self.n, self.packing.panel) * self.packing.panel_bytes(self.k)

    @property
    def batch_strides(self) -> Shape:
        return contiguous_strides(self.batch, self._matrix_bytes)

    def size(self) -> int:
        return math.prod(self.batch) * self._matrix_bytes

    def lower(self, source: Layout, context: Context) -> Sequence[Launch]:
        shapes = Shapes.of(source.shape[-2:][:1], source.shape)
        strides, b = shapes.split(source, self.k, self.n if shapes.has_columns else None)
        batch = list(map(Axis, self.batch, zip(strides, self.batch_strides, strict=True)))
        boxes = self.packing.boxes(b[1:], self.k, self.n, batch)
        kernel, shares, cycles = transfer(
            "pack", (b.type, self.packing.type), boxes, [], context.target, context.threads
        )
        return [Launch(kernel, shares, ("source", OUT), cycles)]

    def keeps(self, source: Type) -> bool:
        return source is self.packing.type

    def unpacked(self, packed: Array) -> Array:
        (element, group, panel, _), batch = self.packing, math.prod(self.batch)
        panels, groups = ceil_div(self.n, panel), self.packing.panel_bytes(self.k) // self.packing.step
        blocked = packed.view(numpy_type(element)).reshape(batch, panels, groups, panel, group)
        return blocked.transpose(0, 2, 4, 1, 3).reshape(batch, groups * group, panels * panel)[
            :, : self.k, : self.n
        ]


@dataclass(frozen=True)
class MatmulOp(ProductOp):
    operands = ("a", "b")

    sums: Type | None = None  # given if, and only if, an operand has one of the `WIDE_TYPES`

    @property
    def takes_sizes(self) -> bool:
        return True

    def sum_type(self, inputs: Sequence[Type]) -> Type:
        return self.sums or super().sum_type(inputs)

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return self.type, Shapes.of(inputs[0].shape, inputs[1].shape).result

    def reference(self, inputs: Sequence[Array]) -> Array:
        a, b, *arrays = inputs
        sums = self.sum_type([type_of(a.dtype), type_of(b.dtype)])
        return self.finished(reference.matmul(a, b, numpy_type(sums), self.zero_point), arrays)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        if "b" not in context.constants:
            return self._lowered(inputs, out, context, None)
        return self._on_packed(inputs, out, context)

    def _on_packed(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        a, b, *arrays = inputs
        packer = remembered(
            MatrixPacker.of, self.precision, context.level, a.type, b.type, b.shape, self.sums
        )
        packed = b._replace(strides=packer.batch_strides + b.strides[-2:])
        return self._lowered([a, packed, *arrays], out, context, packer.packing)._replace(
            packers={"b": packer}
        )

    def _lowered(
        self, inputs: Sequence[Layout], out: Layout, context: Context, packing: Packing | None
    ) -> Lowering:
        level, names = context.level, [*self.names(len(inputs)), OUT]
        given = self._problem([*inputs, out], packing)
        if stacked := self._as_a_stack(given.simplified(), names, context):
            return stacked
        way = self._way(given, context, is_mirrored=False)
        is_plain = given.a.rows_are_dense and given.b.rows_are_dense and given.out.rows_are_dense
        if not (packing or self.zero_point or (is_plain and given.n > _FEW_COLUMNS)):
            mirrored = self._way(given.transposed(), context, is_mirrored=True)
            if mirrored.choice.schedule.cycles < _MIRROR_GAIN * way.choice.schedule.cycles:
                way, names[:2] = mirrored, ["b", "a"]
        target, sums = context.target, way.choice.kernel.micro.unit.sum_type
        may_cut = sums.integer or not self.precision.invariant
        if may_cut and (cuts := pieces.cuts(way.problem, sums, target, SHARED_BYTES)):
            return self._in_pieces(way, cuts, names, context)
        shares = planner.shares(way.problem, way.choice, target, context.threads)
        launch = Launch(way.choice.kernel, shares, names, way.choice.schedule.cycles * math.prod(out.shape))
        return Lowering([launch], lambda: self._describe(way, level))

    def _as_a_stack(self, problem: MatmulProblem, names: list[str], context: Context) -> Lowering | None:
        if self.sums or context.sizes_vary or not for_stacks.is_a_stack(problem):
            return None
        dispatch = context.level, problem.a.type, problem.b.type, ProductSize(*problem[:3])
        unit = remembered(self.precision.unit, *dispatch)
        nominal, is_far = for_stacks.class_of(problem, context.target)
        if not (choice := remembered(for_stacks.choose, nominal, is_far, unit, context.target)):
            return None

        def notes() -> Iterator[str]:
            yield f"problem: {problem.products} times {problem.m}x{problem.k}:{problem.k}x{problem.n}"
            yield f"unit: {unit}"
            yield from for_stacks.describe(choice)
            if self.fused:
                yield f"fused: {self.fused}"
            yield from self.precision.passed_over(*dispatch)

        shares = for_stacks.shares(problem, choice, context.threads)
        return Lowering([Launch(choice.kernel, shares, names, problem.products * choice.cycles)], notes)

    def _in_pieces(self, whole: _Way, cuts: list[range], names: list[str], context: Context) -> Lowering:
        problem, sums, target = whole.problem, whole.choice.kernel.micro.unit.sum_type, context.target
        kinds: dict[int, dict[int, range]] = {}  # by the K that their kernel is chosen for
        typical = pieces.typical_depth(cuts)
        for number, cut in enumerate(cuts):  # a packed B has its K compiled in
            kinds.setdefault(len(cut) if problem.packing else typical, {})[number] = cut
        ways = [self._way(pieces.piece_of(problem, sums, k), context, whole.is_mirrored) for k in kinds]
        results = problem.m * problem.n * problem.products
        launches = [
            Launch(
                choice.kernel,
                pieces.shares(problem, own, choice, target, context.threads),
                [*names[:2], SHARED],
                choice.schedule.cycles * results * len(own),
            )
            for (_, _, choice, _), own in zip(ways, kinds.values(), strict=True)
        ]
        launches.append(
            Launch(*pieces.gathering(problem, sums, len(cuts), target, context.threads), [SHARED, *names[2:]])
        )
        split = f"K = {problem.k} is cut into {len(cuts)} pieces, which threads share. Each is as follows"
        return Lowering(launches, lambda: [split, *self._describe(ways[0], context.level)])

    def _problem(self, layouts: Sequence[Layout], packing: Packing | None) -> MatmulProblem:
        a, b, *others = layouts
        shapes = batch, m, k, n, has_rows, has_columns = Shapes.of(a.shape, b.shape)
        rows, columns = m if has_rows else None, n if has_columns else None
        strides, matrices = zip(
            shapes.split(a, rows, k),
            shapes.split(b, k, columns),
            *[shapes.split(layout, rows, columns) for layout in others],
            strict=True,
        )
        axes = tuple(map(Axis, batch, zip(*strides, strict=True))) if batch else ()
        return MatmulProblem(m, k, n, matrices, self.epilogue, packing, axes, self.zero_point)

    def _way(self, given: MatmulProblem, context: Context, is_mirrored: bool) -> _Way:
        problem, level = given.simplified(), context.level
        nominal, rank, is_exact = planner.class_of(problem, context.target, varies=context.sizes_vary)
        has_three_rows = are_equal([problem.m], [3])
        size, choice = remembered(
            _choose, self.precision, self.sums, level, nominal, rank, is_exact, has_three_rows
        )
        return _Way(problem, size, choice, is_mirrored)

    def _describe(self, way: _Way, level: Level) -> Iterator[str]:
        problem, size, choice, is_mirrored = way
        times = f"{problem.products} times " if problem.batch else ""
        mirror = ", computed as (b.T @ a.T).T, which suits these strides" if is_mirrored else ""
        yield f"problem: {times}{problem.m}x{problem.k}:{problem.k}x{problem.n}{mirror}"
        yield from planner.describe(problem, choice, *("ba" if is_mirrored else "ab"))
        if choice.kernel.packs_b and not (problem.packing or is_mirrored):
            yield "if b is constant, jitdnn.Matmul(b=b) packs it once"
        if self.fused:
            yield f"fused: {self.fused}"
        yield from self.precision.passed_over(level, problem.a.type, problem.b.type, size)


class _Way(NamedTuple):
    problem: MatmulProblem
    size: ProductSize
    choice: planner.Choice
    is_mirrored: bool


def _choose(
    precision: Precision,
    sums: Type | None,
    level: Level,
    nominal: MatmulProblem,
    rank: int,
    is_exact: bool,
    has_three_rows: bool,
) -> tuple[ProductSize, planner.Choice]:
    """Four rows pay for packing B and three do not, though they share a size class."""
    m, k, n, (a, b, *_), *_ = nominal
    size = ProductSize(
        3 if has_three_rows else m, k, n, not nominal.packing and b.rows_are_dense and n > 1, sums
    )
    keeps_order = precision.invariant and not (sums or sum_type(a.type, b.type)).integer  # those are exact
    if keeps_order:
        size = ProductSize(k=k, n=n, sums=sums)
    unit = precision.unit(level, a.type, b.type, size)
    return size, planner.choose(nominal, rank, is_exact, unit, machine().target(level), keeps_order)
