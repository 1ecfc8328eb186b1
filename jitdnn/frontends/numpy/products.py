"""Products, and jitdnn's own primitives. Every contraction becomes a matmul, or else a product and a sum."""

from __future__ import annotations

import dataclasses
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph.nodes import Kind
from ...graph.passes.reductions import MOST_UNROLLED
from ...graph.views import View
from ...isa.types import S32, SIGNED
from ...kernels.expr.node import Expr, substitute, walk
from ...ops.elementwise import ExactOp, ExpressionOp
from ...ops.layout import ReorderOp, ZeroPadOp
from ...ops.loop import broadcast_shape
from ...ops.matmul import MatmulOp
from ...ops.product import Shapes
from ...ops.run import Call, Constant
from ...reference.cast import numpy_type
from .shapes import broadcast_to, moveaxis, ravel, reshape, transpose
from .trace import current, refusal
from .tracer import DType, Tracer, implements
from .values import assign, astype, axes_of, builder, dtype_of, elementwise, lanes_of, lift, stored

_NEAR_BYTES = 1 << 20


def _summed(a: Tracer, b: Tracer, axis: Any, dtype: DType) -> Any:
    return np.multiply(a, b, dtype=dtype).sum(axis, dtype)


def _product(a: Tracer, b: Tracer, dtype: DType) -> Any:
    shapes = Shapes.of(a.shape, b.shape)
    is_bytes = (
        dtype.kind in "iu" and a.itemsize == b.itemsize == 1 and "b" not in (a.dtype.kind, b.dtype.kind)
    )
    is_tiny = 1 in (shapes.m, shapes.n) and shapes.k <= MOST_UNROLLED  # so it is written out, and fuses
    matrix = a if shapes.n == 1 else b if shapes.m == 1 else None
    is_constant = matrix is not None and matrix._view.node.kind is Kind.CONSTANT
    if matrix is a and is_constant and a.ndim == 2 and b.ndim <= 2 and shapes.m > 1:  # so that it is packed
        return reshape(_product(ravel(b), a.T, dtype), shapes.result)
    # A large matrix that a loop computes, and that is read just once, is best never stored.
    is_fused = matrix is not None and matrix._view.node.kind is Kind.MAP and matrix.nbytes > _NEAR_BYTES
    if shapes.m * shapes.n == 1 or is_tiny or is_fused or shapes.k == 1 or dtype.kind == "b":
        rows, columns = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
        sums = _summed(rows[..., None], columns[..., None, :, :], -2, dtype)
        return reshape(sums, shapes.result) if shapes.result else sums[0, 0]
    if dtype.kind in "iu" and not (is_bytes and dtype.itemsize <= 4):
        return _wide_product(a, b, dtype)

    def operand(x: Tracer) -> View:
        """A product widens floats itself."""
        is_narrower = x.dtype.kind not in "biu" and x.itemsize < dtype.itemsize
        return x._view if is_bytes or is_narrower else stored(x, dtype)

    views = operand(a), operand(b)
    if not is_bytes and max(view.type.size for view in views) < dtype.itemsize == 8:
        views = stored(a, dtype), views[1]
    sums = builder().call(
        MatmulOp(S32 if is_bytes else lanes_of(dtype), None, "", 0, current().precision), *views
    )
    return astype(Tracer.new(sums, numpy_type(S32)), dtype) if is_bytes else Tracer.new(sums, dtype)


def _wide_product(a: Tracer, b: Tracer, dtype: DType) -> Any:
    """Sums that wrap around have the same low bits in any wider type, whether it is signed or not."""
    factors, sums = (SIGNED[max(dtype.itemsize, least)] for least in (2, 4))
    views = [stored(x, numpy_type(factors)) for x in (a, b)]
    product = builder().call(MatmulOp(sums, None, "", 0, current().precision, sums), *views)
    return astype(Tracer.new(product, numpy_type(sums)), dtype)


@implements("ufunc.matmul")
def _matmul(a: Any, b: Any, types: Sequence[DType]) -> list[Tracer]:
    return [_product(lift(a), lift(b), types[-1])]


