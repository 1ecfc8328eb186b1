"""One record for each microarchitecture: all that the cost model knows of a CPU, beside its cache sizes.

`python -m bench.core` measures a record on any machine.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_SOURCES = {"M": "measured", "V": "vendor's manual", "E": "estimated"}


class Core(NamedTuple):
    name: str
    multiply_bytes: int  # that its two ports multiply and add in a cycle, given the widest vectors
    load_bytes: int  # a cycle, from L1
    store_bytes: int
    latency: int  # of an FMA, in cycles
    l1_ways: int
    l2_bytes: float  # a cycle, for a loop that only reads
    l3_bytes: float
    memory_bytes: float
    streams: int  # side by side, that its prefetcher serves best
    bf16_cost: float  # how many FMAs take as long as one vdpbf16ps, which does the work of two
    int32_cost: float  # likewise for vpmulld
    sharing_cost: float  # of reading weights that other cores hold too, and which so keep dropping out of L2
    sources: str  # of each figure above, as a key of `_SOURCES`

    @property
    def has_slow_l3(self) -> bool:
        """Whether a tile of a few rows would wait for weights that come from there, as on a Xeon."""
        return self.l3_bytes < self.multiply_bytes / 8

    def figures(self) -> Iterator[tuple[str, float, str]]:
        """Each with its name and its source."""
        for name, source in zip(self._fields[1:-1], self.sources, strict=True):
            yield name, getattr(self, name), _SOURCES[source]


# fmt: off
#                                     mul  load  st lat way  L2  L3 mem str  bf i32 share
SKYLAKE = Core("Haswell to Skylake",   64,  64, 32,  4,  8, 29, 18,  5,  8,  1,  2,   1, "VVVVVVVEEEVE")
SKYLAKE_SP = Core("Skylake-SP",       128, 128, 64,  4,  8, 52,  7,  4,  8,  4,  2, 1.1, "VVVVVVEEEEVE")
ICE_LAKE = Core("Ice Lake",           128, 128, 64,  4, 12, 48,  7,  4,  8,  1,  2, 1.1, "VVVVVVEEEEVM")
SAPPHIRE = Core("Sapphire Rapids",    128, 128, 64,  4, 12, 48,  8,  4,  8,  4,  2, 1.1, "VVVVVVEEEEVE")
HYBRID = Core("Intel hybrid",          64,  96, 64,  4,  8, 32, 14,  6,  8,  1,  2,   1, "VVVVVEEEEEVE")
ZEN_2 = Core("Zen 2",                  64,  64, 32,  5,  8, 32, 20,  6,  2,  1,  2,   1, "VVVVVVEEEEEE")
ZEN_3 = Core("Zen 3",                  64,  64, 32,  4,  8, 31, 24,  6,  8,  1,  1,   1, "MMMMMMMMMEME")
ZEN_4 = Core("Zen 4",                  64,  64, 32,  4,  8, 27, 23,  7,  2,  1,  1,   1, "MMMMMMMMMMME")
ZEN_5 = Core("Zen 5",                 128, 128, 64,  4, 12, 64, 27, 12,  8,  1,  1,   1, "VVVVVVEEEEVE")
# fmt: on

_SMALL_L1 = 32 << 10
_ONE_PORT_XEON = re.compile(r"Bronze|Silver|Gold 5[12](?!22)")  # before Ice Lake
_ZEN_3_FAMILY = 0x19
_MOBILE_ZEN_5 = re.compile(r"Ryzen AI (?!MAX)", re.IGNORECASE)


def identify(vendor: str, family: int, name: str, features: Collection[str], l1: int) -> Core:
    """By features rather than model numbers, so that a CPU newer than this table gets its forebear's."""
    is_wide = "avx512f" in features
    if vendor == "AuthenticAMD" and family <= _ZEN_3_FAMILY:
        return ZEN_2 if family < _ZEN_3_FAMILY else ZEN_4 if is_wide else ZEN_3
    if vendor == "AuthenticAMD":
        return _with_one_port(ZEN_5) if _MOBILE_ZEN_5.search(name) else ZEN_5
    if vendor != "GenuineIntel":
        return unknown(l1)
    if "avx512_fp16" in features:
        return SAPPHIRE
    if not is_wide:
        return HYBRID if "avx_vnni" in features else SKYLAKE
    if l1 > _SMALL_L1:
        return _with_one_port(ICE_LAKE) if "Core(TM)" in name else ICE_LAKE
    return _with_one_port(SKYLAKE_SP) if _ONE_PORT_XEON.search(name) else SKYLAKE_SP


def unknown(l1: int) -> Core:
    """Two ports of the widest vectors that it has, and caches no faster than most."""
    ways = 12 if l1 % 3 == 0 else 8
    return Core("unknown", 128, 128, 64, 4, ways, 48, 12, 6, 8, 1, 2, 1, "E" * len(ZEN_4.sources))


def _with_one_port(core: Core) -> Core:
    """CPUID has no bit for this, and timing the ports would let the choice of kernels vary between runs."""
    return core._replace(name=f"{core.name}, one 512-bit FMA a cycle", multiply_bytes=64)
