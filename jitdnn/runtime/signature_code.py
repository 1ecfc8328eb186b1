"""The machine code that writes down a call's signature: all but its arrays' addresses and contents.

    argument                         words in the signature
    ndarray                          tag, flags and rank; its dtype's code; each axis's length and stride
    list or tuple                    tag and length; then each item, to a depth of MAX_DEPTH
    float                            tag and type; its bits
    other number, ASCII str, dtype   tag and type; length; the bytes of its value
    anything else                    its address (a route keeps such objects alive, and only immutable ones)

Before these come the signature's size in bytes, its hash, the number of positional arguments and, as a
tuple, the keywords. It goes in the calling thread's workspace, as a thread's stack may be small.
"""

import struct
import sys
from enum import IntEnum

import numpy as np

from ..isa.assembler import Assembler
from ..isa.operands import Gpr, Label, Mem, rax, rcx, rsp
from . import objects
from .host import system
from .memory import SCRATCH_BYTES, WORKSPACE_BYTES
from .objects import TUPLE_ITEMS, ArrayField, ObjectField

MAX_DEPTH, MAX_PROGRAM_DEPTH = 2, 8
MOST_RESULTS = 1024
MAX_WORDS = 1 << 14  # checked before each argument, so the last one may run past it
_MAX_VALUE_BYTES = 1024
_ROOM_WORDS = MAX_WORDS + 136  # an array has at most 64 axes
# In the low bits, which are 0 in an address
_ARRAY_TAG, _SEQUENCE_TAG, _VALUE_TAG, _OUT_TAG, _DICT_TAG = range(1, 6)
NUMPY_NUMBERS = tuple(np.dtype(code).type for code in "fdeilqbhBHILQ")
_OUT = sys.intern("out")  # the usual keyword, which takes just one word
_WRITE_FLAGS = 0x8000_0400  # numpy's WRITEABLE and WARN_ON_WRITE


class Workspace(IntEnum):
    """The fast entry's memory in each calling thread, as distances from that thread's scratch."""

    IN_USE = SCRATCH_BYTES  # a finaliser or an allocator may call jitdnn from inside a call
    SIGNATURE = IN_USE + 8
    HELD = SIGNATURE + 8 * _ROOM_WORDS  # the route's owner, the arrays among the arguments, a new result
    ADDRESSES = HELD + 8 * (_ROOM_WORDS + MOST_RESULTS + 2)
    END = SCRATCH_BYTES + WORKSPACE_BYTES


def write_signature(
    asm: Assembler,
    arguments: list[Mem],
    scratch: Gpr,
    arrays: Gpr,
    give_up: Label,
    is_program: bool = False,
) -> None:
    """Takes a vectorcall's items, count and keywords. Lists the arrays in HELD, and counts them.

    For a program, floats and numpy's numbers are listed like arrays, and only their types are written; a dict
    is a sequence of its keys and values; and the depth is MAX_PROGRAM_DEPTH.
    """
    with asm.scope():
        asm.claim(rax, rcx)
        _Walk(asm, scratch, arrays, give_up, is_program).write(*arguments)


