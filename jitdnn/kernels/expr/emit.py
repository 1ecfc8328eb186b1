"""Writes the instructions of an expression, for one register's worth of elements."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from types import MappingProxyType
from typing import Any, NamedTuple

from ...isa import convert, rounding
from ...isa.access import SUFFIX
from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.operands import MASKS, Gpr, Mem, Vec
from ...isa.shuffle import swap
from ...isa.types import BOOL, F32, F64, S64, bits_of
from ...isa.vector import Vectors
from .legalise import legalised
from .node import COMPARISONS, Expr, Routine, read, walk
from .registers import Load, Place, Registers

Sink = Vec | Callable[[Vec], None]  # a register to leave a result in, or code that takes it and may spoil it

_NONE: Mapping[Expr, Vec] = MappingProxyType({})
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "==", "!=", "mul_low_halves"})
_FUSED = {"fma": "fmadd", "fmsub": "fmsub", "fnmadd": "fnmadd"}
_SMALLER_MAGNITUDE = 0b1010  # an immediate of vrangeps
_NOT_LESS = 21  # of vcmpps; true of a NaN
_BRIEF_MASK = MASKS[7]  # which no scope holds


class _Step(NamedTuple):
    node: Expr | None  # None hands a result over
    operands: tuple[Expr, ...]
    result: int | None  # the index of the result that it makes or hands over


def _value(node: Expr) -> Expr:
    """A bitcast that keeps the lanes' size is only another name for its operand."""
    while node.op == "bitcast" and node.type.size == node.operands[0].type.size:
        node = node.operands[0]
    return node


@lru_cache(512)
def _schedule(roots: tuple[Expr, ...], level: Level) -> tuple[list[_Step], dict[Expr, list[int]]]:
    """The steps in order, and those at which each value is read, last first."""
    steps: list[_Step] = []
    done: set[Expr] = set()
    for index, root in enumerate(map(_value, legalised(roots, level))):
        for node in walk([root], done.__contains__):
            if node.operands and node not in done and _value(node) is node:
                steps.append(_Step(node, tuple(map(_value, node.operands)), index if node is root else None))
            done.add(node)
        steps.append(_Step(None, (root,), index))
    uses = defaultdict(list)
    for position in reversed(range(len(steps))):
        for operand in steps[position].operands:
            uses[operand].append(position)
    return steps, dict(uses)


def emit(
    asm: Assembler,
    results: Sequence[tuple[Expr, Sink]],
    load: Load,
    given: Mapping[Expr, Vec] = _NONE,
    lent: Mapping[Expr, Vec] = _NONE,
) -> None:
    """`given` has the reads that are in registers already. Those are used up, unless they are sinks too.
    Those that are `lent` stay as they are.

    It needs three registers, counting those, and uses all that are free.
    """
    steps, uses = _schedule(tuple(root for root, _ in results), asm.level)
    sinks = [sink for _, sink in results if isinstance(sink, Vec)]
    with asm.scope():
        registers = Registers(asm, uses, load, [*sinks, *lent.values()])
        for node, register in {**given, **lent}.items():
            if node in uses:
                registers.define(node, register)
        writer = _Writer(asm, registers)
        for position, (made, operands, index) in enumerate(steps):
            registers.begin(operands)
            sink = None if index is None else results[index][1]
            if made:
                is_final = isinstance(sink, Vec) and uses[made] == [position + 1]
                register = writer.write(made, operands, sink if is_final and isinstance(sink, Vec) else None)
                registers.define(made, register)
            elif isinstance(sink, Vec):
                Vectors(asm, operands[0].type).move(sink, registers.vector(operands[0]))
            elif sink:
                value = registers.owned(operands[0])
                registers.reserve(2, 1)
                with asm.scope():
                    sink(value)
                asm.release(value)
            registers.end()


