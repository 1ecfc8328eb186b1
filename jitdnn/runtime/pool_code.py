"""The machine code of the thread pool.

A kernel is `kernel(buffers, task, scratch)`. A step is a kernel with its tasks, dealt into one share
per thread, and a job is a list of steps, each of which ends before the next starts. The caller is
thread 0. It posts each share in that thread's queue, a cache line that only this thread polls. A thread
does its own share, so that repeated calls find their data in the same core's cache, and then steals
from the others, so that a slow or sleeping one delays nobody.

A task is claimed by `lock xadd` on its queue's count. A step cannot end before its claimed tasks are
reported, so after a good claim the rest of the queue is safe to read.
"""

from enum import IntEnum

from ..isa.assembler import Assembler
from ..isa.levels import AVX2
from ..isa.operands import Gpr, Mem, r10, rax, rcx, rdi, rdx, rsi
from ..isa.program import Program
from .host import system
from .mxcsr import DEFAULT as _DEFAULT_MXCSR
from .threads import MAX_THREADS

CALLERS_SCRATCH = -1  # in place of an index into the call's addresses
QUEUE_BYTES = 128  # two cache lines, as CPUs fetch them in pairs
_EMPTY_BELOW = -(1 << 55)  # a task with such a first word has nothing to do
_SPIN_TICKS = 1 << 20  # of the time-stamp counter: about 0.4 ms, which bridges Python code between calls
_SPINS_BEFORE_YIELD = 2000


class StepField(IntEnum):
    """A job is its steps, back to back, and then a 0. A step's places count bytes from its start.

    A step with no threads is a check. If its buffer's byte is not 0, the job ends, and returns its KERNEL.
    """

    KERNEL = 0
    TASK_BYTES = 8
    TASK_COUNT = 16
    THREADS = 24
    BUFFER_COUNT = 32  # 0 if its buffers are the call's addresses, as they stand
    SHARES = 40  # the place of a pair for each thread: its number of tasks, and the place just past them
    TASKS = 48  # the place of the first task. The next step follows the last
    BUFFERS = 56  # a pair for each: an index into the call's addresses, and an offset


class Queue(IntEnum):
    REMAINING = 0
    END = 8
    STEP = 16
    BUFFERS = 24
    ASLEEP = 32  # the word that its thread sleeps on
    SCRATCH = 40


class PoolField(IntEnum):
    BUSY = 0
    UNFINISHED = QUEUE_BYTES
    QUEUES = 2 * QUEUE_BYTES


POOL_BYTES = PoolField.QUEUES + (2 * MAX_THREADS + 1) * QUEUE_BYTES  # every queue's children exist


def _lasting(asm: Assembler, *values: Gpr | Mem | int) -> list[Gpr]:
    return [asm.gpr(value, lasting=True) for value in values]


def _run_task(asm: Assembler, step: Gpr, buffers: Gpr | Mem, task: Gpr, scratch: Gpr | Mem) -> None:
    with asm.when((task + 4).sized(4), "g", _EMPTY_BELOW >> 32):
        asm.call_kernel(step + StepField.KERNEL, buffers, task, scratch)


