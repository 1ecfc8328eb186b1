"""What every primitive is: a frozen description that holds no data, and answers three questions.

    infer       the type and shape of its result
    lower       the launches that compute it
    reference   the same values, from numpy

Eager calls and whole programs are made of the same Ops.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar, NamedTuple

from ..isa.levels import Level
from ..isa.types import Type
from ..kernels.spec import Launch
from ..kernels.target import Target, contiguous_strides
from ..reference.cast import Array, flushed
from .machine import machine

Shape = tuple[int, ...]

OUT = "out"  # the name of the result's buffer
SHARED = "shared"  # of `SHARED_BYTES`, aligned to a page, that an Op's launches hand on to each other


class Layout(NamedTuple):
    """An array without its data. Strides are in bytes."""

    type: Type
    shape: Shape
    strides: Shape

    @classmethod
    def contiguous(cls, element: Type, shape: Shape) -> Layout:
        return cls(element, shape, contiguous_strides(shape, element.size))

    def strides_as(self, shape: Shape) -> Shape:
        """Its strides when broadcast to `shape`; 0 along every axis of length 1."""
        _, lengths, strides = self
        if 1 in lengths:
            strides = tuple(
                [0 if length == 1 else step for length, step in zip(lengths, strides, strict=True)]
            )
        return (0,) * (len(shape) - len(lengths)) + strides


class Context(NamedTuple):
    """All that a lowering may depend on, besides the Op and the layouts."""

    level: Level
    threads: int  # the most to use
    constants: tuple[str, ...] = ()  # the inputs that never change, and so are packed just once
    out_is_cold: bool = False  # nothing has just brought the result's memory into the caches
    sizes_vary: bool = False  # others will follow, so one kernel for them all beats the best for these
    varying: Shape = ()  # the result's axes whose lengths do

    @property
    def target(self) -> Target:
        return machine().target(self.level)


class Packer(ABC):
    """Copies an input into the order that a kernel reads. A constant keeps the copy under this key."""

    @abstractmethod
    def size(self) -> int:
        """Of the copy, in bytes."""

    @abstractmethod
    def lower(self, source: Layout, context: Context) -> Sequence[Launch]:
        """Their buffers are "source" and OUT, which they find all zeros."""

    def keeps(self, source: Type) -> bool:
        """Whether `unpacked` gives back every bit of such a source."""
        return False

    def unpacked(self, packed: Array) -> Array:
        raise NotImplementedError


class Lowering(NamedTuple):
    launches: Sequence[Launch]  # each ends before the next starts
    notes: Callable[[], Iterable[str]]  # for `explain`: what was chosen, what was passed over, and why
    packers: Mapping[str, Packer] = MappingProxyType({})  # launches get these inputs in their packed form


class Op(ABC):
    """Each is a frozen dataclass of plain values, so equal Ops share a plan."""

    operands: ClassVar[tuple[str, ...]] = ()  # the first inputs' names. Any others are "arg0", "arg1", ...
    overwritable: ClassVar[tuple[str, ...]] = ()  # those that may be the result itself, as the others may
    contiguous: ClassVar[tuple[str, ...]] = ()  # those, and perhaps OUT, whose strides its kernels assume
    writes_once: ClassVar[bool] = True  # if not, sums gather in the result, so it is never an input too

    @property
    def takes_sizes(self) -> bool:
        """Whether `lower` may be given symbolic sizes, by the rules of `Symbols.start_planning`."""
        return False

    @property
    def flushes(self) -> bool:
        """Whether its kernels run with subnormals taken as zeros."""
        return False

    def names(self, inputs: int) -> tuple[str, ...]:
        extra = inputs - len(self.operands)
        return (
            self.operands + tuple([f"arg{index}" for index in range(extra)])
            if extra > 0
            else self.operands[:inputs]
        )

    @abstractmethod
    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        """Raises ValueError if the shapes do not fit together."""

    @abstractmethod
    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        """The result is not empty. It may have any strides."""

    @abstractmethod
    def reference(self, inputs: Sequence[Array]) -> Array:
        """The result is not empty. It is a new array."""

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        """The reference, with subnormals taken for zeros where its kernels take them so."""
        if self.flushes:
            return flushed(self.reference(list(map(flushed, inputs))))
        return self.reference(inputs)

    def reference_into(self, buffers: Sequence[Array]) -> None:
        """On the buffers that its launches would get: the inputs, and then the result."""
        buffers[-1][...] = self.evaluate(buffers[:-1])
