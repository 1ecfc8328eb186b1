"""What is done with a `Quantized`, as traced functions: products, and picking columns."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...api.arrays import Array, as_operand, as_out, as_real
from ...api.binding.product import bind_product
from ...api.options import Options
from ...api.postops import post_arguments
from ...isa.types import F32, F64
from ...kernels.quantized.form import PANEL
from ...kernels.quantized.planner import has_panels
from ...ops.matmul import MatmulOp
from ...ops.plan import Plan
from ...ops.precision import Precision, ProductSize
from ...ops.product import Shapes
from ...ops.quantized import QuantizedOp, dot_unit
from ...ops.run import Call
from ...reference.cast import numpy_type, type_of
from ...reference.quantized import decoded
from ..jit import jit
from ..numpy.jitted import Jitted
from ..numpy.products import primitive
from ..numpy.trace import current
from ..numpy.tracer import Memory, Tracer
from ..numpy.values import assign, lift
from .packing import in_groups

if TYPE_CHECKING:
    from .matrix import Quantized


@jit
def columns(q: Quantized, places: Any) -> Any:
    """Decoded, as (K, columns)."""
    form, (_, records, size), trace, planes = q._form, q._data.layout.shape, current(), dict[str, Any]()
    places = np.arange(q.shape[1], like=places)[places]  # which checks them
    for name, (element, rows, start) in form.planes.items():
        whole, unit = trace.view_of(q._typed(element)), element.size
        axes = [
            (q._data.layout.shape[0], records * size // unit),
            (PANEL, 1),
            (records, size // unit),
            (rows, PANEL),
        ]
        plane = Tracer(Memory(whole.node, trace), whole.with_axes(axes, start // unit), numpy_type(element))
        planes[name] = plane[places >> 4, places & PANEL - 1]
    weights = decoded(planes, form.bits, form.group, form.zero_point).reshape(
        len(places), records, form.depth
    )
    return weights[..., : q._group].reshape(len(places), records * q._group)[:, : q.shape[0]].T


def _sums_by_halves(a: Any) -> Any:
    """Over the last axis, a power of two long. A reduction would pick its order by the whole shape."""
    while half := a.shape[-1] // 2:
        a = a[..., :half] + a[..., half:]
    return np.ascontiguousarray(a[..., 0], like=a)


def _activations(rows: Any, q: Quantized, precision: Precision) -> list[Any]:
    """The first operands of a `QuantizedOp`."""
    form, records = q._form, q._data.layout.shape[1]
    a = in_groups(rows.astype(np.float32), q._group, form.depth).reshape(
        len(rows), records * form.groups, form.group
    )
    if precision.fpmath not in ("int8", "any"):
        size = ProductSize(len(rows), records * form.depth, q.shape[1])
        unit = dot_unit(current().level, precision, form, type_of(rows.dtype), size)
        a = np.ascontiguousarray(a.astype(numpy_type(unit.a_type)), like=a)
        if precision.invariant and form.has_minimums:
            return [a, a, _sums_by_halves(a)]
        return [a, a, a.sum(-1) if form.has_minimums and not has_panels(form, len(rows)) else a]
    scales = np.abs(a).max(-1) * np.float32(1 / 127)
    codes = np.rint(a / np.where(scales > 0, scales, 1)[..., None])
    whole = np.clip(codes, -127, 127).astype(np.int32)  # a subnormal scale is rough
    sums = whole.sum(-1, dtype=np.int32).astype(np.float32) * scales
    return [np.ascontiguousarray(each, like=a) for each in (whole.astype(np.int8), scales, sums)]


def product(q: Quantized, options: Options, a: Any, out: Any, post_args: Any) -> Any:
    """While a function is being traced."""
    a, precision = lift(a), options.precision.within(current().precision)
    shape, element = Shapes.of(a.shape, q.shape).result, type_of(a.dtype)
    if element.integer or a.dtype == bool:
        raise TypeError(f"a Quantized multiplies floats, not {a.dtype}: cast a")
    options.check_columns(q.shape[1])
    fields, arrays, result = bind_product(options, element, element, shape, out, post_args)
    flat = math.prod(shape[:-1]), q.shape[1]
    sides: list[Any] = [np.broadcast_to(lift(each), shape).reshape(flat) for each in arrays]
    rows = a.reshape(flat[0], q.shape[0])
    if element is F64 or not q.shape[0]:  # which the quantised kernels do not take
        weights = columns(q, np.arange(q.shape[1], like=a)) if q.shape[0] else np.zeros(q.shape, "f")
        sums = primitive(Call(MatmulOp(*fields), [rows, weights, *sides], None, options.level, 1))
    else:
        operands = _activations(rows, q, precision)
        op = replace(QuantizedOp(*fields, q._form, q.shape[1]), precision=precision)
        sums = primitive(Call(op, [*operands, q._data, *sides], None, options.level, 1))
    return sums.reshape(shape) if result is None else assign(lift(result), sums.reshape(shape))


@dataclass(frozen=True)
class _Asked:
    """The options that are constants of a trace."""

    options: Options


def _traced_product(q: Quantized, asked: Any, a: Any, out: Any, post_args: Any, bias: Any, scale: Any) -> Any:
    result = product(q, asked.options._replace(bias=bias, scale=scale), a, out, post_args)
    return result if out is None else None


class QuantizedCall(NamedTuple):
    """Stands for a `Call`. It is a small program, since A is prepared before it is multiplied."""

    function: Jitted
    arguments: tuple[Any, ...]
    out: Array | None
    inputs: tuple[()] = ()

    def plan(self) -> Plan:
        plan: Plan = self.function._plan(*self.arguments)
        return plan

    def run(self, record: object = None) -> Any:
        result = self.function(*self.arguments)
        return result if self.out is None else self.out


def bind(q: Quantized, options: Options, a: object, out: object, post_args: Any) -> QuantizedCall:
    key = options.level, options.most_threads
    if key not in q._programs:
        q._programs[key] = jit(_traced_product, isa=options.level.name, threads=options.most_threads)
    result, asked = (
        None if out is None else as_out(out),
        _Asked(options._replace(bias=None, scale=None, asked=())),
    )
    sides = post_args and [as_real(each, "post_args") for each in post_arguments(options.post_ops, post_args)]
    return QuantizedCall(
        q._programs[key],
        (q, asked, as_operand(a, "a", F32), result, sides, options.bias, options.scale),
        result,
    )
