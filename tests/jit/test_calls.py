"""Arguments, results, constants, writes and errors."""

import collections
import copy
import dataclasses
import gc
import math
import numbers
import pickle
import types
import weakref

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.frontends.numpy import jitted
from tests.jit.checking import assert_alike, check, normal, whole
from tests.memory import guarded, misaligned

Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture
def slow_calls(monkeypatch):
    calls, call = [], jitted._Traces.call
    monkeypatch.setattr(
        jitted._Traces, "call", lambda *args, **kwargs: calls.append(1) or call(*args, **kwargs)
    )
    return calls


def counted(function, **options):
    """The jitted function, and a list that grows by one for each trace."""
    traces = []
    return jd.jit(lambda *args, **kwargs: traces.append(1) or function(*args, **kwargs), **options), traces


def test_floats_and_scalars_are_run_time_values(slow_calls):
    function, traces = counted(
        lambda x, rate, shift: (x * (1 - rate) + shift, rate / 2, np.sqrt(rate), shift * 2)
    )
    x = normal(5)
    for rate, shift in [(0.25, np.int8(3)), (4.0, np.int8(-1)), (1e10, np.int8(7))]:
        assert_alike(
            function(x, rate, shift=shift), (x * (1 - rate) + shift, rate / 2, np.sqrt(rate), shift * 2)
        )
    assert len(traces) == len(slow_calls) == 1


def test_other_arguments_are_constants():
    function, traces = counted(lambda x, n, how=None: x[:n] * 2 if how == "double" else x[:n] + n)
    x = np.arange(5, dtype=np.uint8)
    for _ in range(3):
        for n, how in [(2, None), (3, None), (True, None), (1, None), (2, "double")]:
            assert_alike(function(x, n, how=how), x[:n] * 2 if how else x[:n] + n)
    assert len(traces) == 5


def test_dicts_take_the_fast_entry(slow_calls):
    function = jd.jit(lambda tree: tree["a"] - 2 * sum(tree["layers"][0].values()))
    for seed in range(3):
        a, b = normal(3, seed=seed), normal(3, seed=9)
        assert_alike(function({"a": a, "layers": [{1: b, "c": 0.5}, {}]}), a - 2 * (b + 0.5))
        assert_alike(function({"layers": [{1: a, "c": 0.5}, {}], "a": b}), b - 2 * (a + 0.5))
        assert_alike(function({"a": a, "layers": [{1.5: b, "c": 0.5}]}), a - 2 * (b + 0.5))
    assert len(slow_calls) == 2 + 3
    large = {str(number): a for number in range(30_000)}
    assert all(jd.jit(len)(large) == 30_000 for _ in range(2))


def test_arguments_and_results_nest():
    def function(pair, options):
        total = sum(options["terms"]) * pair.first
        return {"total": total, "rest": [Pair(pair.second, total.sum()), (), "text", None, len(total)]}

    compiled = jd.jit(function)
    for seed in range(3):
        arguments = (
            Pair(normal(3, seed=seed), normal(2)),
            {"terms": [normal(3), 0.5 * seed, (normal(3, seed=9))]},
        )
        got, wanted = compiled(*arguments), function(*arguments)
        assert got["rest"][2:] == ["text", None, 3] and type(got["rest"][0]) is Pair
        assert_alike([got["total"], got["rest"][0]], [wanted["total"], wanted["rest"][0]])


def test_results_are_new_arrays():
    constant, x = np.ones(3), np.zeros(3)
    function = jd.jit(lambda x: (x, x[::-1], constant, y := x + 1, y, y[1:]))
    results = [*function(x), *function(x), x, constant]
    assert not any(np.shares_memory(a, b) for index, a in enumerate(results) for b in results[:index])
    assert all(each.flags.writeable and each.flags.c_contiguous for each in results)


