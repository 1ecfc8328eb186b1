"""Runs an Op on arrays: its plan, the packed copies that the plan reads, and the launch."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..isa.levels import REFERENCE, Level
from ..isa.types import U8, Type
from ..reference.cast import Array, numpy_type, type_of
from ..runtime import log
from ..runtime.memory import aligned_empty, aligned_zeros
from ..runtime.native import address_of
from ..runtime.pool import Job, pool
from .machine import machine
from .op import Context, Layout, Lowering, Op, Packer, Shape
from .plan import Plan, kernels, plan_for

Recorder = Callable[[Job, Sequence[Array], Sequence[bool], bool], None]

_OVERLAP_EFFORT = 100_000  # candidate solutions that numpy may try, before overlap is assumed


def layout_of(array: Array) -> Layout:
    return Layout(type_of(array.dtype), array.shape, array.strides)


def overlap(first: Array, second: Array) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
    except (RuntimeError, OverflowError):  # numpy's TooHardError
        return True


def _is_same_view(first: Array, second: Array) -> bool:
    return (
        address_of(first) == address_of(second)
        and first.itemsize == second.itemsize
        and layout_of(first).strides_as(second.shape) == layout_of(second).strides_as(second.shape)
    )


def launch(plan: Plan, buffers: Sequence[Array]) -> None:
    """The only way from Python into a kernel."""
    start = time.perf_counter()
    pool().run(plan._job(), list(map(address_of, buffers)))
    if log.wants("exec"):
        milliseconds = (time.perf_counter() - start) * 1e3
        shapes = ", ".join("x".join(map(str, buffer.shape)) or "scalar" for buffer in buffers)
        log.write("exec", f"{plan.impl} ({shapes}), {plan.threads} threads: {milliseconds:.4f} ms")


@dataclass(frozen=True)
class PackOp(Op):
    """It finds its result all zeros. Only kernels read that, so the reference never needs it."""

    operands = ("source",)

    packer: Packer

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return U8, (self.packer.size(),)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        return Lowering(self.packer.lower(inputs[0], context), lambda: ["packs the weights"])

    def reference(self, inputs: Sequence[Array]) -> Array:
        raise NotImplementedError("the reference reads its weights as they are")


def packing_plan(packer: Packer, source: Array, packed: Array, level: Level, threads: int) -> Plan:
    return plan_for(PackOp(packer), (layout_of(source),), layout_of(packed), Context(level, threads))


def pack(packer: Packer, source: Array, level: Level, threads: int) -> Array:
    packed = aligned_zeros(packer.size())
    if source.size:
        launch(packing_plan(packer, source, packed, level, threads), [source, packed])
    return packed


Part = tuple["Constant", Callable[[Array], Array]]  # a constant, and how to take it out of another's values


class Constant:
    """An input that never changes, with each packed copy that a plan has needed.

    It owns its values, and keeps the plain ones only while no copy holds them without loss.
    """

    def __init__(self, array: Array, first: tuple[Packer, Level, int] | None = None) -> None:
        """`first` is a copy to make at once, straight from `array`."""
        self.layout = Layout.contiguous(type_of(array.dtype), array.shape)
        self._plain: Array | None = array
        self._packed: dict[Packer, Array] = {}
        self._held: Array | None = None
        self._recover: Callable[[], Array] | None = None
        self._parts: Sequence[Part] = ()
        if first:
            self.packed(*first)
        if self._plain is not None:
            self._plain = aligned_empty(array.shape, array.dtype)
            self._plain[...] = array

    @classmethod
    def around(cls, array: Array) -> Constant:
        """With no copy, for a contiguous array that nothing will change."""
        constant = cls(array[:0])
        constant.layout, constant._plain = Layout.contiguous(type_of(array.dtype), array.shape), array
        return constant

    @classmethod
    def made_by(cls, layout: Layout, make: Callable[[], Array], parts: Sequence[Part] = ()) -> Constant:
        """From other constants, whenever its values are needed. Once it is packed, so are those `parts`."""
        constant = cls(np.empty(0, np.uint8))
        constant.layout, constant._plain, constant._recover, constant._parts = layout, None, make, parts
        return constant

    def packed(self, packer: Packer, level: Level, threads: int) -> Array:
        if packer not in self._packed:
            self.adopt(packer, pack(packer, self.plain(), level, threads))
        return self._packed[packer]

    def awaits(self, packer: Packer) -> bool:
        """Whether it lacks that copy, and has the values at hand to make it from."""
        return packer not in self._packed and self._plain is not None and self._plain.size > 0

    def adopt(self, packer: Packer, made: Array) -> None:
        copy = self._packed.setdefault(packer, made)
        if packer.keeps(self.layout.type):
            self.release(partial(packer.unpacked, copy))

    def release(self, recover: Callable[[], Array]) -> None:
        """Frees its plain values, and its parts'. `recover` gives them back, in any shape."""
        self._recover, self._plain, shape = recover, None, self.layout.shape
        for part, taken in self._parts:
            if not part._packed:
                part.release(lambda taken=taken: taken(recover().reshape(shape)))  # type: ignore[misc]

    def plain(self) -> Array:
        """It is contiguous. If it had to be recovered, it is not kept."""
        if (plain := self._plain) is not None or (plain := self._held) is not None:
            return plain
        assert self._recover
        return np.ascontiguousarray(self._recover()).reshape(self.layout.shape)

    def held(self) -> Array:
        """The same, but kept from now on, for programs that read it as it is."""
        if self._held is None:
            self._held = self.plain()
        return self._held


