"""The machine code of the fast entry: a CPython builtin that repeats a known call without Python.

It writes down the call's signature (see signature_code), and looks that up in a small table of
*routes*. A route says which job to run and where its buffers come from. If there is none, or anything
is unusual, the same arguments go to a Python function, which does the checking and may add a route.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ..isa.assembler import Assembler
from ..isa.levels import BASELINE
from ..isa.operands import Gpr, Label, Mem, r8, r9, r10, rax, rcx, rdx, rsi
from ..isa.program import Program
from .host import system
from .objects import TUPLE_ITEMS, ArrayField, ObjectField
from .signature_code import Workspace, write_signature

MAX_ADDRESSES = (Workspace.END - Workspace.ADDRESSES) // 8  # a call's buffers, and its widest step's
WAYS = 4  # a route may sit in its signature's own place in the table or in one of the next three
# In Python 3.10 the first is only an inline function. The callee is always a Python function.
VECTORCALL = "PyObject_Vectorcall" if sys.version_info >= (3, 11) else "_PyFunction_Vectorcall"


class RouteField(IntEnum):
    """After the signature come the result's shape, and then a `Binding` for each buffer."""

    OWNER = 0  # the Python object that keeps all this alive
    JOB = 8
    RELEASES_GIL = 16
    OUT = 24  # the number of the array that is `out`, or of the new result
    NEW_DTYPE = 32  # 0 if the caller gave `out`
    NEW_RANK = 40
    BINDINGS = 48  # these two count bytes from the route's start
    END = 56
    SIGNATURE = 64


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

    new_array: int  # numpy's PyArray_NewFromDescr
    run: int
    scratch_key: int
    hit_counter: int


def find_workspace(asm: Assembler, scratch: Gpr, scratch_key: int, give_up: Label) -> None:
    asm.call_function(system.symbol(system.GET_THREAD_LOCAL), scratch_key)
    asm.mov(scratch, rax)
    asm.jump_if(scratch, "e", 0, give_up)
    asm.jump_if(scratch + Workspace.IN_USE, "ne", 0, give_up)


def describe(scratch_key: int, is_program: bool) -> Program:
    """A builtin that returns the signature of its arguments as bytes, which are empty if there is none."""
    asm = Assembler(BASELINE, "entry_describe", system.CONVENTION)
    arguments = list(map(asm.slot, asm.arguments[1:4]))
    scratch, arrays, size = (asm.gpr(0, lasting=True) for _ in range(3))
    done = asm.label("done")
    find_workspace(asm, scratch, scratch_key, done)
    write_signature(asm, arguments, scratch, arrays, done, is_program)
    asm.mov(size, scratch + Workspace.SIGNATURE)
    asm.place(done)
    asm.lea(signature := asm.arguments[0], scratch + Workspace.SIGNATURE)
    asm.call_function(system.symbol("PyBytes_FromStringAndSize"), signature, size)
    return asm.finish()


def enter(links: Links) -> Program:
    """The builtin itself. Its `self` is a tuple of the fallback and an array of routes' addresses."""
    asm = Assembler(BASELINE, "entry", system.CONVENTION)
    state, *arguments = map(asm.slot, asm.arguments[:4])
    miss, finished, overlap = map(asm.label, ("miss", "finished", "overlap"))
    scratch, arrays = asm.gpr(lasting=True), asm.gpr(lasting=True)
    find_workspace(asm, scratch, links.scratch_key, miss)
    write_signature(asm, arguments, scratch, arrays, miss)
    route, result = asm.gpr(lasting=True), asm.gpr(lasting=True)
    look_up(asm, route, state, scratch, miss)

    asm.comment("an allocator or another thread may evict the route, or take an array out of its list")
    asm.mov(rax, route + RouteField.NEW_DTYPE)
    asm.or_(rax, route + RouteField.RELEASES_GIL)
    with asm.when(rax, "ne", 0):
        hold(asm, route, scratch, arrays)
    _obtain_result(asm, links, route, result, scratch)
    asm.jump_if(result, "e", 0, finished)
    step_addresses = _bind(asm, route, result, scratch, overlap)
    run_job(asm, links, route, scratch, step_addresses)
    asm.place(finished)
    let_go(asm, scratch, arrays)
    asm.mov(rax, result)
    asm.jump(asm.exit)

    asm.place(overlap)
    asm.call_function(system.symbol("Py_DecRef"), result)
    let_go(asm, scratch, arrays)
    asm.place(miss)
    asm.mov(rax, state)
    asm.call_function(system.symbol(VECTORCALL), rax + TUPLE_ITEMS, *arguments)
    return asm.finish()


def run_job(asm: Assembler, links: Links, route: Gpr, scratch: Gpr, end_of_addresses: Gpr) -> None:
    """Leaves what the pool returns in rax."""
    done = asm.label("ran")
    asm.mov(rax, links.hit_counter)
    asm.inc(rax + 0)

    def run(room: Gpr | Mem) -> None:
        asm.lea(rsi, scratch + Workspace.ADDRESSES)
        asm.call_function(links.run, route + RouteField.JOB, rsi, room, scratch)

    with asm.when(route + RouteField.RELEASES_GIL, "ne", 0):
        room = asm.slot(end_of_addresses)
        asm.call_function(system.symbol("PyEval_SaveThread"))
        thread_state = asm.slot(rax)
        run(room)
        outcome = asm.slot(rax)
        asm.call_function(system.symbol("PyEval_RestoreThread"), thread_state)
        asm.mov(rax, outcome)
        asm.jump(done)
    run(end_of_addresses)
    asm.place(done)


