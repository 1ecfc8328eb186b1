"""The ways to extend a graph. Each takes it and one of its tensors, and adds a node or a few."""

import math

import numpy as np
from onnx import helper, numpy_helper

from tests.onnx.random.growing import require

TYPES = [np.float32] * 5 + [np.float64, np.float16, np.int64, np.int32]
MOVES = {}


def move(share):
    return lambda function: MOVES.setdefault(function, share) and function


def one_of(g, names):
    return g.draw.choice(names.split())


def integers(values):
    return np.array(values, np.int64)


def flag(g):
    return g.draw.choice([None, 0, 1])


def partner(g, x):
    """Another tensor that broadcasts against it, or else a new one."""
    peers = [
        each
        for each in g.tensors
        if each.dtype == x.dtype
        and all(a in (1, b) for a, b in zip(each.shape[::-1], x.shape[::-1], strict=False))
    ]
    return g.draw.choice(peers) if g.draw.chance(0.5) else g.operand(g.draw.broadcastable(x.shape), x.dtype)


def is_exact(x):
    return getattr(x, "is_exact", True)


@move(6)
def unary(g, x):
    if g.draw.chance(0.5):
        low, high = (g.maybe(g.numbers((), x.dtype, *each)) for each in ((-2, 0), (1, 3)))
        return g.add(
            one_of(g, "Abs Neg Relu Relu Identity Clip Not BitwiseNot Dropout"), x, min=low, max=high
        )
    require(x.dtype.kind == "f")
    names = (
        "Sigmoid Tanh Erf Sin Atan Softsign Softplus Elu Selu Celu LeakyRelu HardSigmoid HardSwish Mish Gelu"
    )
    settings = {"alpha": g.maybe(0.25), "beta": g.maybe(0.75), "approximate": g.maybe("tanh")}
    return g.add(one_of(g, names), x, rounds=True, **settings)


@move(2)
def stepwise(g, x):
    require(x.is_exact)
    if g.draw.chance(0.5):
        return g.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(g.draw.choice([*TYPES, bool]))))
    halves = g.add("Div", x, x.dtype.type(g.draw.choice([2, -4] if x.dtype.kind in "if" else [2])))
    g.tensors[-1] = halves._replace(is_exact=x.dtype.kind != "f")
    return g.add(one_of(g, "Floor Ceil Round Sign ThresholdedRelu"), halves)


@move(8)
def binary(g, x):
    pair = [x, partner(g, x)][:: g.draw.choice([1, -1])]
    name = one_of(g, "Add Add Sub Mul Mul Max Min Sum Mean PRelu And Or Xor BitwiseXor")
    require(g.opset > 7 or name not in ("Max", "Min", "Sum", "Mean"))
    return g.add(name, *([x, g.operand(x.shape[-1:], x.dtype)] if name == "PRelu" else pair))


@move(2)
def arithmetic(g, x):
    other = g.numbers(g.draw.broadcastable(x.shape), x.dtype, 1, 3)
    name = one_of(g, "Div Pow Mod" if x.is_exact else "Div")
    fmod = 1 if x.dtype.kind == "f" else flag(g)
    other = -other if name != "Pow" and x.dtype.kind in "if" and g.draw.chance(0.4) else other
    return g.add(name, x, other, fmod=fmod, rounds=x.dtype.kind == "f")


@move(2)
def choice(g, x):
    require(x.is_exact and is_exact(other := partner(g, x)))
    condition = g.add(one_of(g, "Less Greater Equal LessOrEqual GreaterOrEqual"), x, other)
    return g.add("Where", condition, partner(g, x), x)


@move(5)
def reduction(g, x):
    name = one_of(g, "Sum Sum Max Min L1 SumSquare" + " Mean Mean L2 LogSumExp" * (x.dtype.kind == "f"))
    axes = g.maybe(integers(g.axes(x.ndim))) if x.ndim else None
    is_rounded = name in ("Mean", "L2", "LogSumExp")
    return g.add(
        f"Reduce{name}", x, axes=axes, keepdims=flag(g), noop_with_empty_axes=flag(g), rounds=is_rounded
    )


