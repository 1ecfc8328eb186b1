"""Where a model's bytes come from: its own file, and the spans of others that hold its external data."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...runtime.memory import aligned_empty

if TYPE_CHECKING:
    from ...reference.cast import Array
    from ...runtime.digest import Digester


class Span(NamedTuple):
    """As a tensor gives it. With no length, it runs to the file's end."""

    location: str
    offset: int
    length: int | None


class Source:
    def __init__(self, given: object, room: int = 0) -> None:
        """It remembers the spans that it reads, while they come to no more than `room` bytes."""
        self.spans: dict[Span, memoryview] = {}
        self._room, self._files = room, dict[str, Path]()
        self.path = Path(given) if isinstance(given, str | os.PathLike) else None
        self.is_file = bool(self.path and os.path.isfile(self.path))  # and no pipe, so it can be read again
        self._content: memoryview | None = None
        self.proto: Any = None  # only if it is past the 2 GiB that protobuf can write
        if isinstance(given, bytes | bytearray | memoryview):
            self._content = memoryview(bytes(given))
        elif not self.path and "onnx" in sys.modules and isinstance(given, sys.modules["onnx"].ModelProto):
            try:
                self._content = memoryview(given.SerializeToString())
            except (ValueError, sys.modules["google.protobuf.message"].EncodeError):
                self.proto = given
        elif not self.path:
            raise TypeError(f"load takes a path, bytes or a ModelProto, not {type(given).__name__}")

    @classmethod
    def held(cls, path: Path | None, content: memoryview, spans: Mapping[Span, memoryview]) -> Source:
        source = cls(path or b"")
        source._content, source.spans = content, dict(spans)
        return source

    def content(self) -> memoryview:
        if self._content is None:
            assert self.path
            with self.path.open("rb") as stream:
                # numpy's memory is on huge pages, which halves the time. A pipe has no size.
                content = np.empty(os.fstat(stream.fileno()).st_size, np.uint8).data
                self._content = content[: stream.readinto(content)] or memoryview(stream.read())
        return self._content

    def external(self, span: Span) -> Array:
        """A copy, which starts on a cache line."""
        if span in self.spans:
            content = aligned_empty((len(self.spans[span]),), np.dtype(np.uint8))
            content.data[:] = self.spans[span]
            return content
        file, offset, length = self._located(span)
        content = aligned_empty((length,), np.dtype(np.uint8))
        with file.open("rb") as stream:
            stream.seek(offset)
            if stream.readinto(content.data) != length:
                raise ValueError(f"is in {span.location!r}, which was cut short while it was being read")
        self._room -= length
        if self._room >= 0:
            self.spans[span] = content.data
        else:
            self.spans.clear()
        return content

    def all_read(self) -> list[memoryview] | None:
        """Its content and then its spans, if there was room for them all."""
        fits = not self.proto and len(self.content()) <= self._room
        return [self.content(), *self.spans.values()] if fits else None

    def digest(self, digester: Digester, span: Span | None = None) -> str | None:
        """Of its content or of a span, with no copy of a file kept. None if there is no room for it."""
        if span:
            file, offset, length = self._located(span)
        elif self.path and self.is_file:
            file, offset, length = self.path, 0, self.path.stat().st_size
        else:
            return digester.of(self.content()) if self.all_read() else None
        if length > self._room:
            return None
        with file.open("rb") as stream:
            stream.seek(offset)
            return digester.of_file(stream, length)

    def _file(self, location: str) -> Path:
        """A model that is a link, as in Hugging Face's cache, also has the folder of its target."""
        if (model := self.path) is None:
            raise ValueError(f"is in the file {location!r}, so load the model by its path")
        folders = model.parent.resolve(), model.resolve().parent
        # On Windows, merely resolving a path on another drive or share may log in to the machine that has it.
        is_near = Path(location).drive in ("", folders[0].drive)
        if not is_near or not any(map((file := (model.parent / location).resolve()).is_relative_to, folders)):
            raise ValueError(f"is in {location!r}, which is outside the model's folder")
        if not file.is_file():
            raise ValueError(f"is in {location!r}, but there is no such file")
        return file

    def _located(self, span: Span) -> tuple[Path, int, int]:
        location, offset, length = span
        file = self._files[location] = self._files.get(location) or self._file(location)
        size = file.stat().st_size
        length = size - offset if length is None else length
        if not 0 <= offset <= offset + length <= size:
            raise ValueError(f"has {length} bytes at {offset} in {location!r}, of {size} bytes")
        return file, offset, length
