"""The fast entry of whole programs. It differs from a primitive's (see entry_code) in what a route says:

floats and numpy's numbers are buffers, there are any number of new results, and a check may stop the job.
The job's addresses are 0, the calling thread's arena, each argument's data, and then each result's.
"""

from array import array
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from ..isa.assembler import Assembler
from ..isa.levels import BASELINE
from ..isa.operands import Gpr, Label, r8, r9, rax, rcx, rdx, rsi
from ..isa.program import Program
from . import objects
from .cache import once
from .entry import Array, Builtins, byte_range
from .entry_code import (
    MAX_ADDRESSES,
    VECTORCALL,
    Links,
    RouteField,
    find_workspace,
    hold,
    let_go,
    look_up,
    new_array,
    run_job,
)
from .host import system
from .memory import ARENA_AT
from .objects import TUPLE_ITEMS, ArrayField, ObjectField
from .pool import Job
from .signature_code import MOST_RESULTS, Workspace, write_signature

FIRST_ARGUMENT = 2  # among the addresses
MOST_PAIRS = 1 << 20  # of arguments that must not overlap. Each takes four words of a route


class _Field(IntEnum):
    """In the places of a primitive's own. The last two count bytes from the route's start."""

    FINISH = RouteField.OUT  # a function from the new arrays to what the call returns; or 0, for just one
    RESULTS = RouteField.NEW_DTYPE  # how many
    PAIRS = RouteField.NEW_RANK  # how many pairs of arguments must not overlap
    PAIRS_AT = RouteField.BINDINGS  # each one's two numbers, and the first and the count of bad distances
    RESULTS_AT = RouteField.END  # each one's dtype, rank and shape


class ProgramRoute:
    __slots__ = ("_alive", "address", "signature")

    def __init__(
        self,
        signature: bytes,
        job: Job,
        releases_gil: bool,
        arguments: Sequence[Array],
        written: Sequence[int],
        results: Sequence[Array],
        finish: Callable[..., Any] | None,
        owners: object,
    ) -> None:
        """The arrays are examples. `owners` keeps alive whatever else the signature or the job points to."""
        pairs, ranges = list[int](), list(map(byte_range, arguments))
        for own in written:
            for other, (start, end) in enumerate(ranges):
                if other != own and start < end:
                    first = ranges[own][0] - end + 1
                    pairs += (
                        own + FIRST_ARGUMENT,
                        other + FIRST_ARGUMENT,
                        first,
                        ranges[own][1] - start - first,
                    )
        dtypes, pairs_at = [each.dtype for each in results], RouteField.SIGNATURE + len(signature)
        head = id(self), job.address, releases_gil, id(finish) if finish else 0, len(results), len(pairs) // 4
        words = array("q", (*head, pairs_at, pairs_at + 8 * len(pairs)))
        words.frombytes(signature)
        words.fromlist(pairs)
        for dtype, result in zip(dtypes, results, strict=True):
            words.extend((id(dtype), result.ndim, *result.shape))
        self.signature, self.address = signature, words.buffer_info()[0]
        self._alive = words, job, dtypes, finish, owners

    @staticmethod
    def has_room(job: Job, arguments: int, results: int, written: int) -> bool:
        return (
            written * arguments <= MOST_PAIRS
            and results <= MOST_RESULTS
            and FIRST_ARGUMENT + arguments + results + job.most_buffers <= MAX_ADDRESSES
        )


@once
def builtins() -> Builtins | None:
    return Builtins(_enter, is_program=True) if objects.are_as_expected() else None


