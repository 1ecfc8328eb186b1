"""GGUF's block types. Each is a decoder: from blocks of 16-bit words to the planes of one `Form`.

The codes come as quads, four to a uint32, in the order of K.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...isa.types import F16
from ...kernels.quantized.form import Form

Blocks = Any  # traced, as (words, panels, records, lanes)


class BlockType(NamedTuple):
    form: Form
    size: int  # of a block, in bytes
    halves: dict[str, int]  # the planes that are one float16 of the block, and which
    decode: Callable[[Blocks], dict[str, Blocks]]  # the others, with "quads" for the codes


def _shifted(dwords: Blocks, step: int, limit: int) -> Blocks:
    """(runs, run, panels, records, lanes) with each shift below the limit, as (runs, shifts, run, ...)."""
    return dwords[:, None] >> np.arange(0, limit, step, dtype=np.uint32).reshape(-1, 1, 1, 1, 1)


def _dwords(blocks: Blocks, start: int, count: int) -> Blocks:
    """From that byte on. A block need not start at a multiple of four."""
    words = blocks[start // 2 : start // 2 + 2 * count].astype(np.uint32)
    return words[::2] | words[1::2] << 16


def _fields(dwords: Blocks, run: int, width: int) -> Blocks:
    """ggml stores a run of quads in the lowest bits of its bytes, the next in the bits above, and so on."""
    runs = _shifted(dwords.reshape(-1, run, *dwords.shape[1:]), width, 8)
    return (runs & 0x0101_0101 * (2**width - 1)).reshape(-1, *dwords.shape[1:])


def _bytes(dwords: Blocks) -> Blocks:
    return _shifted(dwords[:, None], 8, 32).astype(np.int8).reshape(-1, *dwords.shape[1:])


def _q4(start: int, blocks: Blocks) -> Blocks:
    return _fields(_dwords(blocks, start, 4), 4, 4)


def _q5(start: int, blocks: Blocks) -> Blocks:
    nibbles = _shifted(_dwords(blocks, start, 1)[None], 4, 32)[0, :, 0] & 15
    return _q4(start + 4, blocks) | (nibbles * 0x0020_4081 & 0x0101_0101) << 4  # a bit to each byte


def _with_six_bit_multipliers(blocks: Blocks, quads: Blocks) -> dict[str, Blocks]:
    packed = _dwords(blocks, 4, 3)
    planes = {"quads": quads}
    for index, name in enumerate(["multipliers", "minimum_multipliers"]):
        own, shared = packed[index], packed[2] >> 4 * index
        planes[name] = _bytes(np.stack([own & 0x3F3F_3F3F, shared & 0x0F0F_0F0F | own >> 2 & 0x3030_3030]))
    return planes


def _q4_k(blocks: Blocks) -> dict[str, Blocks]:
    return _with_six_bit_multipliers(blocks, _fields(_dwords(blocks, 16, 32), 8, 4))


def _q5_k(blocks: Blocks) -> dict[str, Blocks]:
    quads = _fields(_dwords(blocks, 48, 32), 8, 4) | _fields(_dwords(blocks, 16, 8), 8, 1) << 4
    return _with_six_bit_multipliers(blocks, quads)


def _q6_k(blocks: Blocks) -> dict[str, Blocks]:
    quads = _fields(_dwords(blocks, 0, 32), 16, 4) | _fields(_dwords(blocks, 128, 16), 8, 2) << 4
    return {"quads": quads, "multipliers": _bytes(_dwords(blocks, 192, 4))}


_SCALE, _BOTH = {"scales": 0}, {"scales": 0, "minimums": 1}

BLOCK_TYPES = {
    "Q4_0": BlockType(Form(4, 32, 1, F16, 8), 18, _SCALE, lambda blocks: {"quads": _q4(2, blocks)}),
    "Q4_1": BlockType(
        Form(4, 32, 1, F16, has_minimums=True), 20, _BOTH, lambda blocks: {"quads": _q4(4, blocks)}
    ),
    "Q5_0": BlockType(Form(5, 32, 1, F16, 16), 22, _SCALE, lambda blocks: {"quads": _q5(2, blocks)}),
    "Q5_1": BlockType(
        Form(5, 32, 1, F16, has_minimums=True), 24, _BOTH, lambda blocks: {"quads": _q5(4, blocks)}
    ),
    "Q8_0": BlockType(
        Form(8, 32, 1, F16, 128), 34, _SCALE, lambda blocks: {"quads": _dwords(blocks, 2, 8) ^ 0x8080_8080}
    ),
    "Q4_K": BlockType(Form(4, 32, 8, F16, 0, True, True), 144, _BOTH, _q4_k),
    "Q5_K": BlockType(Form(5, 32, 8, F16, 0, True, True), 176, _BOTH, _q5_k),
    "Q6_K": BlockType(Form(6, 16, 16, F16, 32, True), 210, {"scales": 104}, _q6_k),
}
