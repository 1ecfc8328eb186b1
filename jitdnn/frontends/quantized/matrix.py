"""`Quantized` and `quantize`: the public faces. The tracer is loaded when one is first made."""

from __future__ import annotations

import dataclasses
from functools import cache
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np
import numpy.typing as npt

from ..._late import late_import
from ...api.arrays import Array, Encoded, Traced, as_real
from ...api.matmul import matmul
from ...api.options import Options
from ...isa.types import BY_NUMPY_NAME, F16, F32, U8, Type
from ...kernels.quantized.form import Form
from ...kernels.target import ceil_div, round_up
from ...ops.run import Constant
from ...reference.cast import numpy_type

_VERSION = 1  # of its pickles, which hold the layout of `Form`
_LONGEST_GROUP = 128  # a longer one becomes a record of several, since A has a scale for each


@cache
def _late(name: str) -> Any:
    with late_import:
        return import_module(f"{__package__}.{name}")


def _check_options(bits: object, group: object) -> None:
    if bits not in (4, 8) or not isinstance(bits, Integral):
        raise ValueError(f"bits must be 4 or 8, not {bits!r}")
    if isinstance(group, bool) or not isinstance(group, Integral) or int(group) < 1:
        raise ValueError(f"group must be a positive integer, not {group!r}")


def _per_group(values: object, what: str, shape: tuple[int, int]) -> Array:
    if (array := as_real(values, what)).shape != shape:
        raise ValueError(f"{what} must have shape {shape}, a row for each group, not {array.shape}")
    return array


