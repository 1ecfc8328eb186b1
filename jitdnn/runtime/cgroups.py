"""The limits of this process's control group, and of each one above it."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


def cpu_quotas() -> list[int]:
    """In whole cores."""
    limits = _limits("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return [math.ceil(quota / period) for quota, period in limits]


def memory_limits() -> list[int]:
    return [size for (size,) in _limits("memory", ["memory.max"], ["memory.limit_in_bytes"])]


def _limits(controller: str, version_2: list[str], version_1: list[str]) -> Iterator[list[int]]:
    """The numbers in those files, for each group that sets a limit."""
    try:
        memberships = (_ROOT / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount, files = _ROOT / "sys/fs/cgroup", version_2
        elif controller in controllers.split(","):
            mount, files = _ROOT / "sys/fs/cgroup" / controller, version_1
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # no such file, or a limit of "max"
                numbers = [int(word) for name in files for word in (mount / group / name).read_text().split()]
                if numbers and numbers[0] > 0:
                    yield numbers