def run_tasks(pool: int) -> Program:
    """run_tasks(queue, scratch): one thread's part in the posted step."""
    asm = Assembler(AVX2, "pool_run_tasks", system.CONVENTION)
    first, second, *_ = asm.arguments
    own, scratch, victim, finished, queues = _lasting(asm, first, second, first, 0, pool + PoolField.QUEUES)

    asm.comment("wake queues 2i + 1 and 2i + 2: as a tree, 64 sleepers cost six system calls in a row")
    child = victim  # until the first claim
    asm.add(child, own)
    asm.sub(child, queues)
    for _ in range(2):
        asm.add(child, QUEUE_BYTES)
        with asm.when(child + Queue.ASLEEP, "ne", 0), asm.when(child + Queue.REMAINING, "g", 0):
            asm.mov(child + Queue.ASLEEP, 0)
            system.write_wake(asm, child + Queue.ASLEEP)

    asm.mov(victim, own)
    claim = asm.place(asm.label("claim"))
    with asm.when(victim + Queue.REMAINING, "g", 0):
        asm.mov(rax, -1)
        asm.lock_xadd(victim + Queue.REMAINING, rax)
        with asm.when(rax, "g", 0):
            asm.mov(r10, victim + Queue.STEP)
            asm.imul(rax, r10 + StepField.TASK_BYTES)
            asm.mov(rsi, victim + Queue.END)
            asm.sub(rsi, rax)
            _run_task(asm, r10, victim + Queue.BUFFERS, rsi, scratch)
            asm.inc(finished)
            asm.jump(claim)

    asm.comment("with no task to report, nothing keeps the step alive: leave")
    asm.jump_if(finished, "e", 0, asm.exit)
    asm.mov(rax, own + Queue.STEP)
    asm.imul(rax, rax + StepField.THREADS, QUEUE_BYTES)
    asm.add(rax, queues)
    asm.add(victim, QUEUE_BYTES)
    asm.cmp(victim, rax)
    asm.cmove(victim, queues)
    asm.jump_if(victim, "ne", own, claim)
    asm.neg(finished)
    asm.lock_add(queues + (PoolField.UNFINISHED - PoolField.QUEUES), finished)
    return asm.finish()


def _read_clock(asm: Assembler) -> None:
    asm.rdtsc()
    asm.shl(rdx, 32)
    asm.or_(rax, rdx)


def worker(run_tasks_address: int) -> Program:
    """worker(queue): a thread's whole life. It spins for a while after each step, then sleeps."""
    asm = Assembler(AVX2, "pool_worker", system.CONVENTION)
    queue, since = _lasting(asm, asm.arguments[0], 0)
    asm.ldmxcsr(asm.slot(_DEFAULT_MXCSR))
    work = asm.place(asm.label("work"))
    asm.call_function(run_tasks_address, queue, queue + Queue.SCRATCH)
    _read_clock(asm)
    asm.mov(since, rax)
    spin = asm.place(asm.label("spin"))
    asm.jump_if(queue + Queue.REMAINING, "g", 0, work)
    asm.pause()
    _read_clock(asm)
    asm.sub(rax, since)
    asm.jump_if(rax, "b", _SPIN_TICKS, spin)
    asm.comment("announce the sleep before the last look, so that a poster sees one or the other")
    asm.lock_or(queue + Queue.ASLEEP, 1)
    with asm.when(queue + Queue.REMAINING, "le", 0):
        system.write_sleep(asm, queue + Queue.ASLEEP)
    asm.mov(queue + Queue.ASLEEP, 0)
    asm.jump(work)
    return asm.finish()


