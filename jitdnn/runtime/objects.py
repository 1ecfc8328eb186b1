"""Where CPython and numpy keep what the fast entry reads, and a check of that against live objects."""

import sys
from enum import IntEnum

import numpy as np

from .native import read_word


class ObjectField(IntEnum):
    REFERENCES = 0
    TYPE = 8
    LENGTH = 16  # of a list, tuple or str; for an int, its sign and its number of digits
    LIST_ITEMS = 24
    STR_STATE = 32


class ArrayField(IntEnum):
    DATA = 16
    RANK = 24
    SHAPE = 32
    STRIDES = 40
    DTYPE = 56
    FLAGS = 64


TUPLE_ITEMS = tuple.__basicsize__
SCALAR_VALUE = 16  # of a float, or of one of numpy's numbers
INT_DIGITS = 24  # of four bytes each
INT_LENGTH_IS_TAGGED = sys.version_info >= (3, 12)  # digits << 3 | sign; until then, digits * sign
STR_IS_COMPACT_ASCII = 0x60  # the bits of its state which say that its characters are at STR_CHARACTERS
STR_CHARACTERS = 40 if sys.version_info >= (3, 12) else 48
DTYPE_CODE = 24  # one word: its kind, character, byte order and type number


def are_as_expected() -> bool:
    """False on other interpreters, and on builds without the GIL, whose objects have a longer head."""
    if sys.implementation.name != "cpython" or object.__basicsize__ != 16:
        return False
    array, number, scalar = np.zeros((3, 5), np.float32), 1.5, np.int64(7)
    pair, items = (array, number), [array, number]
    integer, text, accented, swapped = -(3 << 30 | 5), "12345678", "é", np.dtype(">f4")

    def field(value: object, offset: int) -> int:
        return read_word(id(value) + offset)

    return (
        field(array, ObjectField.TYPE) == id(np.ndarray)
        and field(array, ArrayField.DATA) == array.ctypes.data
        and field(array, ArrayField.RANK) & 0xFFFF_FFFF == 2
        and field(array, ArrayField.DTYPE) == id(array.dtype)
        and field(array, ArrayField.FLAGS) & 0xFFFF_FFFF == array.flags.num
        and read_word(field(array, ArrayField.SHAPE) + 8) == 5
        and read_word(field(array, ArrayField.STRIDES)) == 20
        and field(swapped, DTYPE_CODE) & ~0xFF00_0000 == swapped.num << 32 | int.from_bytes(b"ff>", "little")
        and field(pair, ObjectField.LENGTH) == field(items, ObjectField.LENGTH) == 2
        and field(pair, TUPLE_ITEMS) == read_word(field(items, ObjectField.LIST_ITEMS)) == id(array)
        and field(number, SCALAR_VALUE) == 0x3FF8 << 48
        and field(scalar, SCALAR_VALUE) == 7
        and field(integer, ObjectField.LENGTH) == (2 << 3 | 2 if INT_LENGTH_IS_TAGGED else -2)
        and field(integer, INT_DIGITS) == 3 << 32 | 5
        and field(text, ObjectField.LENGTH) == 8
        and field(text, STR_CHARACTERS) == int.from_bytes(text.encode(), "little")
        and field(text, ObjectField.STR_STATE) & STR_IS_COMPACT_ASCII == STR_IS_COMPACT_ASCII
        and field(accented, ObjectField.STR_STATE) & STR_IS_COMPACT_ASCII != STR_IS_COMPACT_ASCII
    )
