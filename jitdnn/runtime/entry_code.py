"""The machine code of the fast entry: a CPython builtin that repeats a known call without Python.

It writes down the call's *signature*, which is everything about the arguments except the arrays'
addresses and contents, and looks that up in a small table of *routes*. A route says which job to
run and where its buffers come from. If there is none, or anything is unusual, the same arguments go
to a Python function, which does the checking and may add a route for next time.

    argument                 words in the signature
    ndarray                  tag, flags and rank; dtype's address; each axis's length and stride
    list or tuple            tag and length; then each item, to a depth of two
    float                    tag; its bits
    anything else            its address (a route keeps such objects alive, and only immutable ones)
"""

import sys
from dataclasses import dataclass
from enum import IntEnum

from ..isa.assembler import Assembler
from ..isa.levels import BASELINE
from ..isa.operands import Gpr, Label, Mem, r8, r9, r10, rax, rcx, rdi, rdx, rsi, rsp
from ..isa.program import Program
from .native import symbol

MAX_BUFFERS = 24
WAYS = 4  # a route may sit in its signature's own place in the table or in one of the next three
_MAX_WORDS = 160
_ARRAY_TAG, _SEQUENCE_TAG, _FLOAT_TAG = 1, 2, 3  # odd or small, so never an object's address
_WRITE_FLAGS = 0x8000_0400  # numpy's WRITEABLE and WARN_ON_WRITE
# In Python 3.10 the first is only an inline function. The callee is always a Python function.
_VECTORCALL = "PyObject_Vectorcall" if sys.version_info >= (3, 11) else "_PyFunction_Vectorcall"


class ObjectField(IntEnum):
    """CPython's layouts. `entry` checks them against live objects before any of this runs."""

    TYPE = 8
    LENGTH = 16  # of a list or tuple
    FLOAT_VALUE = 16
    LIST_ITEMS = 24


class ArrayField(IntEnum):
    DATA = 16
    RANK = 24
    SHAPE = 32
    STRIDES = 40
    DTYPE = 56
    FLAGS = 64


TUPLE_ITEMS = tuple.__basicsize__


class RouteField(IntEnum):
    OWNER = 0  # the Python object that keeps all this alive
    JOB = 8
    RELEASES_GIL = 16
    OUT = 24  # the number of the array that is `out`, or of the new result
    NEW_DTYPE = 32  # 0 if the caller gave `out`
    NEW_RANK = 40
    NEW_SHAPE = 48
    BINDINGS = 56
    BINDINGS_END = 64
    SIGNATURE = 72


class Binding(IntEnum):
    """One buffer: the data of array number ARRAY, counting from 1, or else the constant at ADDRESS."""

    ARRAY = 0
    ADDRESS = 8
    OVERLAP_FROM = 16  # it overlaps `out` if its distance from `out` is in [FROM, FROM + WIDTH)
    OVERLAP_WIDTH = 24
    IN_PLACE = 32  # a distance of 0 is allowed all the same
    BYTES = 40


@dataclass(frozen=True)
class Links:
    """The addresses and keys that the entry is bound to."""

    ndarray: int
    new_array: int  # numpy's PyArray_NewFromDescr
    run: int
    scratch_key: int
    hit_counter: int


