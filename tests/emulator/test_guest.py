"""The harness must notice what a real machine would, or the tests that lean on it prove nothing."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import jitdnn as jd
from tests.emulator.guest import KernelFault
from tests.memory import ENDS, guarded
from tests.tools import CHECKOUT, assemble, linux_only

pytestmark = pytest.mark.emulated


def test_each_task_runs_and_gives_its_status(guest):
    total = np.zeros(1, np.int64)
    code = assemble("mov rcx, [rdi]; mov rax, [rsi + 8]; add [rcx], rax; mov rax, [rsi]; ret")
    assert guest.run(code, [total], [(1, 10), (-2, 20), (3, 30)]).returned == [1, -2, 3]
    assert total[0] == 60


def test_new_code_replaces_old(guest):
    assert [guest.run(assemble(f"mov eax, {n}; ret")).returned for n in range(3)] == [[0], [1], [2]]


def test_buffers_keep_their_aliasing(guest):
    values = np.arange(6, dtype=np.int64)
    code = assemble("mov rax, [rdi]; mov qword ptr [rax - 8], 77; mov rax, [rdi + 8]; mov rax, [rax]; ret")
    assert guest.run(code, [values[::-1], values[4:]]).returned == [77]
    assert values.tolist() == [0, 1, 2, 3, 77, 5]


def test_half_precision_arithmetic_runs(guest):
    x = np.arange(32, dtype=np.float16)
    body = "mov rax, [rdi]; vmovups zmm0, [rax]; vfmadd231ph zmm0, zmm0, zmm0; vmovups [rax], zmm0"
    guest.run(assemble(f"{body}; vzeroupper; ret"), [x])
    assert x.tolist() == [n * n + n for n in range(32)]


@pytest.mark.parametrize(
    ("end", "body", "complaint"),
    [
        ("end", "mov al, [rax + 5]", "page fault on 0x1.* at byte 0x3 "),
        ("start", "mov al, [rax - 1]", "page fault"),
        ("end", "mov byte ptr [rax - 1], 0", "outside a buffer"),
        ("end", "mov al, [rdx - 1]", "page fault"),
        ("end", "mov al, [rdx + 0x400000]", "page fault"),
        ("end", "mov al, [rsi]", "page fault"),
        ("end", "tilezero tmm0", "invalid instruction at byte 0x3 "),
        ("end", "inc r13", "callee-saved"),
        ("end", "vpcmpeqd ymm3, ymm3, ymm3", "upper halves"),
        ("end", "push 0x9F80; ldmxcsr [rsp]; pop rax", "MXCSR"),
    ],
)
def test_misbehaviour_is_reported(guest, end, body, complaint):
    with pytest.raises(KernelFault, match=complaint):
        guest.run(assemble(f"mov rax, [rdi]; {body}; ret"), [guarded(np.zeros(5, np.uint8), end)])
    assert guest.run(assemble("mov eax, 1; ret")).returned == [1]


def test_read_only_buffers_cannot_be_written(guest):
    with pytest.raises(KernelFault, match="page fault"):
        guest.run(assemble("mov rax, [rdi]; inc byte ptr [rax]; ret"), [np.frombuffer(b"abc", np.uint8)])


def test_a_level_is_only_lent_for_one_test(make_runnable, monkeypatch):
    before = jd.cpu().isas
    ones = np.ones((3, 3), np.float32)
    for _ in range(2):
        assert (jd.matmul(ones, ones, isa=make_runnable("amx")) == 3).all()
    monkeypatch.undo()
    assert jd.cpu().isas == before


@pytest.mark.parametrize("end", ENDS)
@linux_only
def test_guard_pages_stop_the_host(end):
    snippet = f"""
import ctypes, resource, numpy as np
from tests.memory import byte_range, guarded
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
original = np.arange(60.0).reshape(6, 10)[::-2, 1::3]
copy = guarded(original, {end!r})
assert copy.strides == original.strides and (copy == original).all()
low, high = byte_range(copy)
ctypes.string_at(low - 1 if {end!r} == "start" else high, 2)
"""
    assert subprocess.run([sys.executable, "-c", snippet], cwd=CHECKOUT).returncode == -signal.SIGSEGV
