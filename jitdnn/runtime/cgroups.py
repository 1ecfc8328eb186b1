"""The limits of this process's control group, and of each one above it."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def cpu_quotas() -> list[int]:
    """In whole cores."""
    limits = _limits("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return [math.ceil(quota / period) for quota, period in limits]


def memory_limits() -> list[int]:
    return [size for (size,) in _limits("memory", ["memory.max"], ["memory.limit_in_bytes"])]


def _limits(controller: str, version_2: list[str], version_1: list[str]) -> Iterator[list[int]]:
    """The numbers in those files, for each group that sets a limit."""
    for membership in _lines("cgroup"):
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mounts, files = _mounts("cgroup2"), version_2
        elif controller in controllers.split(","):
            mounts, files = _mounts("cgroup", controller), version_1
        else:
            continue
        for group in _visible_groups(PurePosixPath(path), mounts):
            with contextlib.suppress(OSError, ValueError):  # no such file, or a limit of "max"
                numbers = [int(word) for name in files for word in (group / name).read_text().split()]
                if numbers and numbers[0] > 0:
                    yield numbers


def _visible_groups(own: PurePosixPath, mounts: dict[Path, PurePosixPath]) -> Iterator[Path]:
    """The directories of a group and of those above it. A mount shows only what lies under its root."""
    for mount_point, root in mounts.items():
        for group in (own, *own.parents):
            # A group outside this process's cgroup namespace is written with "..".
            if group.is_relative_to(root) and ".." not in own.relative_to(root).parts:
                yield mount_point / group.relative_to(root)


def _mounts(filesystem: str, *options: str) -> dict[Path, PurePosixPath]:
    """The group at each mount point of a hierarchy. A later mount hides an earlier."""
    mounts = {}
    for line in _lines("mountinfo"):
        mount, _, source = (part.split(" ") for part in line.partition(" - "))
        if source[0] == filesystem and set(options) <= set(source[-1].split(",")):
            root, mount_point = map(_unescaped, mount[3:5])
            mounts[_ROOT / mount_point.lstrip("/")] = PurePosixPath(root)
    return mounts


def _unescaped(path: str) -> str:
    """Linux writes a space, tab, newline or backslash in octal."""
    return re.sub(r"\\([0-7]{3})", lambda digits: chr(int(digits[1], 8)), path)


def _lines(name: str) -> list[str]:
    try:
        return [os.fsdecode(line) for line in (_ROOT / "proc/self" / name).read_bytes().split(b"\n") if line]
    except OSError:
        return []
