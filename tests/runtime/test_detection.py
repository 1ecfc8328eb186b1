"""Which levels run: on this CPU, on imagined virtual machines, and on older CPUs under QEMU."""

import shutil
from pathlib import Path

import pytest

import jitdnn as jd
from jitdnn.isa.levels import AMX
from jitdnn.ops.machine import Machine, _ceiling
from jitdnn.runtime import cpuid
from jitdnn.runtime.host import system
from tests.tools import linux_only, require, run_python

EVERYTHING = 0xFFFF_FFFF
AVX, OSXSAVE, FMA, HYBRID = 1 << 28, 1 << 27, 1 << 12, 1 << 15


def virtual_machine(
    hidden=0, xcr0=0x600E7, last_leaf=13, last_subleaf=1, tiles=True, leaves=None, hybrid=False
):
    """A CPU with every feature but the `hidden` bits of leaf 1, and no word of its caches."""
    answers = {
        (0, 0): (last_leaf, 0, 0, 0),
        (1, 0): (0, 0, EVERYTHING & ~hidden, 0),
        (7, 0): (last_subleaf, EVERYTHING, EVERYTHING, EVERYTHING if hybrid else EVERYTHING & ~HYBRID),
        (7, 1): (EVERYTHING, 0, 0, 0),
    } | (leaves or {})

    def xgetbv():
        assert not hidden & OSXSAVE, "xgetbv would be an illegal instruction"
        return xcr0

    return Machine(cpuid.describe(lambda *leaf: answers.get(leaf, (0, 0, 0, 0)), xgetbv, lambda: tiles))


@pytest.mark.parametrize(
    ("faults", "level", "reason"),
    [
        ({}, "amx", ""),
        ({"hidden": AVX}, "reference", "lacks avx"),
        ({"hidden": FMA}, "reference", "lacks fma"),
        ({"hidden": OSXSAVE}, "reference", "does not save"),
        ({"xcr0": 0x3}, "reference", "does not save"),
        ({"xcr0": 0x7}, "avx2_vnni", "does not save"),
        ({"xcr0": 0xE7}, "avx512_fp16", "does not save the tile registers"),
        ({"tiles": False}, "avx512_fp16", "refused permission"),
        ({"last_leaf": 4}, "reference", "avx2"),
        ({"last_subleaf": 0}, "avx512_vnni", "avx512_bf16"),
    ],
)
def test_a_virtual_machine_gets_a_lower_level_and_the_reason(faults, level, reason):
    machine = virtual_machine(**faults)
    assert machine.best.name == level
    assert reason in machine.obstacles.get(AMX, "")


@pytest.fixture
def first_core(tmp_path, monkeypatch):
    """Where Linux lists the first core's caches. It starts empty."""
    monkeypatch.setattr(system, "_FIRST_CORES_CACHES", tmp_path)
    return tmp_path


@linux_only
def test_cache_sizes_do_not_depend_on_the_core_that_asks(first_core):
    def seen(hybrid):
        cores = [{(4, 0): (0x21, ways - 1 << 22 | 63, 63, 0)} for ways in (8, 12)]
        return {virtual_machine(leaves=core, hybrid=hybrid).processor.caches for core in cores}

    assert seen(hybrid=True) == {cpuid.Caches()}
    for index, cache in enumerate(["Data 1 48K", "Instruction 1 32K", "Unified 2 1280K", "Unified 4 65536K"]):
        (first_core / f"index{index}").mkdir()
        for name, text in zip(("type", "level", "size"), cache.split(), strict=True):
            (first_core / f"index{index}" / name).write_text(f"{text}\n")
    assert seen(hybrid=True) == seen(hybrid=False) == {cpuid.Caches(48 << 10, 1280 << 10)}
    (first_core / "index2/size").write_text("")
    assert seen(hybrid=True) == {cpuid.Caches()}


@linux_only
def test_without_sysfs_cache_sizes_are_read_from_intels_leaf_or_amds_and_have_defaults(first_core):
    data, instructions = (0x21, 11 << 22 | 63, 63, 0), (0x22, 7 << 22 | 63, 63, 0)
    for leaf in (4, 0x8000_001D):
        leaves = {(0x8000_0000, 0): (0x8000_0020, 0, 0, 0), (leaf, 0): data, (leaf, 1): instructions}
        assert virtual_machine(leaves=leaves).processor.caches == cpuid.Caches(l1=48 << 10)
    assert virtual_machine(leaves={(4, 0): (0x21, 0, 0, 0)}).processor.caches == cpuid.Caches()


