"""The half of the assembler that hands out registers, by scope. Running out is an error: nothing spills."""

from __future__ import annotations

from itertools import filterfalse
from typing import TypeVar

from .convention import SYSTEM_V
from .levels import Level
from .operands import GPRS, MASKS, TILES, VECTORS, Mask, Register, Tmm, Vec

CALLER_SAVED = tuple(GPRS[8][index] for index in (0, 1, 2, 6, 7, 8, 9, 10))
CALLEE_SAVED = SYSTEM_V.saved  # and in every other convention
_SCOPED_MASKS = MASKS[1:4]  # k4 to k6 hold constants, and k7 serves one instruction at a time
_ANY_VECTOR = frozenset(each for file in VECTORS.values() for each in file)

_R = TypeVar("_R", bound=Register)


class OutOfRegistersError(RuntimeError):
    """A generator asked for more registers than the level has: its budget is wrong."""


class _Scope:
    __slots__ = ("_allocator", "_outer")

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator

    def __enter__(self) -> None:
        own = self._allocator
        self._outer, own._taken = (own._taken, own._frame_top), []

    def __exit__(self, *_: object) -> None:
        own = self._allocator
        for register in own._taken:
            if own._held.get(register) is own._taken:
                del own._held[register]
        own._taken, own._frame_top = self._outer


class Allocator:
    def __init__(self, level: Level, name: str) -> None:
        self.level, self.name = level, name
        self._taken: list[Register] = []  # in the innermost scope
        self._held: dict[Register, list[Register]] = {}  # each with that list of the scope that owns it
        self._ever_held: set[Register] = set()
        self._frame_top = 8  # the first slot holds the caller's rsp
        self._vectors, self._views = VECTORS[64][: level.vector_registers], VECTORS[level.vector_bytes]

    def scope(self) -> _Scope:
        """Registers and slots taken inside the `with` block are given back at its end."""
        return _Scope(self)

    def _take(self, pool: tuple[_R, ...]) -> _R:
        for register in filterfalse(self._held.__contains__, pool):
            self._held[register] = self._taken
            self._taken.append(register)
            self._ever_held.add(register)
            return register
        raise OutOfRegistersError(f"{self.name}: no {pool[0].kind} register is left")

    def claim(self, *registers: Register) -> None:
        """Takes these very registers, such as the function's arguments."""
        self._held.update(dict.fromkeys(registers, self._taken))
        self._taken += registers
        self._ever_held.update(registers)

    def release(self, *registers: Register) -> None:
        for register in registers:
            del self._held[VECTORS[64][register.index] if type(register) is Vec else register]

    def vector(self) -> Vec:
        return self._views[self._take(self._vectors).index]

    def mask(self) -> Mask:
        return self._take(_SCOPED_MASKS)

    def tile(self) -> Tmm:
        return self._take(TILES)

    def free_vectors(self) -> int:
        return len(self._vectors) - len(_ANY_VECTOR.intersection(self._held))

    def free_gprs(self) -> int:
        return sum(register not in self._held for register in CALLER_SAVED + CALLEE_SAVED)

    def free_masks(self) -> int:
        return sum(register not in self._held for register in _SCOPED_MASKS)