@move(2)
def ranking(g, x):
    require(x.is_exact and x.size)
    axis, name = g.axis(x.ndim), one_of(g, "ArgMax ArgMin TopK Hardmax")
    k = g.draw.randint(1, x.shape[axis])
    settings = {
        "keepdims": flag(g),
        "select_last_index": flag(g),
        "largest": flag(g),
        "k": k,
        "K": integers([k]),
    }
    return g.add(name, x, axis=axis, outputs=1 + (name == "TopK"), **settings)


@move(1)
def running(g, x):
    return g.add("CumSum", x, np.int32(g.axis(x.ndim)), exclusive=flag(g), reverse=flag(g))


@move(4)
def normalisation(g, x):
    require(x.dtype.kind == "f" and x.ndim > 1 and x.size)
    axis, epsilon = g.axis(x.ndim), 0.5

    def sides(shape, count):
        return [g.operand(shape, x.dtype) for _ in range(count)]

    match name := one_of(g, "Softmax LogSoftmax Layer RMS Batch Batch Instance Group LRN"):
        case "Softmax" | "LogSoftmax":
            return g.add(name, x, axis=g.maybe(axis), rounds=True)
        case "Layer" | "RMS":
            inputs = sides(x.shape[axis:], 1 + (name == "Layer" and g.draw.chance(0.7)))
        case "Batch":
            inputs = [*sides(x.shape[1], 3), g.numbers(x.shape[1], x.dtype, 1, 4)]
        case "LRN":
            return g.add(name, x, size=g.draw.choice([1, 3, 5]), alpha=g.maybe(0.1), rounds=True)
        case _:
            require(x.ndim > 2)
            inputs = sides(x.shape[1], 2)
    groups = math.gcd(x.shape[1], g.draw.choice([1, 2, 6]))
    return g.add(
        f"{name}Normalization", x, *inputs, axis=axis, epsilon=epsilon, num_groups=groups, rounds=True
    )


# Views, and arrays from pieces


@move(5)
def transposition(g, x):
    require(x.ndim)
    return g.add("Transpose", x, perm=g.draw.sample(range(x.ndim), x.ndim) if g.draw.chance(0.9) else None)


@move(5)
def reshaping(g, x):
    at = g.draw.randint(0, x.ndim)
    match one_of(g, "Flatten Squeeze Unsqueeze merge merge split computed computed"):
        case "Flatten":
            return g.add("Flatten", x, axis=at if at == x.ndim else g.axis(x.ndim, at))
        case "Squeeze":
            require(ones := [g.axis(x.ndim, axis) for axis, length in enumerate(x.shape) if length == 1])
            return g.add("Squeeze", x, axes=g.maybe(integers(ones[: g.draw.randint(1, 2)])))
        case "Unsqueeze":
            return g.add("Unsqueeze", x, axes=integers([g.axis(x.ndim + 1)]))
        case "merge":
            return g.add("Reshape", x, integers([*[0] * at, -1, *x.shape[at + 2 :]]))
        case "split":
            require(at < x.ndim)
            return g.add(
                "Reshape", x, integers([*[0] * at, -1, math.gcd(x.shape[at], 12), *x.shape[at + 1 :]])
            )
    require(x.ndim)
    shape = g.add("Gather", g.add("Shape", x), integers(g.draw.sample(range(x.ndim), max(at - 1, 1))))
    return g.add("Reshape", x, g.add("Concat", shape, integers([-1]), axis=0))


@move(2)
def from_a_shape(g, x):
    """As exporters make positions and masks."""
    require(x.ndim)
    shape = g.add("Shape", x)
    if g.draw.chance(0.3):
        value = numpy_helper.from_array(g.numbers(1, x.dtype))
        return g.add("Add", g.add("ConstantOfShape", shape, value=value), x)
    length = g.add("Gather", shape, np.int64(x.ndim - 1))
    places = g.add("Range", np.int64(0), length, np.int64(1)) if g.draw.chance(0.6) else length
    places = g.add(one_of(g, "Add Sub Mul Div Mod Max"), places, np.int64(g.draw.choice([2, 3, -2])))
    return g.add("Add", x, g.add("Cast", places, to=helper.np_dtype_to_tensor_dtype(x.dtype)))


