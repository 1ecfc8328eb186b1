"""Estimate the products' inner loops on CPUs that this machine lacks, with llvm-mca 18 or later."""

import argparse
import re
import subprocess

import numpy as np

import jitdnn as jd
from jitdnn.cli.display import print_table
from jitdnn.cli.flags import dtype_named

CPUS = {  # llvm's names, and their levels
    "haswell": "avx2",
    "skylake": "avx2",
    "alderlake": "avx2_vnni",
    "znver2": "avx2",
    "znver3": "avx2",
    "skylake-avx512": "avx512",
    "icelake-server": "avx512_vnni",
    "sapphirerapids": "avx512_bf16",
    "znver4": "avx512_bf16",
}
_TYPES = {"float32": ("f32", "f32"), "bfloat16": ("bf16", "bf16"), "int8": ("u8", "s8")}
_ARITHMETIC = re.compile("vfmadd231ps|vdpbf16ps|vpdpbusd|vpmaddwd|vpaddd")


def busiest_loop(listing: str) -> str:
    """Of those with no other inside them."""
    loops = re.findall(r"^\.Lloop\d+:\n((?:[ \t].*\n)+?)\s+(?:\{disp32\} )?jnz", listing, re.MULTILINE)
    return max(loops, key=lambda loop: len(_ARITHMETIC.findall(loop)))


def _cycles(program: str, cpu: str, loop: str) -> int:
    command = [program, "-mtriple=x86_64", f"-mcpu={cpu}", "-iterations=100"]
    source = f".intel_syntax noprefix\n{loop}"
    report = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles: +(\d+)", report)[1])


def share_of_peak(program: str, cpu: str, types: tuple[str, str]) -> float:
    """The peak is that of the loop's own arithmetic, alone: llvm's counts of ports are not always right."""
    a, b = (np.zeros((768, 768), dtype_named(name)) for name in types)
    loop = busiest_loop(jd.plan(jd.matmul, a, b, isa=CPUS[cpu]).asm())
    arithmetic = "\n".join(line for line in loop.splitlines() if _ARITHMETIC.search(line))
    return _cycles(program, cpu, arithmetic) / _cycles(program, cpu, loop)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.inner_loops", description=__doc__)
    parser.add_argument("--llvm-mca", default="llvm-mca", metavar="PROGRAM")
    program = parser.parse_args().llvm_mca
    rows = [
        [cpu, level, *[f"{share_of_peak(program, cpu, types):.0%}" for types in _TYPES.values()]]
        for cpu, level in CPUS.items()
    ]
    print_table(["estimated share of the peak", "level", *_TYPES], rows)


if __name__ == "__main__":
    main()