def test_odd_arrays():
    records = np.zeros(9, [("flag", "u1"), ("value", "f4")])
    for x in (
        misaligned(normal(9)),
        normal(9).astype(">f4"),
        records["value"],
        normal(9)[::-2],
        np.array(2.5),
    ):
        before = x.copy()
        assert_alike(jd.jit(lambda x: np.add(x, 1, out=x) * 2)(x), (before + 1) * 2)
        assert np.array_equal(x, before + 1)
    assert jd.jit(np.sum)(np.broadcast_to(np.float32(2), (7, 9))) == 126
    with pytest.raises(TypeError, match="mask"):
        jd.jit(np.sum)(np.ma.masked_array([1, 2], [0, 1]))
    with pytest.raises(TypeError, match="complex"):
        jd.jit(np.sum)(np.ones(2, complex))


def test_closed_over_arrays_are_copied_once_for_all_shapes():
    w, bias = whole(30, 20), whole(30)
    function, old = jd.jit(lambda x: x @ w.T + bias), (w.copy(), bias.copy())
    function(whole(2, 20))
    w += 1
    bias += 1
    assert np.array_equal(function(x := whole(7, 20)), x @ old[0].T + old[1])
    programs = [jd.plan(function, whole(rows, 20))._compiled for rows in (2, 7)]
    assert len({constant.detail for each in programs for constant, _ in each.packed.values()}) == 1
    function.clear()
    assert np.array_equal(function(x), x @ w.T + bias)


def test_an_array_that_changes_during_the_trace_is_read_each_time():
    def function(x):
        scratch, total = np.zeros(len(x)), 0
        for step in range(3):
            scratch[:] = step
            total = total + x * scratch + np.full(len(x), step)
        return total

    compiled = check(function, whole(4), exact=True)
    assert_alike(compiled(whole(6)), function(whole(6)))


def test_new_shapes_reuse_the_kernels():
    w = normal(64, 48)

    def function(x):
        h = np.tanh(x @ w) / len(x)
        return (h - h.mean(1, keepdims=True)).sum(0) * x.shape[0]

    compiled = jd.jit(function)
    compiled(normal(100, 64))
    before = jd.cache_info().misses
    for rows in range(101, 130):
        assert_alike(compiled(normal(rows, 64)), function(normal(rows, 64)))
    assert jd.cache_info().misses == before


class Layer:
    def __init__(self, w):
        self.w = w

    @jd.jit
    def apply(self, x):
        return x @ self.w


def test_methods_have_their_own_constants_and_free_them():
    x = whole(3, 8)
    for seed in range(20):  # so that addresses are reused
        layer = Layer(whole(8, 8, seed=seed))
        assert np.array_equal(layer.apply(x), x @ layer.w) and np.array_equal(layer.apply(x), x @ layer.w)
    assert "matmul" in jd.plan(layer.apply, x).explain()
    assert np.array_equal(pickle.loads(pickle.dumps(layer)).apply(x), copy.copy(layer).apply(x))
    gone, layer = weakref.ref(layer), None
    assert gone() is None and not Layer.apply._traces._known


@jd.jit
def doubled(x):
    """Twice x."""
    return 2 * x


def test_it_looks_like_its_function_and_pickles():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice x.")
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(jd.jit(np.negative, threads=1)))(np.ones(1)) == -1


def test_jitted_functions_inline():
    outer = check(lambda x: doubled(x + 1) + jd.jit(lambda y: x * y)(np.float32(3)), normal(9))
    assert len(jd.plan(outer, normal(9))._compiled.steps) == 1


WRITES = """
x += y; r = x * 2
r = x * 2; x += y
r = x[0] + 1; x[0] = 7; r = r * x[1]
x[1:] = x[:-1]; x[:, :-1] += x[:, 1:]
x[...] = x.T
x[1:-1, 1:-1] = (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]) / 4
x[...] = x @ y
np.matmul(y, y, out=x.T); x -= x.sum(1, keepdims=True)
r = x[2, 3]; x[2, 3] = 9; r += 1
r = x.copy(); r[0] = 1; x[1] = r[0] + r[1]
r = x + 1; s = x + 1; r[0] = 0; r = r + s
r = x.T * 2; r.reshape(-1)[0] = 99; r.T.reshape(-1)[1] = 98
x.reshape(-1)[::7] = 5; x.T.reshape(-1)[0] = 9
x[[1, 1, 3]] = y[:3]; x[[0, 0], [2, 2]] += 1
i = y.argmax(1); x[i] = y; r = x[i, i]
i = y[0].argmax(); row = x[i]; x += 1; row *= 2; x[i][1:] = 0; r = row + 0
x[x > 1] = -1; np.add(x, y, out=x, where=y > 0); np.copyto(y, 3, where=x < 0); y.sum(0, out=x[0])
r = np.zeros((6, 2), "f"); r[:, 0] = x.sum(0); r[3, 1] = y.max(); r += y[:, :2]
x, y = y, x; x[...], y[...] = y.copy(), x.copy()
"""


