"""Keeps track of where each value of an expression is, as its instructions are written in order.

A register is given back after its value's last use. When none is left, the value that is needed latest
goes to the stack (Belady's rule), so an expression of any size can be written. Operands and constants
are not loaded until they are needed, and not at all if an instruction can read them from memory.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from ...isa.assembler import Assembler
from ...isa.operands import Mask, Mem, Vec
from ...isa.types import BOOL
from ...isa.vector import Vectors
from .node import Expr

Load = Callable[[Expr], Vec | Mem]  # a `read`, as an operand for the next instruction or in a new register
Place = Vec | Mask | Mem


class Registers:
    def __init__(
        self, asm: Assembler, uses: Mapping[Expr, Sequence[int]], load: Load, kept: Collection[Vec]
    ) -> None:
        """`uses` has the steps that read each value, last first. `kept` registers stay the caller's."""
        self._asm, self._load, self._kept = asm, load, kept
        self._uses = {node: list(steps) for node, steps in uses.items()}
        self._held: dict[Expr, Vec | Mask] = {}
        self._spilled: dict[Expr, Mem] = {}
        self._free_slots: list[Mem] = []
        self._in_use: Sequence[Expr] = ()

    def begin(self, operands: Sequence[Expr]) -> None:
        """Starts an instruction, whose operands must not be spilled."""
        self._in_use = operands
        for node in operands:
            self._uses[node].pop()

    def end(self) -> None:
        for node in self._in_use:
            self._drop(node)
        self._in_use = ()

    def define(self, node: Expr, register: Vec | Mask) -> None:
        self._held[node] = register

    def is_in_memory(self, node: Expr) -> bool:
        return node not in self._held

    def can_overwrite(self, node: Expr, wanted: Vec | None = None) -> bool:
        """Whether this instruction is the last to need the register that holds it."""
        register = self._held.get(node)
        return bool(register) and not self._uses[node] and (register not in self._kept or register is wanted)

    def holds(self, node: Expr, register: Vec | None) -> bool:
        return register is not None and self._held.get(node) is register

    # Operands

    def operand(self, node: Expr) -> Place:
        """Wherever it is. An address is good only until the next value is asked for."""
        if node in self._held:
            return self._held[node]
        if node.op == "constant":
            return self._constant(node)
        if node in self._spilled:
            return self._spilled[node]
        self.reserve(3)
        place: Place = self._load(node)
        if isinstance(place, Mem) and (self._uses[node] or self._in_use.count(node) > 1):
            place = self._copied(node, place)
        if not isinstance(place, Mem):
            self._held[node] = place
        return place

    def register(self, node: Expr) -> Vec | Mask:
        place = self.operand(node)
        if isinstance(place, Mem):
            place = self._held[node] = self._copied(node, place)
        return place

    def vector(self, node: Expr) -> Vec:
        register = self.register(node)
        assert isinstance(register, Vec)
        return register

    def owned(self, node: Expr) -> Vec:
        """In a register that the instruction may overwrite, and must `define` or release."""
        place = self.operand(node)
        is_ours = self.can_overwrite(node) and self._in_use.count(node) == 1
        register = self._held.pop(node) if is_ours else self._copied(node, place)
        assert isinstance(register, Vec)
        return register

    def _constant(self, node: Expr) -> Mem:
        if node.type is BOOL:
            return self._asm.constant(bytes([0xFF * node.value] * 8))
        return Vectors(self._asm, node.type).bits(node.value)

    def _copied(self, node: Expr, place: Place) -> Vec | Mask:
        target = self.new(node)
        if isinstance(target, Mask) or isinstance(place, Mask):
            self._asm.kmovq(target, place)
        else:
            Vectors(self._asm, node.type).move(
                target, 0 if node.op == "constant" and not node.value else place
            )
        return target

    # Results

    def new(self, node: Expr) -> Vec | Mask:
        self.reserve(node.type is not BOOL, node.type is BOOL)
        return self._asm.mask() if node.type is BOOL else self._asm.vector()

    def target(self, node: Expr) -> Vec | Mask:
        """For an instruction that reads all its operands before it writes: it may be one of theirs."""
        for operand in self._in_use:
            is_spare = self.can_overwrite(operand) or (operand.op == "constant" and operand in self._held)
            if is_spare and (operand.type is BOOL) == (node.type is BOOL):
                return self._held.pop(operand)
        return self.new(node)

    def reserve(self, vectors: int, masks: int = 0) -> None:
        """Spills until so many registers are free, or as many as can be."""
        for kind, wanted, free in (
            (Vec, vectors, self._asm.free_vectors),
            (Mask, masks, self._asm.free_masks),
        ):
            for _ in range(wanted - free() if wanted else 0):
                idle = (
                    node
                    for node, register in self._held.items()
                    if isinstance(register, kind) and register not in self._kept and node not in self._in_use
                )
                if victim := max(idle, key=lambda node: self._uses[node][-1], default=None):
                    self._spill(victim)

    def _spill(self, node: Expr) -> None:
        asm, register = self._asm, self._held.pop(node)
        if node not in self._spilled:
            slot = self._free_slots.pop() if self._free_slots else asm.slot(size=asm.level.vector_bytes)
            asm.emit("kmovq" if isinstance(register, Mask) else "vmovups", slot, register)
            self._spilled[node] = slot
        asm.release(register)

    def _drop(self, node: Expr) -> None:
        if self._uses[node] and node.op != "constant":
            return
        if (register := self._held.pop(node, None)) and register not in self._kept:
            self._asm.release(register)
        if slot := self._spilled.pop(node, None):
            self._free_slots.append(slot)