class _Walk:
    """One loop over every level of the arguments. rax is the argument in hand, and rcx its type."""

    def __init__(self, asm: Assembler, scratch: Gpr, arrays: Gpr, give_up: Label, is_program: bool) -> None:
        self._most_depth = MAX_PROGRAM_DEPTH if is_program else MAX_DEPTH
        self._varying = asm.label("varying") if is_program else None
        self._asm, self._scratch, self._arrays, self._give_up = asm, scratch, arrays, give_up
        self._size, self._hash, self._depth = asm.gpr(16), asm.gpr(0), asm.gpr(0)
        self._items, self._end, self._word, self._length = (asm.gpr() for _ in range(4))
        self._outer = (
            rsp + self._depth * 8 + asm.slot(size=16 * self._most_depth).displacement
        )  # items and end
        self._spare = asm.slot()  # where the next dict's items go
        self._tuple, self._as_it_is, self._next = map(asm.label, ("tuple", "as_it_is", "next"))

    def write(self, arguments: Mem, count: Mem, keywords: Mem) -> None:
        asm, items, end = self._asm, self._items, self._end
        asm.mov(self._arrays, 0)
        if self._varying:
            asm.lea(rax, self._scratch + Workspace.ADDRESSES)
            asm.mov(self._spare, rax)
        asm.mov(items, arguments)
        asm.mov(end, count)
        self._put(end)
        asm.lea(end, items + end * 8)
        asm.mov(rax, keywords)
        asm.jump_if(rax, "e", 0, self._next)
        asm.mov(rcx, rax + ObjectField.LENGTH)
        asm.lea(end, end + rcx * 8)
        asm.jump_if(rcx, "ne", 1, self._tuple)
        asm.mov(rcx, rax + TUPLE_ITEMS)
        asm.jump_if(rcx, "ne", id(_OUT), self._tuple)
        asm.mov(rax, _OUT_TAG)
        asm.jump(self._as_it_is)

        argument = asm.place(asm.label("argument"))
        asm.jump_if(self._size, "a", 8 * MAX_WORDS, self._give_up)
        asm.mov(rax, items + 0)
        asm.add(items, 8)
        asm.jump_if(rax, "e", id(None), self._as_it_is)
        asm.mov(rcx, rax + ObjectField.TYPE)
        self._array()
        self._sequence()
        self._value()
        asm.place(self._as_it_is)
        self._put(rax)
        asm.place(self._next)
        asm.jump_if(items, "b", end, argument)
        with asm.when(self._depth, "ne", 0):
            asm.sub(self._depth, 2)
            asm.mov(items, self._outer)
            asm.mov(end, self._outer + 8)
            asm.jump(self._next)

        asm.mov(self._scratch + Workspace.SIGNATURE, self._size)
        asm.mov(rax, 0x9E37_79B9_7F4A_7C15)  # Fibonacci hashing
        asm.imul(rax, self._hash)
        asm.shr(rax, 40)
        asm.mov(self._scratch + (Workspace.SIGNATURE + 8), rax)

    def _put(self, word: Gpr) -> None:
        self._asm.mov(self._scratch + self._size + Workspace.SIGNATURE, word)
        self._asm.add(self._size, 8)
        self._asm.rol(self._hash, 7)
        self._asm.add(self._hash, word)

    def _list(self) -> None:
        self._asm.inc(self._arrays)
        self._asm.mov(self._scratch + self._arrays * 8 + Workspace.HELD, rax)

    def _array(self) -> None:
        asm, word, offset = self._asm, self._word, self._length
        with asm.when(rcx, "e", id(np.ndarray)):
            self._list()
            asm.mov(offset.sized(4), rax + ArrayField.RANK)
            asm.shl(offset, 3)
            asm.mov(word.sized(4), rax + ArrayField.FLAGS)
            asm.and_(word.sized(4), _WRITE_FLAGS - 2**32)
            asm.lea(word, word + offset + _ARRAY_TAG)
            self._put(word)
            asm.mov(word, rax + ArrayField.DTYPE)
            asm.mov(word, word + objects.DTYPE_CODE)
            self._put(word)
            asm.mov(rcx, rax + ArrayField.SHAPE)
            asm.mov(rax, rax + ArrayField.STRIDES)
            axis = asm.place(asm.label("axis"))
            asm.sub(offset, 8)
            asm.jump(self._next, "b")
            for values in (rcx, rax):
                asm.mov(word, values + offset)
                self._put(word)
            asm.jump(axis)

    def _sequence(self) -> None:
        asm, first = self._asm, self._word
        found, counted, other = map(asm.label, ("sequence", "counted", "other"))
        asm.jump_if(rcx, "e", id(tuple), self._tuple)
        if self._varying:
            with asm.when(rcx, "e", id(dict)):
                self._dict()
                asm.jump(counted)
        asm.jump_if(rcx, "ne", id(list), other)
        asm.mov(first, rax + ObjectField.LIST_ITEMS)
        asm.jump(found)
        asm.place(self._tuple)
        asm.lea(first, rax + TUPLE_ITEMS)
        asm.place(found)
        asm.mov(rax, rax + ObjectField.LENGTH)
        asm.place(counted)
        asm.jump_if(self._depth, "e", 2 * self._most_depth, self._give_up)
        asm.mov(self._outer, self._items)
        asm.mov(self._outer + 8, self._end)
        asm.add(self._depth, 2)
        asm.mov(self._items, first)
        asm.lea(self._end, first + rax * 8)
        asm.lea(rax, rax * 8 + _SEQUENCE_TAG)
        self._put(rax)
        asm.jump(self._next)
        asm.place(other)

    def _dict(self) -> None:
        """Lists its keys and values in ADDRESSES, free for now, and leaves their place and count."""
        asm, spare = self._asm, self._spare
        asm.mov(self._word, _DICT_TAG)
        self._put(self._word)
        registers = self._size, self._hash, self._depth, self._items, self._end
        saved, (mapping, position, first) = (
            list(map(asm.slot, registers)),
            (asm.slot(rax), asm.slot(0), asm.slot(spare)),
        )
        entry = asm.place(asm.label("entry"))
        asm.lea(rax, self._scratch + (Workspace.END - 16))
        asm.jump_if(rax, "b", spare, self._give_up)
        position_at, key_at, value_at = asm.arguments[1:4]
        asm.lea(position_at, position)
        asm.mov(key_at, spare)
        asm.lea(value_at, key_at + 8)
        asm.call_function(system.symbol("PyDict_Next"), mapping, position_at, key_at, value_at)
        with asm.when(rax.sized(4), "ne", 0):
            asm.add(spare, 16)
            asm.jump(entry)
        for register, slot in zip(registers, saved, strict=True):
            asm.mov(register, slot)
        asm.mov(self._word, first)
        asm.mov(rax, spare)
        asm.sub(rax, self._word)
        asm.shr(rax, 3)

    def _value(self) -> None:
        """At `found`, there are `length` bytes at rax, and `word` is a number that determines `length`."""
        asm, word, length = self._asm, self._word, self._length
        found = asm.label("value")
        with asm.when(rcx, "e", id(float)):
            if self._varying:
                asm.place(self._varying)
                self._list()
                asm.lea(rax, rcx + _VALUE_TAG)
            else:
                asm.lea(word, rcx + _VALUE_TAG)
                self._put(word)
                asm.mov(rax, rax + objects.SCALAR_VALUE)
            asm.jump(self._as_it_is)
        with asm.when(rcx, "e", id(str)):
            asm.mov(word.sized(4), rax + ObjectField.STR_STATE)
            asm.and_(word, objects.STR_IS_COMPACT_ASCII)
            asm.jump_if(word, "ne", objects.STR_IS_COMPACT_ASCII, self._as_it_is)
            asm.mov(word, rax + ObjectField.LENGTH)
            asm.mov(length, word)
            asm.add(rax, objects.STR_CHARACTERS)
            asm.jump(found)
        with asm.when(rcx, "e", id(int)):
            asm.mov(word, rax + ObjectField.LENGTH)
            asm.mov(length, word)
            if objects.INT_LENGTH_IS_TAGGED:
                asm.shr(length, 3)
            else:
                asm.neg(length)
                asm.cmovs(length, word)
            asm.shl(length, 2)
            asm.add(rax, objects.INT_DIGITS)
            asm.jump(found)
        for common in (bool, type):  # spares them the search below
            asm.jump_if(rcx, "e", id(common), self._as_it_is)
        with asm.when(rcx + ObjectField.TYPE, "e", id(type(np.dtype))):
            asm.mov(length, 8)
            asm.mov(word, length)
            asm.add(rax, objects.DTYPE_CODE)
            asm.jump(found)
        self._scalar()

        asm.place(found)
        asm.jump_if(length, "a", _MAX_VALUE_BYTES, self._give_up)
        asm.add(rcx, _VALUE_TAG)
        self._put(rcx)
        self._put(word)
        with asm.while_(length, "g", 0):  # from the end, so that nothing outside the object is read
            asm.sub(length, 8)
            asm.mov(word, rax + length)
            with asm.when(length, "l", 0):
                asm.imul(rcx, length, -8)
                asm.shr(word, rcx.sized(1))
            self._put(word)
        asm.jump(self._next)

    def _scalar(self) -> None:
        """Searches a table of numpy's number types and their sizes, which ends with a size of 0."""
        asm, row, length = self._asm, self._word, self._length
        rows = [*((id(kind), np.dtype(kind).itemsize) for kind in NUMPY_NUMBERS), (0, 0)]
        asm.lea(row, asm.constant(b"".join(struct.pack("2q", *pair) for pair in rows)))
        search = asm.place(asm.label("scalar"))
        asm.mov(length, row + 8)
        asm.jump_if(length, "e", 0, self._as_it_is)
        asm.add(row, 16)
        asm.jump_if(rcx, "ne", row - 16, search)
        if self._varying:
            asm.jump(self._varying)
        asm.mov(self._word, length)
        asm.add(rax, objects.SCALAR_VALUE)
