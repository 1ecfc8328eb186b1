"""Tiny kernels that show what the runtime does."""

from jitdnn.isa.assembler import Assembler
from jitdnn.isa.levels import BASELINE
from jitdnn.isa.operands import rax, rcx, rdi, rdx, rsi
from jitdnn.runtime.memory import Executable


def _finished(asm):
    return Executable(asm.name, asm.finish().code)


def counter():
    """buffers[0][task[0]] += 1"""
    asm = Assembler(BASELINE, "counter")
    asm.mov(rdi, rdi + 0)
    asm.mov(rsi, rsi + 0)
    asm.lock_add((rdi + rsi * 8).sized(8), 1)
    return _finished(asm)


def adder():
    """With n = task[0]: buffers[n][0] = buffers[0][0] + ... + buffers[n - 1][0]"""
    asm = Assembler(BASELINE, "adder")
    asm.mov(rcx, rsi + 0)
    asm.mov(rsi, rdi + rcx * 8)
    asm.mov(rax, 0)
    with asm.while_(rcx, "g", 0):
        asm.dec(rcx)
        asm.mov(rdx, rdi + rcx * 8)
        asm.add(rax, rdx + 0)
    asm.mov(rsi + 0, rax)
    return _finished(asm)


def successor():
    """buffers[1][task[1]] = buffers[0][task[0]] + 1"""
    asm = Assembler(BASELINE, "successor")
    for place, offset in ((rax, 0), (rdx, 8)):
        asm.imul(place, rsi + offset, 8)
        asm.add(place, rdi + offset)
    asm.mov(rax, rax + 0)
    asm.inc(rax)
    asm.mov(rdx + 0, rax)
    return _finished(asm)


def waiter():
    """Sets buffers[0][0], and waits for buffers[0][1]. If task[0] is not 0, it first reads that address."""
    asm = Assembler(BASELINE, "waiter")
    asm.mov(rsi, rsi + 0)
    with asm.when(rsi, "ne", 0):
        asm.mov(rsi, rsi + 0)
    asm.mov(rdi, rdi + 0)
    asm.mov(rdi + 0, 1)
    with asm.while_(rdi + 8, "e", 0):
        asm.pause()
    return _finished(asm)


def meeting():
    """Adds 1 to buffers[0][0], and waits until that is task[0]."""
    asm = Assembler(BASELINE, "meeting")
    asm.mov(rdi, rdi + 0)
    asm.lock_add((rdi + 0).sized(8), 1)
    with asm.while_(rdi + 0, "ne", rsi + 0):
        asm.pause()
    return _finished(asm)
