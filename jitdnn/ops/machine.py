"""This machine as primitives see it: which levels run, which is the default, and on how many threads."""

import os
import sys
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from .._late import forward_public_names
from ..isa.levels import AMX, AMX_FP16, LEVELS, REFERENCE, Level, level_named
from ..kernels.core import identify, unknown
from ..kernels.target import Target
from ..runtime import cpuid, mxcsr
from ..runtime.cache import once
from ..runtime.cpuid import Caches, Processor
from ..runtime.memory import SCRATCH_BYTES
from ..runtime.threads import default_threads

forward_public_names(__name__)

_ANY_CORE = unknown(48 << 10)


class UnsupportedIsaError(RuntimeError):
    """A kernel was asked to run on a level that this CPU lacks."""

    __module__ = "jitdnn"


@dataclass(frozen=True)
class Cpu:
    """What `jitdnn.cpu()` returns."""

    name: str
    isa: str  # the default level
    isas: tuple[str, ...]  # every generated level that runs here, slowest first
    unavailable: Mapping[str, str]  # why each of the others does not
    features: frozenset[str]
    caches: Caches
    threads: int


class Machine:
    def __init__(self, processor: Processor, ceiling: Level | None = None) -> None:
        self.processor, self.ceiling = processor, ceiling
        self.obstacles = {level: reason for level in LEVELS if (reason := self._obstacle(level))}
        self.levels = [level for level in LEVELS if level not in self.obstacles]
        self.best = self.levels[-1] if self.levels else REFERENCE
        self.threads = default_threads()
        self._has_half_tiles = not self._obstacle(AMX) and AMX_FP16.features <= processor.features
        self._warned = self.ceiling is REFERENCE
        caches = processor.caches
        self.core = identify(
            processor.vendor, processor.family, processor.name, processor.features, caches.l1
        )
        l2 = min(max(caches.l2, 256 << 10), SCRATCH_BYTES // 2)  # larger ones are shared between cores
        self._room = min(max(caches.l1, 16 << 10), 64 << 10), l2, SCRATCH_BYTES, caches.l3

    def _obstacle(self, level: Level) -> str | None:
        missing = sorted(level.features - self.processor.features)
        if absent := [name for name in missing if name not in self.processor.withheld]:
            return self.processor.obstacle or f"the CPU lacks {', '.join(absent)}"
        if missing:
            return self.processor.withheld[missing[0]]
        if self.ceiling and not level.features <= self.ceiling.features:
            return f"JITDNN_MAX_ISA is {self.ceiling.name}"
        return None

    def fullest(self, level: Level | None) -> Level:
        """A level with all that it has on this CPU. None is the best."""
        level = level or self.best
        return AMX_FP16 if level is AMX and self._has_half_tiles else level

    def generates(self, level: Level) -> bool:
        """Whether code generated for it runs here."""
        return (AMX if level is AMX_FP16 else level) in self.levels

    def require(self, level: Level) -> None:
        """Raises unless `level` runs here. Warns, once, if only the reference does."""
        if level in self.obstacles:
            raise UnsupportedIsaError(f"cannot run isa={level.name!r} here: {self.obstacles[level]}")
        if not self.levels and not self._warned:
            self._warned = True
            message = f"jitdnn is running its slow numpy reference: {self.obstacles[LEVELS[0]]}"
            warnings.warn(message, RuntimeWarning, stacklevel=_callers_level())

    def default_rounding(self) -> AbstractContextManager[None]:
        """Shields the Python side of a call from the caller's MXCSR."""
        return mxcsr.default() if self.levels else nullcontext()

    def target(self, level: Level) -> Target:
        """A level that this CPU lacks is planned for one that might have it."""
        return Target(level, *self._room, self.core if self.generates(level) else _ANY_CORE)


def _callers_level() -> int:
    """The `stacklevel` at which a warning names the first line outside jitdnn."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("jitdnn."):
        level, frame = level + 1, frame.f_back
    return level


def _ceiling() -> Level | None:
    name = os.environ.get("JITDNN_MAX_ISA", "")
    try:
        return None if name.strip().lower() in ("", "all", "default") else level_named(name)
    except ValueError as error:
        raise ValueError(f"JITDNN_MAX_ISA: {error}") from None


@once
def machine() -> Machine:
    ceiling = _ceiling()
    return Machine(cpuid.detect(wants_tiles=ceiling in (None, AMX)), ceiling)
