"""macOS, 32-bit Windows and any other system, where only the reference runs."""

import os
import sys


def can_run_code() -> bool:
    return False


def cpu_count() -> int:
    return os.cpu_count() or 1


def memory_limit() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def is_private(file: str | int) -> bool:
    """Whether a path or an open file is this user's, and nobody else can write to it."""
    status = os.stat(file)
    return sys.platform != "win32" and status.st_uid == os.geteuid() and not status.st_mode & 0o022


def huge_zeros(size: int, may_round_up: bool) -> None:
    return None
