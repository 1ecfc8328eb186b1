"""Random expressions give the same values from generated code as from the numpy evaluator."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from jitdnn.isa.levels import AMX, AMX_FP16, LEVELS, REFERENCE, level_named
from jitdnn.isa.types import BOOL, BY_NUMPY_NAME, F32, F64, Type
from jitdnn.kernels.expr.node import COMPARISONS, Expr, apply, read, select
from jitdnn.ops.elementwise import ExpressionOp
from jitdnn.ops.run import Call
from jitdnn.reference.cast import numpy_type
from tests.levels import on_levels
from tests.memory import guarded

NUMBERS = [each for each in BY_NUMPY_NAME.values() if each is not BOOL]


def run(root, arrays, isa):
    op = ExpressionOp("test", root.type, root, "")
    return Call(op, arrays, None, level_named(isa), 1).run()


def check(root, arrays, isa):
    got, wanted = run(root, list(map(guarded, arrays)), isa), run(root, arrays, REFERENCE.name)
    assert got.dtype == wanted.dtype
    wide = got.dtype if root.type.integer else np.float64
    np.testing.assert_array_equal(got.astype(wide), wanted.astype(wide), err_msg=repr(root))


def values(rng, element, length):
    if element.integer:
        wide = rng.integers(*element.limits, length, numpy_type(element), endpoint=True)
        return np.where(rng.random(length) < 0.5, wide, wide % 5)
    edges = rng.choice([0, -0.0, np.inf, -np.inf, np.nan, 0.5, 2.5, 300, -7e4], length)
    with np.errstate(over="ignore"):
        return np.where(rng.random(length) < 0.3, edges, rng.normal(0, 9, length)).astype(numpy_type(element))


@st.composite
def expressions(draw):
    types = draw(st.lists(st.sampled_from(NUMBERS), min_size=1, max_size=3))
    nodes = [read(index, element) for index, element in enumerate(types)]
    for _ in range(draw(st.integers(1, 8))):
        x, y = nodes[-1], draw(st.sampled_from(nodes)).convert(nodes[-1].type)
        kinds = ["add", "sub", "min", "max", "minimum", "maximum", "neg", "abs", "convert", "select"]
        op = draw(st.sampled_from(kinds + (["mul", "xor", "shr"] if x.type.integer else ["div", "sqrt"])))
        if op == "convert":
            nodes.append(x.convert(draw(st.sampled_from(NUMBERS))))
        elif op == "select":
            other = draw(st.sampled_from(nodes))
            nodes.append(select(apply(draw(st.sampled_from(COMPARISONS)), x, y) ^ (other > 1), x, y + y))
        elif op == "shr":
            nodes.append(x >> draw(st.integers(0, 8 * x.type.size - 1)))
        else:
            nodes.append(apply(op, x) if op in ("neg", "abs", "sqrt") else apply(op, x, y))
    return nodes[-1], types


@on_levels("avx2", "avx512", "avx512_fp16")
def test_any_expression(isa, emulated):
    @settings(max_examples=30 if emulated else 250)
    @given(expressions(), st.integers(1, 70))
    def holds(expression, length):
        root, types = expression
        check(
            root,
            [values(np.random.default_rng([length, n]), each, length) for n, each in enumerate(types)],
            isa,
        )

    holds()


@pytest.mark.parametrize("element", [F32, F64], ids=str)
def test_more_buffers_and_live_values_than_there_are_registers(width_isa, rng, element):
    operands = [read(index, element) for index in range(70)]
    doubled = [each + each for each in operands]
    total = sum(doubled[1:], doubled[0])
    for each in doubled:  # every one is needed again after their sum
        total = apply("max", total - each, each)
    check(total, [rng.integers(-9, 9, 37).astype(numpy_type(element)) for _ in operands], width_isa)


def test_depth_has_no_limit():
    x = root = read(0, F32)
    for _ in range(3000):
        root = root + x
    assert run(root, [np.ones(3, np.float32)], jd.cpu().isa).tolist() == [3001] * 3


def leaves(key):
    if dataclasses.is_dataclass(key) and not isinstance(key, Type):
        key = [getattr(key, field.name) for field in dataclasses.fields(key)]
    if isinstance(key, tuple | list | frozenset):
        return [leaf for each in key for leaf in leaves(each)]
    return [key]


@pytest.mark.parametrize("level", [level.name for level in LEVELS[::3]])
def test_a_kernels_key_is_plain_data(level):
    x, w = np.ones((1, 32, 12, 12), np.float32), np.ones((32, 32, 3, 3), np.float32)
    for function, *operands in [
        (jd.matmul, x, x),
        (jd.conv, x, w),
        (jd.softmax, x),
        (jd.max_pool, x, 2),
        (jd.eltwise, x, ["gelu"]),
        (jd.reorder, x, "nChw16c"),
    ]:
        found = leaves([each.kernel for each in jd.plan(function, *operands, isa=level)._launches])
        assert any(isinstance(leaf, Type | Expr) for leaf in found) or function is jd.reorder
        assert not any(map(callable, found))


def test_levels_with_one_name_and_other_features_differ():
    assert AMX.name == AMX_FP16.name and len({AMX, AMX_FP16}) == 2