def _enter(links: Links) -> Program:
    asm = Assembler(BASELINE, "program_entry", system.CONVENTION)
    state, *arguments = map(asm.slot, asm.arguments[:4])
    miss, finished = asm.label("miss"), asm.label("finished")
    scratch, arrays = asm.gpr(lasting=True), asm.gpr(lasting=True)
    find_workspace(asm, scratch, links.scratch_key, miss)
    write_signature(asm, arguments, scratch, arrays, miss, is_program=True)
    route, result, record = (asm.gpr(lasting=True) for _ in range(3))
    look_up(asm, route, state, scratch, miss)
    _list_arguments(asm, scratch, arrays)
    _check_overlaps(asm, route, scratch, miss)
    hold(asm, route, scratch, arrays)

    asm.comment("each new result is held too, until the call has a reference of its own")
    first, left = asm.slot(arrays), asm.slot(route + _Field.RESULTS)
    asm.mov(result, 0)
    asm.mov(record, route + _Field.RESULTS_AT)
    asm.add(record, route)
    with asm.while_(left, "g", 0):
        new_array(asm, links, record + 0, record + 8, lambda shape: asm.lea(shape, record + 16))
        asm.jump_if(rax, "e", 0, finished)
        asm.inc(arrays)
        asm.mov(scratch + arrays * 8 + Workspace.HELD, rax)
        asm.copy(scratch + arrays * 8 + _ADDRESS_OF_HELD, rax + ArrayField.DATA)
        asm.mov(rax, record + 8)
        asm.lea(record, record + rax * 8 + 16)
        asm.dec(left)
    asm.lea(rdx, scratch + arrays * 8 + (_ADDRESS_OF_HELD + 8))
    run_job(asm, links, route, scratch, rdx)

    with asm.when(rax, "ne", 0):
        asm.comment("a check has failed, and this is the function that raises its error")
        asm.call_function(system.symbol(VECTORCALL), rax, 0, 0, 0)
        asm.jump(finished)
    with asm.when(route + _Field.FINISH, "e", 0):
        asm.mov(result, scratch + arrays * 8 + Workspace.HELD)
        asm.inc(result + ObjectField.REFERENCES)
        asm.jump(finished)
    asm.mov(rsi, first)
    asm.lea(rsi, scratch + rsi * 8 + (Workspace.HELD + 8))
    asm.call_function(system.symbol(VECTORCALL), route + _Field.FINISH, rsi, route + _Field.RESULTS, 0)
    asm.mov(result, rax)
    asm.place(finished)
    let_go(asm, scratch, arrays)
    asm.mov(rax, result)
    asm.jump(asm.exit)

    asm.place(miss)
    asm.mov(rax, state)
    asm.call_function(system.symbol(VECTORCALL), rax + TUPLE_ITEMS, *arguments)
    return asm.finish()


_ADDRESS_OF_HELD = Workspace.ADDRESSES + 8 * (FIRST_ARGUMENT - 1)  # HELD counts the arrays from 1


def _list_arguments(asm: Assembler, scratch: Gpr, arrays: Gpr) -> None:
    asm.mov(scratch + Workspace.ADDRESSES, 0)
    asm.lea(rax, scratch + ARENA_AT)
    asm.mov(scratch + (Workspace.ADDRESSES + 8), rax)
    asm.mov(rcx, arrays)
    asm.mov(rsi, id(np.ndarray))
    with asm.while_(rcx, "g", 0):
        asm.mov(rax, scratch + rcx * 8 + Workspace.HELD)
        asm.lea(rdx, rax + objects.SCALAR_VALUE)
        asm.cmp(rsi, rax + ObjectField.TYPE)
        asm.cmove(rdx, rax + ArrayField.DATA)
        asm.mov(scratch + rcx * 8 + _ADDRESS_OF_HELD, rdx)
        asm.dec(rcx)


def _check_overlaps(asm: Assembler, route: Gpr, scratch: Gpr, miss: Label) -> None:
    pair, left = r8, r9
    asm.mov(left, route + _Field.PAIRS)
    asm.mov(pair, route + _Field.PAIRS_AT)
    asm.add(pair, route)
    with asm.while_(left, "g", 0):
        asm.mov(rcx, pair + 8)
        asm.mov(rax, scratch + rcx * 8 + Workspace.ADDRESSES)
        asm.mov(rcx, pair + 0)
        asm.sub(rax, scratch + rcx * 8 + Workspace.ADDRESSES)
        asm.sub(rax, pair + 16)
        asm.jump_if(rax, "b", pair + 24, miss)
        asm.add(pair, 32)
        asm.dec(left)
