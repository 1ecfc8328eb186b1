"""What a kernel may assume about the machine."""

from typing import NamedTuple

from ..isa.levels import Level

CACHE_LINE = 64
PAGE = 4096


class Target(NamedTuple):
    level: Level
    l1: int  # data cache sizes of one core, in bytes
    l2: int
    scratch: int  # bytes that each thread may use, aligned to a page
    l3: int = 8 << 20  # shared


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def even_block(total: int, most: int, multiple: int) -> int:
    """A block size, a multiple of `multiple` and about `most` at most, that leaves no thin last block."""
    blocks = ceil_div(total, max(multiple, most - most % multiple)) or 1
    return max(multiple, round_up(ceil_div(total, blocks), multiple))