def new_array(asm: Assembler, links: Links, dtype: Mem, rank: Mem, find_shape: Callable[[Gpr], None]) -> None:
    """Leaves it in rax; or 0, with the error set, if there is no memory."""
    asm.call_function(system.symbol("Py_IncRef"), dtype)  # numpy steals a reference
    find_shape(shape := asm.arguments[3])
    asm.call_function(links.new_array, id(np.ndarray), dtype, rank, shape, 0, 0, 0, 0)


def look_up(asm: Assembler, route: Gpr, state: Mem, scratch: Gpr, miss: Label) -> None:
    place, ways, offset = rsi, rdx, rcx
    asm.mov(rax, state)
    asm.mov(rax, rax + (TUPLE_ITEMS + 8))
    asm.mov(place, rax + ArrayField.SHAPE)
    asm.mov(place, place + 0)
    asm.sub(place, WAYS)  # the table's length is a power of two, plus WAYS - 1
    asm.and_(place, scratch + (Workspace.SIGNATURE + 8))
    asm.shl(place, 3)
    asm.add(place, rax + ArrayField.DATA)
    asm.mov(ways, WAYS)
    following = asm.place(asm.label("way"))
    asm.sub(ways, 1)
    asm.jump(miss, "b")
    asm.mov(route, place + ways * 8)
    asm.jump_if(route, "e", 0, following)
    asm.mov(offset, scratch + Workspace.SIGNATURE)
    asm.jump_if(offset, "ne", route + RouteField.SIGNATURE, following)
    compare = asm.place(asm.label("compare"))
    asm.mov(rax, scratch + offset + (Workspace.SIGNATURE - 8))
    asm.jump_if(rax, "ne", route + offset + (RouteField.SIGNATURE - 8), following)
    asm.sub(offset, 8)
    asm.jump(compare, "nz")


def hold(asm: Assembler, route: Gpr, scratch: Gpr, arrays: Gpr) -> None:
    """Takes a reference to the route's owner and to each array."""
    asm.mov(scratch + Workspace.IN_USE, 1)
    asm.copy(scratch + Workspace.HELD, route + RouteField.OWNER)
    asm.mov(rcx, arrays)
    again = asm.place(asm.label("hold"))
    asm.mov(rax, scratch + rcx * 8 + Workspace.HELD)
    asm.inc(rax + ObjectField.REFERENCES)
    asm.dec(rcx)
    asm.jump(again, "ns")


def let_go(asm: Assembler, scratch: Gpr, arrays: Gpr) -> None:
    """Undoes `hold`, if it ran. Only CPython can drop an object's last reference."""
    asm.jump_if(scratch + Workspace.IN_USE, "e", 0, done := asm.label("none_held"))
    again = asm.place(asm.label("let_go"))
    following, held = asm.label("held_elsewhere"), asm.arguments[0]
    asm.mov(held, scratch + arrays * 8 + Workspace.HELD)
    asm.dec(held + ObjectField.REFERENCES)
    asm.jump(following, "nz")
    asm.inc(held + ObjectField.REFERENCES)
    asm.call_function(system.symbol("Py_DecRef"), held)
    asm.place(following)
    asm.dec(arrays)
    asm.jump(again, "ns")
    asm.mov(scratch + Workspace.IN_USE, 0)
    asm.place(done)


def _obtain_result(asm: Assembler, links: Links, route: Gpr, result: Gpr, scratch: Gpr) -> None:
    """A new reference to `out` or to a new array; 0, with the error set, if there is no memory."""
    place, done = scratch + rcx * 8 + Workspace.HELD, asm.label("obtained")
    with asm.when(route + RouteField.NEW_DTYPE, "e", 0):
        asm.mov(rcx, route + RouteField.OUT)
        asm.mov(result, place)
        asm.inc(result + ObjectField.REFERENCES)
        asm.jump(done)

    def find_shape(register: Gpr) -> None:
        asm.mov(register, route + RouteField.SIGNATURE)
        asm.lea(register, route + register + RouteField.SIGNATURE)

    new_array(asm, links, route + RouteField.NEW_DTYPE, route + RouteField.NEW_RANK, find_shape)
    asm.mov(result, rax)
    asm.mov(rcx, route + RouteField.OUT)
    asm.mov(place, rax)
    asm.place(done)


def _bind(asm: Assembler, route: Gpr, result: Gpr, scratch: Gpr, overlap: Label) -> Gpr:
    """Lists the buffers' addresses, and checks that none overlaps the result. Returns the list's end."""
    binding, end, cursor, address, distance = r8, r9, rdx, r10, rcx
    for register, field in ((binding, RouteField.BINDINGS), (end, RouteField.END)):
        asm.mov(register, route + field)
        asm.add(register, route)
    asm.lea(cursor, scratch + Workspace.ADDRESSES)
    with asm.while_(binding, "b", end):
        asm.mov(address, binding + Binding.ADDRESS)
        asm.mov(rax, binding + Binding.ARRAY)
        with asm.when(rax, "ne", 0):
            asm.mov(rax, scratch + rax * 8 + Workspace.HELD)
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
    return cursor