class _Writer:
    """One method for each shape of instruction. Only the last operand of any may be in memory."""

    def __init__(self, asm: Assembler, registers: Registers) -> None:
        self.asm, self.registers = asm, registers

    def write(self, node: Expr, operands: Sequence[Expr], wanted: Vec | None) -> Any:
        """Returns the register of the result, which is the `wanted` one if that costs nothing."""
        vec = Vectors(self.asm, node.operands[-1].type)
        if node.op in _FUSED:
            return self._fused(vec, _FUSED[node.op], operands, wanted)
        if node.op == "call":
            return self._call(node, operands)
        if node.op in ("convert", "wrap", "bitcast", "fma_to_odd", "join_pairs") and not _is_native(node):
            return self._in_place(vec, node, operands)
        if node.op == "select":  # the blend takes what it chooses last
            operands = operands[0], operands[2], operands[1]
        elif node.op in _COMMUTATIVE:
            operands = sorted(
                operands, key=lambda each: (self.registers.is_in_memory(each), each.op == "constant")
            )
        *first, last = operands
        sources: list[Place] = [self.registers.register(operand) for operand in first]
        may_be_in_memory = first and last.type is not BOOL
        sources.append(self.registers.operand(last) if may_be_in_memory else self.registers.register(last))
        target = wanted or self.registers.target(node)
        _instruction(vec, node, target, *sources)
        return target

    def _fused(self, vec: Vectors, name: str, operands: Sequence[Expr], wanted: Vec | None) -> Vec:
        """The instruction overwrites one of its operands, and its three forms differ in which."""
        registers, (a, b, c) = self.registers, operands

        def cost(node: Expr) -> int:
            return 0 if registers.can_overwrite(node) else 1 if registers.is_in_memory(node) else 2

        a, b = sorted((a, b), key=cost)
        if wanted and registers.holds(c, wanted):
            target = wanted
        elif cost(c) <= cost(a):
            target = registers.owned(c)
        else:
            target = registers.owned(a)
            if registers.is_in_memory(b) and not registers.is_in_memory(c):
                vec.binary(f"{name}132", target, registers.vector(c), self._last(b))
            else:
                vec.binary(f"{name}213", target, registers.vector(b), self._last(c))
            return target
        a, b = sorted((a, b), key=registers.is_in_memory)
        vec.binary(f"{name}231", target, registers.vector(a), self._last(b))
        return target

    def _call(self, node: Expr, operands: Sequence[Expr]) -> Any:
        """The arguments go through the stack, and the result comes back in the place of the first."""
        asm, size = self.asm, self.asm.level.vector_bytes
        condition, *arguments = map(self.registers.register, operands)
        target, done = self.registers.target(node), asm.label("not_needed")
        asm.emit("kortestq" if asm.level.evex else "vptest", condition, condition)
        asm.jump(done, "z")
        with asm.scope():
            asm.comment(f"seldom: {node.value.name}")
            room = asm.slot(size=size * len(arguments))
            for index, argument in enumerate(arguments):
                asm.vmovups(room + index * size, argument)
            asm.call_subroutine(node.value, partial(_write_routine, node.value), room)
            asm.vmovups(target, room)
        asm.place(done)
        return target

    def _last(self, node: Expr) -> Any:
        return self.registers.operand(node)

    def _in_place(self, vec: Vectors, node: Expr, operands: Sequence[Expr]) -> Vec:
        """Sequences of instructions, which spoil their operands and need registers of their own."""
        asm, registers = self.asm, self.registers
        *spoilt, value = [registers.owned(operand) for operand in operands]
        registers.reserve(2, 1)
        if node.op == "fma_to_odd":
            rounding.accumulate_to_odd(vec, value, *spoilt)
        elif node.op == "join_pairs":
            spoilt, value = [*spoilt, value], asm.vector()
            rounding.join_pairs(vec, value, *spoilt)
        elif node.op == "wrap":
            convert.resize(asm, value, vec.type, node.type.size)
        elif node.op == "convert" and node.type in (F32, F64) and node.type.size > vec.type.size:
            wide = vec.of(node.type)
            convert.widen(wide, value, value.sized(wide.lanes * vec.type.size), vec.type)
        elif node.op == "convert":
            convert.narrow(vec, value, node.type)
        asm.release(*spoilt)
        return value


def _is_native(node: Expr) -> bool:
    return node.op == "convert" and node.operands[0].type is S64


def _write_routine(routine: Routine, asm: Assembler, arguments: Gpr) -> None:
    vec, entry = Vectors(asm, routine.result.type), asm.gpr()
    state = {read(("state", index), each.type): vec.new() for index, each in enumerate(routine.start)}

    def load(node: Expr) -> Vec | Mem:
        if node.value == "entry":
            return convert.operand(vec, entry + 0, vec.type, vec.lanes, 0)
        return arguments + int(node.value) * vec.bytes

    asm.comment(routine.name)
    if routine.table:
        emit(asm, list(zip(routine.start, state.values(), strict=True)), load)
        table = (bits_of(number, vec.type).to_bytes(vec.type.size, "little") for number in routine.table)
        asm.lea(entry, asm.constant(b"".join(table)))
        with asm.loop(len(routine.table)):
            emit(asm, list(zip(routine.step, state.values(), strict=True)), load, state)
            asm.add(entry, vec.type.size)
    emit(asm, [(routine.result, lambda value: asm.vmovups(arguments + 0, value))], load, state)


def _instruction(vec: Vectors, node: Expr, target: Any, *sources: Any) -> None:
    asm, op = vec.asm, node.op
    if vec.type is BOOL:
        asm.emit(f"k{op}q", target, *sources)
    elif op in COMPARISONS:
        vec.compare(sources[0], op, sources[1], target)
    elif op in ("and", "or", "xor"):
        vec.bitwise(op, target, *sources)
    elif op == "select":
        vec.select(target, sources[0], sources[2], sources[1])
    elif op == "shl":
        vec.shift_left(target, sources[0], node.value)
    elif op == "shr":
        vec.shift_right(target, sources[0], node.value, vec.type.signed)
    elif op in ("shl_by", "shr_by"):
        kind = "ll" if op == "shl_by" else "ra" if vec.type.signed else "rl"
        asm.emit(f"vps{kind}v{SUFFIX[vec.type.size]}", target, *sources)
    elif op == "convert":
        asm.vcvtqq2pd(target, *sources)
    elif op == "permute":
        asm.emit("vpermw" if vec.type.size == 2 else "vpermps", target, *sources)
    elif op == "permute_bytes":
        asm.vpshufb(target, *sources)
    elif op == "sqrt":
        vec.emit(op, target, *sources)
    elif op in ("round", "fraction"):
        vec.emit(
            "reduce" if op == "fraction" else "rndscale" if vec.evex else op, target, sources[0], node.value
        )
    elif op == "scale_from":  # a lane that is masked off raises nothing
        kind = "pd" if vec.type is F64 else "ps"
        asm.emit(f"vcmp{kind}", _BRIEF_MASK, sources[0], vec.constant(node.value), _NOT_LESS)
        asm.emit(f"vscalef{kind}", target, *sources[1:], mask=_BRIEF_MASK, zero=True)
    elif op == "abs_min":
        vec.emit("range", target, *sources, _SMALLER_MAGNITUDE)
    elif op == "lookup":
        asm.vpermps(target, sources[0], asm.constant(struct.pack(f"<{vec.lanes}f", *node.value)))
    elif op == "swap":
        swap(asm, target, sources[0], node.value)
    elif op == "mul_low_halves":
        asm.vpmuludq(target, *sources)
    else:
        vec.binary("scalef" if op == "scale" else op, target, *sources)
