"""The machine's public face, and the arguments that choose a level and a number of threads."""

from operator import index

from ..isa.levels import Level, level_named
from ..ops.machine import Cpu, machine
from ..runtime import entry
from ..runtime.threads import MAX_THREADS


def level_for(isa: object) -> Level:
    is_default = isa is None or (isinstance(isa, str) and isa.lower() in ("all", "default"))
    return machine().fullest(None if is_default else level_named(isa))


def positive_threads(threads: object) -> int:
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or index(threads) < 1:
        raise ValueError(f"threads must be a positive integer, not {threads!r}")
    return min(index(threads), MAX_THREADS)


def settings(isa: object = None, threads: object = None) -> tuple[Level, int]:
    """The last two fields of a `Call`."""
    return level_for(isa), machine().threads if threads is None else positive_threads(threads)


def cpu() -> Cpu:
    """This CPU: its levels, features and caches, and the number of threads in use."""
    here = machine()
    return Cpu(
        name=here.processor.name,
        isa=here.best.name,
        isas=tuple(level.name for level in here.levels),
        unavailable={level.name: reason for level, reason in here.obstacles.items()},
        features=here.processor.features,
        caches=here.processor.caches,
        threads=here.threads,
    )


def get_num_threads() -> int:
    """The most threads that a call uses, unless it gives `threads=`."""
    return machine().threads


def set_num_threads(n: int) -> None:
    """Sets the most threads that a call uses, unless it gives `threads=`."""
    machine().threads = positive_threads(n)
    entry.forget_routes()
