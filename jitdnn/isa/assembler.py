"""Writes one function. Any mnemonic of the table is a method: `asm.vaddps(x, x, rax + 64)`.

Registers and stack slots are handed out by scope (see `allocator`).
The prologue is written last, when it is known what to save. r11 is kept back for distances and
immediates that do not fit in 32 bits, so callers never think about them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from .allocator import CALLEE_SAVED, CALLER_SAVED, Allocator, OutOfRegistersError
from .convention import SYSTEM_V, Argument, Convention
from .encoder import encode, select
from .frame import Frame
from .levels import Level
from .operands import (
    MASKS,
    VECTORS,
    Gpr,
    Label,
    Mask,
    Mem,
    Number,
    Operand,
    Variable,
    Vec,
    r11,
    rax,
    rsp,
)
from .program import Align, Data, Instruction, Item, Jump, Program
from .table import CONDITIONS, MNEMONICS

ARGUMENTS = SYSTEM_V.arguments  # a kernel's
_OPPOSITE = {
    name: other for name, code in CONDITIONS.items() for other, c in CONDITIONS.items() if c == code ^ 1
}
_LOOP_ALIGNMENT = 32
_ANY_LABEL = Label("")  # its distance is filled in later
_ENCODED: dict[tuple[object, ...], Instruction] = {}
_MOST_ENCODED = 8192  # about 4 MB


def _fits_32_bits(value: int) -> bool:
    return -(2**31) <= value < 2**31


class Assembler(Allocator):
    def __init__(self, level: Level, name: str, convention: Convention = SYSTEM_V) -> None:
        super().__init__(level, name)
        self.convention, self.arguments = convention, convention.arguments
        self.exit = Label(".Lexit")  # jump here to return
        self._items: list[Item] = []
        self._set_up: list[Item] = []
        self._constants: dict[bytes, Label] = {}
        self._lane_masks: dict[int, Mask] = {}
        self._labels = itertools.count(1)
        self._subroutines: dict[Hashable, tuple[Label, Sequence[Item]]] = {}
        self._frame_bytes = self._frame_top
        self._needs_frame = self._calls_kernels = False
        if convention.frame_pointer:
            self.claim(convention.frame_pointer)

    # Instructions

    def __getattr__(self, name: str) -> Callable[..., None]:
        """It adds the method to the class, where the next use finds it at once."""
        mnemonic = name.rstrip("_")  # `and_` and `or_` avoid Python's keywords
        if mnemonic not in MNEMONICS:
            raise AttributeError(f"no instruction named {name}")
        setattr(Assembler, name, lambda asm, *operands, **extras: asm.emit(mnemonic, *operands, **extras))
        return partial(self.emit, mnemonic)

    def emit(
        self,
        mnemonic: str,
        *operands: Operand,
        mask: Mask | None = None,
        zero: bool = False,
        rounding: str | None = None,
    ) -> None:
        """Most instructions recur, within a kernel and between kernels, so they are encoded just once."""
        parts: list[object] = [mnemonic, self.level.features, mask, zero, rounding]
        constant = None
        for operand in operands:
            if type(operand) is not Mem:
                parts += operand, type(operand)
                continue
            base, distance = operand.base, operand.displacement
            if type(base) is Label:
                constant, base, distance = operand, _ANY_LABEL, 0
            elif not -(2**31) <= distance < 2**31:
                if r11 in operands[1:]:
                    raise OutOfRegistersError(f"{self.name}: r11 cannot hold a value and a distance")
                near = self._reach(operand)
                operands = tuple(near if other is operand else other for other in operands)
                self.emit(mnemonic, *operands, mask=mask, zero=zero, rounding=rounding)
                return
            parts += base, distance, operand.index, operand.scale, operand.size, operand.broadcast
        if (known := _ENCODED.get(key := tuple(parts))) is None:
            if len(_ENCODED) > _MOST_ENCODED:
                _ENCODED.clear()
            form = select(mnemonic, operands, self.level.features, mask, rounding)
            code = encode(form, operands, mask, zero, rounding)
            known = _ENCODED[key] = Instruction(code, form, operands, mask, zero, rounding, constant)
        elif constant:
            known = Instruction(known.code, known.form, operands, mask, zero, rounding, constant)
        self._items.append(known)

    def _reach(self, far: Mem) -> Mem:
        self.mov(r11, far.displacement)
        self.lea(r11, Mem(far.base, 0, r11))
        return Mem(r11, 0, far.index, far.scale, far.size, far.broadcast)

    def immediate(self, value: int) -> int | Gpr:
        """Any 64-bit value as the source operand of the next instruction."""
        if _fits_32_bits(value):
            return value
        self.mov(r11, value)
        return r11

    def _source(self, value: Gpr | Mem | Number, target: Gpr | Mem) -> Gpr | Mem | int:
        """`value` as the second operand of an instruction on `target`."""
        if isinstance(value, int):
            return self.immediate(value)
        if isinstance(value, Variable):
            if value.factor != 1:
                self.imul(r11, value.word, value.factor)
                return r11
            value = value.word
        if isinstance(value, Mem) and isinstance(target, Mem):
            self.mov(r11, value)
            return r11
        return value

    def copy(self, target: Gpr | Mem, source: Gpr | Mem | Number) -> None:
        """`mov` of 64 bits between any two places."""
        is_direct = isinstance(target, Gpr) and isinstance(source, int)
        self.mov(target, source if is_direct else self._source(source, target))

    def advance(self, target: Gpr | Mem, distance: Gpr | Mem | Number) -> None:
        """`add` of 64 bits between any two places. The flags are left undefined."""
        if distance != 0:
            self.add(target, self._source(distance, target))

    def call_function(self, function: Argument, *arguments: Argument) -> None:
        """Calls a function of this one's convention. Arguments that go on the stack must be constants."""
        self._call(self.convention, function, arguments)

    def call_kernel(self, kernel: Gpr | Mem, *arguments: Argument) -> None:
        """Calls a System V function, which may change any vector register."""
        self._calls_kernels = True
        self._call(SYSTEM_V, kernel, arguments)

    def _call(self, callee: Convention, function: Argument, arguments: Sequence[Argument]) -> None:
        self._needs_frame = True
        for register, value in callee.moves(function, arguments):
            self.mov(register, value)
        stacked = list(arguments[len(callee.arguments) :])
        stacked += [0] * (len(stacked) % 2)  # rsp stays a multiple of 16
        for value in reversed(stacked):
            assert isinstance(value, int)
            self.mov(r11, value)
            self.push(r11)
        self.advance(rsp, -callee.shadow_bytes)
        if isinstance(function, int):
            self.mov(rax, function)
            function = rax
        self.call(function)
        self.advance(rsp, callee.shadow_bytes + 8 * len(stacked))

    def call_subroutine(self, key: Hashable, write: Callable[[Assembler, Gpr], None], argument: Mem) -> None:
        """Calls code that is written once for each key, after the function. It changes no register.

        `write` gets an assembler of its own, and a register with the address of `argument`.
        """
        if key not in self._subroutines:
            inner = Assembler(self.level, self.name)
            inner._labels, inner._constants, inner.exit = self._labels, self._constants, self.label("return")
            inner.claim(rax)
            with inner.scope():
                write(inner, rax)
            self._subroutines[key] = self.label("subroutine"), inner._preserving()
        self._needs_frame = True
        with self.scope():
            saved = self.slot(rax)
            self.lea(rax, argument)
            self.lea(r11, Mem(self._subroutines[key][0]))
            self.call(r11)
            self.mov(rax, saved)

    def call_program(self, program: Program) -> None:
        """Calls a whole function, which is put after this one, with the arguments as they stand."""
        self._subroutines[program.name] = (start := self.label("inner")), program._items
        self.exit.name, self._needs_frame = ".Louter_exit", True
        self.lea(r11, Mem(start))
        self.call(r11)

    def comment(self, text: str) -> None:
        self._items.append(text)

    # Control flow

    def label(self, hint: str) -> Label:
        return Label(f".L{hint}{next(self._labels)}")

    def place(self, label: Label) -> Label:
        self._items.append(label)
        return label

    def jump(self, target: Label, condition: str | None = None) -> None:
        self._items.append(Jump(condition, target))

    def jump_if(self, left: Gpr | Mem, condition: str, right: Gpr | Mem | Number, target: Label) -> None:
        self.cmp(left, self._source(right, left))
        self.jump(target, condition)

    @contextmanager
    def when(self, left: Gpr | Mem, condition: str, right: Gpr | Mem | Number) -> Iterator[None]:
        """Runs the block only if `left condition right`, as in `when(rows, "g", 0)`."""
        skip = self.label("skip")
        self.jump_if(left, _OPPOSITE[condition], right, skip)
        with self.scope():
            yield
        self.place(skip)

    @contextmanager
    def while_(self, left: Gpr | Mem, condition: str, right: Gpr | Mem | Number) -> Iterator[None]:
        with self.when(left, condition, right):
            top = self.place(self.label("while"))
            yield
            self.jump_if(left, condition, right, top)

    @contextmanager
    def loop(self, count: Gpr | Mem | Number, *, inner: bool = True) -> Iterator[None]:
        """Runs the block `count` times, which must be at least once.

        An inner loop is aligned and counts in a register; an outer one counts on the stack.
        """
        with self.scope():
            if count == 1:
                yield
                return
            counter = self.gpr() if inner else self.slot()
            self.copy(counter, count)
            if inner:
                self._items.append(Align(_LOOP_ALIGNMENT))
            top = self.place(self.label("loop"))
            yield
            self.dec(counter)
            self.jump(top, "nz")

    # Registers and the stack

    def gpr(self, value: Gpr | Mem | Number | None = None, *, lasting: bool = False) -> Gpr:
        """A register, holding `value` if one is given. A lasting one survives `call_function`."""
        register = self._take(CALLEE_SAVED if lasting else CALLER_SAVED + CALLEE_SAVED)
        if value is not None:
            self.copy(register, value)
        return register

    def pointer(self, address: Mem) -> Gpr:
        register = self.gpr()
        self.lea(register, address)
        return register

    def lane_mask(self, bits: int | Gpr | Mem) -> Mask:
        """A mask register with these bits, for the next instruction. The first few are set once, on entry."""
        if not isinstance(bits, int):
            self.kmovq(MASKS[7], bits)
            return MASKS[7]
        if bits in self._lane_masks:
            return self._lane_masks[bits]
        mask, body = MASKS[4 + len(self._lane_masks)], self._items
        if mask is not MASKS[7]:
            self._lane_masks[bits] = mask
            self._items = self._set_up
        self.kmovq(mask, self.constant(bits.to_bytes(8, "little")))
        self._items = body
        return mask

    def slot(self, value: Gpr | Mem | Number | None = None, *, size: int = 8) -> Mem:
        """Room on the stack, holding `value` if one is given."""
        start = self._frame_top + -self._frame_top % (64 if size > 8 else 8)
        self._frame_top = start + size
        self._frame_bytes = max(self._frame_bytes, self._frame_top)
        self._needs_frame = True
        if value is not None:
            self.copy(rsp + start, value)
        return rsp + start

    def constant(self, content: bytes) -> Mem:
        if content not in self._constants:
            self._constants[content] = self.label("constant")
        return Mem(self._constants[content])

    # The whole function

    def _wrap(self, frame: Frame, first: Callable[[], None], last: Callable[[], None]) -> None:
        """Puts a prologue and an epilogue around the code so far."""
        body, self._items = self._items, []
        frame.open(self.emit)
        first()
        self._items += [*body, self.exit]
        last()
        frame.close(self.emit)

    def _frame(self, kept: Sequence[Gpr]) -> Frame:
        """One that saves as many of these registers as were used."""
        return Frame(
            [each for each in kept if each in self._ever_held], self._needs_frame * self._frame_bytes
        )

    def _preserving(self) -> list[Item]:
        """The code so far, as a function that restores every register."""
        assert not self._lane_masks and not self._subroutines
        self._frame_top = self._frame_bytes
        moves = [
            (move, register.sized(size) if isinstance(register, Vec) else register, self.slot(size=size))
            for move, pool, size in (("vmovups", VECTORS[64], self.level.vector_bytes), ("kmovq", MASKS, 8))
            for register in pool
            if register in self._ever_held
        ]

        def copy(is_saving: bool) -> None:
            for move, register, place in moves:
                self.emit(move, *((place, register) if is_saving else (register, place)))

        self._wrap(self._frame(CALLER_SAVED + CALLEE_SAVED), partial(copy, True), partial(copy, False))
        return self._items

    def finish(self) -> Program:
        has_vectors = any(isinstance(register, Vec) for register in self._ever_held)
        convention, frame = self.convention, self._frame(self.convention.saved)
        if convention.frame_pointer:  # all are saved, since stubs and kernels use rsi and rdi unclaimed
            vectors = convention.saved_vectors if has_vectors or self._calls_kernels else ()
            frame = Frame(convention.saved, frame.slot_bytes, convention.frame_pointer, vectors)
        self._wrap(
            frame,
            lambda: self._items.extend(self._set_up),
            lambda: self.vzeroupper() if has_vectors else None,
        )
        for label, items in self._subroutines.values():
            self._items += label, *items
        if self._constants:
            self._items.append(Align(64))
        # In this order, each is aligned to the largest power of two that divides its length.
        for content in sorted(self._constants, key=lambda each: len(each) & -len(each), reverse=True):
            self._items += [self._constants[content], Data(content)]
        return Program(self.name, self._items)
