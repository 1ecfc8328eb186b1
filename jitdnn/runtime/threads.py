"""How many threads to use when a call does not say."""

import os
import warnings

from .host import system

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
    return min(system.cpu_count(), MAX_THREADS)
