"""Measure this CPU's `Core` record, and print it beside the one that jitdnn uses here."""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jitdnn.cli.display import print_table
from jitdnn.isa.assembler import Assembler
from jitdnn.isa.levels import AVX512_BF16, Level
from jitdnn.isa.operands import Gpr, Vec
from jitdnn.isa.program import Program
from jitdnn.isa.types import F32
from jitdnn.isa.vector import Vectors
from jitdnn.kernels.nest import Nest
from jitdnn.kernels.spec import Launch
from jitdnn.kernels.target import PAGE
from jitdnn.ops import run
from jitdnn.ops.machine import machine
from jitdnn.ops.op import Lowering
from jitdnn.ops.plan import Plan

_UNROLL = 12  # independent registers: enough to hide a latency of 6 on two ports
_INSTRUCTIONS, _ROUNDS = 3_000_000, 15
_MULTIPLY_LATENCY = 3  # of imul, on every core that has AVX2
_MOST_WAYS = 20
_STREAM_BYTES = 256 << 20

Emit = Callable[[Assembler, list[Vec], Gpr, int], None]  # one instruction, given its index in the loop


class _Loop(NamedTuple):
    """The task's words are the passes, the first address, and the steps in a pass."""

    level: Level
    emit: Emit
    stride: int  # from one step's address to the next
    unroll: int = _UNROLL
    streams: int = 1

    def generate(self) -> Program:
        asm = Assembler(self.level, "bench_core")
        vec, nest = Vectors(asm, F32), Nest(asm, 0, 0)
        registers, pointer = [vec.new(0) for _ in range(_UNROLL + 1)], asm.gpr()
        with asm.loop(nest.word(0), inner=False):
            asm.mov(pointer, nest.word(1))
            with asm.loop(nest.word(2)):
                for index in range(self.unroll):
                    self.emit(asm, registers, pointer, index)
                asm.advance(pointer, self.stride)
        return asm.finish()


def _seconds(loop: _Loop, size: int = 0) -> float:
    """For each instruction of a loop that walks over so many bytes."""
    memory = np.ones(size + (_MOST_WAYS + 1) * PAGE, np.uint8)
    steps = size // loop.streams // loop.stride if loop.stride else 1000
    passes = max(1, _INSTRUCTIONS // (steps * loop.unroll))
    task = [passes, memory.ctypes.data + -memory.ctypes.data % PAGE, steps]
    plan = Plan(loop.level, Lowering([Launch(loop, [[task]], ())], list), ())

    def once() -> float:
        start = time.perf_counter()
        run.launch(plan, [])
        return time.perf_counter() - start

    return min(once() for _ in range(_ROUNDS)) / (passes * steps * loop.unroll)


def _in_streams(level: Level, count: int) -> _Loop:
    """It reads so many equal parts of its memory side by side."""
    vector, gap = level.vector_bytes, _STREAM_BYTES // count + 5 * PAGE // 4

    def emit(asm: Assembler, registers: list[Vec], at: Gpr, index: int) -> None:
        asm.vmovups(registers[0], at + (index % count * gap + index // count * vector))

    return _Loop(level, emit, 16 // count * vector, 16, count)


def measure() -> tuple[float, dict[str, float]]:
    """The clock in hertz, and the figures that one core can show."""
    level, caches = machine().best, machine().processor.caches
    machine().require(level)
    vector = level.vector_bytes
    cycle = _seconds(_Loop(level, lambda asm, _, at, i: asm.imul(at, at), 0)) / _MULTIPLY_LATENCY

    def independent(mnemonic: str) -> float:
        return _seconds(_Loop(level, lambda asm, v, _, i: asm.emit(mnemonic, v[i], v[-1], v[-1]), 0)) / cycle

    def bandwidth(size: int, emit: Emit = lambda asm, v, at, i: asm.vmovups(v[i], at + i * vector)) -> float:
        return vector * cycle / _seconds(_Loop(level, emit, _UNROLL * vector), size)

    def in_one_set(lines: int) -> float:
        return _seconds(_Loop(level, lambda asm, v, at, i: asm.vmovups(v[0], at + i * PAGE), 0, lines))

    fma, hit = independent("vfmadd231ps"), in_one_set(4)
    chain = _Loop(level, lambda asm, v, _, i: asm.vfmadd231ps(v[0], v[-1], v[-1]), 0)
    figures = {
        "multiply_bytes": vector / fma,
        "load_bytes": bandwidth(caches.l1 // 2),
        "store_bytes": bandwidth(caches.l1 // 2, lambda asm, v, at, i: asm.vmovups(at + i * vector, v[i])),
        "latency": _seconds(chain) / cycle,
        "l1_ways": max(ways for ways in range(4, _MOST_WAYS, 4) if in_one_set(ways) < 1.5 * hit),
        "l2_bytes": bandwidth(caches.l2 // 2),
        "l3_bytes": bandwidth(min(4 * caches.l2, caches.l3 // 2)),
        "memory_bytes": bandwidth(min(8 * caches.l3, 1 << 30)),
        "int32_cost": independent("vpmulld") / fma,
    }
    figures["streams"] = min(
        (1, 2, 4, 8), key=lambda count: _seconds(_in_streams(level, count), _STREAM_BYTES)
    )
    if level.includes(AVX512_BF16):
        figures["bf16_cost"] = independent("vdpbf16ps") / fma
    return 1 / cycle, figures


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.core", description=__doc__).parse_args()
    (clock, measured), core = measure(), machine().core
    print(f"{machine().processor.name} at {clock / 1e9:.2f} GHz, taken for {core.name}\n")
    rows = [
        (name, f"{measured[name]:.1f}" if name in measured else "", f"{value:g}", source)
        for name, value, source in core.figures()
    ]
    print_table(["figure", "measured now", "in jitdnn/kernels/core.py", "its source"], rows)


if __name__ == "__main__":
    main()