@move(4)
def slicing(g, x):
    axes = g.axes(x.ndim)[:2]
    steps = [g.draw.choice([1, 1, 1, 2, 3, -1, -2]) if g.opset >= 10 else 1 for _ in axes]
    starts = [g.draw.choice([0, 0, 1, -2, -(2**31)] if each > 0 else [-1, 2, 2**62, -99]) for each in steps]
    ends = [g.draw.choice([2**63 - 1, 99, -1, 3] if each > 0 else [-(2**63), -99, 0]) for each in steps]
    settings = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    return g.add("Slice", x, **{name: integers(each) for name, each in settings.items()})


@move(4)
def joining(g, x):
    axis = g.axis(x.ndim)
    if g.draw.chance(0.35):
        first = g.draw.randint(0, x.shape[axis])
        return g.add("Split", x, outputs=2, axis=axis, split=integers([first, x.shape[axis] - first]))

    def others(each):
        return each.dtype, each.ndim == x.ndim and np.delete(each.shape, axis).tolist()

    peers, shape = [each for each in g.tensors if others(each) == others(x)], list(x.shape)
    shape[axis] = g.draw.randint(0, 5)
    parts = [x, *g.draw.choices([*peers, g.operand(shape, x.dtype)], k=g.draw.randint(0, 2))]
    return g.add("Concat", *g.draw.sample(parts, len(parts)), axis=axis)


@move(2)
def repeating(g, x):
    if g.draw.chance(0.5):
        return g.add("Tile", x, g.numbers(x.ndim, np.int64, 1, 2))
    return g.add("Expand", x, integers([2] * g.draw.chance(0.3) + [3 if n == 1 else 1 for n in x.shape]))


@move(3)
def padding(g, x):
    require(x.ndim and x.size)
    mode, first = one_of(g, "constant constant edge reflect" + " wrap" * (g.opset >= 19)), 2 * (x.ndim > 2)
    pads = [g.draw.randint(0, min(2, n - 1)) * (axis >= first) for axis, n in [*enumerate(x.shape)] * 2]
    value = g.maybe(x.dtype.type(2))
    return g.add("Pad", x, pads=integers(pads), mode=mode, value=value, constant_value=value)


@move(1)
def rearranging(g, x):
    settings = {"mode": g.maybe("CRD"), "upper": flag(g), "k": g.maybe(np.int64(g.draw.randint(-2, 2)))}
    return g.add(one_of(g, "DepthToSpace SpaceToDepth Trilu"), x, blocksize=2, **settings)


@move(4)
def indexing(g, x):
    axis = g.axis(x.ndim)
    require(x.size)
    length, shape = x.shape[axis], list(x.shape)
    least, dtype = -length * (g.opset >= 11), g.draw.choice([np.int32, np.int64])

    def computed(indices):
        """From an input, so that they are not known at load."""
        if g.opset < 10 or g.draw.chance(0.5):
            return indices
        return g.add("Mod", g.fresh(g.numbers(indices.shape, indices.dtype)), indices.dtype.type(length))

    match name := one_of(g, "Gather Gather GatherElements GatherND ScatterElements ScatterND"):
        case "Gather":
            shape = g.draw.choice([(), (), (1,), (3,), (2, 2), (0,)])
            return g.add(name, x, computed(g.numbers(shape, dtype, least, length - 1)), axis=axis)
        case "GatherND" | "ScatterND":
            depth = g.draw.randint(1, x.ndim)
            points = np.unique([[g.draw.randrange(n) for n in x.shape[:depth]] for _ in range(3)], axis=0)
            updates = [g.operand((len(points), *x.shape[depth:]), x.dtype)] * (name == "ScatterND")
            return g.add(name, x, points, *updates, reduction=g.maybe(one_of(g, "add mul")))
    shape[axis] = g.draw.randint(1, 4) if name == "GatherElements" or g.opset >= 18 else 1
    indices = computed(g.numbers(shape, dtype, least, length - 1))
    if name == "GatherElements":
        return g.add(name, x, indices, axis=axis)
    reduction = one_of(g, "add max min") if g.opset >= 18 else None
    return g.add(name, x, indices, g.operand(shape, x.dtype), axis=axis, reduction=reduction)


@move(1)
def selection(g, x):
    require(x.is_exact and x.ndim)
    if g.draw.chance(0.5):
        return g.add("NonZero", x)
    axis = g.axis(x.ndim)
    return g.add("Compress", x, g.fresh(g.numbers(x.shape[axis], np.bool_)), axis=axis)
