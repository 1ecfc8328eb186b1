"""A keyed digest that keeps up with memory, so that every start can check all of a model's bytes.

Generated code shrinks each block with NH, the hash inside UMAC. For words m and a key k of 32 bits,

    sum over i of (m[2i] + k[2i]) * (m[2i + 1] + k[2i + 1])

with the inner sums modulo 2^32 and the rest modulo 2^64. Each of four lanes has two such sums, the second
with the key moved on by a register. BLAKE2b then digests those. Whatever two blocks are, their sums are equal
for at most one key in 2^64. So while the key is secret, nobody can make one model pass for another.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import numpy as np

from ..isa.assembler import Assembler
from ..isa.levels import AVX2
from .cache import once
from .host import system
from .memory import aligned_empty, install_forever
from .native import address_of, function_at

_BLOCK, _REGISTER, _SUMS, _UNROLL = 16 << 10, 32, 2, 4
_CHUNK = 16 * _BLOCK  # of a file, read at once. It stays in L2


@once
def _shrink() -> Callable[..., int]:
    """The function `shrink(blocks, count, key, sums)`."""
    asm = Assembler(AVX2, "digest", system.CONVENTION)
    asm.claim(*asm.arguments[:4])
    data, count, first_key, out = asm.arguments[:4]
    with asm.loop(count):
        key, sums = asm.gpr(first_key), [asm.vector() for _ in range(_SUMS)]
        words, low, high = (asm.vector() for _ in range(3))
        for total in sums:
            asm.vpxor(total, total, total)
        with asm.loop(_BLOCK // _REGISTER // _UNROLL):
            for at in range(0, _UNROLL * _REGISTER, _REGISTER):
                asm.vmovups(words, data + at)
                for number, total in enumerate(sums):
                    asm.vpaddd(low, words, key + (at + number * _REGISTER))
                    asm.vpsrlq(high, low, 32)
                    asm.vpmuludq(low, low, high)
                    asm.vpaddq(total, total, low)
            asm.add(data, _UNROLL * _REGISTER)
            asm.add(key, _UNROLL * _REGISTER)
        for number, total in enumerate(sums):
            asm.vmovups(out + number * _REGISTER, total)
        asm.add(out, _SUMS * _REGISTER)
    return function_at(install_forever(asm.finish()), 4)


class Digester:
    def __init__(self, secret: bytes) -> None:
        self._secret, size = secret, _BLOCK + (_SUMS - 1) * _REGISTER
        self._key = aligned_empty((size,), np.dtype(np.uint8))
        self._key.data[:] = hashlib.shake_128(secret).digest(size)

    def of(self, content: bytes | memoryview) -> str:
        return self._of_chunks([content])

    def of_file(self, stream: BinaryIO, length: int) -> str:
        """The same as of its next `length` bytes, or of all that is left."""

        def chunks() -> Iterator[memoryview]:
            chunk = aligned_empty((_CHUNK,), np.dtype(np.uint8)).data
            for start in range(0, length, _CHUNK):
                yield chunk[: (count := stream.readinto(chunk[: length - start]))]  # type: ignore[attr-defined]
                if count < _CHUNK:
                    return

        return self._of_chunks(chunks())

    def _of_chunks(self, chunks: Iterable[bytes | memoryview]) -> str:
        """All but the last are whole blocks."""
        digest, length = hashlib.blake2b(key=self._secret, digest_size=16), 0
        for chunk in chunks:
            if blocks := len(chunk) // _BLOCK:
                data, sums = np.frombuffer(chunk, np.uint8), np.empty(blocks * _SUMS * _REGISTER, np.uint8)
                _shrink()(address_of(data), blocks, address_of(self._key), address_of(sums))
                digest.update(sums.data)
            digest.update(chunk[blocks * _BLOCK :])
            length += len(chunk)
        digest.update(length.to_bytes(8, "little"))
        return digest.hexdigest()
