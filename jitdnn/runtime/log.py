"""What jitdnn tells the outside world: the verbose log and the map that names kernels for `perf`."""

import os
import sys
import warnings
from functools import cache

from .._late import late_import

_TOPICS = frozenset({"dispatch", "create", "exec"})


@cache
def _topics() -> frozenset[str]:
    asked = set(os.environ.get("JITDNN_VERBOSE", "").lower().replace(",", " ").split()) - {"0", "none"}
    if asked & {"1", "all"}:
        return _TOPICS
    if unknown := asked - _TOPICS:
        message = f"JITDNN_VERBOSE: {', '.join(sorted(unknown))} ignored; choose from dispatch, create, exec"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return _TOPICS & asked


def wants(topic: str) -> bool:
    return topic in _topics()


def write(topic: str, message: str) -> None:
    if not wants(topic):
        return
    with late_import:
        import logging

    logger = logging.getLogger("jitdnn")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if logger.hasHandlers():
        logger.info("%s: %s", topic, message)
    else:
        print(f"jitdnn {topic}: {message}", file=sys.stderr)


def name_for_perf(address: int, size: int, name: str) -> None:
    if os.environ.get("JITDNN_PERF_MAP", "0") in ("", "0") or sys.platform != "linux":
        return
    path = f"/tmp/perf-{os.getpid()}.map"  # perf looks nowhere else
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o644)
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(f"{address:x} {size:x} jitdnn:{' '.join(name.split())}\n")
    except OSError as error:
        warnings.warn(f"JITDNN_PERF_MAP: cannot write {path}: {error.strerror}", RuntimeWarning, stacklevel=2)
