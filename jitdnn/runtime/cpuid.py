"""What this CPU and its operating system can run, asked of the CPU itself by generated code."""

import platform
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..isa.assembler import Assembler
from ..isa.levels import BASELINE
from ..isa.operands import r10, rax, rbx, rcx, rdx
from .host import system
from .memory import Executable
from .native import address_of, function_at

Cpuid = Callable[[int, int], tuple[int, ...]]  # (leaf, subleaf) -> eax, ebx, ecx, edx

_EAX, _EBX, _ECX, _EDX = range(4)
_FEATURE_BITS = {  # (leaf, subleaf, register) -> the features' bits
    (1, 0, _ECX): {"fma": 12, "osxsave": 27, "avx": 28, "f16c": 29},
    (7, 0, _EBX): {"avx2": 5, "avx512f": 16, "avx512dq": 17, "avx512bw": 30, "avx512vl": 31},
    (7, 0, _ECX): {"avx512_vnni": 11},
    (7, 0, _EDX): {"amx_bf16": 22, "avx512_fp16": 23, "amx_tile": 24, "amx_int8": 25},
    (7, 1, _EAX): {"avx_vnni": 4, "avx512_bf16": 5, "amx_fp16": 21},
}
# Features by prefix, the bits of XCR0 that say their registers are saved, and those registers' name.
_SAVED_STATE = ((("avx", "fma", "f16c"), 0x6, "ymm"), (("avx512",), 0xE6, "zmm"), (("amx",), 0x60000, "tile"))
_EXTENDED = 0x8000_0000
_HYBRID = 1 << 15  # in leaf 7's edx: the cores are of several kinds


@dataclass(frozen=True)
class Caches:
    """Data cache sizes in bytes. The defaults stand in where a hypervisor reports none."""

    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 8 << 20


@dataclass(frozen=True)
class Processor:
    name: str
    features: frozenset[str] = frozenset()
    caches: Caches = Caches()
    withheld: dict[str, str] = field(default_factory=dict)  # features that it has but may not use, and why
    obstacle: str | None = None  # why no generated code runs at all
    vendor: str = ""
    family: int = 0


def detect(wants_tiles: bool) -> Processor:
    """Unless `wants_tiles`, AMX is listed without the system's permission, and must not be run."""
    if not system.can_run_code():
        here = f"{platform.machine()} {sys.platform}"
        return Processor(
            platform.machine(), obstacle=f"generated code needs x86-64 Linux or Windows, not {here}"
        )
    try:
        cpuid_code, xgetbv_code = _cpuid_function(), _xgetbv_function()
    except OSError as error:
        return Processor("x86-64", obstacle=f"the system refuses executable memory ({error.strerror})")

    def cpuid(leaf: int, subleaf: int) -> tuple[int, ...]:
        registers = np.zeros(4, np.uint32)
        function_at(cpuid_code.address, 3)(leaf, subleaf, address_of(registers))
        return tuple(registers.tolist())

    def xgetbv() -> int:
        return function_at(xgetbv_code.address, 1)(0)

    return describe(cpuid, xgetbv, lambda: not wants_tiles or system.request_tiles())


def describe(cpuid: Cpuid, xgetbv: Callable[[], int], request_tiles: Callable[[], bool]) -> Processor:
    """Reads the answers with care: a hypervisor can list a feature and not save its registers."""
    last_leaf, last_extended = cpuid(0, 0)[_EAX], cpuid(_EXTENDED, 0)[_EAX]

    def ask(leaf: int, subleaf: int = 0) -> tuple[int, ...]:
        known = leaf <= (last_extended if leaf >= _EXTENDED else last_leaf)
        if known and leaf == 7 and subleaf:
            known = subleaf <= cpuid(7, 0)[_EAX]
        return cpuid(leaf, subleaf) if known else (0, 0, 0, 0)

    listed: set[str] = set()
    for (leaf, subleaf, register), bits in _FEATURE_BITS.items():
        word = ask(leaf, subleaf)[register]
        listed.update(name for name, bit in bits.items() if word >> bit & 1)
    saved = xgetbv() if "osxsave" in listed else 0
    withheld = {
        name: f"the operating system does not save the {registers} registers"
        for prefixes, needed, registers in _SAVED_STATE
        for name in listed
        if name.startswith(prefixes) and saved & needed != needed
    }
    if "amx_tile" in listed - withheld.keys() and not request_tiles():
        refusal = f"{system.NAME} refused permission to use AMX"
        withheld |= {name: refusal for name in listed if name.startswith("amx")}
    brand = b"".join(struct.pack("<4I", *ask(_EXTENDED + leaf)) for leaf in (2, 3, 4))
    name = brand.strip(b"\0 ").decode("ascii", "replace") or "x86-64"
    features = frozenset(listed - withheld.keys() - {"osxsave"})
    return Processor(name, features, _caches(ask), withheld, None, *_maker(ask))


def _maker(cpuid: Cpuid) -> tuple[str, int]:
    """The vendor, and its number for the family."""
    (_, ebx, ecx, edx), signature = cpuid(0, 0), cpuid(1, 0)[_EAX]
    vendor = struct.pack("<3I", ebx, edx, ecx).decode("ascii", "replace")
    return vendor, (signature >> 8 & 15) + (signature >> 20 & 255)


def _caches(cpuid: Cpuid) -> Caches:
    """The sizes choose the order of sums, so they must not depend on the core that happens to ask."""
    sizes = system.first_cores_cache_sizes()
    if not sizes and not cpuid(7, 0)[_EDX] & _HYBRID:
        sizes = _this_cores_cache_sizes(cpuid)
    return Caches(**{f"l{level}": size for level, size in sizes.items() if 1 <= level <= 3 and size >= 4096})


def _this_cores_cache_sizes(cpuid: Cpuid) -> dict[int, int]:
    sizes = {}
    for leaf in (4, _EXTENDED + 0x1D):  # Intel's and AMD's, with one layout
        for subleaf in range(8):
            eax, ebx, ecx, _ = cpuid(leaf, subleaf)
            kind, level = eax & 31, eax >> 5 & 7
            if kind == 0:
                break
            size = ((ebx >> 22) + 1) * ((ebx >> 12 & 1023) + 1) * ((ebx & 4095) + 1) * (ecx + 1)
            if kind != 2:  # which holds instructions
                sizes[level] = size
    return sizes


def _cpuid_function() -> Executable:
    asm = Assembler(BASELINE, "cpuid", system.CONVENTION)
    leaf, subleaf, answer, *_ = asm.arguments
    asm.claim(rbx)
    asm.mov(r10, answer)
    asm.mov(rax, leaf)
    asm.mov(rcx, subleaf)
    asm.cpuid()
    for index, register in enumerate((rax, rbx, rcx, rdx)):
        asm.mov(r10 + 4 * index, register.sized(4))
    return Executable(asm.name, asm.finish().code)


def _xgetbv_function() -> Executable:
    asm = Assembler(BASELINE, "xgetbv", system.CONVENTION)
    asm.mov(rcx, asm.arguments[0])
    asm.xgetbv()
    return Executable(asm.name, asm.finish().code)