@pytest.mark.parametrize("body", WRITES.strip().splitlines())
def test_writes_happen_in_program_order(body, width_isa):
    exec(f"def function(x, y):\n r = 0\n {body}\n return r", names := {"np": np})
    check(names["function"], whole(6, 6), whole(6, 6, seed=1), exact=True, isa=width_isa)


def test_arguments_that_overlap():
    def function(a, b):
        a += b
        a *= 2
        return a + b

    compiled = jd.jit(function)
    for first, second in [(0, 50), (0, 50), (0, 0), (0, 1), (3, 0), (0, 39), (0, 40), (0, 1)]:
        ours, theirs = whole(100), whole(100)
        got = compiled(ours[first : first + 40], ours[second : second + 40])
        assert np.array_equal(got, function(theirs[first : first + 40], theirs[second : second + 40]))
        assert np.array_equal(ours, theirs)
    with pytest.raises(ValueError, match="overlap as different types"):
        compiled(ours, ours.view("i4"))
    ours.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(ours[:40], theirs[:40])


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "u8"])
def test_an_index_out_of_range_stops_the_call(dtype, width_isa):
    def function(x, places):
        x[0] = 5
        x[places] = 7
        x[1] = 6
        return x[places]

    compiled = jd.jit(function, isa=width_isa)
    for wrong in (9, np.iinfo(dtype).max, *([-10, np.iinfo(dtype).min] * (dtype != "u8"))):
        assert compiled(np.zeros(9), np.array([8, 2], dtype)).tolist() == [7, 7]
        with pytest.raises(IndexError, match="axis 0 with size 9"):
            compiled(x := guarded(np.zeros(9)), np.array([3, wrong], dtype))
        assert x.tolist() == [5] + [0] * 8


def test_errors_are_numpys():
    x = normal(3, 4)
    for error, function in [
        (IndexError, lambda x: x[3]),
        (IndexError, lambda x: x[[0, 7]]),
        (IndexError, lambda x: x[0, 0, 0]),
        (IndexError, lambda x: x[x]),
        (IndexError, lambda x: x.sum(2)),
        (ValueError, lambda x: x + x.T),
        (ValueError, lambda x: x @ x),
        (ValueError, lambda x: x.reshape(5, -1)),
        (ValueError, lambda x: x[:0].max()),
        (ValueError, lambda x: x.astype(int) ** (x.astype(int) - 9)),
        (ValueError, lambda x: np.einsum("ij,ij->i", x, x.T)),
        (ValueError, lambda x: np.diff(x, -1)),
        (ValueError, lambda x: np.tile(x, -1)),
        (ValueError, lambda x: x.take([0], mode="nearest")),
        (ValueError, lambda x: np.average(x, 0, x[0])),
        (ValueError, lambda x: np.meshgrid(x[0], x[1], indexing="yx")),
        (TypeError, lambda x: x.argmax(0.5)),
        (TypeError, lambda x: np.add(x, x, out=x.astype(int))),
        (OverflowError, lambda x: x.astype("u1") + 300),
    ]:
        for each in (function, jd.jit(function)):
            with pytest.raises(error):
                each(x)


@dataclasses.dataclass
class Box:
    content: object

    def look_up(self, places):
        return self.content["table"][places]


STATE, HOLDER = np.zeros(4), types.SimpleNamespace(content=normal(9))


