"""Imports that are put off until first use, which keep `import jitdnn` quick, and the lock around them.

A child that was forked while another thread imported would wait for that module for ever.
So a fork waits for this lock first.
"""

import gc
import mmap
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_ML_DTYPES_BYTES = 16 << 20  # about twice what importing version 0.7 takes

IMPORTED = time.time()  # a file of jitdnn's that changes later may differ from the code that runs

late_import = threading.RLock()

_pausers: set[int] = set()  # the threads that have stopped the collector


def _resume_collector() -> None:
    if _pausers:
        _pausers.clear()
        gc.enable()


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects and few cycles. Scanning them again and again adds a tenth to it."""
    if not gc.isenabled():
        yield
        return
    try:
        _pausers.add(threading.get_ident())
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausers.discard(threading.get_ident())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_collector)
    os.register_at_fork(
        before=late_import.acquire, after_in_parent=late_import.release, after_in_child=late_import.release
    )


@cache
def load_bfloat16() -> type:
    """ml_dtypes registers its types with numpy, which can be neither undone nor repeated.

    An import that stops half way thus breaks every later one, so it must not start unless it can finish.
    """
    with late_import, _interrupts_deferred():
        if "ml_dtypes" not in sys.modules:
            try:
                mmap.mmap(-1, _ML_DTYPES_BYTES, access=mmap.ACCESS_COPY).close()
            except OSError as error:
                raise MemoryError("no room to import ml_dtypes, which bfloat16 needs") from error
        import ml_dtypes

    bfloat16: type = ml_dtypes.bfloat16
    return bfloat16


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Ctrl-C takes effect when the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield  # nothing would be raised in this thread
        return
    arrived = []
    signal.signal(signal.SIGINT, lambda *arguments: arrived.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(*arrived[0])


def forward_public_names(module: str) -> None:
    """A pickle of a function names its module, and those of release 0.1 name some that now hold Ops."""

    def look_up(name: str) -> object:
        if name not in sys.modules["jitdnn"].__all__:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(sys.modules["jitdnn"], name)

    vars(sys.modules[module])["__getattr__"] = look_up
