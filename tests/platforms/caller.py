"""Calls a function as Windows' own code would, on any system, and notes what became of its registers.

The rules are spelt out again here, so as not to share a mistake with `convention`.
"""

import numpy as np

from jitdnn.isa.assembler import Assembler
from jitdnn.isa.levels import AVX2
from jitdnn.isa.operands import GPRS, VECTORS, r8, r9, rax, rcx, rdx, rsp
from jitdnn.runtime.host import system
from jitdnn.runtime.memory import Executable
from jitdnn.runtime.native import address_of, function_at

SAVED = [3, 5, 6, 7, 12, 13, 14, 15]  # rbx, rbp, rsi, rdi and r12 to r15
SAVED_VECTORS = range(6, 16)
MARKS = [0x0123_4567_89AB_CD00 + index for index in range(len(SAVED) + 2 * len(SAVED_VECTORS) + 1)]
_FUNCTION, _REPEATS, _ARGUMENTS, _BEFORE, _AFTER = 0, 1, 2, 6, 6 + len(MARKS)  # words of the record


def _code():
    asm = Assembler(AVX2, "caller", system.CONVENTION)
    asm.claim(*(GPRS[8][index] for index in SAVED), *VECTORS[64][:16])
    record, own_rbp = asm.slot(asm.arguments[0]), asm.slot(GPRS[8][5])
    asm.sub(rsp, 48)  # the callee's 32 bytes, and then a word that it must leave alone
    record, own_rbp = record + 48, own_rbp + 48

    def move_marks(first, is_loading):
        asm.mov(rcx, record)
        pairs = [("mov", GPRS[8][index], 1) for index in SAVED]
        for move, register, words in [*pairs, *(("vmovups", VECTORS[16][each], 2) for each in SAVED_VECTORS)]:
            asm.emit(move, *(register, rcx + 8 * first)[:: 1 if is_loading else -1])
            first += words
        asm.copy(*(rsp + 32, rcx + 8 * first)[:: 1 if is_loading else -1])

    again = asm.place(asm.label("again"))
    move_marks(_BEFORE, True)
    asm.mov(rax, rcx)
    for index, register in enumerate((rcx, rdx, r8, r9)):
        asm.mov(register, rax + 8 * (_ARGUMENTS + index))
    asm.mov(rax, rax + 8 * _FUNCTION)
    asm.call(rax)
    move_marks(_AFTER, False)
    asm.jump_if(rcx + 8 * _REPEATS, "ne", 0, again)
    asm.mov(GPRS[8][5], own_rbp)
    asm.add(rsp, 48)
    return asm.finish().code


class Caller:
    def __init__(self, function, *arguments):
        self._executable = Executable("caller", code := _code())
        self.addresses = range(self._executable.address, self._executable.address + len(code))
        self._record = np.zeros(_AFTER + len(MARKS), np.int64)
        self._record[_FUNCTION], self._record[_BEFORE:_AFTER] = function, MARKS
        self._record[_ARGUMENTS : _ARGUMENTS + len(arguments)] = arguments

    def __call__(self):
        """What the function returns."""
        return function_at(self._executable.address, 1)(address_of(self._record))

    def repeat(self, is_wanted):
        """While it is, a call goes on for ever, without the GIL."""
        self._record[_REPEATS] = is_wanted

    def marks(self):
        """MARKS, if the function kept all that it must."""
        return self._record[_AFTER:].tolist()
