"""`CSR`, and how a sparse operand is told from a dense one."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any, Protocol

import numpy.typing as npt

from .stored import Stored


@dataclass(frozen=True, eq=False)
class CSR(Stored):
    """A sparse matrix in compressed rows, as scipy lays it out, which may also hold float16 or bfloat16.

    Row `i` has the values `data[indptr[i]:indptr[i + 1]]`, in the columns that the same slice of
    `indices` names. They may come in any order, and repeated ones add up. The arrays are not copied,
    and are checked each time that they are used.
    """

    __module__ = "jitdnn"

    data: npt.ArrayLike
    indices: npt.ArrayLike
    indptr: npt.ArrayLike
    shape: tuple[int, int]

    @property
    def T(self) -> Transposed:
        """The transpose, as an operand: the same arrays, read as compressed columns."""
        return Transposed(self)

    def _arguments(self) -> dict[str, Any]:
        return {"data": self.data, "indices": self.indices, "indptr": self.indptr, "shape": self.shape}


@dataclass(frozen=True, eq=False)
class Transposed:
    """What `CSR.T` gives."""

    T: CSR

    @property
    def shape(self) -> tuple[int, int]:
        return self.T.shape[::-1]

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.T, "T")


class Prepared:
    """The base of a sparse operand that is a primitive's constant."""

    def plain(self) -> CSR | Transposed:
        raise NotImplementedError


class ScipySparse(Protocol):
    def tocoo(self) -> Any: ...


Sparse = CSR | Transposed | ScipySparse
_OWN_TYPES = CSR, Transposed, Prepared


def is_sparse(value: object) -> bool:
    """Whoever made a scipy matrix has imported scipy, so there is no need to do that here."""
    return isinstance(value, _OWN_TYPES) or bool(
        (scipy := sys.modules.get("scipy.sparse")) and scipy.issparse(value)
    )
