"""The disk cache's folder: where it is, which files in it are the cache's own, and which of them to drop."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from .._late import late_import
from .host import system

VARIABLE = "JITDNN_CACHE_DIR"
MOST_BYTES, MOST_FILES = 1 << 30, 8192  # the latter bounds the time to list them
SUFFIX, SECRET = ".jitdnn", "secret.jitdnn"

_OWN = re.compile(r"([0-9a-f]{32}|secret)\.jitdnn(\.[0-9a-f]{16})?")  # with that ending, it is unfinished
_ABANDONED_SECONDS = 3600
# Opening a pipe must not wait. Windows lacks the first two, and needs the last.
_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


class File(NamedTuple):
    used: float
    size: int
    path: str


def location() -> str | None:
    """None if the cache is turned off, or the user has no folder for it."""
    if (given := os.environ.get(VARIABLE)) is None:
        with late_import:
            import platformdirs

        with contextlib.suppress(RuntimeError):  # for a user with no home; older versions leave a "~"
            given = platformdirs.user_cache_dir("jitdnn", appauthor=False)
        return given if given and os.path.isabs(given) else None
    return os.path.abspath(os.path.expanduser(given)) if given else None


def require_private(path: str, descriptor: int | None = None) -> None:
    if not system.is_private(path if descriptor is None else descriptor):
        raise PermissionError(f"another user owns {path}, or can write to it")


def opened(path: str) -> BinaryIO:
    """For reading. What was opened is checked, so it does no harm if others can move the folder."""
    descriptor = os.open(path, os.O_RDONLY | _FLAGS)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f"{path} is not a plain file")
        require_private(path, descriptor)
    except OSError:
        os.close(descriptor)
        raise
    return open(descriptor, "rb")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Readers see the old file or all of the new one. No file ever changes, so it is safe to map."""
    unfinished = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _FLAGS, 0o600), "wb") as stream:
            yield stream
        os.replace(unfinished, path)
    except BaseException:
        remove(unfinished)
        raise


def remove(path: str) -> bool:
    """Whether it is gone. Windows keeps a file while some process uses it."""
    with contextlib.suppress(OSError):
        os.unlink(path)
    return not os.path.lexists(path)


def files(folder: str) -> list[File]:
    """The cache's own, from the one that was used longest ago."""
    found = []
    with os.scandir(folder) as listing:
        for each in listing:
            with contextlib.suppress(FileNotFoundError):  # another process has just dropped it
                if _OWN.fullmatch(each.name) and each.is_file(follow_symlinks=False):
                    status = each.stat(follow_symlinks=False)
                    found.append(File(status.st_mtime, status.st_size, each.path))
    return sorted(found)


def trim(folder: str, most_bytes: int, most_files: int) -> None:
    """It also drops what killed writers have left."""
    own, long_ago = files(folder), time.time() - _ABANDONED_SECONDS
    size, count = sum(each.size for each in own), len(own)
    for used, own_size, path in own:
        is_abandoned = not path.endswith(SUFFIX) and used < long_ago
        is_excess = (size > most_bytes or count > most_files) and not path.endswith(SECRET)
        if (is_abandoned or is_excess) and remove(path):
            size, count = size - own_size, count - 1