class Quantized(Encoded):
    """The (K, N) matrix `scales * (codes - zero_points)`, in 4 or 8 bits for each weight.

    `codes` are unsigned. There is a scale and a zero point for each `group` rows of a column, and the last
    group may be short. The zero point is `2 ** (bits - 1)` by default. The arrays are copied.

    It serves as `b` in `matmul`, `Matmul` and `x @ q`. `np.asarray(q)` and `q[:, ids]` decode it.
    """

    __module__ = "jitdnn"
    __slots__ = ("__weakref__", "_data", "_form", "_group", "_programs", "_shape", "_views")
    ndim = 2

    def __init__(
        self,
        codes: npt.ArrayLike,
        scales: npt.ArrayLike,
        zero_points: npt.ArrayLike | None = None,
        *,
        bits: int,
        group: int,
    ) -> None:
        _check_options(bits, group)
        if (given := as_real(codes, "codes")).dtype.kind not in "iu":
            raise TypeError(f"codes must be integers, not {given.dtype}")
        if given.ndim != 2:
            raise ValueError(f"codes must have shape (K, N), not {given.shape}")
        if given.size and not 0 <= int(given.min()) <= int(given.max()) < 2**bits:
            raise ValueError(f"codes of {bits} bits must be from 0 to {2**bits - 1}")
        (k, n), bits = given.shape, int(bits)
        shape = ceil_div(k, group := min(int(group), k or 1)), n
        planes = [_per_group(scales, "scales", shape)]
        zero_point: int | Type = 2 ** (bits - 1)
        if zero_points is not None:
            planes.append(zeros := _per_group(zero_points, "zero_points", shape))
            zero_point = U8 if np.isin(zeros, np.arange(256)).all() else F32
        sides = (round_up(group, 8), 1) if group <= _LONGEST_GROUP else (32, ceil_div(group, 32))
        form = Form(bits, *sides, F16 if planes[0].dtype == np.float16 else F32, zero_point)
        data = _late("packing").from_codes(form, group, given.T, *(each.T for each in planes))
        self._hold(form, (k, n), group, data)

    def _hold(self, form: Form, shape: tuple[int, int], group: int, data: Array) -> None:
        """`group` values of K go in each record."""
        self._form, self._shape, self._group, self._data = form, shape, group, Constant.around(data)
        self._programs: dict[object, Any] = {}
        self._views: dict[Type, Constant] = {}

    @classmethod
    def from_gguf(cls, tensor: Any) -> Quantized:
        """From a tensor of the `gguf` package's reader, with no bit lost. Its rows become the columns."""
        kinds, name = _late("gguf").BLOCK_TYPES, getattr(getattr(tensor, "tensor_type", None), "name", None)
        if name not in kinds:
            raise TypeError(
                f"from_gguf takes a tensor of type {', '.join(kinds)}, not {name or type(tensor).__name__}"
            )
        # The reader leaves a block's bytes as they are, and gives the shape in the file's byte order.
        if not np.asarray(getattr(tensor, "shape", 0)).dtype.isnative:
            raise ValueError(
                "the tensor is from a big-endian GGUF file: convert that with gguf-convert-endian"
            )
        (form, size, *_), raw = kinds[name], np.ascontiguousarray(tensor.data)
        if raw.ndim != 2 or raw.dtype != np.uint8 or raw.shape[1] % size:
            raise ValueError(
                f"a {name} matrix is rows of {size}-byte blocks, not {raw.dtype} of shape {raw.shape}"
            )
        matrix, shape = cls.__new__(cls), (raw.shape[1] // size * form.depth, len(raw))
        matrix._hold(form, shape, form.depth, _late("packing").from_blocks(name, raw))
        return matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self._data.plain().nbytes

    def __repr__(self) -> str:
        return f"<Quantized {self.shape} of {self._form.bits} bits, in {self.nbytes} bytes>"

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("the decoded values of a Quantized are always a copy")
        return np.asarray(self[:, :], dtype)

    def __getitem__(self, key: Any) -> Any:
        if not (
            isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], slice) and key[0] == slice(None)
        ):
            raise IndexError("a Quantized gives whole columns, as q[:, ids]; np.asarray(q) takes any index")
        places: Any = key[1] if isinstance(key[1], Traced) else np.asarray(np.arange(self.shape[1])[key[1]])
        return _late("products").columns(self, places.reshape(-1)).reshape(self.shape[0], *places.shape)

    def __rmatmul__(self, a: Any) -> Any:
        return matmul(a, self)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (None,), **others: Any
    ) -> Any:
        """Any other would decode it unasked."""
        is_product = ufunc is np.matmul and method == "__call__" and not others
        return matmul(*inputs, out=out[0]) if is_product else NotImplemented

    def _bind(self, options: Options, a: object, out: object, post_args: object) -> Any:
        return _late("products").bind(self, options, a, out, post_args)

    def _typed(self, element: Type) -> Constant:
        """Its memory, as elements of that type."""
        if element not in self._views:
            self._views[element] = Constant.around(self._data.plain().reshape(-1).view(numpy_type(element)))
        return self._views[element]

    def __getstate__(self) -> dict[str, Any]:
        fields = [getattr(self._form, field.name) for field in dataclasses.fields(Form)]
        form = [each.numpy_name if isinstance(each, Type) else each for each in fields]
        return {
            "version": _VERSION,
            "form": form,
            "shape": self.shape,
            "group": self._group,
            "data": self._data.plain(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _VERSION:
            raise ValueError(
                f"this Quantized was stored in format version {state['version']}, "
                f"but this jitdnn reads version {_VERSION}: upgrade it"
            )
        fields: list[Any] = [BY_NUMPY_NAME[each] if isinstance(each, str) else each for each in state["form"]]
        self._hold(Form(*fields), state["shape"], state["group"], Constant(state["data"]).plain())


def quantize(w: npt.ArrayLike, *, bits: int = 4, group: int = 32, symmetric: bool = True) -> Quantized:
    """A (K, N) matrix, rounded to the nearest codes. Unless `symmetric`, each group gets a zero point."""
    _check_options(bits, group)
    if (weights := as_real(w, "w")).ndim != 2:
        raise ValueError(f"w must have shape (K, N), not {weights.shape}")
    group = min(int(group), len(weights) or 1)
    codes, scales, zero_points, is_finite = _late("packing").rounded(
        weights, int(bits), group, bool(symmetric)
    )
    if not is_finite:
        raise ValueError("w has a NaN or an infinity, or a value that float32 cannot hold")
    return Quantized(codes, scales, None if symmetric else zero_points, bits=bits, group=group)


quantize.__module__ = "jitdnn"
