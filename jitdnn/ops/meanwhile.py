"""Packs a program's weights on other cores, while this thread writes its kernels.

It is all one job, since a thread that needed the GIL between launches would mostly wait for it.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator

from ..isa.levels import Level
from ..reference.cast import Array
from ..runtime import log
from ..runtime.memory import aligned_zeros
from ..runtime.native import address_of
from ..runtime.pool import Job, pool
from .op import Packer
from .run import Constant, packing_plan

# Less is not worth a thread. Above the most, too many would be held both plain and packed.
LEAST_BYTES, _MOST_BYTES = 8 << 20, 96 << 20


@contextlib.contextmanager
def packing_meanwhile(
    wanted: Iterable[tuple[Constant, Packer]], level: Level, threads: int
) -> Iterator[None]:
    """When the block ends, those constants have their copies. Any that do not are packed as usual."""
    chosen, size = [], 0
    for constant, packer in dict.fromkeys(wanted) if threads > 1 and not log.wants("exec") else ():
        if constant.awaits(packer) and size + packer.size() <= _MOST_BYTES:
            chosen.append((constant, packer))
            size += packer.size()
    if size < LEAST_BYTES:
        yield
        return
    arrays = [(constant.plain(), aligned_zeros(packer.size())) for constant, packer in chosen]
    steps = [
        step
        for (_, packer), pair in zip(chosen, arrays, strict=True)
        for step in packing_plan(packer, *pair, level, threads - 1)._steps([(0, address_of(x)) for x in pair])
    ]
    done: list[tuple[Array, Array]] = []
    helper = threading.Thread(target=_run, args=(Job(steps), arrays, done), name="jitdnn packing")
    with contextlib.suppress(RuntimeError):  # the system refuses a thread
        helper.start()
    try:
        yield
    finally:
        if helper.is_alive():
            helper.join()
    for (constant, packer), (_, copy) in zip(chosen, done, strict=False):
        constant.adopt(packer, copy)


def _run(job: Job, arrays: list[tuple[Array, Array]], done: list[tuple[Array, Array]]) -> None:
    """It holds the arrays itself, in case Ctrl-C takes its caller away."""
    with contextlib.suppress(MemoryError):
        pool().run(job, [0])
        done += arrays
