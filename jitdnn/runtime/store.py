"""The disk cache's entries. Each is a file, named by the digest of its key:

    seal      32 characters: the digest of that name and the head
    length    8 bytes: the head's
    head      JSON: the caller's record, and each part's place by its digest
    parts     bytes, such as code or weights

Nothing is parsed or handed out before its digest is checked. The digests are keyed with the folder's secret,
and names also cover jitdnn's source and the machine. Whatever goes wrong with the disk is just a miss.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import mmap
import os
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .. import _late
from . import folder
from .digest import Digester

_SEAL, _HEAD_AT, _SECRET_BYTES = 32, 40, 32
_LARGEST_READ = 1 << 18  # a larger entry is mapped
_CACHE_LINE, _PAGE = 64, 4096
# A process lists the folder before its first write, and again when it has written this much.
_BYTES_PER_TRIM, _FILES_PER_TRIM = 1 << 20, 128
_WRITERS = 16  # for so many at once, a trim leaves that room


class Entry(NamedTuple):
    record: Any
    places: Mapping[str, tuple[int, int]]
    body: memoryview
    path: str
    store: Store

    def part(self, digest: str) -> memoryview | None:
        """None if it has none such. If that is spoiled, the entry is dropped too."""
        if digest not in self.places:
            return None
        start, end = self.places[digest]
        if self.store.digester.of(content := self.body[start:end]) == digest:
            return content
        if not folder.remove(self.path):
            self.store.spoiled.add(self.path)
        return None


def _aligned(place: int, size: int) -> int:
    return place + -place % (_PAGE if size >= _PAGE else _CACHE_LINE)


class Store:
    def __init__(self, path: str, machine: str) -> None:
        """Raises OSError if that folder cannot serve."""
        os.makedirs(path, 0o700, exist_ok=True)
        folder.require_private(path)
        self._folder, self._sources = path, _sources()
        self.digester = Digester(_secret(os.path.join(path, folder.SECRET)))
        self._identity = f"{_digest_of(self._sources)} {machine}"
        self.is_writable, self._modules = True, len(sys.modules)
        self._bytes_left = self._files_left = 0
        self.spoiled: set[str] = set()  # Windows keeps a file while it is mapped, so these are dropped later
        if _have_changed(self._sources):
            raise OSError("jitdnn's files have changed since it was imported")

    def _name(self, key: str) -> str:
        return self.digester.of(f"{self._identity} {key}".encode(errors="surrogatepass"))

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name + folder.SUFFIX)

    def _seal(self, name: str, head: bytes | memoryview) -> bytes:
        return self.digester.of(name.encode() + head).encode()

    def read(self, key: str) -> Entry | None:
        self.spoiled = {each for each in list(self.spoiled) if not folder.remove(each)}
        if (path := self._path(name := self._name(key))) in self.spoiled:
            return None
        try:
            with folder.opened(path) as stream:
                is_large = os.fstat(stream.fileno()).st_size > _LARGEST_READ
                content = memoryview(
                    mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if is_large else stream.read()
                )
        except OSError:
            return None
        end = _HEAD_AT + int.from_bytes(content[_SEAL:_HEAD_AT], "little")
        if end > len(content) or content[:_SEAL] != self._seal(name, head := content[_HEAD_AT:end]):
            return None
        with contextlib.suppress(OSError):  # a read-only folder
            os.utime(path)
        record, places = json.loads(bytes(head))
        body = content[_aligned(end, max([end - start for start, end in places.values()], default=0)) :]
        return Entry(record, places, body, path, self)

    def write(self, key: str, record: Any, parts: Mapping[str, bytes | memoryview]) -> None:
        """The record is for JSON. The parts are given by their digests."""
        places, end = {}, 0
        for digest, part in parts.items():
            places[digest] = (start := _aligned(end, len(part))), (end := start + len(part))
        head, name = (
            json.dumps([record, places], separators=(",", ":"), default=int).encode(),
            self._name(key),
        )
        body_at = _aligned(_HEAD_AT + len(head), max(map(len, parts.values()), default=0))
        try:
            if self._make_room(body_at + end):
                with folder.replacing(self._path(name)) as stream:
                    stream.write(self._seal(name, head) + len(head).to_bytes(8, "little") + head)
                    for digest, part in parts.items():
                        stream.write(bytes(body_at + places[digest][0] - stream.tell()))
                        stream.write(part)
        except OSError:
            # Windows refuses to replace an entry that is in use. Any other failure would only come again.
            self.is_writable &= os.path.isfile(self._path(name))

    def _make_room(self, size: int) -> bool:
        if self._modules != len(sys.modules):  # one that was loaded late might be of a newer jitdnn
            self._modules = len(sys.modules)
            self.is_writable &= not _have_changed(self._sources)
        if not self.is_writable or size > (room := most_bytes()):
            return False
        self._bytes_left, self._files_left = self._bytes_left - size, self._files_left - 1
        if self._bytes_left < 0 or self._files_left < 0:
            folder.trim(self._folder, room - size, folder.MOST_FILES - _WRITERS * _FILES_PER_TRIM)
            self._bytes_left, self._files_left = _BYTES_PER_TRIM, _FILES_PER_TRIM
        return True


def most_bytes() -> int:
    """Of entries that are to stay in the cache together."""
    return folder.MOST_BYTES - _WRITERS * _BYTES_PER_TRIM


def _secret(path: str) -> bytes:
    """If two processes make it at once, one of them may write entries that nobody finds."""
    with contextlib.suppress(OSError), folder.opened(path) as stream:
        if len(secret := stream.read(_SECRET_BYTES)) == _SECRET_BYTES:
            return secret
    with folder.replacing(path) as stream:
        stream.write(os.urandom(_SECRET_BYTES))
    with folder.opened(path) as stream:
        return stream.read(_SECRET_BYTES)


def _sources() -> list[str]:
    def under(path: str) -> Iterator[str]:
        for each in list(os.scandir(path)):
            if each.name.endswith(".py") and not each.name.startswith("."):
                yield each.path
            elif each.name != "__pycache__" and each.is_dir():
                yield from under(each.path)

    if _late.__file__ not in (found := sorted(under(os.path.dirname(_late.__file__)))):
        raise OSError("jitdnn was installed without its source")
    return found


def _digest_of(sources: list[str]) -> str:
    """By their contents, since installers differ in the times that they give files."""
    digest = hashlib.sha256()
    for path in sources:
        with open(path, "rb", buffering=0) as stream:
            digest.update(stream.readall() + b"\0")
    return digest.hexdigest()


def _have_changed(sources: list[str]) -> bool:
    """Then what runs may not be what was digested."""
    statuses, now = list(map(os.stat, sources)), time.time()
    return any(_late.IMPORTED <= at <= now for each in statuses for at in (each.st_mtime, each.st_ctime))