class Call(NamedTuple):
    """An Op, and all that it takes to run it. `out`, if given, has the type and shape that the Op infers."""

    op: Op
    inputs: Sequence[Array | Constant]
    out: Array | None
    level: Level
    threads: int

    def plan(self) -> Plan:
        layouts, (direct, in_place) = self._layouts(), self._direct_out()
        return self._plan(layouts, *self.op.infer(layouts), direct, any(in_place))._generated()

    def run(self, record: Recorder | None = None) -> Array:
        """Computes the result, into `out` if given. `record` hears of a launch that can be repeated."""
        op, inputs, out, level, _ = self
        machine().require(level)
        layouts = self._layouts()
        element, shape = op.infer(layouts)
        if level is REFERENCE:
            log.write("exec", "reference")
            arrays = [each.plain() if isinstance(each, Constant) else each for each in inputs]
            result = np.empty(shape, numpy_type(element)) if 0 in shape else op.evaluate(arrays)
        else:
            direct, in_place = self._direct_out()
            # First, so that a result too large for memory is refused at once
            result = np.empty(shape, numpy_type(element)) if direct is None else direct
            generated = kernels.misses
            plan = self._plan(layouts, element, shape, direct, any(in_place))
            if plan._loaded is None and kernels.misses == generated:
                record = None  # a known kernel at a new size, which may never come again
            if plan._launches:
                launch(plan, buffers := [*self._buffers(plan), result])
                # A copy packed for this call would be taken for a constant.
                is_repeatable = direct is out and set(plan._packers) <= set(self._constants())
                if record and is_repeatable and not log.wants("exec"):
                    record(plan._job(), buffers, in_place, plan._is_long)
        if out is None or result is out:
            return result
        out[...] = result
        return out

    def _layouts(self) -> tuple[Layout, ...]:
        return tuple([each.layout if isinstance(each, Constant) else layout_of(each) for each in self.inputs])

    def _constants(self) -> tuple[str, ...]:
        named = zip(self.op.operands, self.inputs, strict=False)
        return tuple([name for name, each in named if isinstance(each, Constant)])

    def _direct_out(self) -> tuple[Array | None, list[bool]]:
        """`out`, if kernels may write straight into it; and for each input, whether it is `out` itself."""
        op, inputs, out, *_ = self
        in_place = [False] * len(inputs)
        if out is None or not out.dtype.isnative:
            return None, in_place
        for index, source in enumerate(inputs):
            if not isinstance(source, Constant) and overlap(source, out):
                may_be_out = index >= len(op.operands) or op.operands[index] in op.overwritable
                if not (may_be_out and op.writes_once and _is_same_view(source, out)):
                    return None, in_place
                in_place[index] = True
        return out, in_place

    def _plan(
        self, layouts: tuple[Layout, ...], element: Type, shape: Shape, out: Array | None, is_in_place: bool
    ) -> Plan:
        # A new array's pages are cleared through the cache, and an input's are read through it.
        context = Context(self.level, self.threads, self._constants(), out is not None and not is_in_place)
        return plan_for(
            self.op, layouts, Layout.contiguous(element, shape) if out is None else layout_of(out), context
        )

    def _buffers(self, plan: Plan) -> list[Array]:
        buffers = []
        for name, each in zip(plan._names, self.inputs, strict=False):
            packer = plan._packers.get(name)
            if isinstance(each, Constant):
                buffers.append(each.packed(packer, self.level, self.threads) if packer else each.plain())
            else:
                buffers.append(pack(packer, each, self.level, self.threads) if packer else each)
        return buffers
