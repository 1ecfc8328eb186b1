"""The machine code of the thread pool.

A kernel is `kernel(buffers, task, scratch)`, and a job is a kernel with its tasks, dealt into one
share per thread. The caller is thread 0. It posts each share in that thread's seat, a cache line
that only this thread polls. A thread does its own share, so that repeated calls find their data in
the same core's cache, and then steals from the others, so that a slow or sleeping one delays nobody.

A task is claimed by `lock xadd` on its seat's count. A job cannot end before its claimed tasks are
reported, so after a good claim the rest of the seat is safe to read.
"""

from enum import IntEnum

from ..isa.assembler import Assembler
from ..isa.levels import BASELINE
from ..isa.operands import Gpr, Mem, r10, rax, rcx, rdi, rdx, rsi
from ..isa.program import Program
from .mxcsr import DEFAULT as _DEFAULT_MXCSR
from .threads import MAX_THREADS

SEAT_BYTES = 128  # two cache lines, as CPUs fetch them in pairs
_SPIN_TICKS = 1 << 20  # of the time-stamp counter: about 0.4 ms, which bridges Python code between calls
_SPINS_BEFORE_YIELD = 2000
_SYS_SCHED_YIELD, _SYS_FUTEX, _FUTEX_WAIT, _FUTEX_WAKE = 24, 202, 128, 129


class JobField(IntEnum):
    KERNEL = 0
    TASK_BYTES = 8
    TASK_COUNT = 16
    THREADS = 24
    TASKS = 32
    SHARES = 40  # for each thread: its number of tasks, and the address just past them


class Seat(IntEnum):
    REMAINING = 0
    END = 8
    JOB = 16
    BUFFERS = 24
    ASLEEP = 32  # the futex word
    SCRATCH = 40


class PoolField(IntEnum):
    BUSY = 0
    UNFINISHED = SEAT_BYTES
    SEATS = 2 * SEAT_BYTES


POOL_BYTES = PoolField.SEATS + (2 * MAX_THREADS + 1) * SEAT_BYTES  # every seat's children exist


def _futex(asm: Assembler, word: Mem, operation: int) -> None:
    asm.lea(rdi, word)
    for register, value in ((rax, _SYS_FUTEX), (rsi, operation), (rdx, 1), (r10, 0)):
        asm.mov(register, value)
    asm.syscall()


def _lasting(asm: Assembler, *values: Gpr | Mem | int) -> list[Gpr]:
    return [asm.gpr(value, lasting=True) for value in values]


def take_part(pool: int) -> Program:
    """take_part(seat, scratch): one thread's part in the posted job."""
    asm = Assembler(BASELINE, "pool_take_part")
    own, scratch, victim, finished, seats = _lasting(asm, rdi, rsi, rdi, 0, pool + PoolField.SEATS)

    asm.comment("wake seats 2i + 1 and 2i + 2: as a tree, 64 sleepers cost six system calls in a row")
    with asm.scope():
        (child,) = _lasting(asm, own)
        asm.add(child, own)
        asm.sub(child, seats)
        for _ in range(2):
            asm.add(child, SEAT_BYTES)
            with asm.when(child + Seat.ASLEEP, "ne", 0), asm.when(child + Seat.REMAINING, "g", 0):
                asm.mov(child + Seat.ASLEEP, 0)
                _futex(asm, child + Seat.ASLEEP, _FUTEX_WAKE)

    claim = asm.place(asm.label("claim"))
    with asm.when(victim + Seat.REMAINING, "g", 0):
        asm.mov(rax, -1)
        asm.lock_xadd(victim + Seat.REMAINING, rax)
        with asm.when(rax, "g", 0):
            asm.mov(r10, victim + Seat.JOB)
            asm.imul(rax, r10 + JobField.TASK_BYTES)
            asm.mov(rsi, victim + Seat.END)
            asm.sub(rsi, rax)
            asm.call_function(r10 + JobField.KERNEL, victim + Seat.BUFFERS, rsi, scratch)
            asm.inc(finished)
            asm.jump(claim)

    asm.comment("with no task to report, nothing keeps the job alive: leave")
    asm.jump_if(finished, "e", 0, asm.exit)
    asm.mov(rax, own + Seat.JOB)
    asm.imul(rax, rax + JobField.THREADS, SEAT_BYTES)
    asm.add(rax, seats)
    asm.add(victim, SEAT_BYTES)
    asm.cmp(victim, rax)
    asm.cmove(victim, seats)
    asm.jump_if(victim, "ne", own, claim)
    asm.neg(finished)
    asm.lock_add(seats + (PoolField.UNFINISHED - PoolField.SEATS), finished)
    return asm.finish()