def test_plain_arrays_take_traced_indices_and_values():
    table, box, traces = normal(9, 3), Box({"table": normal(9, 3, seed=1)}), 0

    def helper(places):
        return np.asarray(places) % 9

    def function(places, other):
        nonlocal traces
        traces += 1
        total = np.zeros((len(places), 3), np.float32)
        total += table[helper(places)] + box.look_up(places)
        total[0] = other.look_up(places[1])
        return total

    compiled = check(function, np.array([3, -1, 0]), Box({"table": table}))
    assert traces == 3 and type(box.content["table"]) is np.ndarray  # numpy's call, and the two tries
    assert_alike(compiled(np.arange(5), box), function(np.arange(5), box))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "np.where"),
        (lambda x: float(x[0]), "Python number"),
        (lambda x: math.exp(x[0]), "in place of math's"),
        (lambda x: x[x > 0], "np.where"),
        (lambda x: np.where(x > 0), "all three"),
        (lambda x: np.sort(x), "np.sort"),
        (lambda x: np.fft.fft(x), "np.fft.fft"),
        (lambda x: np.linalg.inv(x), "np.linalg.inv"),
        (lambda x: x.nonzero(), ".nonzero"),
        (lambda x: np.gcd(x, x), "gcd"),
        (lambda x: x[: x.argmax()], "np.arange"),
        (lambda x: x * 1j, "complex128"),
        (lambda x: np.add(x, x, out=STATE), "as an argument"),
        (lambda x: STATE.__setitem__(0, x[0]), "Python number"),
        (lambda x: HOLDER.content[x.argmax() + np.arange(2)], "like=x"),
        (lambda x: np.asarray(jd.reorder(x, "A16a")), "to a plain one"),
        (lambda x: np.diff(x, prepend=0), "prepend"),
        (lambda x: np.put_along_axis(x, x.argmax()[None], 0, None), "flat view"),
        (lambda x: jd.layer_norm(x, eps=x[0]), "Python number"),
    ],
)
def test_what_cannot_be_traced_names_the_line_and_the_remedy(function, words):
    with pytest.raises(jd.TraceError) as caught:
        jd.jit(function)(normal(4))
    message = str(caught.value)
    assert (
        words in message
        and f'test_calls.py", line {function.__code__.co_firstlineno}\n    (lambda x' in message
    )
    assert isinstance(caught.value, TypeError) and not STATE.any()


def test_a_function_sees_the_classes_that_it_was_given():
    def kinds(*values):
        classes = np.ndarray, float, np.float32, numbers.Real
        return [[np.isscalar(x), *(isinstance(x, kind) for kind in classes)] for x in values]

    arguments = normal(3), np.float32(2), 0.5
    assert jd.jit(kinds)(*arguments) == kinds(*arguments)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_is_not_taken_for_an_array():
    matrix = np.matrix(normal(3, 3))
    for function, argument in [(lambda x: x * x, matrix), (lambda x: x * matrix, normal(3, 3))]:
        with pytest.raises(TypeError, match=r"np\.matrix"):
            jd.jit(function)(argument)


@pytest.mark.parametrize(
    "wrap", [iter, collections.deque, dataclasses.make_dataclass("Slots", "x", slots=True)]
)
def test_a_result_that_hides_a_traced_array_is_refused(wrap):
    with pytest.raises(jd.TraceError, match="a result inside"):
        jd.jit(lambda x: wrap(x + 1))(normal(3))


def test_a_traced_array_is_useless_outside_its_trace():
    leaked = []
    jd.jit(lambda x: leaked.append(x))(normal(3))
    with pytest.raises(jd.TraceError, match="outlived"):
        leaked[0] + 1
    with pytest.raises(jd.TraceError, match="another trace"):
        jd.jit(lambda x: x + leaked[0])(normal(3))
    with pytest.raises(jd.TraceError, match="inside a Box"):
        jd.jit(Box)(normal(3))


def test_bad_options_are_named():
    for options in ({"fpmath": "quick"}, {"threads": 0}, {"isa": "z80"}, {"ftz": "yes"}):
        with pytest.raises(ValueError, match=str(*options.values())):
            jd.jit(**options)
    with pytest.raises(TypeError, match="takes a function"):
        jd.jit(3)


def test_traces_are_bounded_and_a_function_frees_its_own(monkeypatch):
    monkeypatch.setattr(jitted, "MOST_TRACES", 8)
    function = jd.jit(np.negative)
    for length in range(30):
        function(np.ones(length))
    assert len(function._traces._known) == 8
    state, function = weakref.ref(function._traces), None
    gc.collect()
    assert state() is None
