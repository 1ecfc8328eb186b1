"""Between floats and their codes, and weights that stay in 4 or 8 bits under float activations."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ....api.matmul import matmul
from ....reference.cast import Array
from ...numpy.trace import is_supported
from ...numpy.values import axis_of
from ...quantized.matrix import Quantized
from ..files import dtype_of
from ..network import Network, Node, Value
from ..table import MICROSOFT, Declined, Tensor, operator, rule
from .common import along, cast, number, on_axis, saturated, traced_like, transpose_matrices, wide

_INT8_ACTIVATIONS = 4  # as `accuracy_level`


def _spread(side: Tensor, x: Tensor, axis: int, block: int) -> Tensor:
    """Scales or zero points, shaped to broadcast against `x`."""
    if side.size == 1:
        return number(side.reshape(()))
    if not block:
        return on_axis(side, axis, x.ndim)
    return np.repeat(side, block, axis)[along(axis, x.ndim, slice(x.shape[axis]))]


def quantize(
    x: Tensor, scale: Tensor, zero: Tensor, *, axis: int, block: int, dtype: Any, precision: Any
) -> Tensor:
    quotient = wide(cast(x, precision or scale.dtype)) / _spread(wide(scale), x, axis, block)
    return to_codes(
        wide(cast(quotient, precision or scale.dtype)),
        zero if zero is None else _spread(zero, x, axis, block),
        dtype,
    )


def _is_zero(zero: Tensor) -> bool:
    return zero is None or (isinstance(zero, np.generic | np.ndarray) and not zero.any())


def to_codes(steps: Tensor, zero: Tensor, dtype: Any = None) -> Tensor:
    dtype = zero.dtype if zero is not None else dtype or np.uint8
    return saturated(steps if _is_zero(zero) else np.rint(steps) + cast(zero, steps.dtype), dtype)


def dequantize(x: Tensor, scale: Tensor, zero: Tensor, *, axis: int, block: int, dtype: Any) -> Tensor:
    """Float32 holds the difference of two short codes exactly."""
    lanes = np.float32 if x.itemsize < 4 else np.int32
    whole = cast(x, lanes) if _is_zero(zero) else cast(x, lanes) - _spread(cast(zero, lanes), x, axis, block)
    return cast(cast(whole, np.float32) * _spread(wide(scale), x, axis, block), dtype or scale.dtype)


def _widened(network: Network, value: Value | None) -> Value | None:
    """Constants of 4 bits get a byte each."""
    if not value or value.constant is None or is_supported(value.constant.dtype):
        return value
    return network.constant(value.constant, np.uint8 if value.constant.dtype.name == "uint4" else np.int8)


@rule("DequantizeLinear", domain=MICROSOFT)
@rule("DequantizeLinear")
def dequantize_rule(
    network: Network,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """Weights are not folded at load, since the product that reads them may want their codes."""
    attributes = {
        "axis": axis,
        "block": block_size,
        "dtype": dtype_of(output_dtype) if output_dtype else None,
    }
    node = Node(network.label, dequantize, [_widened(network, x), scale, _widened(network, zero)], attributes)
    return network.add(node, 1, folds=np.ndim(x.constant) < 2)[0]


class Codes(NamedTuple):
    """Bytes, and how a `DequantizeLinear` reads them. All but an activation's values are constant."""

    values: Value
    scale: Array
    zero: Array  # with the shape of the scales
    axis: int | None  # None if there is one scale
    block: int

    @classmethod
    def of(cls, network: Network, value: Value) -> Codes | None:
        node = value.maker
        if node and node.function is transpose_matrices and (codes := cls.of(network, node.inputs[0])):  # type: ignore[arg-type]
            is_a_matrix = np.ndim(codes.values.constant) == 2
            return codes._transposed(network) if is_a_matrix else None
        if not node or node.function is not dequantize or node.attributes["dtype"]:
            return None
        x, scale, zero = node.inputs
        assert x and scale
        typed = zero or x  # whichever tells the type of the codes
        if scale.constant is None or typed.constant is None or typed.constant.itemsize != 1:
            return None
        scales, axis = scale.constant, node.attributes["axis"]
        zeros = (
            zero.constant.reshape(scales.shape).astype(np.int32) if zero else np.zeros(scales.shape, np.int32)
        )
        if scales.size == 1:
            return cls(x, scales.reshape(()), zeros.reshape(()), None, 0)
        if x.constant is None:
            return None
        return cls(x, scales, zeros, axis_of(axis, x.constant.ndim), node.attributes["block"])

    def _transposed(self, network: Network) -> Codes:
        axis = None if self.axis is None else 1 - self.axis
        return Codes(network.constant(self.values.constant.T), self.scale.T, self.zero.T, axis, self.block)

    def as_matrix(self) -> Quantized | None:
        """If it is a matrix of weights whose scales suit that."""
        if (
            np.ndim(w := self.values.constant) != 2
            or not w.size
            or self.axis not in (None, 0 if self.block else 1)
        ):
            return None
        least = min(int(w.min()), int(self.zero.min()), 0)
        bits, group = 4 if max(w.max(), self.zero.max()) < least + 16 else 8, self.block or len(w)
        shape = -(-len(w) // group), w.shape[1]
        scales, zeros = (np.broadcast_to(each, shape) for each in (self.scale, self.zero - least))
        is_centred = (zeros == 2 ** (bits - 1)).all()
        return Quantized(
            w.astype(np.int16) - least, scales, None if is_centred else zeros, bits=bits, group=group
        )


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least, most = x.min(initial=0), x.max(initial=0)
    scale = np.where(most == least, np.float32(1), (most - least) / np.float32(255))
    zero = saturated(-least / scale, np.uint8)
    return to_codes(x / scale, zero), scale, zero


def times_matrix(a: Tensor, bias: Tensor, *, matrix: Quantized, fpmath: str = "strict") -> Tensor:
    return matmul(a, matrix, bias=bias, fpmath=fpmath)


def _unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis, the low bits first."""
    codes: Array = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1)
    return codes.reshape(*packed.shape[:-1], -1)


@rule("MatMulNBits", domain=MICROSOFT)
def matmul_bits(
    network: Network,
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    if groups or bits not in (2, 4, 8) or any(each and each.constant is None for each in (b, scales, zeros)):
        raise Declined("with reordered groups, or weights that are not constants of 2, 4 or 8 bits")
    blocks = -(-K // block_size)
    codes, factors = _unpacked(b.constant.reshape(N, -1), bits)[:, :K], scales.constant.reshape(N, blocks)
    points = zeros.constant.reshape(N, -1) if zeros else np.full((N, blocks), 2.0) if bits == 2 else None
    if points is not None:
        points = (_unpacked(points, bits)[:, :blocks] if points.dtype == np.uint8 else points).T
    matrix = Quantized(codes.T, factors.T, points, bits=max(bits, 4), group=block_size)
    fpmath = "int8" if accuracy_level == _INT8_ACTIVATIONS else "strict"
    return network.apply(times_matrix, a, bias, matrix=matrix, fpmath=fpmath)


@rule("GatherBlockQuantized", domain=MICROSOFT)
def gather_blocks(
    network: Network,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    if (
        gather_axis
        or not quantize_axis
        or any(each and each.constant is None for each in (table, scales, zeros))
    ):
        raise Declined("with other than rows of a constant table")
    points: Any = zeros and zeros.constant
    codes, shape = table.constant, scales.constant.shape
    if codes.dtype == np.uint8:
        codes = _unpacked(codes, bits)
        points = (
            _unpacked(points, bits)[..., : shape[-1]] if zeros else np.full(shape, 2 ** (bits - 1), np.uint8)
        )
    sides = (
        _widened(network, network.constant(codes)),
        scales,
        None if points is None else _widened(network, network.constant(points)),
    )
    rows = [each and network.apply(_rows, each, indices) for each in sides]
    axis = axis_of(quantize_axis, codes.ndim) - codes.ndim
    return network.apply(dequantize, *rows, axis=axis, block=block_size, dtype=None)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    return traced_like(table, indices)[indices, ...]