def _read_clock(asm: Assembler) -> None:
    asm.rdtsc()
    asm.shl(rdx, 32)
    asm.or_(rax, rdx)


def worker(take_part_address: int) -> Program:
    """worker(seat): a thread's whole life. It spins for a while after each job, then sleeps."""
    asm = Assembler(BASELINE, "pool_worker")
    seat, since = _lasting(asm, rdi, 0)
    asm.ldmxcsr(asm.slot(_DEFAULT_MXCSR))
    work = asm.place(asm.label("work"))
    asm.call_function(take_part_address, seat, seat + Seat.SCRATCH)
    _read_clock(asm)
    asm.mov(since, rax)
    spin = asm.place(asm.label("spin"))
    asm.jump_if(seat + Seat.REMAINING, "g", 0, work)
    asm.pause()
    _read_clock(asm)
    asm.sub(rax, since)
    asm.jump_if(rax, "b", _SPIN_TICKS, spin)
    asm.comment("announce the sleep before the last look, so that a poster sees one or the other")
    asm.lock_or(seat + Seat.ASLEEP, 1)
    with asm.when(seat + Seat.REMAINING, "le", 0):
        _futex(asm, seat + Seat.ASLEEP, _FUTEX_WAIT)
    asm.mov(seat + Seat.ASLEEP, 0)
    asm.jump(work)
    return asm.finish()


def run(pool_address: int, take_part_address: int) -> Program:
    """run(job, buffers, scratch): runs every task, under the default MXCSR, and restores the caller's."""
    asm = Assembler(BASELINE, "pool_run")
    job, buffers, scratch, pool = _lasting(asm, rdi, rsi, rdx, pool_address)
    callers, current = asm.slot().sized(4), asm.slot().sized(4)
    alone, done = asm.label("alone"), asm.label("done")
    asm.stmxcsr(callers)
    asm.mov(rax.sized(4), callers)
    asm.and_(rax, ~0x3F)  # the low bits only record exceptions
    with asm.when(rax, "ne", _DEFAULT_MXCSR):
        asm.mov(current, _DEFAULT_MXCSR)
        asm.ldmxcsr(current)

    asm.jump_if(job + JobField.THREADS, "e", 1, alone)
    asm.comment("if another caller has the workers, the cores are in use anyway")
    asm.mov(rax, 1)
    asm.xchg(pool + PoolField.BUSY, rax)
    asm.jump_if(rax, "ne", 0, alone)
    _post(asm, pool, job, buffers)
    asm.lea(rdi, pool + PoolField.SEATS)
    asm.call_function(take_part_address, rdi, scratch)
    with asm.scope():
        (spins,) = _lasting(asm, 0)
        with asm.while_(pool + PoolField.UNFINISHED, "ne", 0):
            asm.pause()
            asm.inc(spins)
            with asm.when(spins, "a", _SPINS_BEFORE_YIELD):  # a worker may be waiting for this very core
                asm.mov(rax, _SYS_SCHED_YIELD)
                asm.syscall()
    asm.mov(pool + PoolField.BUSY, 0)
    asm.jump(done)

    asm.place(alone)
    task, left = _lasting(asm, job + JobField.TASKS, job + JobField.TASK_COUNT)
    with asm.while_(left, "g", 0):
        asm.call_function(job + JobField.KERNEL, buffers, task, scratch)
        asm.add(task, job + JobField.TASK_BYTES)
        asm.dec(left)

    asm.place(done)
    asm.stmxcsr(current)
    asm.mov(rax.sized(4), current)
    with asm.when(rax.sized(4), "ne", callers):
        asm.ldmxcsr(callers)
    return asm.finish()


def _post(asm: Assembler, pool: Gpr, job: Gpr, buffers: Gpr) -> None:
    """Fills the seats, last first, so that whoever finds work can see its children's too."""
    asm.copy(pool + PoolField.UNFINISHED, job + JobField.TASK_COUNT)
    thread, seat, share = rcx, rdx, rsi
    asm.mov(thread, job + JobField.THREADS)
    with asm.while_(thread, "g", 0):
        asm.dec(thread)
        asm.imul(seat, thread, SEAT_BYTES)
        asm.lea(seat, pool + seat + PoolField.SEATS)
        asm.imul(share, thread, 16)
        asm.copy(seat + Seat.END, job + share + (JobField.SHARES + 8))
        asm.mov(seat + Seat.JOB, job)
        asm.mov(seat + Seat.BUFFERS, buffers)
        asm.copy(seat + Seat.REMAINING, job + share + JobField.SHARES)
    asm.lock_or(asm.slot(), 0)  # a fence: the posts must be visible before the sleepers are looked at
