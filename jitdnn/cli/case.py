"""What the commands need to know about a primitive. A driver is a subclass of `Case`."""

from __future__ import annotations

import argparse
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import jitdnn as jd
from jitdnn.cli.arrays import Array, Shape, Tolerance, mismatch, poisoned_like


@dataclass(frozen=True)
class Trial:
    """A case with real operands."""

    plan: jd.Plan
    bind: Callable[[Array], Callable[[], object]]  # given `out`, the call that fills it
    expected: Array
    tolerance: Tolerance
    rival_name: str
    bind_rival: Callable[[], Callable[[], object]]

    def mismatch(self) -> str | None:
        """Run once, and say how the result differs from the reference's, if it does."""
        out = poisoned_like(self.expected)
        self.bind(out)()
        return mismatch(out, self.expected, self.tolerance)


class Case(ABC):
    """One problem with its options. It holds no arrays, so it is cheap to list and to pickle."""

    grammar: ClassVar[str]  # how a problem is written, for --help
    default_batch: ClassVar[str]  # what runs when no problem is named, written as a batch file

    descriptor: str  # without the name
    name: str
    types: str
    notes: list[str]  # the options that are not at their defaults
    operations: int

    @staticmethod
    @abstractmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        """Declare the options that the command line and batch files may set."""

    @abstractmethod
    def __init__(self, text: str, flags: argparse.Namespace) -> None:
        """Read a descriptor, or raise ValueError."""

    @abstractmethod
    def plan(self) -> jd.Plan:
        """Generate the kernel without spending memory on operands."""

    @abstractmethod
    def trial_bytes(self) -> int:
        """The most memory that checking and timing will need."""

    @abstractmethod
    def trial(self) -> Trial:
        """Make the operands, the same ones every time, and the reference's result."""

    def peak(self, threads: int) -> float | None:
        """Operations per second that the CPU's multiply units can do, where that is the limit."""
        return None

    def summary(self) -> dict[str, object]:
        return {"problem": self.descriptor, "name": self.name, "types": self.types, "options": self.notes}

    def title(self) -> str:
        return " ".join(filter(None, [self.descriptor, self.name, self.types, *self.notes]))


def read_shape(text: str) -> Shape:
    if not re.fullmatch(r"[0-9]{1,18}(?:x[0-9]{1,18})*", text):
        raise ValueError(f"{text[:80]!r} is not a shape: write one such as 65536 or 64x1024")
    return tuple(map(int, text.split("x")))


def split_name(text: str) -> tuple[str, str]:
    """Part a descriptor from its name, which follows the first `n` and may be quoted."""
    descriptor, _, _ = text.replace("N", "n").partition("n")
    name = " ".join(text[len(descriptor) + 1 :].strip("\"'“”‘’").split())  # noqa: RUF001
    if not name.isprintable():
        raise ValueError(f"the name {name!r} holds a control character")
    return descriptor.lower().removesuffix("_"), name
