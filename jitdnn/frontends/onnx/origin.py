"""What a model's pickle holds: the arguments that load it again."""

from __future__ import annotations

import os
import pickle
from pathlib import Path

from .source import Source

MOST_BYTES_KEPT = 16 << 20  # of a model that has no file. They are held for as long as it lives


def _version(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class Origin:
    def __init__(self, source: Source) -> None:
        self._path = source.path and source.path.absolute()
        self._version = self._path and _version(self._path)
        is_kept = not (self._path or source.proto) and len(source.content()) <= MOST_BYTES_KEPT
        self._content = source.content() if is_kept else None

    def source(self) -> str | bytes:
        if self._path:
            if _version(self._path) != self._version:
                raise pickle.PicklingError(f"{self._path} has changed since the model was loaded from it")
            return str(self._path)
        if self._content is None:
            raise pickle.PicklingError(
                f"a model of more than {MOST_BYTES_KEPT >> 20} MiB pickles only if it is loaded by its path"
            )
        return bytes(self._content)
