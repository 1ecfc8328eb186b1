"""Counts that show the FP16 and AMX loops to be bound by their multipliers.

The core is Sapphire Rapids. In a cycle it issues six instructions, two 512-bit operations and two
512-bit loads. A tile product holds its unit for 16 cycles, and a tile load from L1 takes 8.
"""

import re
from collections import Counter

import pytest

import jitdnn as jd
from jitdnn.kernels.target import Target
from jitdnn.ops.machine import Machine
from jitdnn.runtime.memory import SCRATCH_BYTES
from tests.precision.pairings import placeholders

ISSUE_WIDTH, VECTOR_PORTS, LOAD_PORTS = 6, 2, 2
TILE_PRODUCT_CYCLES, TILE_LOAD_CYCLES = 16, 8

_LOOP = re.compile(r"^(\.Lloop\d+):\n(?=(.*?jnz \1)$)", re.MULTILINE | re.DOTALL)

large = pytest.mark.parametrize("shape", [(128, 768, 3072), (1024, 1024, 1024)], ids=str)


@pytest.fixture(autouse=True)
def sapphire_rapids_caches(monkeypatch):
    monkeypatch.setattr(Machine, "target", lambda _, level: Target(level, 48 << 10, 2 << 20, SCRATCH_BYTES))
    jd.cache_clear()
    yield
    jd.cache_clear()


def listing(pairing, shape, **options):
    a, b = placeholders(pairing, *shape)
    return jd.plan(jd.Matmul(b=b, **options), a).asm()


def instructions(text):
    lines = (line.strip().removeprefix("{disp32} ") for line in text.splitlines())
    return [line for line in lines if not line.startswith((".", "#"))]


def loops_around(mnemonic, text):
    """The bodies of the loops that hold the first such instruction, innermost first."""
    first = text.index(f" {mnemonic} ")
    return [match[2] for match in _LOOP.finditer(text) if match.start(2) <= first < match.end(2)][::-1]


def usage(text):
    """How many instructions there are, and how many need a vector port or a load port."""
    found = Counter()
    for line in instructions(text):
        mnemonic, _, operands = line.partition(" ")
        loads = "[" in operands.partition(",")[2] or mnemonic.startswith("prefetch")
        only_moves = mnemonic.startswith(("vmov", "vbroadcast", "vpbroadcast")) and "[" in operands
        is_zeroing = mnemonic == "vxorps" and len(set(operands.split(", "))) == 1
        computes = mnemonic.startswith(("v", "k")) and not (only_moves or is_zeroing)
        found.update({"all": 1, "vector": computes, "load": loads, mnemonic: 1})
    return found


@large
def test_the_fp16_loop_is_bound_by_its_fmas(shape):
    text = listing("f16:f16", shape, isa="avx512_fp16", accumulation="relaxed")
    steps, run = loops_around("vfmadd231ph", text)[:2]
    inner = usage(steps)
    cycles = inner["vfmadd231ph"] / VECTOR_PORTS
    assert inner["vector"] == inner["vfmadd231ph"]
    assert inner["load"] / LOAD_PORTS < cycles / 2
    assert inner["all"] / ISSUE_WIDTH < cycles * 0.6

    # Widening a run's sums takes the same ports: four operations for every 32 FMAs.
    passes = int(re.search(r"mov \w+, (\d+)", run)[1])
    widening = usage(run)["vector"] - inner["vector"]
    assert 0 < widening <= passes * inner["vfmadd231ph"] / 8


@large
@pytest.mark.parametrize(("pairing", "mnemonic"), [("bf16:bf16", "tdpbf16ps"), ("u8:s8", "tdpbusd")])
def test_the_amx_loop_is_bound_by_its_tile_products(shape, pairing, mnemonic):
    """The counts include the rows of the tile before that each step finishes."""
    inner = usage(loops_around(mnemonic, listing(pairing, shape, isa="amx"))[0])
    cycles = inner[mnemonic] * TILE_PRODUCT_CYCLES
    assert inner["tileloadd"] + inner["tileloaddt1"] == inner[mnemonic]
    assert inner[mnemonic] * TILE_LOAD_CYCLES + (inner["load"] - inner[mnemonic]) / LOAD_PORTS < cycles
    assert max(inner["vector"] / VECTOR_PORTS, inner["all"] / ISSUE_WIDTH) < cycles / 2
    assert not inner["tilestored"]
