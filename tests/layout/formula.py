"""Random tags, and where a tag puts each element, worked out with nothing from the package."""

import math
import re

import numpy as np
from hypothesis import strategies as st

LENGTHS = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 16, 17, 24, 33, 70])
SIZES = st.sampled_from([1, 2, 2, 3, 4, 4, 8, 16, 16, 64])
RAW_TYPES = st.sampled_from([np.uint8, np.int16, np.uint32, np.int64])


@st.composite
def shapes(draw, most=20_000):
    shape = draw(st.lists(LENGTHS, min_size=1, max_size=5))
    while math.prod(shape) > most:
        shape.pop()
    return tuple(shape)


@st.composite
def tags(draw, rank, most=512):
    letters = draw(st.permutations("abcde"[:rank]))
    blocks = draw(st.lists(st.tuples(SIZES, st.sampled_from(letters)), max_size=3))
    while math.prod(size for size, _ in blocks) > most:
        blocks.pop()
    head = (letter.upper() if letter in [name for _, name in blocks] else letter for letter in letters)
    return "".join([*head, *(f"{size}{letter}" for size, letter in blocks)])


def places(shape, tag):
    """For a generic tag: each element's offset, and the size of the buffer."""
    head = re.match("[a-zA-Z]*", tag)[0].lower()
    index = dict(zip(sorted(head), np.indices(shape), strict=True))
    length = dict(zip(sorted(head), shape, strict=True))
    offsets, stride = np.zeros(shape, int), 1
    for digits, letter in reversed(re.findall(r"(\d+)([a-z])", tag)):
        offsets += index[letter] % int(digits) * stride
        index[letter], length[letter] = index[letter] // int(digits), -(-length[letter] // int(digits))
        stride *= int(digits)
    for letter in reversed(head):
        offsets += index[letter] * stride
        stride *= length[letter]
    return offsets, stride


def laid_out(x, tag, fill=0):
    offsets, size = places(x.shape, tag)
    buffer = np.full(size * x.itemsize, fill, np.uint8).view(x.dtype)
    buffer[offsets] = x
    return buffer


def noise(shape, dtype):
    """No byte of it is zero."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.random.default_rng(0).integers(1, 255, size, np.uint8).view(dtype).reshape(shape)


def any_view(data, x):
    """The same values, with their axes in another order, reversed or spread out."""
    order = data.draw(st.permutations(range(x.ndim)))
    steps = tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 1, 1, -1, 2]))) for _ in order)
    room = np.zeros(
        [x.shape[axis] * abs(step.step) for axis, step in zip(order, steps, strict=True)], x.dtype
    )
    view = room[steps].transpose(np.argsort(order))
    view[...] = x
    return view
