"""oneDNN's format tags, as in `nChw16c`: each dimension's letter, outermost first, then the inner blocks."""

from __future__ import annotations

import re
from functools import lru_cache

from ..ops.format import Format, shared_format
from ..ops.op import Shape

_GRAMMAR = re.compile(r"([a-zA-Z]*)((?:[0-9]+[a-z])*)")
_BLOCK = re.compile(r"([0-9]+)([a-z])")
_GENERIC = "abcdefghijkl"
_ALIASES = ["x", "tnc", *(head + tail for head in ("nc", "oi", "goi") for tail in ("", "w", "hw", "dhw"))]
_MOST_BLOCKS = 12
_LARGEST_BLOCK = 1 << 20
_LONGEST_TAG = 128


def parse(tag: object, shape: Shape) -> Format:
    if not isinstance(tag, str):
        raise ValueError(f"a format tag is a string such as 'nChw16c', not {tag!r}")
    return _parse(tag, shape)


@lru_cache(1024)
def _parse(tag: str, shape: Shape) -> Format:
    def bad(reason: str) -> ValueError:
        return ValueError(f"bad format tag {tag[:_LONGEST_TAG]!r}: {reason}")

    if len(tag) > _LONGEST_TAG or not (match := _GRAMMAR.fullmatch(tag)):
        raise bad(
            "write a letter for each dimension, then a size and a letter for each block, as in 'nChw16c'"
        )
    head, letters = match[1], match[1].lower()
    if repeated := [letter for letter in letters if letters.count(letter) > 1]:
        raise bad(f"it names dimension {repeated[0]!r} twice")
    logical = next((name for name in (_GENERIC[: len(head)], *_ALIASES) if set(name) == set(letters)), None)
    if logical is None:
        raise bad("its letters must be the first few of a to l, or those of nc[[d]h]w or [g]oi[[d]h]w")
    if len(head) != len(shape):
        raise bad(f"it has {len(head)} dimensions, but shape {shape} has {len(shape)}")
    blocks = [(letter, int(size)) for size, letter in _BLOCK.findall(match[2])]
    if len(blocks) > _MOST_BLOCKS:
        raise bad(f"it has more than {_MOST_BLOCKS} blocks")
    for letter, size in blocks:
        if letter.upper() not in head:
            raise bad(f"block {size}{letter} needs a capital {letter.upper()!r} among the dimensions")
        if not 1 <= size <= _LARGEST_BLOCK:
            raise bad(f"a block's size must be from 1 to {_LARGEST_BLOCK}, not {size}")
    if idle := [letter for letter in head if letter.isupper() and letter.lower() not in match[2]]:
        raise bad(f"{idle[0]!r} is a capital, but has no block")
    return shared_format(
        shape, tuple(map(logical.index, letters)), tuple((logical.index(name), size) for name, size in blocks)
    )
