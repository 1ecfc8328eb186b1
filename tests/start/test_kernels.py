"""Kernels in the disk cache, their keys, and the digest."""

import dataclasses
import io
import shutil

import numpy as np
import pytest
import scipy.sparse

import jitdnn as jd
from jitdnn.isa.assembler import Assembler
from jitdnn.isa.types import F32, S32
from jitdnn.kernels.expr.node import read
from jitdnn.ops.disk import key_of
from jitdnn.ops.machine import machine
from jitdnn.ops.plan import kernel
from jitdnn.runtime.digest import Digester
from tests.start.conftest import restart
from tests.start.models import assert_runs, is_cached, text_model
from tests.tools import CHECKOUT, run_python


def every_kind_of_kernel():
    rng = np.random.default_rng(0)
    a, image, w = (
        rng.standard_normal(shape, np.float32) for shape in ((32, 32), (1, 16, 12, 12), (16, 16, 3, 3))
    )
    sparse = scipy.sparse.csr_array(a * (a > 1))
    return [
        jd.matmul(a, a, post_ops=["gelu"], ftz=True),
        jd.Matmul(b=a.astype(np.int8))(a.astype(np.int8)),
        jd.matmul(a, jd.quantize(a)),
        jd.matmul(sparse, a),
        jd.Matmul(a=sparse)(a),
        *[jd.Conv(w, algorithm=name)(image) for name in ("direct", "winograd")],
        jd.conv(image, w[:, :1], groups=16),
        jd.conv_transpose(image, w, stride=2),
        jd.conv_weight_grad(image, image, w.shape, padding=1),
        jd.attention(image, image, image, causal=True),
        jd.max_pool(image, 7),
        jd.resize(image, (5, 20), mode="linear"),
        jd.reorder(image, "nChw8c").data,
        jd.softmax(a),
        jd.jit(lambda x: np.cumsum(np.sin(x) @ a, 0))(a),
    ]


def test_a_later_process_generates_no_kernel(cache, monkeypatch):
    first = every_kind_of_kernel()
    restart()
    made, finish = [], Assembler.finish
    monkeypatch.setattr(Assembler, "finish", lambda asm: made.append(asm.name) or finish(asm))
    for pair in zip(every_kind_of_kernel(), first, strict=True):
        np.testing.assert_array_equal(*pair)
    assert made == [] and jd.cache_info().misses > len(first)
    assert "vfmadd" in jd.plan(jd.matmul, first[0], first[0]).asm()


def test_keys_differ_where_python_sees_no_difference():
    @dataclasses.dataclass(frozen=True)
    class Holder:
        value: object

    x, y = read(0, F32), read(1, F32)
    values = [0, 0.0, -0.0, False, None, "0", b"0", (0,), ((0,),), Holder(0), Holder((0,)), F32, "f32", S32]
    values += [x - y, y - x, x - x, x + 1, x + 2, ("a,b",), ("a", "b"), frozenset("ab"), range(2)]
    assert len(set(map(key_of, values))) == len(values)


def test_a_kernel_that_has_no_key_is_just_generated(cache):
    class Strange:
        def generate(self):
            return Assembler(machine().best, "strange").finish()

    assert kernel(Strange()).name == "strange"
    assert [each.name for each in cache.iterdir()] == ["secret.jitdnn"]


@pytest.mark.parametrize("other", ["name", "features", "caches", "ceiling"])
def test_a_folder_from_another_cpu_is_no_use(cache, tmp_path, monkeypatch, other):
    here, content = machine(), text_model().SerializeToString()
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("JITDNN_CACHE_DIR", str(tmp_path / "theirs"))
        changes = {"name": {"name": "Other"}, "features": {"features": here.processor.features | {"other"}}}
        elsewhere.setattr(here, "processor", dataclasses.replace(here.processor, **changes.get(other, {})))
        if other == "caches":
            target = here.target
            elsewhere.setattr(here, "target", lambda level: target(level)._replace(l2=300 << 10))
        elif other == "ceiling":
            elsewhere.setattr(
                here, "best", here.levels[0] if len(here.levels) > 1 else pytest.skip("one level")
            )
        assert_runs(content)
        assert is_cached(assert_runs(content))
    shutil.copytree(tmp_path / "theirs", cache, copy_function=shutil.copyfile)
    restart()
    before = len(list(cache.iterdir()))
    assert not is_cached(assert_runs(content))
    assert len(list(cache.iterdir())) >= 2 * before - 2


def test_the_key_covers_the_source_and_a_change_while_running_stops_all_writes(cache, tmp_path):
    shutil.copytree(
        CHECKOUT / "jitdnn",
        tmp_path / "jitdnn",
        ignore=shutil.ignore_patterns("__pycache__"),
        copy_function=shutil.copyfile,
    )
    program = f"""
        import os, pathlib, sys, time
        sys.path.insert(0, {str(tmp_path)!r})
        import numpy as np, jitdnn as jd
        from jitdnn.ops import disk

        def entries():
            disk._opened.cache_clear()
            jd.cache_clear()
            assert jd.neg(np.float32(1)) == -1
            return len(os.listdir({str(cache)!r}))

        assert entries() == entries() == 2
        source = pathlib.Path(jd.__file__).with_name("kernels") / "tile.py"
        before = source.stat()
        source.write_bytes(source.read_bytes().replace(b"The ", b"the ", 1))
        assert jd.softmax(np.float32([0])) == 1 and len(os.listdir({str(cache)!r})) == 2
        assert entries() == 2 and disk.store() is None
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
        jd._late.IMPORTED = time.time() + 1
        assert entries() == 3
    """
    run_python(program, JITDNN_CACHE_DIR=str(cache))


def test_the_digest_sees_every_change(cache, rng):
    digester, content = Digester(b"secret"), rng.bytes(600_000)
    digests = [digester.of(content), Digester(b"another").of(content), digester.of(content + b"\0")]
    assert digester.of_file(io.BytesIO(content + b"more"), len(content)) == digests[0]
    assert digester.of_file(io.BytesIO(content), len(content) + 10**6) == digests[0]
    changed = np.frombuffer(content, np.uint8).copy()
    for at in [*range(200), *range(16300, 16500), *rng.choice(range(20_000, 599_000), 200, False), 599_999]:
        changed[at] ^= 0x80
        digests.append(digester.of(changed.data))
        changed[at] ^= 0x80
    # What a sum would miss: signs that change in pairs, and words or blocks that change places
    words = changed.view(np.float32)
    digests += [digester.of(each.tobytes()) for each in (-words, words.reshape(-1, 2)[:, ::-1])]
    digests += [
        digester.of(content[step : 2 * step] + content[:step] + content[2 * step :]) for step in (32, 16384)
    ]
    assert len(set(digests)) == len(digests)
