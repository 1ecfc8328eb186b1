"""How many threads to use when a call does not say."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

MAX_THREADS = 256


def default_threads() -> int:
    for variable in ("JITDNN_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(variable, "").split(",")[0].strip()  # OpenMP allows a count per nesting level
        if value.isdecimal() and int(value) > 0:
            return min(int(value), MAX_THREADS)
        if value:
            warnings.warn(
                f"{variable}={value!r} ignored: not a positive number", RuntimeWarning, stacklevel=2
            )
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, *cgroup_quotas(Path("/")), MAX_THREADS)


def cgroup_quotas(root: Path) -> Iterator[int]:
    """The CPU quota, in whole cores, of this process's control group and of each one above it."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # no such file, or a quota of "max"
                quota, period = map(
                    int, " ".join((mount / group / name).read_text() for name in files).split()
                )
                if quota > 0:
                    yield math.ceil(quota / period)
