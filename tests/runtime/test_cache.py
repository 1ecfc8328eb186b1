"""The kernel cache, and the pages that code lives in."""

from pathlib import Path

import pytest

import jitdnn as jd
from jitdnn.ops import plan
from jitdnn.runtime.cache import Cache
from tests.matmul.products import ones
from tests.tools import linux_only, run_python


def executable_bytes():
    """In mappings that have no file."""
    mappings = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
    spans = (fields[0].split("-") for fields in mappings if "x" in fields[1] and len(fields) == 5)
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def test_a_kernel_is_generated_once():
    jd.cache_clear()
    assert jd.cache_info()[:2] == (0, 0)
    for _ in range(4):
        jd.matmul(ones(3, 3), ones(3, 3))
    info = jd.cache_info()
    assert (info.hits, info.misses, info.currsize) == (3, 1, 1)
    assert info.maxsize <= 4096


def test_the_least_recently_used_value_goes_first():
    cache, made = Cache(2), []
    for key in "abacab":
        cache.get(key, lambda key=key: made.append(key) or key)
    assert (made, len(cache)) == (list("abcb"), 2)


def test_a_value_that_failed_is_made_again_and_the_first_one_made_is_kept():
    cache = Cache(2)
    with pytest.raises(ZeroDivisionError):
        cache.get("key", lambda: 1 / 0)
    assert cache.get("key", lambda: cache.get("key", lambda: "first") and "second") == "first"
    assert (cache.get("key", list), cache.hits, cache.misses) == ("first", 1, 3)


@linux_only
def test_evicted_code_is_unmapped_but_not_while_it_can_be_called(monkeypatch):
    monkeypatch.setattr(plan.kernels, "capacity", 3)
    monkeypatch.setattr(plan.plans, "capacity", 3)
    kept = jd.Matmul(b=ones(100))
    kept(ones(100))

    def generate(depths):
        for k in depths:
            assert jd.Matmul()(ones(k), ones(k)) == k
        return executable_bytes()

    before = generate(range(1, 6))
    assert generate(range(6, 60)) - before < 10 * 4096
    assert jd.cache_info().currsize == 3
    assert kept(ones(100)) == 100


@linux_only
def test_no_page_is_ever_writable_and_executable():
    run_python("""
        import numpy as np, jitdnn as jd
        from tests.runtime.sandbox import refuse_protection

        refuse_protection(writable_only=True)
        ones = np.ones((256, 256), np.float32)
        assert jd.cpu().isas
        assert (jd.Matmul(b=ones, threads=2)(ones) == 256).all()
        assert " rwx" not in open("/proc/self/maps").read()
    """)