class _Signature:
    """Emits the walk over the arguments. Its results stay on the stack."""

    def __init__(self, asm: Assembler, ndarray: int, give_up: Label) -> None:
        self.asm, self._ndarray, self._give_up = asm, ndarray, give_up
        self.words = asm.slot(size=8 * _MAX_WORDS)  # the first is their size in bytes, the second their hash
        self.arrays = asm.slot(size=8 * (MAX_BUFFERS + 2))

    def write(self, arguments: Mem, count: Mem, names: Mem) -> None:
        asm = self.asm
        with asm.scope():
            asm.claim(rax, rcx)
            self._cursor, self._hash, self._found = asm.pointer(self.words + 16), asm.gpr(0), asm.gpr(0)
            items, end = asm.gpr(arguments), asm.gpr(count)
            self._put(end)
            asm.mov(rax, names)
            with asm.when(rax, "ne", 0):  # keyword names are interned, so their addresses will do
                asm.mov(rcx, rax + ObjectField.LENGTH)
                asm.add(end, rcx)
                asm.jump_if(rcx, "a", 8, self._give_up)
                name = asm.gpr()
                with asm.while_(rcx, "g", 0):
                    asm.dec(rcx)
                    asm.mov(name, rax + rcx * 8 + TUPLE_ITEMS)
                    self._put(name)
            self._walk(items, end, depth=2)
            asm.lea(rax, self.words)
            asm.sub(self._cursor, rax)
            asm.mov(self.words, self._cursor)
            asm.mov(rax, 0x9E37_79B9_7F4A_7C15)  # Fibonacci hashing
            asm.imul(rax, self._hash)
            asm.shr(rax, 40)
            asm.mov(self.words + 8, rax)

    def _put(self, word: Gpr) -> None:
        self.asm.mov(self._cursor + 0, word)
        self.asm.add(self._cursor, 8)
        self.asm.rol(self._hash, 7)
        self.asm.add(self._hash, word)

    def _need_room(self, words: Gpr | None) -> None:
        """For a few words, and two more for each of `words`."""
        asm = self.asm
        asm.lea(rcx, self.words + 8 * (_MAX_WORDS - 2))
        for _ in range(2 if words else 0):
            asm.sub(rcx, words)
        asm.jump_if(self._cursor, "a", rcx, self._give_up)

    def _walk(self, items: Gpr, end: Gpr, depth: int) -> None:
        """`end` comes in as the number of items."""
        asm = self.asm
        asm.lea(end, items + end * 8)
        with asm.while_(items, "b", end):
            following = asm.label("next")
            self._need_room(None)
            asm.mov(rax, items + 0)
            asm.add(items, 8)
            asm.mov(rcx, rax + ObjectField.TYPE)
            with asm.when(rcx, "e", self._ndarray):
                self._array()
                asm.jump(following)
            if depth:
                self._sequence(depth, following)
            with asm.when(rcx, "e", id(float)):
                asm.mov(rcx, _FLOAT_TAG)
                self._put(rcx)
                asm.mov(rax, rax + ObjectField.FLOAT_VALUE)
            self._put(rax)
            asm.place(following)

    def _sequence(self, depth: int, following: Label) -> None:
        asm = self.asm
        with asm.scope():
            found, other = asm.label("sequence"), asm.label("other")
            items, end = asm.pointer(rax + TUPLE_ITEMS), asm.gpr()
            asm.jump_if(rcx, "e", id(tuple), found)
            asm.jump_if(rcx, "ne", id(list), other)
            asm.mov(items, rax + ObjectField.LIST_ITEMS)
            asm.place(found)
            asm.mov(end, rax + ObjectField.LENGTH)
            asm.lea(rax, end * 8 + _SEQUENCE_TAG)
            self._put(rax)
            self._walk(items, end, depth - 1)
            asm.jump(following)
            asm.place(other)

    def _array(self) -> None:
        asm = self.asm
        asm.inc(self._found)
        asm.jump_if(self._found, "a", MAX_BUFFERS, self._give_up)
        asm.mov(rsp + self._found * 8 + self.arrays.displacement, rax)
        offset, word = asm.gpr(), asm.gpr()
        asm.mov(offset.sized(4), rax + ArrayField.RANK)
        asm.shl(offset, 3)
        self._need_room(offset)
        asm.mov(word.sized(4), rax + ArrayField.FLAGS)
        asm.and_(word.sized(4), _WRITE_FLAGS - 2**32)
        asm.lea(word, word + offset + _ARRAY_TAG)
        self._put(word)
        asm.mov(word, rax + ArrayField.DTYPE)
        self._put(word)
        with asm.while_(offset, "g", 0):
            asm.sub(offset, 8)
            for field in (ArrayField.SHAPE, ArrayField.STRIDES):
                asm.mov(word, rax + field)
                asm.mov(word, word + offset)
                self._put(word)


def describe(ndarray: int) -> Program:
    """A builtin that returns the signature of its arguments as bytes, which are empty if it is too long."""
    asm = Assembler(BASELINE, "entry_describe")
    arguments = [asm.slot(register) for register in (rsi, rdx, rcx)]
    done = asm.label("done")
    signature = _Signature(asm, ndarray, done)
    asm.mov(signature.words, 0)
    signature.write(*arguments)
    asm.place(done)
    asm.lea(rdi, signature.words)
    asm.call_function(symbol("PyBytes_FromStringAndSize"), rdi, signature.words)
    return asm.finish()


