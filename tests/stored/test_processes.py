"""Primitives in other processes: multiprocessing's, joblib's and Dask's."""

import pytest

from tests.tools import linux_only, run_python

PRELUDE = """
import numpy as np, jitdnn as jd
from tests.stored.samples import results, samples

x = np.arange(400 * 256, dtype=np.float32).reshape(400, 256) % 5
dense = jd.Matmul(b=x[:256], bias=-1000, post_ops=["relu"])
expected = dense(x)  # which starts the workers
assert (expected == np.maximum(x @ x[:256] - 1000, 0)).all()
"""


@pytest.mark.parametrize("method", [pytest.param("fork", marks=linux_only), "spawn"])
def test_multiprocessing(method):
    snippet = f"""
        import multiprocessing

        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            assert (np.concatenate(pool.map(dense, np.split(x, 4))) == expected).all()
            assert pool.apply(results, [samples()]) == results(samples())
    """
    run_python(PRELUDE, snippet)


def test_joblib_and_its_memory_mapped_files(tmp_path):
    snippet = f"""
        import joblib

        parallel = joblib.Parallel(2, max_nbytes=1000)
        assert (np.concatenate(parallel(map(joblib.delayed(dense), np.split(x, 4)))) == expected).all()
        assert parallel([joblib.delayed(jd.get_num_threads)()]) == [max(joblib.cpu_count() // 2, 1)]
        (path,) = joblib.dump(samples(), {str(tmp_path / "things")!r})
        assert results(joblib.load(path, mmap_mode="r")) == results(samples())
    """
    run_python(PRELUDE, snippet)


def test_a_dask_array_on_a_cluster_gets_one_thread_for_each_task(tmp_path):
    snippet = """
        import os
        import dask.array
        from dask.base import tokenize
        from distributed import Client, LocalCluster

        assert tokenize(dense) == tokenize(dense) != tokenize(jd.Matmul(b=x[1:257]))
        cluster = LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
        with cluster, Client(cluster) as client:
            rows = dask.array.from_array(x, chunks=(100, -1))
            assert (rows.map_blocks(dense, dtype=np.float32).compute() == expected).all()
            assert client.submit(results, samples()).result() == results(samples())
            seen = client.run(lambda: (os.getpid(), jd.plan(dense, x).threads))
            pids, threads = map(set, zip(*seen.values()))
            assert len(pids - {os.getpid()}) == 2 and threads == {1}
    """
    run_python(PRELUDE, snippet, DASK_TEMPORARY_DIRECTORY=str(tmp_path))


def test_models_and_jitted_functions_under_spawn(tmp_path):
    """A function goes by its name, or as what it wraps; a model by its path, or as its bytes."""
    snippet = f"""
        import multiprocessing, pathlib, onnx
        from tests.jit.test_passes import classify
        from tests.start.models import text_model
        from tests.stored.samples import smoothed

        onnx.save(text_model(), path := pathlib.Path({str(tmp_path)!r}, "model.onnx"))
        rows, ids = [x[:count, :64] for count in (1, 9, 40)], list(map(np.arange, (1, 9, 40)))
        jobs = [(smoothed, rows), (jd.jit(classify, threads=1), rows)]
        jobs += [(jd.load(path), ids), (jd.load(text_model()), ids)]
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            for function, inputs in jobs:
                for ours, theirs in zip(list(map(function, inputs)), pool.map(function, inputs), strict=True):
                    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    """
    run_python(PRELUDE, snippet)
