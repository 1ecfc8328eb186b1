"""Bounded, thread-safe caches of what is costly to make."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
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
    """Drops the least recently used value. That only drops a reference, so running code is never freed."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.hits = self.misses = 0
        self._values: OrderedDict[Hashable, _V] = OrderedDict()
        self._lock = threading.RLock()
        _all_caches.add(self)

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Hashable, make: Callable[[], _V]) -> _V:
        with self._lock:
            if (value := self._values.get(key)) is not None:
                self._values.move_to_end(key)
                self.hits += 1
                return value
            self.misses += 1
        value = make()  # outside the lock: two threads may both make it, but neither waits
        with self._lock:
            value = self._values.setdefault(key, value)
            while len(self._values) > self.capacity:
                self._values.popitem(last=False)
        return value

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
            self.hits = self.misses = 0


_all_caches: weakref.WeakSet[Cache] = weakref.WeakSet()  # type: ignore[type-arg]


def _renew_locks() -> None:
    """A thread that held one at the fork does not exist in the child."""
    for cache in _all_caches:
        cache._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
