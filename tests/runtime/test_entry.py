"""The fast entry repeats a known call without Python, and must notice every way in which a call differs."""

import gc
import pickle
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.ops.run import Call
from jitdnn.runtime import entry, objects
from jitdnn.runtime.native import address_of
from jitdnn.runtime.pool import Job, Step, pool
from tests.matmul.products import assert_same, integers, ones, product
from tests.runtime.kernels import adder
from tests.tools import run_python


@pytest.fixture
def slow_calls(monkeypatch):
    """Grows by one for each call that takes the general path."""
    calls, run = [], Call.run
    monkeypatch.setattr(Call, "run", lambda *arguments: calls.append(1) or run(*arguments))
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


def test_long_signatures_hit_until_they_are_too_long_to_write_down(slow_calls):
    a, short, long = ones(*[1] * 31, 2), [1.0] * 1000, [1.0] * 20_000
    for _ in range(3):
        assert jd.matmul(a, a.swapaxes(-1, -2), bias=a[..., :1], out=a[..., :1].copy()).item() == 3
        assert jd.matmul(short, ones(1000)) == 1000
        assert jd.matmul(long, ones(20_000)) == 20_000
    assert len(slow_calls) == 1 + 1 + 3


def copy_of(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", jd.bfloat16, "i1", "u1"])
def test_arrays_that_came_out_of_pickle_hit(slow_calls, dtype):
    a = np.ones((3, 3), dtype)
    out = jd.matmul(a, a)
    for _ in range(3):
        assert (jd.matmul(copy_of(a), copy_of(a), out=copy_of(0 * out).astype(copy_of(out.dtype))) == 3).all()
        assert (jd.matmul(copy_of(a), a.view(np.dtype(dtype, copy=True))) == 3).all()
    assert (
        len(slow_calls) == 3
    )  # a new plan for a known kernel, here with `out`, gets its route the second time


def test_types_of_one_size_are_told_apart():
    types = [np.dtype("f2"), np.dtype(jd.bfloat16), np.dtype(">f2")]
    for dtype in types * 2:
        assert jd.neg(np.full(4, 3, dtype)).tolist() == [-3] * 4
    for dtype in ("i2", "V2", "S2"):
        with pytest.raises(TypeError):
            jd.neg(np.zeros(4, dtype))


def summing_entry(routes=4):
    """`total(arrays, *others)`, which adds up arrays of one integer; and a list of misses."""
    known, misses = entry.Routes(routes), []

    def general_path(*args, **kwargs):
        misses.append(1)
        args = entry.snapshot(args)
        inputs, result = args[0], np.empty(1, np.int64)
        buffers = [*inputs, result]
        job = Job([Step(adder(), [[[len(inputs)]]], [(index, 0) for index in range(len(buffers))])])
        pool().run(job, list(map(address_of, buffers)))
        known.add(args, kwargs, job, buffers, [False] * len(inputs), True)
        return result

    return entry.fast_entry(general_path, known), misses


DISTINCT = [
    *(0, 1, -1, 257, -257, 2**30, 2**30 + 1, 2**60, 2**64, 2**64 + 1, -(2**64), 10**100),
    *(True, False, None, 0.0, -0.0, 1.0, float, np.float32),
    *("", "a", "a\0", "\0a", "relu", "12345678", "123456789", "023456789", "x" * 100, "x" * 99 + "y"),
    *(np.dtype(code).type(value) for code in [*"efdbBhH", "i4", "u4", "i8", "u8"] for value in (0, 1, 127)),
    *map(np.dtype, ("f4", ">f4", "i4", "f2", jd.bfloat16)),
    *((), (300,), (300, 301), ((300,), 301), (300, (301,)), ("leaky_relu", 0.25)),
]


def test_equal_arguments_hit_and_different_ones_do_not():
    total, misses = summing_entry(routes=4096)
    one = [np.ones(1, np.int64)]
    for number, value in enumerate(DISTINCT, 1):
        for equal in (value, copy_of(value), copy_of(value)):
            assert total(one, equal) == 1
        assert len(misses) == number, value


def test_keywords_built_at_run_time_hit():
    total, misses = summing_entry()
    for name in ("first", "first", "other", "other"):
        total([np.ones(1, np.int64)], **{copy_of(name): 1})
    assert len(misses) == 2


@pytest.mark.parametrize(
    "pair",
    [("é", "è"), ("x" * 5000, "x" * 5001), (1 << 9000, 1 << 9001), (np.dtype("S2"), np.dtype("S3"))],
    ids=["not ASCII", "long str", "long int", "strings' dtypes"],
)
def test_values_that_are_not_written_down_are_not_confused(pair):
    total, misses = summing_entry()
    for value in pair:
        total([np.ones(1, np.int64)], value)
    assert len(misses) == 2


def test_a_list_that_holds_itself():
    loop = []
    loop.append(loop)
    total, misses = summing_entry()
    assert [total([np.ones(1, np.int64)], loop) for _ in range(2)] == [1, 1]
    assert len(misses) == 2


def test_thousands_of_buffers_on_a_small_stack():
    run_python("""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        from tests.runtime.test_entry import summing_entry

        def check(count, expected_misses):
            total, misses = summing_entry()
            for value in range(3):
                assert total([np.full(1, value + index) for index in range(count)]) == (
                    count * value + sum(range(count))
                )
            assert len(misses) == expected_misses

        check(1, 1)
        threading.stack_size(64 << 10)
        list(ThreadPoolExecutor(1).map(check, [25, 4000, 4200, 50_000], [1, 1, 3, 3]))
    """)


@pytest.mark.parametrize("before", ["pass", "jd.cache_clear()"], ids=["fast entry", "general path"])
def test_an_operand_replaced_in_its_list_during_a_call(before):
    snippet = f"""
        import threading, time
        import numpy as np, jitdnn as jd

        a, done = np.ones((500, 500), np.float32), threading.Event()
        items = [2 * a]

        def replace():
            while not done.is_set():
                items[0] = 2 * a
                time.sleep(0.0001)

        threading.Thread(target=replace, daemon=True).start()
        for _ in range(30):
            {before}
            assert (jd.matmul(a, a, post_ops=["add"], post_args=items, threads=1) == 502).all()
        done.set()
    """
    run_python(snippet, MALLOC_MMAP_THRESHOLD_="65536")  # so that a freed array is unmapped


def test_arrays_at_every_depth_are_held_during_a_call():
    run_python("""
        import sys, threading
        import numpy as np
        from jitdnn.runtime import entry
        from jitdnn.runtime.pool import Job, Step, pool
        from tests.runtime.kernels import waiter

        flags, arrays = np.zeros(2, np.int64), [np.zeros(1) for _ in range(3)]
        args = flags, ([arrays[0]], arrays[1]), [[arrays[2]]]
        routes = entry.Routes(4)
        pool().run(Job([]), [])
        routes.add(args, {}, Job([Step(waiter(), [[[0]]], [(3, 0)])]), [*arrays, flags], [False] * 3, True)

        def counts():
            return np.array(list(map(sys.getrefcount, arrays)))

        def look():
            while not flags[0]:
                pass
            during.extend(counts())
            flags[1] = 1

        before, during = counts(), []
        threading.Thread(target=look).start()
        assert entry.fast_entry(None, routes)(*args) is flags
        assert (during == before + 1).all() and (counts() == before).all()
    """)


def test_a_finaliser_that_calls_jitdnn_when_a_call_lets_go_of_an_operand():
    snippet = """
        import threading, time, weakref
        import numpy as np, jitdnn as jd

        a, small, finalised = np.ones((500, 500), np.float32), np.ones((2, 2), np.float32), []

        def finalise():
            results = [jd.matmul(small, small, post_ops=["add"], post_args=[small]) for _ in range(2)]
            finalised.append((threading.current_thread(), (np.array(results) == 3).all()))

        def operand():
            weakref.finalize(array := 2 * a, finalise).atexit = False
            return array

        def replace():
            while True:
                items[:] = operand(), operand()
                time.sleep(0.001)

        items = [operand(), operand()]
        replacer = threading.Thread(target=replace, daemon=True)
        jd.matmul(a, a, post_ops=["add", "add"], post_args=items, threads=1)
        replacer.start()
        while sum(thread is not replacer for thread, _ in finalised) < 20:
            assert (jd.matmul(a, a, post_ops=["add", "add"], post_args=items, threads=1) == 504).all()
        assert all(is_right for _, is_right in finalised)
    """
    run_python(snippet, MALLOC_MMAP_THRESHOLD_="65536")


def test_a_route_keeps_no_operand_alive():
    a = ones(3, 3)
    reference = weakref.ref(a)
    jd.cache_clear()
    for _ in range(2):
        jd.matmul(a, a, post_ops=["add"], post_args=[a])
    del a
    assert reference() is None


def test_this_interpreter_has_the_expected_layouts():
    assert objects.are_as_expected()


def test_no_reference_or_memory_leaks():
    a, b, out = ones(3, 3), ones(3, 3), ones(3, 3)

    def calls(count):
        for _ in range(count):
            jd.matmul(a, b), jd.matmul(a, b, out=out), jd.matmul(a, b, out=a), a.fill(1)
        gc.collect()  # which also empties Python's lists of free objects
        return [sys.getrefcount(value) for value in (a, b, out, a.dtype)], tracemalloc.get_traced_memory()[0]

    calls(1100)  # Python 3.10 gives a function a cache on its 1,024th call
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
