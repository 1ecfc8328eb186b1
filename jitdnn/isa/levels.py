"""The CPU levels that code is generated for: each is a name for a set of CPUID features."""

from __future__ import annotations

from typing import NamedTuple


class Level(NamedTuple):
    name: str
    features: frozenset[str]

    @property
    def evex(self) -> bool:
        """Whether there are 32 registers of 64 bytes, masks and embedded broadcasts."""
        return "avx512f" in self.features

    @property
    def masks_bytes(self) -> bool:
        """Whether one store can write any choice of a register's bytes."""
        return "avx512bw" in self.features

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32

    @property
    def vector_registers(self) -> int:
        return 32 if self.evex else 16

    def includes(self, other: Level) -> bool:
        return other.features <= self.features

    def extended(self, name: str, *features: str) -> Level:
        return Level(name, self.features | set(features))


BASELINE = Level("x86-64", frozenset())
AVX2 = BASELINE.extended("avx2", "avx", "avx2", "fma", "f16c")
AVX2_VNNI = AVX2.extended("avx2_vnni", "avx_vnni")
AVX512 = AVX2.extended("avx512", "avx512f", "avx512bw", "avx512dq", "avx512vl")
AVX512_VNNI = AVX512.extended("avx512_vnni", "avx512_vnni")
AVX512_BF16 = AVX512_VNNI.extended("avx512_bf16", "avx512_bf16")
AVX512_FP16 = AVX512_BF16.extended("avx512_fp16", "avx512_fp16", "avx_vnni")
AMX = AVX512_FP16.extended("amx", "amx_tile", "amx_int8", "amx_bf16")
AMX_FP16 = AMX.extended(AMX.name, "amx_fp16")  # what that level means on a CPU with float16 tiles
REFERENCE = Level("reference", frozenset())  # no code at all: plain numpy

LEVELS = (AVX2, AVX2_VNNI, AVX512, AVX512_VNNI, AVX512_BF16, AVX512_FP16, AMX)  # slowest first

# oneDNN's names. Each stands for the best level here that it includes.
_ALIASES = {
    "sse41": REFERENCE,
    "avx": REFERENCE,
    "avx2_vnni_2": AVX2_VNNI,
    "avx512_core": AVX512,
    "avx512_core_vnni": AVX512_VNNI,
    "avx512_core_bf16": AVX512_BF16,
    "avx512_core_fp16": AVX512_FP16,
    "avx10_1_512": AVX512_FP16,
    "avx10_2": AVX512_FP16,
    "avx10_2_512": AVX512_FP16,
    "avx512_core_amx": AMX,
    "avx512_core_amx_fp16": AMX,
    "avx10_1_512_amx": AMX,
    "avx10_1_512_amx_fp16": AMX,
    "avx10_2_amx_2": AMX,
    "avx10_2_512_amx_2": AMX,
}
_BY_NAME = {level.name: level for level in (*LEVELS, REFERENCE)}


def level_named(name: object) -> Level:
    """The level with this name or oneDNN alias, in any letter case."""
    key = name.strip().lower() if isinstance(name, str) else ""
    level = _BY_NAME.get(key) or _ALIASES.get(key)
    if level is None:
        raise ValueError(f"unknown isa {name!r}: choose from {', '.join(_BY_NAME)}")
    return level