@linux_only
def test_features_agree_with_the_kernels():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    common = {"avx", "avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni"}
    assert jd.cpu().features & common == flags & common


@pytest.mark.skipif("amx" not in jd.cpu().isas, reason="needs AMX")
@linux_only
def test_linux_refuses_amx_to_a_process_with_a_small_signal_stack():
    run_python("""
        import ctypes, struct
        import numpy as np, jitdnn as jd

        stack = ctypes.create_string_buffer(8192)
        assert ctypes.CDLL(None).sigaltstack(struct.pack("PiN", ctypes.addressof(stack), 0, 8192), None) == 0
        assert jd.cpu().isa == "avx512_fp16" and "refused" in jd.cpu().unavailable["amx"]
        assert (jd.matmul(np.ones((64, 64), "f4"), np.ones((64, 64), "f4")) == 64).all()
    """)


def runs_on(level, reason, *, before="", under=(), **variables):
    """Products run on `level` in a new process, and AVX-512 is refused for `reason`."""
    warns = level == "reference" and not variables
    run_python(
        f"""
        import warnings
        import numpy as np
        {before}
        import jitdnn as jd

        a = np.arange(130 * 130, dtype="f4").reshape(130, 130) % 5
        expected = np.maximum(a.astype(int) @ a.astype(int) - 520, 0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            options = dict(bias=-520, post_ops=["relu"], threads=2)
            dense = jd.Matmul(b=a, **options)
            for _ in range(2):
                assert (jd.matmul(a, a.astype(float), **options) == expected).all()
                assert (dense(a) == expected).all()
        assert [(w.category, w.filename) for w in caught] == [(RuntimeWarning, "<string>")] * {warns}, caught
        assert all({reason!r} in str(w.message) for w in caught), caught[0].message
        assert jd.cpu().isa == jd.plan(dense, a).isa == {level!r}
        assert "zmm" in jd.plan(jd.Matmul(b=a, isa="avx512"), a).asm()
        try:
            jd.matmul(a, a, isa="avx512")
        except jd.UnsupportedIsaError as error:
            assert {reason!r} in str(error), error
        else:
            raise AssertionError("AVX-512 ran")
        """,
        under=under,
        **variables,
    )


@pytest.mark.parametrize(("model", "level"), [("Haswell", "avx2"), ("Nehalem", "reference")])
def test_real_dispatch_on_an_older_cpu(model, level):
    require(shutil.which("qemu-x86_64"), "qemu-user")
    runs_on(level, "the CPU lacks", under=["qemu-x86_64", "-cpu", model])


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ("from tests.runtime.sandbox import refuse_protection; refuse_protection()", "executable memory"),
        ("from unittest import mock; mock.patch('mmap.mmap', side_effect=OSError(13, '')).start()", "memory"),
        ("import platform; platform.machine = lambda: 'aarch64'", "aarch64"),
    ],
    ids=["mprotect fails", "mmap fails", "another architecture"],
)
@linux_only
def test_the_reference_runs_where_generated_code_cannot(before, reason):
    runs_on("reference", reason, before=before)


@pytest.mark.parametrize(("ceiling", "level"), [("AVX2", "avx2"), ("reference", "reference")])
def test_the_environment_caps_the_level(ceiling, level):
    runs_on(level, "JITDNN_MAX_ISA" if "avx512f" in jd.cpu().features else "lacks", JITDNN_MAX_ISA=ceiling)


@pytest.mark.parametrize(
    ("ceiling", "reason"),
    [
        ("", f"{system.NAME} refused permission to use AMX"),
        ("avx512_core_amx", f"{system.NAME} refused permission to use AMX"),
        ("avx512_fp16", "JITDNN_MAX_ISA is avx512_fp16"),
        ("reference", "JITDNN_MAX_ISA is reference"),
    ],
)
def test_amx_is_not_requested_above_the_cap(ceiling, reason):
    run_python(
        f"""
        import jitdnn as jd
        from jitdnn.runtime import cpuid

        describe, requests = cpuid.describe, []
        cpuid.system.request_tiles = lambda: requests.append(1)
        cpuid.describe = lambda _, __, request: describe(lambda *leaf: [2**32 - 1] * 4, lambda: -1, request)
        assert jd.cpu().unavailable["amx"] == {reason!r}
        assert len(requests) == {"refused" in reason}
        """,
        JITDNN_MAX_ISA=ceiling,
    )


def test_a_misspelt_cap_is_an_error(monkeypatch):
    monkeypatch.setenv("JITDNN_MAX_ISA", "avx3")
    with pytest.raises(ValueError, match=r"JITDNN_MAX_ISA.*avx3"):
        _ceiling()
