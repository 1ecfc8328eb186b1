"""Dynamic axes, shapes that depend on data, and the memory of the weights."""

import gc
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.frontends.numpy import jitted
from jitdnn.ops import run
from tests.jit.checking import assert_alike, normal, whole
from tests.onnx.building import Graph, kernels, session


def encoder(width=32, heads=4):
    """One layer, with the shape arithmetic that exporters write."""
    g = Graph()
    tokens = g.input(np.zeros((1, 1), np.int64), ["batch", "length"], "tokens")
    places = g.Range(0, g.Gather(g.Shape(tokens), 1), 1)
    x = g.Add(g.Gather(normal(50, width), tokens), g.Gather(normal(300, width), places))
    split = g.Concat(g.Shape(tokens), [heads, -1], axis=0)
    q, k, v = (
        g.Transpose(g.Reshape(g.MatMul(x, normal(width, width, seed=seed) / 8), split), perm=order)
        for seed, order in enumerate([(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)])
    )
    mixed = g.Transpose(g.MatMul(g.Softmax(g.MatMul(q, k)), v), perm=[0, 2, 1, 3])
    return g.model(g.LayerNormalization(g.Add(x, g.Reshape(mixed, g.Shape(x))), normal(width)))


@pytest.fixture
def work(monkeypatch):
    """A function that gives the numbers of traces, of kernels and of packed weights so far."""
    monkeypatch.setattr(jitted, "graph_of", traces := Mock(wraps=jitted.graph_of))
    monkeypatch.setattr(run, "pack", packs := Mock(wraps=run.pack))
    return lambda: (traces.call_count, jd.cache_info().misses, packs.call_count)


def test_once_warm_a_new_length_generates_no_kernel_and_packs_no_weight(work, rng):
    ours, theirs, cold = jd.load(encoder(), strict=True, threads=1), session(encoder()), work()

    def check(*shape):
        feed = {"tokens": rng.integers(0, 50, shape)}
        assert_alike(ours.run(None, feed), theirs.run(None, feed))

    for shape in ((2, 70), (3, 120), (2, 120), (2, 66), (3, 66), (3, 90)):
        check(*shape)
    warm = work()
    assert warm[0] > cold[0] and warm[2] > cold[2]
    for length in range(67, 120, 5):
        check(2 + length % 2, length)
    assert work() == warm
    for shape in ((1, 4), (4, 2), (1, 300)):
        check(*shape)
    assert work()[2] == warm[2]
    check(1, 1)  # where attention is no product, so that Q, K and V are not merged


def test_a_new_batch_of_images_packs_no_weight(work):
    g = Graph()
    x = g.Conv(g.input(normal(2, 3, 9, 9), ["batch", 3, 9, 9], "x"), normal(8, 3, 3, 3), pads=[1] * 4)
    y = g.Gemm(
        g.Flatten(g.GlobalAveragePool(g.Conv(g.Relu(x), normal(24, 8, 1, 1)))), normal(10, 24), transB=1
    )
    model, packed = g.check(y), work()[2]
    for batch in (3, 1, 7, 0):
        feed = {"x": normal(batch, 3, 9, 9)}
        wanted = session(g.model(y)).run(None, feed) if batch else [np.zeros((0, 10), np.float32)]
        assert_alike(model.run(None, feed), wanted)
    assert work()[2] == packed


def test_the_rest_of_a_sum_in_pieces_is_not_written_out():
    """Its length is 0 at typical sizes, and thousands at these."""
    g = Graph()
    model = jd.load(g.model(g.ReduceMax(g.input(whole(1, 2048), ["rows", 2048]), keepdims=0)))
    for rows in (1, 2, 3):
        assert model(x := normal(rows, 2048)) == x.max()
    for traced in model._flow.steps[0].call._traces._known.values():
        assert max(len(each.step.reads) for each in traced.program.steps) < 8


def test_a_result_that_is_a_size_and_happens_to_be_zero():
    g = Graph()
    model = jd.load(g.model(g.Sub(g.Size(g.input(normal(1), ["length"])), 2)))
    assert [model(normal(length)) for length in (5, 2, 9, 2)] == [3, 0, 7, 0]


def test_a_length_that_depends_on_data(work):
    """As a voice's does on the durations that it predicts."""
    g = Graph()
    total = g.Cast(g.ReduceSum(g.input(np.float32([1]), ["phonemes"]), keepdims=0), to=7)
    model = jd.load(g.model(g.Mul(g.Range(0, total, 1), 3)), strict=True)

    def check(*durations):
        assert_alike(model(np.float32(durations)), 3 * np.arange(int(sum(durations))))

    for durations in ((30, 40), (50, 25, 7), (0, 0), (1,)):
        check(*durations)
    warm = work()
    check(20, 20, 20, 31)
    assert work() == warm


def test_selections_of_any_count():
    g = Graph()
    x = g.input(whole(4, 5))
    outputs = g.NonZero(x), g.Compress(x, g.Greater(g.ReduceSum(x, [1], keepdims=0), np.float32(0)), axis=0)
    model = g.check(*outputs)
    for values in (np.zeros((4, 5), np.float32), np.ones((4, 5), np.float32), whole(4, 5, seed=1)):
        assert_alike(model(values), (np.array(values.nonzero()), values[values.sum(1) > 0]))


def test_an_index_out_of_range():
    with pytest.raises(IndexError, match="out of bounds"):
        jd.load(encoder())(np.int64([[3, 50]]))


def test_an_encoder_is_a_few_steps():
    model = jd.load(encoder())
    names = [name.split("_")[0] for name in kernels(model, {"tokens": np.zeros((2, 20), np.int64)})]
    assert [name for name in names if name != "loop"] == ["matmul", "attention", "layer"]


@pytest.mark.parametrize("layer", ["MatMul", "Gemm", "Conv", "MatMulInteger"])
def test_weights_are_held_once_and_the_files_copy_is_released(layer, tmp_path, monkeypatch):
    g, is_integer, size = Graph(), layer == "MatMulInteger", 0
    pixels = (1, 1) if layer == "Conv" else ()
    x = g.input(np.ones((4, 1024, *pixels), np.uint8 if is_integer else np.float32), ["rows", 1024, *pixels])
    outputs = []
    for seed in range(2):
        size += (
            w := whole(1024, 1024, *pixels, dtype=np.int8 if is_integer else np.float32, seed=seed)
        ).nbytes
        outputs.append(g.node(layer, x, w, **{"transB": 1} if layer == "Gemm" else {}))
    (path := tmp_path / "model.onnx").write_bytes(g.model(*outputs).SerializeToString())
    # Packed copies may be mapped from the OS, where tracemalloc would miss them.
    monkeypatch.setattr(run, "aligned_zeros", _traced_zeros)

    def used():
        model = jd.load(path, threads=1)
        for rows in (4, 1, 3):
            model(g.feed[x][:rows])
        return model

    used()  # so that imports and kernels do not count
    tracemalloc.start()
    model, _ = used(), gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    del model
    gc.collect()
    left, _ = tracemalloc.get_traced_memory()[0], tracemalloc.stop()
    assert size <= held < 1.25 * size
    assert left < 0.1 * size


def _traced_zeros(size, *_, **__):
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size]
