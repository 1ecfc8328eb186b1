"""Which CPUs workers may run on, and how many threads to use when a call does not say."""

import contextlib
import ctypes
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from . import cgroups

MAX_THREADS = 256
_OPENMP_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_OPENMP_LIBRARY = rb"/.*/lib[gi]?omp5?[-.][^/\n]*$"  # GNU's, Intel's or LLVM's, as wheels rename them


def process_cpus() -> set[int]:
    """The main thread's CPUs, which are what `taskset` sets, with the caller's.

    Other threads do not count: numpy starts some before a program has had the chance to confine itself.
    OpenMP, when told to bind threads, confines the main thread to the first of its places. It took those
    places from the CPUs that the process had until then, so they all count.
    """
    main = os.sched_getaffinity(os.getpid())
    cpus = {*main, *os.sched_getaffinity(0)}
    if any(variable in os.environ for variable in _OPENMP_BINDING):
        for places in _openmp_places():
            if places[:1] == [main]:
                cpus.update(*places)
    return cpus


def _openmp_places() -> Iterator[list[set[int]]]:
    """For each OpenMP library that is already loaded."""
    paths: set[bytes] = set()
    with contextlib.suppress(OSError):  # no /proc
        paths.update(re.findall(_OPENMP_LIBRARY, Path("/proc/self/maps").read_bytes(), re.MULTILINE))
    for path in paths:
        with contextlib.suppress(OSError, AttributeError):  # since deleted, or older than OpenMP 4.5
            library = ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)
            yield [_cpus_of_place(library, place) for place in range(library.omp_get_num_places())]


def _cpus_of_place(library: ctypes.CDLL, place: int) -> set[int]:
    cpus = (ctypes.c_int * library.omp_get_place_num_procs(place))()
    library.omp_get_place_proc_ids(place, cpus)
    return set(cpus)


def default_threads() -> int:
    for variable in ("JITDNN_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(variable, "").split(",")[0].strip()  # OpenMP allows a count per nesting level
        if value.isdecimal() and int(value) > 0:
            return min(int(value), MAX_THREADS)
        if value:
            warnings.warn(
                f"{variable}={value!r} ignored: not a positive number", RuntimeWarning, stacklevel=2
            )
    cores = len(process_cpus()) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, *cgroups.cpu_quotas(), MAX_THREADS)
