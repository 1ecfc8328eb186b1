"""Every listed operation, beside numpy."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import jitdnn as jd
from jitdnn.frontends.numpy import lanewise
from tests.expr.test_functions import errors, sample
from tests.jit.checking import FLOATS, INTEGERS, TYPES, assert_alike, check, normal, whole

UFUNCS = [
    getattr(np, name, None) or getattr(scipy.special, name, None)
    for name in (*lanewise.ONE_RESULT, *lanewise.TWO_RESULTS)
]
UFUNCS = list(dict.fromkeys(filter(None, UFUNCS)))
EDGES = [0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2, -3, 7, 2.5, 0.1, 100, -128, 127, np.inf, -np.inf, np.nan]


def edges(dtype):
    if dtype not in INTEGERS:
        return np.array(EDGES).astype(dtype)
    limits = np.iinfo(dtype)
    return np.append(
        np.array([0, 1, -1, 2, -3, 7, 31, 64, 100]).astype(dtype), np.array([limits.min, limits.max], dtype)
    )


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda each: each.__name__)
def test_a_ufunc_on_every_type(ufunc, width_isa, emulated):
    for dtype in TYPES[1::5] if emulated else TYPES:
        operands = [edges(dtype)[:, None], edges(dtype)][-ufunc.nin :]
        if ufunc is np.ldexp:
            operands[1] = np.int32([0, 1, -3, 9, 300, -2000])
        if ufunc is np.reciprocal and dtype.kind in "iub":  # that of 0 is undefined
            operands = [operands[0][operands[0] != 0]]
        if ufunc is np.power and dtype.kind == "i":
            operands[1] = operands[1][operands[1] >= 0]
        try:
            with np.errstate(all="ignore"):
                wanted = ufunc(*operands)
        except TypeError:
            with pytest.raises(TypeError):
                jd.jit(ufunc)(*operands)
            continue
        got = jd.jit(ufunc, isa=width_isa)(*operands)
        for ours, theirs in zip(
            *((each if ufunc.nout > 1 else [each]) for each in (got, wanted)), strict=True
        ):
            assert_alike(ours, theirs)


@pytest.mark.parametrize("own", TYPES, ids=str)
def test_promotion_and_casts(own, width_isa, emulated):
    others = TYPES[::6] if emulated else TYPES
    x, ys = whole(19, dtype=own, low=0, high=100), [whole(19, dtype=each, low=0, seed=1) for each in others]

    def function(x, *ys):
        pairs = [y for y in ys if {x.dtype.name, y.dtype.name} != {"float16", "bfloat16"}]
        numbers = [
            x + 1,
            x * 0.5,
            x + True,
            x * np.float64(2),
            x + np.int8(3),
            2 / (x + 1.0),
            np.where(x, x, 1.5),
        ]
        return [x.astype(each) for each in others], [x + y for y in pairs], [x < y for y in ys], numbers

    check(function, x, *ys, isa=width_isa)


def test_casts_wrap_truncate_and_round(width_isa):
    check(
        lambda x: [x.astype(each) for each in INTEGERS], np.array([-1, 2**40 + 300, -(2**63)]), isa=width_isa
    )
    check(lambda x: [x.astype(each) for each in "bhil"], np.float32([-1.9, 2.9, -0.5, 127.5]), isa=width_isa)
    check(lambda x: (x * 3).astype("f2").astype("f8"), normal(50), exact=True, isa=width_isa)
    check(lambda x: (x * x).astype("f2").astype("f4"), normal(50, dtype="f2"), exact=True, isa=width_isa)
    check(
        lambda x, y: (x < y, y <= x, x == y),
        np.int64([-1, 2**63 - 1]),
        np.uint64([2**64 - 1, 2**63]),
        isa=width_isa,
    )
    check(lambda x: (x < 300, x == -1, x > -(2**70)), np.uint8([0, 255]), isa=width_isa)


@pytest.mark.parametrize("exponent", [-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 5, 2.7])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_constant_powers_keep_the_error_bound(exponent, dtype, rng):
    x = np.concatenate([np.array(EDGES, dtype), sample(rng, np.dtype(dtype).type, 2000)])
    with np.errstate(all="ignore"):
        true = np.sqrt(np.longdouble(x)) if exponent == 0.5 else np.longdouble(x) ** np.array(exponent, dtype)
    assert errors(jd.jit(lambda x: x**exponent)(x), true).max() <= 4


TABLE, PLACES, MASK = normal(6, 5), np.array([[4, -1, 0], [2, 2, 1]]), np.array([True, False, True, True])
ON_X = """
x.sum(); x.sum((0, 2), keepdims=True); np.prod(x, 1); x.mean(-1); x.var(0); np.std(x, (1, 2), ddof=1)
np.ptp(x, 1); x.max(1); np.amin(x); x.argmax(); x.argmin(1, keepdims=True); (x > 0).any(0)
np.all(x > -2, axis=(0, 1)); x.sum(0, np.float64); x.max(0, initial=0.5); x.sum(1, where=x > 0)
x.mean(2, where=x > -3); (x > 0).sum(1); np.count_nonzero(x > 0, axis=0)
np.average(x, 1, weights=np.arange(5)); np.add.reduce(x); np.maximum.accumulate(x, 2); np.linalg.norm(x)
np.linalg.norm(x, axis=1); np.linalg.norm(x, 1, 0); np.linalg.norm(x, np.inf, -1, True)
np.linalg.norm(x[0], 'fro'); np.linalg.norm(x[0], 1); np.linalg.norm(x[0], -np.inf); np.linalg.norm(x, 3, 2)
x.cumsum(); np.cumsum(x, 1); x.cumprod(0); (x > 0).cumsum(-1); np.diff(x, 2, 1); np.trace(x)
x.diagonal(1, 2, 1); x @ TABLE; TABLE.T @ x[0, 0]; x[0, 0] @ TABLE; TABLE @ x; x[0, 0] @ x[1, 1]; x @ x[0, 0]
np.dot(x, x.swapaxes(1, 2)); np.outer(x[0], x[1]); np.inner(x, x[0]); np.vdot(x, x)
np.tensordot(x, x, ([1, 0], [1, 0])); np.tensordot(x, x[0]); np.einsum('ijk,ilk->ijl', x, x)
np.einsum('ijk,ijk->i', x, x); np.einsum('...k,kl', x, TABLE); np.einsum('kji', x)
np.einsum('ii', x[0, :, :5]); np.einsum('iij->ji', x[:, :4])
np.einsum('ij,jk,kl->il', x[0], TABLE, x[1], optimize=True); np.einsum('ij,ij->j', x[0, :1], x[1])
np.multiply.outer(x[0, 0], x[1]); np.dot(x, 2); x.mT; x.T.reshape(6, -1); x.reshape(10, 12, order='F')
x.T.ravel('K'); x.flatten(); np.moveaxis(x, 0, -1); np.expand_dims(x, (0, 2)); x[:1].squeeze()
np.broadcast_to(x[0, :1], (3, 7, 6)); np.atleast_3d(x[0, 0]); np.atleast_2d(x[0, 0, 0])
np.lib.stride_tricks.sliding_window_view(x, 3, 1).sum(-1); np.concatenate([x, x[:, :2] > 0], 1)
np.concatenate([x, TABLE], None); np.stack([x, -x], -1); np.stack([x.sum(), x.max()]); np.hstack([x, x])
np.vstack([x[0, 0], x[1]]); np.dstack([x[0], x[1]]); np.column_stack([x[0, :, 0], x[1]]); np.split(x, 3, 2)
np.split(x, [1, 3]); np.array_split(x, 3, 1); np.hsplit(x, 5); list(x); np.append(x, 1); np.repeat(x, 2)
x.repeat([1, 0, 2, 3], 0); np.tile(x, (2, 1, 1, 2)); np.flip(x); np.fliplr(x); np.roll(x, (1, -8), (0, 2))
np.pad(x, 1); np.pad(x, ((0, 1), (2, 0), (1, 1)), constant_values=((1, 2), (3, 4), (5, 6)))
np.pad(x, (2, 7), 'reflect'); np.pad(x, 2, 'symmetric'); np.pad(x, 5, 'wrap'); np.pad(x, (3, 0), 'edge')
np.tril(x); np.triu(x[0], 1); np.zeros_like(x); np.ones_like(x, int); np.full_like(x, x[0, 0])
np.full_like(x, 2, shape=(2, 3)); np.zeros(3, like=x) + 1; np.take(x, PLACES, 1); x.take([0, 119])
np.take(x, x.argmax(0) * 3, 2, mode='wrap'); np.take(x, [9, -9], 0, mode='clip'); x[:, PLACES]
x[1, :, PLACES]; x[[0, 1], ..., [2, 3]]; x[MASK]; x[x[:, 0, 0].argmax()]; x[[]]; x[None, ..., -1]; x[1, 2, 3]
np.take_along_axis(x, x.argmax(1, keepdims=True), 1); TABLE[x.argmin(2)]; np.take(TABLE, x.argmin(2), axis=0)
np.where(x > 0, x, 0); np.clip(x, -0.5, x[0]); x.clip(None, 0); np.round(x, 1)
np.nan_to_num(1 / np.trunc(x)) > 1e30; np.isclose(x, x[0]); np.meshgrid(x[0, 0], x[0, :, 0]); divmod(x, 0.3)
2 ** x; np.array([x.max(), 1]); np.zeros((2, 3)) + x.max(); x[:, :0].sum(1); x[:0].mean(1); x[:, :0] @ TABLE
np.sum(x, 0, None, None, True); x.std(1, None, None, 1); np.clip(x, 0, 1, x); x.take([7], 0, None, 'wrap')
np.nan_to_num(x / np.trunc(x) * 0, False, 5); np.isclose(np.log(x), np.log(x), equal_nan=True)
np.average(x, (2, 0), abs(x[:, 0].T)); np.array(x[0, 0], ndmin=3); np.eye(6)[x.argmax(2)]; np.tril(x[0, 0])
x + np.ldexp(np.asarray(TABLE[:, 0], like=x), 3)
x[..., :0] @ TABLE[:0]; np.add(x, 1, dtype='f8'); x.astype(int) @ PLACES.reshape(6)
"""


@pytest.mark.parametrize(
    "source", [each.strip() for line in ON_X.strip().splitlines() for each in line.split(";")]
)
def test_a_function(source, width_isa):
    check(eval(f"lambda x: {source}"), normal(4, 5, 6), isa=width_isa)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_reductions_and_products_of_every_type(dtype, width_isa):
    def function(x):
        reductions = [
            getattr(x, name)(axis) for name in ("sum", "max", "argmin", "any", "cumsum") for axis in (0, 1)
        ]
        return reductions, x[:3].prod(0), x.T @ x, x.mean()

    check(function, whole(9, 37, dtype=dtype, low=-1, high=2), isa=width_isa)


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("shape", [(3, 50), (50, 3), (2, 70_000)], ids=str)
def test_extremes_find_the_first_nan_or_tie(dtype, shape):
    x = whole(*shape, dtype=dtype)
    x[1, -2:] = np.nan
    check(
        lambda x: [getattr(x, name)(axis) for name in ("max", "argmax", "argmin") for axis in (0, 1, None)],
        x,
        exact=True,
    )


@pytest.mark.parametrize("shape", [(10_000_000,), (1_000_003, 3), (30_001, 100), (40, 100_000)], ids=str)
def test_long_sums_are_as_accurate_as_numpys(shape):
    x, axis = np.full(shape, 0.1, np.float32), int(np.argmax(shape))
    true = float(x.flat[0]) * shape[axis]
    error = abs(jd.jit(lambda x: x.sum(axis))(x).astype(float) - true).max()
    assert error <= max(abs(x.sum(axis).astype(float) - true).max(), 2 * np.spacing(np.float32(true)))


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "u1"])
@pytest.mark.parametrize("colours", [2, 3, 4, 5])
def test_short_last_axes(dtype, colours, width_isa):
    def function(x, each, gains):
        return (
            x * each[:, None] + gains,
            x[:, 1] + x[:, 0],
            x - x.max(1, keepdims=True),
            np.stack([each, -each], 1),
        )

    for rows in (1, 37, 80):
        arguments = (
            whole(rows, colours, dtype=dtype),
            whole(rows, dtype=dtype),
            whole(colours, dtype=dtype, seed=1),
        )
        check(function, *arguments, exact=True, isa=width_isa)


W, FILTERS = normal(24, 40), normal(16, 8, 3, 3)
SPARSE = scipy.sparse.csr_array(np.where(normal(24, 24) > 1, normal(24, 24), 0))
DENSE, CONV, PREPARED = (
    jd.Matmul(b=W, bias=W[0], post_ops=["gelu"]),
    jd.Conv(FILTERS, padding=1),
    jd.Matmul(a=SPARSE),
)
PRIMITIVES = """
jd.matmul(x, W, bias=W[0], scale=number, post_ops=['relu']); DENSE(x) * 2 + 1; jd.matmul(x, x.mT, dtype='f2')
jd.matmul(x, W[:, :24], post_ops=['add'], post_args=[x], out=x); np.tanh(CONV(x) + x[:, :1])
jd.conv(x, FILTERS, stride=2); jd.conv(x, x[:, :, :3, :3] * 2, bias=x[:, 0, 0, 0]); PREPARED(x[0, 0].T) + 1
jd.matmul(SPARSE, x[0, 0].T); jd.matmul(x[0, 0], SPARSE); jd.softmax(x * 2, 1)
jd.layer_norm(x, x[0, 0, 0], W[0, :24]); jd.max_pool(x, 2) + jd.avg_pool(x, 2); jd.pad(x, 1)
jd.fma(x, number, 1); jd.fmax(x, -x); jd.exp2(jd.neg(jd.abs(x))); jd.cast(x * 100, 'i1')
jd.eltwise(x @ W, ['silu']); jd.reorder(x, 'nChw16c').data; jd.softmax(jd.reorder(x + 1, 'nChw16c'))
jd.zero_pad(jd.reorder(x, 'nChw16c')).data
jd.matmul(jd.cast(x * 9, 'u1'), jd.cast(W * 9, 'i1'), zero_point=3) * np.float32(0.5); x[0, 0] @ SPARSE
"""


@pytest.mark.parametrize(
    "source", [each.strip() for line in PRIMITIVES.strip().splitlines() for each in line.split(";")]
)
def test_a_primitive(source):
    for level in {jd.cpu().isa, "reference"}:
        check(eval(f"lambda x, number: {source}"), normal(2, 8, 6, 24), 0.25, isa=level)


@pytest.mark.parametrize("dtype", ["f4", "f2", jd.bfloat16, "i1"], ids=str)
def test_a_layer_on_every_level(dtype, isa):
    w, bias = whole(64, 48, dtype=dtype, low=0, high=2), whole(48)
    check(
        lambda x: np.maximum(x @ w + bias, 0), whole(40, 64, dtype=dtype, low=0, high=2), exact=True, isa=isa
    )


def test_the_options_reach_every_product():
    def layer(x):
        return x @ W, jd.matmul(x, W)

    listing = jd.plan(jd.jit(layer, fpmath="bf16", isa="avx512_bf16"), normal(64, 24)).asm()
    assert "vdpbf16ps" in listing and "vfmadd" not in listing
    for level in {jd.cpu().isa, "reference"}:
        tiny = np.full((9, 24), 1e-40, np.float32)
        assert all(each.any() for each in jd.jit(layer, isa=level)(tiny))
        assert not any(each.any() for each in jd.jit(layer, ftz=True, isa=level)(tiny))