def enter(links: Links) -> Program:
    """The builtin itself. Its `self` is a tuple of the fallback and an array of routes' addresses."""
    asm = Assembler(BASELINE, "entry")
    state, *arguments = (asm.slot(register) for register in (rdi, rsi, rdx, rcx))
    miss = asm.label("miss")
    signature = _Signature(asm, links.ndarray, miss)
    signature.write(*arguments)
    route, scratch, result = (asm.gpr(lasting=True) for _ in range(3))
    _look_up(asm, route, state, signature.words, miss)
    asm.call_function(symbol("pthread_getspecific"), links.scratch_key)
    asm.mov(scratch, rax)
    asm.jump_if(scratch, "e", 0, miss)

    asm.comment("from here other threads may run, and evict the route: hold its owner")
    asm.call_function(symbol("Py_IncRef"), route + RouteField.OWNER)
    finished, overlap = asm.label("finished"), asm.label("overlap")
    _obtain_result(asm, links, route, result, signature.arrays)
    asm.jump_if(result, "e", 0, finished)
    buffers = _bind(asm, route, result, signature.arrays, overlap)
    asm.mov(rax, links.hit_counter)
    asm.inc(rax + 0)
    thread_state = asm.gpr(0, lasting=True)
    with asm.when(route + RouteField.RELEASES_GIL, "ne", 0):
        asm.call_function(symbol("PyEval_SaveThread"))
        asm.mov(thread_state, rax)
    asm.lea(rsi, buffers)
    asm.call_function(links.run, route + RouteField.JOB, rsi, scratch)
    with asm.when(thread_state, "ne", 0):
        asm.call_function(symbol("PyEval_RestoreThread"), thread_state)
    asm.place(finished)
    asm.call_function(symbol("Py_DecRef"), route + RouteField.OWNER)
    asm.mov(rax, result)
    asm.jump(asm.exit)

    asm.place(overlap)
    asm.call_function(symbol("Py_DecRef"), result)
    asm.call_function(symbol("Py_DecRef"), route + RouteField.OWNER)
    asm.place(miss)
    asm.mov(rdi, state)
    asm.call_function(symbol(_VECTORCALL), rdi + TUPLE_ITEMS, *arguments)
    return asm.finish()


def _look_up(asm: Assembler, route: Gpr, state: Mem, words: Mem, miss: Label) -> None:
    place, ways, offset = rsi, rdx, rcx
    asm.mov(rax, state)
    asm.mov(rax, rax + (TUPLE_ITEMS + 8))
    asm.mov(place, rax + ArrayField.SHAPE)
    asm.mov(place, place + 0)
    asm.sub(place, WAYS)  # the table's length is a power of two, plus WAYS - 1
    asm.and_(place, words + 8)
    asm.shl(place, 3)
    asm.add(place, rax + ArrayField.DATA)
    asm.mov(ways, WAYS)
    following = asm.place(asm.label("way"))
    asm.sub(ways, 1)
    asm.jump(miss, "b")
    asm.mov(route, place + ways * 8)
    asm.jump_if(route, "e", 0, following)
    asm.mov(offset, 0)
    with asm.while_(offset, "b", words):
        asm.mov(rax, rsp + offset + words.displacement)
        asm.jump_if(rax, "ne", route + offset + RouteField.SIGNATURE, following)
        asm.add(offset, 8)


def _obtain_result(asm: Assembler, links: Links, route: Gpr, result: Gpr, arrays: Mem) -> None:
    """A new reference to `out` or to a new array; 0, with the error set, if there is no memory."""
    number = asm.gpr(route + RouteField.OUT, lasting=True)
    place = rsp + number * 8 + arrays.displacement
    with asm.when(route + RouteField.NEW_DTYPE, "e", 0):
        asm.mov(result, place)
        asm.call_function(symbol("Py_IncRef"), result)
    with asm.when(route + RouteField.NEW_DTYPE, "ne", 0):
        asm.call_function(symbol("Py_IncRef"), route + RouteField.NEW_DTYPE)  # numpy steals a reference
        fields = (RouteField.NEW_DTYPE, RouteField.NEW_RANK, RouteField.NEW_SHAPE)
        asm.mov(rax, 0)
        asm.push(rax)  # the seventh and eighth arguments
        asm.push(rax)
        asm.call_function(links.new_array, links.ndarray, *(route + field for field in fields), 0, 0)
        asm.add(rsp, 16)
        asm.mov(result, rax)
        asm.mov(place, rax)
    asm.release(number)


def _bind(asm: Assembler, route: Gpr, result: Gpr, arrays: Mem, overlap: Label) -> Mem:
    """Lists the buffers' addresses, and checks that none overlaps the result."""
    buffers = asm.slot(size=8 * MAX_BUFFERS)
    binding, cursor, address, distance = r8, r9, r10, rcx
    asm.mov(binding, route + RouteField.BINDINGS)
    asm.lea(cursor, buffers)
    with asm.while_(binding, "b", route + RouteField.BINDINGS_END):
        asm.mov(address, binding + Binding.ADDRESS)
        asm.mov(rax, binding + Binding.ARRAY)
        with asm.when(rax, "ne", 0):
            asm.mov(rax, rsp + rax * 8 + arrays.displacement)
            asm.mov(address, rax + ArrayField.DATA)
        asm.mov(cursor + 0, address)
        asm.sub(address, result + ArrayField.DATA)
        asm.mov(distance, address)
        asm.sub(distance, binding + Binding.OVERLAP_FROM)
        with asm.when(distance, "b", binding + Binding.OVERLAP_WIDTH):
            asm.jump_if(address, "ne", 0, overlap)
            asm.jump_if(binding + Binding.IN_PLACE, "e", 0, overlap)
        asm.add(cursor, 8)
        asm.add(binding, Binding.BYTES)
    return buffers