def run(pool_address: int, run_tasks_address: int) -> Program:
    """run(job, addresses, room, scratch): runs the steps under the default MXCSR, and returns 0 if all ran.

    `room` is for the addresses of any one step's buffers. The caller's MXCSR is restored.
    """
    asm = Assembler(AVX2, "pool_run", system.CONVENTION)
    step, buffers, task, left = *_lasting(asm, asm.arguments[0]), *(asm.gpr(lasting=True) for _ in range(3))
    addresses, room, scratch, has_workers = *map(asm.slot, asm.arguments[1:4]), asm.slot(0)
    callers, current = asm.slot().sized(4), asm.slot().sized(4)
    asm.stmxcsr(callers)
    asm.mov(rax.sized(4), callers)
    asm.and_(rax, ~0x3F)  # the low bits only record exceptions
    with asm.when(rax, "ne", _DEFAULT_MXCSR):
        asm.mov(current, _DEFAULT_MXCSR)
        asm.ldmxcsr(current)

    stopped = asm.label("stopped")
    with asm.while_(step + StepField.KERNEL, "ne", 0):
        alone, done = asm.label("alone"), asm.label("done")
        _list_buffers(asm, step, addresses, room, scratch, buffers)
        asm.mov(task, step + StepField.TASKS)
        asm.add(task, step)
        asm.mov(left, step + StepField.TASK_COUNT)
        with asm.when(step + StepField.THREADS, "ne", 1):
            with asm.when(step + StepField.THREADS, "e", 0):
                asm.mov(rax, buffers + 0)
                asm.jump_if((rax + 0).sized(1), "e", 0, done)
                asm.jump(stopped)
            asm.mov(rdi, pool_address)
            with asm.when(has_workers, "e", 0):
                asm.comment("if another caller has the workers, the cores are in use anyway")
                asm.mov(rax, 1)
                asm.xchg(rdi + PoolField.BUSY, rax)
                asm.jump_if(rax, "ne", 0, alone)
                asm.mov(has_workers, 1)
            asm.imul(left, step + StepField.TASK_BYTES)
            asm.add(task, left)
            _post(asm, rdi, step, buffers)
            asm.add(rdi, PoolField.QUEUES)
            asm.call_function(run_tasks_address, rdi, scratch)
            _wait(asm, pool_address)
            asm.jump(done)
        asm.place(alone)
        _run_task(asm, step, buffers, task, scratch)
        asm.add(task, step + StepField.TASK_BYTES)
        asm.dec(left)
        asm.jump(alone, "nz")
        asm.place(done)
        asm.mov(step, task)

    asm.place(stopped)
    with asm.when(has_workers, "ne", 0):
        asm.mov(rax, pool_address)
        asm.mov(rax + PoolField.BUSY, 0)
    asm.stmxcsr(current)
    asm.mov(rax.sized(4), current)
    with asm.when(rax.sized(4), "ne", callers):
        asm.ldmxcsr(callers)
    asm.mov(rax, step + StepField.KERNEL)
    return asm.finish()


def _list_buffers(asm: Assembler, step: Gpr, addresses: Mem, room: Mem, scratch: Mem, buffers: Gpr) -> None:
    table, pair, left, index = rsi, rdx, rcx, r10
    asm.mov(buffers, addresses)
    asm.mov(left, step + StepField.BUFFER_COUNT)
    with asm.when(left, "ne", 0):
        asm.mov(table, buffers)
        asm.mov(buffers, room)
        following = asm.place(asm.label("buffer"))
        asm.lea(pair, step + left * 8 + (StepField.BUFFERS - 16))
        asm.mov(rax, scratch)
        asm.mov(index, pair + left * 8)
        with asm.when(index, "ne", CALLERS_SCRATCH):
            asm.mov(rax, table + index * 8)
        asm.add(rax, pair + left * 8 + 8)
        asm.mov(buffers + left * 8 - 8, rax)
        asm.dec(left)
        asm.jump(following, "nz")


def _post(asm: Assembler, pool: Gpr, step: Gpr, buffers: Gpr) -> None:
    """Fills the queues, last first, so that whoever finds work can see its children's too."""
    asm.copy(pool + PoolField.UNFINISHED, step + StepField.TASK_COUNT)
    thread, queue, share = rcx, rdx, rsi
    asm.mov(thread, step + StepField.THREADS)
    with asm.while_(thread, "g", 0):
        asm.dec(thread)
        asm.imul(queue, thread, QUEUE_BYTES)
        asm.lea(queue, pool + queue + PoolField.QUEUES)
        asm.imul(share, thread, 16)
        asm.add(share, step + StepField.SHARES)
        asm.mov(rax, step + share + 8)
        asm.add(rax, step)
        asm.mov(queue + Queue.END, rax)
        asm.mov(queue + Queue.STEP, step)
        asm.mov(queue + Queue.BUFFERS, buffers)
        asm.copy(queue + Queue.REMAINING, step + share)
    asm.lock_or(asm.slot(), 0)  # a fence: the posts must be visible before the sleepers are looked at


def _wait(asm: Assembler, pool_address: int) -> None:
    """Until every task of the posted step has been reported."""
    pool, spins = rsi, rdi  # which a yield leaves alone
    asm.mov(pool, pool_address)
    asm.mov(spins, 0)
    with asm.while_(pool + PoolField.UNFINISHED, "ne", 0):
        asm.pause()
        asm.inc(spins)
        with asm.when(spins, "a", _SPINS_BEFORE_YIELD):  # a worker may be waiting for this very core
            system.write_yield(asm)