@implements("ufunc.vecdot")
def _vecdot(a: Any, b: Any, types: Sequence[DType]) -> list[Tracer]:
    if lift(a).shape[-1:] != lift(b).shape[-1:] or not lift(a).ndim:
        raise ValueError(f"shapes {lift(a).shape} and {lift(b).shape} do not match in their last axes")
    return [_summed(lift(a), lift(b), -1, types[-1])]


@implements("tensordot", "linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tracer:
    x, y = lift(a), lift(b)
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    left, right = axes_of(pairs[0], x.ndim), axes_of(pairs[1], y.ndim)
    if [x.shape[axis] for axis in left] != [y.shape[axis] for axis in right]:
        raise ValueError(f"shapes {x.shape} and {y.shape} do not match in axes {left} and {right}")
    x, y = moveaxis(x, left, range(-len(left), 0)), moveaxis(y, right, range(len(right)))
    rows, depth, columns = (
        x.shape[: x.ndim - len(left)],
        math.prod(y.shape[: len(right)]),
        y.shape[len(right) :],
    )
    matrices = reshape(x, (math.prod(rows), depth)), reshape(y, (depth, math.prod(columns)))
    return reshape(_product(*matrices, np.result_type(x.dtype, y.dtype)), rows + columns)


def _or_scalar(x: Tracer) -> Tracer:
    return x if x.ndim else x[()]


@implements()
def dot(a: Any, b: Any) -> Any:
    x, y = lift(a), lift(b)
    if not (x.ndim and y.ndim):
        return _summed(x, y, (), np.result_type(x.dtype, y.dtype))
    return _or_scalar(tensordot(x, y, (-1, -min(2, y.ndim))))


@implements()
def inner(a: Any, b: Any) -> Any:
    return _or_scalar(tensordot(a, b, (-1, -1))) if lift(a).ndim and lift(b).ndim else dot(a, b)


@implements()
def vdot(a: Any, b: Any) -> Any:
    return dot(ravel(a), ravel(b))


@implements("outer", "linalg.outer")
def outer(a: Any, b: Any) -> Any:
    return ravel(a)[:, None] * ravel(b)


# einsum. Each operand is a tracer, and a letter for each of its axes.

Labelled = tuple[Tracer, str]


def _parsed(subscripts: str, operands: Sequence[Tracer]) -> tuple[list[str], str]:
    """With letters of their own for the axes of an ellipsis."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms, spare = inputs.split(","), "".join(map(chr, range(0x100, 0x140)))
    if len(terms) != len(operands) or set(inputs.replace("...", "") + output.replace("...", "")) - {
        *string.ascii_letters,
        ",",
    }:
        raise ValueError(f"the subscripts {subscripts!r} do not suit {len(operands)} operands")
    extras = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    if any(extra < 0 or (extra and "..." not in term) for term, extra in zip(terms, extras, strict=True)):
        raise ValueError(f"the subscripts {subscripts!r} do not suit shapes {[x.shape for x in operands]}")
    broadcast = spare[: max(extras)]
    terms = [
        term.replace("...", broadcast[len(broadcast) - extra :])
        for term, extra in zip(terms, extras, strict=True)
    ]
    if not arrow:
        return terms, broadcast + "".join(
            sorted(each for each in {*inputs} - {*",."} if inputs.count(each) == 1)
        )
    output = output.replace("...", broadcast)
    if len({*output}) < len(output) or not {*broadcast} <= {*output} <= {*"".join(terms)}:
        raise ValueError(
            f"the output of {subscripts!r} repeats a subscript, invents one, or lacks the ellipsis"
        )
    return terms, output


def _diagonals(x: Tracer, letters: str) -> Labelled:
    axes: dict[str, tuple[int, int]] = {}
    for letter, (length, stride) in zip(letters, x._view.axes, strict=True):
        if axes.setdefault(letter, (length, 0))[0] != length:
            raise ValueError(f"the axes of an operand with the subscript {letter!r} differ in length")
        axes[letter] = length, axes[letter][1] + stride
    return x._seen_as(x._view.with_axes(axes.values())), "".join(axes)


def _only(term: Labelled, kept: Sequence[str], dtype: DType) -> Labelled:
    """Summed over its other axes."""
    x, letters = term
    axes = tuple([axis for axis, letter in enumerate(letters) if letter not in kept])
    return lift(np.sum(x, axes, dtype)) if axes else x, "".join(each for each in letters if each in kept)


def _arranged(term: Labelled, groups: Sequence[str]) -> Tracer:
    """With one axis for each group of letters."""
    x, letters = term
    lengths = [
        math.prod(x.shape[letters.index(each)] for each in group if each in letters) for group in groups
    ]
    return reshape(
        transpose(x, [letters.index(each) for each in "".join(groups) if each in letters]), lengths
    )


def _contracted(left: Labelled, right: Labelled, kept: str, dtype: DType) -> Labelled:
    left, right = _only(left, kept + right[1], dtype), _only(right, kept + left[1], dtype)
    lengths = dict(zip(left[1] + right[1], left[0].shape + right[0].shape, strict=True))
    shared = [each for each in left[1] if each in right[1]]
    batch, depth = ("".join(each for each in shared if (each in kept) is stays) for stays in (True, False))
    rows, columns = ("".join(each for each in own if each not in shared) for own in (left[1], right[1]))
    letters = batch + rows + columns
    if not (depth and rows + columns):
        a, b = (_arranged(term, letters + depth) for term in (left, right))
        return _summed(a, b, tuple(range(len(letters), a.ndim)), dtype), letters
    sums = _product(_arranged(left, [*batch, rows, depth]), _arranged(right, [*batch, depth, columns]), dtype)
    return reshape(sums, [lengths[each] for each in letters]), letters


@implements()
def einsum(subscripts: Any, *arrays: Any, dtype: Any = None, optimize: Any = False) -> Tracer:
    """It always contracts the pair with the least work next."""
    if not isinstance(subscripts, str):
        raise refusal("np.einsum with lists of axes", "Give the subscripts as a string.")
    operands = list(map(lift, arrays))
    (letters, output), terms = _parsed(subscripts, operands), []
    wanted = np.result_type(*[x.dtype for x in operands]) if dtype is None else dtype_of(dtype)
    lengths: dict[str, int] = {}
    for x, own in map(_diagonals, operands, letters):
        terms.append((x, own))
        for letter, length in zip(own, x.shape, strict=True):
            (lengths[letter],) = broadcast_shape([(length,), (lengths.get(letter, 1),)])
    for index, (x, own) in enumerate(terms):
        if (shape := tuple(map(lengths.__getitem__, own))) != x.shape:
            terms[index] = broadcast_to(x, shape), own
    while len(terms) > 1:
        pairs = [(first, second) for second in range(len(terms)) for first in range(second)]
        first, second = min(
            pairs,
            key=lambda pair: math.prod(map(lengths.__getitem__, {*terms[pair[0]][1], *terms[pair[1]][1]})),
        )
        right, left = terms.pop(second), terms.pop(first)
        terms.insert(first, _contracted(left, right, output + "".join(own for _, own in terms), wanted))
    result = _arranged(_only(terms[0], output, wanted), output)
    return _or_scalar(result if result.dtype == wanted else astype(result, wanted))


@implements()
def primitive(call: Call) -> Tracer:
    """Elementwise ones become ordinary nodes, so that they fuse."""
    trace, op = current(), call.op
    views = [trace.view_of(each) if isinstance(each, Constant) else stored(each) for each in call.inputs]
    if isinstance(op, ExactOp | ExpressionOp):
        root = op.expression(trace.level, tuple([view.type for view in views])).convert(op.type)

        def expression(*terms: Expr) -> Expr:
            reads = [node for node in walk([root]) if node.op == "read"]
            return substitute([root], {node: terms[node.value].convert(node.type) for node in reads})[0]

        result = elementwise(expression, views, numpy_type(op.type))[...]
    else:
        if precision := getattr(op, "precision", None):
            op = dataclasses.replace(op, precision=precision.within(trace.precision))  # type: ignore[type-var]
        elif isinstance(op, ZeroPadOp):
            op = ReorderOp(views[0].type, op.format, op.format)
        result = Tracer.new(view := builder().call(op, *views), numpy_type(view.type))
    return result if call.out is None else assign(call.out, result)  # type: ignore[arg-type]
