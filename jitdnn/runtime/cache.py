"""Bounded, thread-safe caches of what is costly to make."""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import Generic, TypeVar

_V = TypeVar("_V")


def once(make: Callable[[], _V]) -> Callable[[], _V]:
    """For what a process must have just one of. If two threads race to make it, both get the first.

    `functools.cache` would give each its own, and a lock could be held for ever in a forked child.
    """
    made: list[_V] = []

    @wraps(make)
    def get() -> _V:
        if not made:
            made.append(make())
        return made[0]

    return get


class Cache(Generic[_V]):
    """Drops the least recently used value. That only drops a reference, so running code is never freed.

    `lru_cache` holds a list for each key, whose first item is the value. It hashes a key just once, and
    has no lock that a fork could leave held.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.hits = self.misses = 0

    @property
    def capacity(self) -> int:
        """Setting it empties the cache."""
        return self._capacity

    @capacity.setter
    def capacity(self, capacity: int) -> None:
        def new_cell(key: Hashable) -> list[_V]:
            return []

        self._capacity, self._cell = capacity, lru_cache(capacity)(new_cell)

    def __len__(self) -> int:
        return self._cell.cache_info().currsize

    def get(self, key: Hashable, make: Callable[[], _V]) -> _V:
        if cell := self._cell(key):
            self.hits += 1
        else:
            self.misses += 1
            cell.append(make())  # two threads may both make it, but neither waits
            del cell[1:]
        return cell[0]

    def clear(self) -> None:
        self._cell.cache_clear()
        self.hits = self.misses = 0
