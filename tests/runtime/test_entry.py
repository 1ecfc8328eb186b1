"""The fast entry repeats a known call without Python, and must notice every way in which a call differs."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.ops import call
from jitdnn.runtime import entry
from tests.matmul.products import assert_same, integers, ones, product


@pytest.fixture
def slow_calls(monkeypatch):
    """Grows by one for each call that takes the general path."""
    calls, run = [], call.run
    monkeypatch.setattr(call, "run", lambda *arguments: calls.append(1) or run(*arguments))
    jd.cache_clear()
    return calls


def test_a_repeated_call_runs_no_python_and_reads_the_new_arrays(slow_calls, rng):
    w = integers(rng, (4, 5))
    dense = jd.Matmul(b=w, post_ops=["add"])
    for _ in range(3):
        a, b, c = integers(rng, (3, 4)), integers(rng, (4, 5)), integers(rng, (3, 5))
        assert_same(jd.matmul(a, b, bias=c, scale=0.5, post_ops=["relu"]), np.maximum(a @ b / 2 + c, 0))
        assert_same(dense(a, post_args=[c], out=np.empty_like(c)), a @ w + c)
        assert len(slow_calls) == 2


def test_each_result_is_a_new_array():
    first, second, third = (jd.matmul(ones(2, 2), ones(2, 2)) for _ in range(3))
    assert not np.shares_memory(first, second) and not np.shares_memory(second, third)
    assert third.flags.owndata and third.flags.writeable and third.flags.c_contiguous


def _transpose_in_place(array):
    array.strides = array.strides[::-1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # numpy discourages these, but they work
@pytest.mark.parametrize(
    "mutate",
    [
        pytest.param(lambda a: a.fill(3), id="values"),
        pytest.param(lambda a: setattr(a, "shape", (2, 2, 4)), id="shape"),
        pytest.param(_transpose_in_place, id="strides"),
        pytest.param(lambda a: setattr(a, "dtype", ">f4"), id="byte order"),
        pytest.param(lambda a: a.resize((500, 4), refcheck=False), id="size and address"),
    ],
)
def test_an_array_mutated_between_calls(rng, mutate):
    identity = np.eye(4, dtype=np.float32)
    for function in (lambda a: jd.matmul(a, identity), jd.Matmul(b=identity)):
        a = integers(rng, (4, 4))
        function(a), function(a)
        mutate(a)
        assert np.array_equal(function(a), a)


def test_an_out_made_read_only_between_calls():
    a, out = ones(2, 2), ones(2, 2)
    jd.matmul(a, a, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        jd.matmul(a, a, out=out)


def test_lists_mutated_between_calls():
    a, steps, arrays, bias = ones(1, 1), ["add"], [3 * ones(1)], [1.0]
    results = []
    for holder, value in ((steps, "add"), (steps, "mul"), (arrays, 5 * ones(1)), (bias, 2.0), (bias, 1000)):
        holder[0] = value
        results.append(jd.matmul(a, a, bias=bias, post_ops=steps, post_args=arrays).item())
    assert results == [5, 6, 10, 15, 5005]


def test_an_argument_that_is_converted_is_converted_every_time():
    a, bias, nested = ones(1, 1), np.zeros(1, np.int64), [[[0.0]]]
    for value in range(3):
        bias[0] = nested[0][0][0] = value
        assert jd.matmul(a, a, bias=bias).item() == 1 + value
        assert jd.matmul(nested, a).item() == value


def test_scalars_are_not_mistaken_for_earlier_ones_at_the_same_address():
    a = ones(1, 1)
    for kind in (float, int, np.float32):
        assert [jd.matmul(a, a, scale=kind(n)).item() for n in range(300, 340)] == list(range(300, 340))


def test_one_array_as_both_operands_and_then_two(rng):
    a, b = integers(rng, (6, 6)), integers(rng, (6, 6))
    jd.cache_clear()
    for left, right in ((a, a), (a, b), (b, a)):
        assert_same(jd.matmul(left, right), product(left, right))


@pytest.mark.parametrize("which", ["a", "bias"])
def test_an_overlap_at_any_distance_is_noticed(rng, which):
    for start in range(0, 201):
        memory = integers(rng, 300)
        arrays = {name: integers(rng, (30, 3)) for name in ("a", "bias")} | {"b": integers(rng, (3, 3))}
        arrays[which], out = memory[100:190].reshape(30, 3)[::-1], memory[start : start + 90].reshape(30, 3)
        expected = product(arrays["a"], arrays["b"]) + arrays["bias"]
        assert_same(jd.matmul(**arrays, out=out), expected)


def test_calls_that_always_miss_do_not_push_out_the_others(slow_calls):
    dense, memory = jd.Matmul(b=ones(4, 4)), ones(6, 8)
    others = [ones(rows, 4) for rows in range(1, 4)]
    for a in others:
        dense(a)
    for _ in range(20):
        dense(memory[:, :4], out=memory[:, 4:])  # their byte ranges cross, so only Python can clear them
    slow_calls.clear()
    for a in others:
        dense(a)
    assert not slow_calls


def test_more_signatures_than_the_table_holds(rng):
    a, b = integers(rng, (300, 4)), integers(rng, (4, 4))
    dense = jd.Matmul(b=b)
    for rows in [*range(100, 300)] * 2:
        assert np.array_equal(dense(a[:rows]), a[:rows] @ b)


def test_a_signature_too_long_to_write_down():
    a = ones(*[1] * 31, 2)
    for _ in range(2):
        assert jd.matmul(a, a.swapaxes(-1, -2), bias=a[..., :1], out=a[..., :1].copy()).item() == 3
        assert jd.matmul([1.0] * 1000, ones(1000)) == 1000


def test_no_reference_or_memory_leaks():
    a, b, out = ones(3, 3), ones(3, 3), ones(3, 3)

    def calls(count):
        for _ in range(count):
            jd.matmul(a, b), jd.matmul(a, b, out=out), jd.matmul(a, b, out=a), a.fill(1)
        gc.collect()  # which also empties Python's lists of free objects
        return [sys.getrefcount(value) for value in (a, b, out, a.dtype)], tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (counts, memory), (later_counts, later_memory) = calls(50), calls(500)
    finally:
        tracemalloc.stop()
    assert later_counts == counts
    assert later_memory - memory < 500 * 16  # less than the smallest object for each call


def test_changing_the_thread_count_takes_effect_on_known_calls(slow_calls):
    jd.matmul(ones(2), ones(2))
    jd.set_num_threads(jd.get_num_threads())
    jd.matmul(ones(2), ones(2))
    assert len(slow_calls) == 2


def test_an_interpreter_with_other_layouts_takes_the_general_path(slow_calls, monkeypatch):
    monkeypatch.setattr(entry, "_native", lambda: None)
    dense = jd.Matmul(b=ones(2))
    assert [dense(ones(2)) for _ in range(3)] == [2, 2, 2]
    assert len(slow_calls) == 3
