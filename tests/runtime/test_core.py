"""Which record a CPU gets, and that the planners follow it."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.isa.levels import AVX2, AVX512, LEVELS
from jitdnn.kernels import core
from jitdnn.kernels.target import Target
from jitdnn.ops import precision
from jitdnn.ops.machine import Machine, machine
from jitdnn.runtime.cpuid import Processor

INTEL, AMD = "GenuineIntel", "AuthenticAMD"
CORES = [each for each in vars(core).values() if isinstance(each, core.Core)]


@pytest.mark.parametrize(
    ("vendor", "family", "name", "features", "l1", "expected", "ports"),
    [
        (INTEL, 6, "Intel(R) Core(TM) i7-4770 CPU", "", 32, core.SKYLAKE, 1),
        (INTEL, 6, "Intel(R) Xeon(R) Platinum 8175M", "avx512f", 32, core.SKYLAKE_SP, 2),
        (INTEL, 6, "Intel(R) Xeon(R) Silver 4114", "avx512f", 32, core.SKYLAKE_SP, 1),
        (INTEL, 6, "Intel(R) Xeon(R) Gold 5118", "avx512f", 32, core.SKYLAKE_SP, 1),
        (INTEL, 6, "Intel(R) Xeon(R) Gold 5122", "avx512f", 32, core.SKYLAKE_SP, 2),
        (INTEL, 6, "Intel(R) Core(TM) i9-10980XE CPU", "avx512f", 32, core.SKYLAKE_SP, 2),
        (INTEL, 6, "Intel(R) Xeon(R) Silver 4314", "avx512f", 48, core.ICE_LAKE, 2),
        (INTEL, 6, "Intel(R) Xeon(R) Processor @ 2.60GHz", "avx512f", 48, core.ICE_LAKE, 2),
        (INTEL, 6, "11th Gen Intel(R) Core(TM) i7-1165G7", "avx512f", 48, core.ICE_LAKE, 1),
        (INTEL, 6, "11th Gen Intel(R) Core(TM) i7-11700 @", "avx512f", 48, core.ICE_LAKE, 1),
        (INTEL, 19, "Intel(R) Xeon(R) Processor", "avx512f avx512_fp16 avx_vnni", 48, core.SAPPHIRE, 2),
        (INTEL, 6, "13th Gen Intel(R) Core(TM) i5-13500", "avx_vnni", 48, core.HYBRID, 1),
        (AMD, 0x17, "AMD EPYC 7R32", "", 32, core.ZEN_2, 1),
        (AMD, 0x19, "AMD Ryzen 9 5950X", "", 32, core.ZEN_3, 1),
        (AMD, 0x19, "AMD EPYC", "avx512f", 32, core.ZEN_4, 1),
        (AMD, 0x1A, "AMD EPYC", "avx512f", 48, core.ZEN_5, 2),
        (AMD, 0x1A, "AMD Ryzen AI 9 HX 370", "avx512f", 48, core.ZEN_5, 1),
        ("CentaurHauls", 7, "ZHAOXIN", "", 32, core.unknown(32 << 10), 2),
    ],
)
def test_a_cpu_gets_its_record(vendor, family, name, features, l1, expected, ports):
    found = core.identify(vendor, family, name, features.split(), l1 << 10)
    assert found.name.startswith(expected.name) and found.multiply_bytes == 64 * ports


@pytest.mark.parametrize("record", [*CORES, core.unknown(48 << 10)], ids=lambda each: each.name)
def test_every_figure_has_a_source_and_every_record_plans_right_results(
    record, monkeypatch, fresh_plans, rng
):
    assert len(list(record.figures())) == len(record) - 2
    monkeypatch.setattr(machine(), "core", record)
    x, w = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(1, 20, 9, 9), (40, 20, 3, 3)])
    np.testing.assert_allclose(jd.conv(x, w), jd.conv(x, w, isa="reference"), atol=1e-3)


def test_the_slowest_resource_decides():
    def target(level, record):
        return Target(level, 32 << 10, 1 << 20, 0, 32 << 20, record)

    two_ports, one_port = target(AVX512, core.ZEN_5), target(AVX512, core.ZEN_4)
    assert two_ports.cycles(24, loads=10) == 12 and one_port.cycles(24, loads=10) == 24
    assert target(AVX2, core.ZEN_4).cycles(24, loads=30) == 15
    in_l3, beyond = (two_ports.cycles(far_bytes=size) / size for size in (1 << 20, 1 << 30))
    assert 1 / core.ZEN_5.l3_bytes < in_l3 < beyond < 1 / core.ZEN_5.memory_bytes


@pytest.mark.parametrize(
    ("vendor", "isa", "expected"),
    [
        (INTEL, "avx512_fp16", "vfmadd231ps"),
        (INTEL, "avx512_bf16", "vdpbf16ps"),
        (AMD, "avx512_fp16", "vdpbf16ps"),
    ],
)
def test_a_slow_bfloat16_dot_is_passed_over_unless_its_level_is_named(
    vendor, isa, expected, monkeypatch, fresh_plans
):
    features = next(level.features for level in LEVELS if level.name == "avx512_fp16")
    pretended = Machine(Processor("", features, vendor=vendor, family=0x1A))
    monkeypatch.setattr(precision, "machine", lambda: pretended)
    a = np.zeros((64, 64), jd.bfloat16)
    plan = jd.plan(jd.matmul, a, a, isa=isa)
    assert expected in plan.asm()
    assert ("slower than the float32 FMA" in plan.explain()) == (expected != "vdpbf16ps")
