"""What only Windows, or Wine, can show: its own unwinder, threads and pages."""

import ctypes
import struct
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import jitdnn as jd
from jitdnn.ops import run
from jitdnn.runtime import access_lists, windows
from jitdnn.runtime.memory import ARENA_AT, ARENA_BYTES, Executable, own_scratch, release_own_arena
from jitdnn.runtime.native import address_of
from jitdnn.runtime.pool import pool
from jitdnn.runtime.store import Store
from jitdnn.runtime.windows import _call
from tests.isa import running
from tests.matmul.products import ones
from tests.platforms.caller import MARKS, SAVED, SAVED_VECTORS, Caller
from tests.runtime.kernels import counter
from tests.tools import run_python

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")

_FLAGS, _GPRS, _RIP, _VECTORS, _CONTEXT_WORDS = 6, 15, 31, 52, 154  # words of a CONTEXT
_COMMITTED, _FREE = 0x1000, 0x10000

PRELUDE = """
import ctypes, threading, time
import numpy as np, jitdnn as jd
from jitdnn.runtime.windows import _call, symbol

ones = np.ones((256, 256), np.float32)

def multiply(threads=2):
    assert (jd.matmul(ones, ones, threads=threads) == 256).all()
"""


def region(address):
    """Its state and its protection."""
    facts = np.zeros(12, np.uint32)
    assert _call("VirtualQuery", address, facts, facts.nbytes)
    return tuple(facts[8:10].tolist())


def function_record(address, base):
    return _call("RtlLookupFunctionEntry", address, base, 0, returns="intptr_t")


def unwind_to(caller, context):
    """Has Windows walk a stopped thread's stack. Gives the number of frames, and the caller's registers."""
    frames, spare = 0, np.zeros(3, np.int64)
    while (place := int(context[_RIP])) not in caller.addresses:
        record = function_record(place, spare[:1])
        assert record and frames < 8, f"lost at {place:x}"
        _call("RtlVirtualUnwind", 0, int(spare[0]), place, record, context, spare[1:], spare[2:], 0)
        frames += 1
    vectors = [context[_VECTORS + 2 * index + half] for index in SAVED_VECTORS for half in (0, 1)]
    return frames, [*(context[_GPRS + index] for index in SAVED), *vectors]


def _launched(call, monkeypatch):
    launches = []
    monkeypatch.setattr(run, "launch", lambda *launch: launches.append(launch))
    jd.cache_clear()
    call()
    return launches[-1]


def _large_frames(asm):
    def inner(routine, _):
        routine.slot(routine.gpr(1), size=5000)
        routine.vxorps(*[routine.vector()] * 3)
        with routine.loop(10):
            routine.gpr(2, lasting=True)

    while asm.free_gprs():
        asm.gpr(0)
    asm.call_subroutine("inner", inner, asm.slot(size=3 * 4096))


@pytest.mark.parametrize(
    ("call", "most_frames"),
    [
        (lambda: jd.matmul(ones(2, 2), ones(2, 2)), 2),
        (lambda: jd.matmul(ones(7, 20), ones(20, 33), ftz=True, post_ops=["gelu"]), 3),
        (lambda: jd.conv(ones(1, 16, 8, 8), ones(16, 16, 3, 3), algorithm="winograd", threads=1), 2),
        (lambda: jd.attention(ones(1, 9, 16), ones(1, 9, 16), ones(1, 9, 16), threads=1), 2),
        (lambda: running.run("avx2", lambda asm, _: _large_frames(asm), ones(1)), 3),
    ],
    ids=["short", "nested", "winograd", "attention", "large frames"],
)
def test_a_profiler_finds_the_callers_registers_wherever_it_stops(monkeypatch, call, most_frames):
    plan, buffers = _launched(call, monkeypatch)
    addresses, room = np.array(list(map(address_of, buffers)), np.int64), np.zeros(64, np.int64)
    arguments = plan._job().address, address_of(addresses), address_of(room), own_scratch()
    caller, depths = Caller(pool().run_address, *arguments), Counter()
    caller.repeat(True)
    (thread := threading.Thread(target=caller)).start()
    handle, context = _call("OpenThread", 0xA, 0, thread.native_id), np.zeros(_CONTEXT_WORDS, np.int64)
    try:
        while caller.marks() != MARKS:  # until then it may hold the GIL
            time.sleep(0.001)
        while depths.total() < 150 or not depths[most_frames]:
            context[_FLAGS] = 0x10_000B  # control, integer and floating-point registers
            assert _call("SuspendThread", handle) == 0
            try:
                assert _call("GetThreadContext", handle, context)
                frames, registers = unwind_to(caller, context)
            finally:
                _call("ResumeThread", handle)
            assert registers == MARKS[:-1] or not frames
            depths[frames] += 1
            assert depths.total() < 20_000, depths
    finally:
        caller.repeat(False)
        thread.join()
        _call("CloseHandle", handle)


def test_a_fault_in_a_kernel_reaches_the_handler_of_the_code_that_called():
    run_python("""
        import ctypes, faulthandler
        from jitdnn.runtime.memory import own_scratch
        from jitdnn.runtime.pool import Job, Step, pool
        from tests.runtime.kernels import waiter

        faulthandler.disable()
        job = Job([Step(waiter(), [[[8]], [[8]]], [(0, 0)])])  # with no worker, the caller steals both
        run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(pool().run_address)
        try:
            run(job.address, 0, 0, own_scratch())
        except OSError as error:
            assert "reading 0x0000000000000008" in str(error), error
        else:
            raise AssertionError("there was no fault")
    """)


def test_code_is_not_writable_and_goes_with_its_tables():
    base, execute_and_read = np.zeros(1, np.int64), 0x20
    address = (kernel := counter()).address
    assert region(address) == (_COMMITTED, execute_and_read) and function_record(address, base)
    del kernel
    assert region(address)[0] == _FREE and not function_record(address, base)


def test_each_kernel_among_many_has_a_record_of_its_own():
    codes = [jd.plan(jd.matmul, ones(4, size), ones(size, 4)).code for size in (3, 50)]
    second = len(codes[0]) + -len(codes[0]) % 64
    both = Executable("both", codes[0].ljust(second) + codes[1], [0, second])
    record = function_record(both.address + second + 9, np.zeros(1, np.int64))
    assert struct.unpack("2I", ctypes.string_at(record, 8)) == (second, second + len(codes[1]))


def test_a_finished_thread_gives_back_its_scratch():
    seen = []
    (thread := threading.Thread(target=lambda: seen.extend([at := own_scratch(), region(at)[0]]))).start()
    thread.join()
    deadline = time.monotonic() + 60  # Python's part of a thread ends first
    while region(seen[0])[0] != _FREE and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (seen[1], region(seen[0])[0]) == (_COMMITTED, _FREE)


def test_a_released_arena_leaves_the_working_set():
    def working_set():
        counters = np.zeros(9, np.int64)
        assert _call("K32GetProcessMemoryInfo", -1, counters, counters.nbytes)
        return counters[2]

    ctypes.memset(own_scratch() + ARENA_AT, 1, ARENA_BYTES)
    held = working_set()
    release_own_arena()
    assert held - working_set() > ARENA_BYTES // 2


def test_a_worker_sleeps_and_is_woken():
    snippet = """
        from jitdnn.runtime.pool import Job, Step, pool
        from jitdnn.runtime.pool_code import QUEUE_BYTES, PoolField, Queue
        from tests.runtime.kernels import meeting

        multiply()
        asleep = pool()._state[(PoolField.QUEUES + QUEUE_BYTES + Queue.ASLEEP) // 8 :]
        for _ in range(3):
            while not asleep[0]:
                time.sleep(0.001)
            used = time.process_time()
            time.sleep(0.2)
            assert time.process_time() - used < 0.1
            arrived = np.zeros(1, np.int64)
            pool().run(Job([Step(meeting(), [[[2]], [[2]]], [(0, 0)])]), [arrived.ctypes.data])
    """
    run_python(PRELUDE, snippet)


def test_the_affinity_mask_sets_the_thread_count():
    snippet = """
        assert _call("SetProcessAffinityMask", -1, 1)
        assert jd.get_num_threads() == 1
        multiply(threads=3)
    """
    run_python(PRELUDE, snippet, JITDNN_PERF_MAP="1")  # which means nothing here


def test_the_reference_runs_where_windows_refuses_executable_pages():
    snippet = """
        import warnings
        from jitdnn.runtime import windows

        def refusing(name, *arguments, **keywords):
            if name == "VirtualProtect":
                return _call("SetLastError", 5) and 0
            return _call(name, *arguments, **keywords)

        windows._call = refusing
        with warnings.catch_warnings(record=True) as caught:
            multiply()
        assert "refuses executable memory (Access" in str(caught[0].message), caught[0]
    """
    run_python(PRELUDE, snippet)


def test_the_machines_own_answers():
    assert windows.memory_limit() > 1 << 28 and windows.first_cores_cache_sizes()[1] >= 16 << 10
    assert windows.request_tiles() == ("amx_tile" in jd.cpu().features)


@pytest.mark.parametrize("code", "ilqgG")
def test_each_c_type_is_taken_for_numpys_type_of_that_size(code):
    x, y = np.arange(6, dtype=code).reshape(2, 3), np.full((3, 2), 2**30, code)
    for function in (jd.matmul, jd.jit(lambda x, y: x @ y))[: 1 if code == "G" else 2]:
        for _ in range(2):
            assert (result := function(x, y)).dtype == x.dtype and (result == x @ y).all()


def test_external_data_on_another_drive_is_refused_without_a_look(tmp_path, monkeypatch):
    resolve, resolved = Path.resolve, []
    monkeypatch.setattr(Path, "resolve", lambda path: resolved.append(path.drive) or resolve(path))
    weights = onnx.TensorProto(name="w", dims=[1], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="Q:/weights")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g () => (float y) { y = Neg(w) }'
    )
    model.graph.initializer.append(weights)
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="outside the model's folder"):
        jd.load(path)()
    assert resolved and "Q:" not in resolved


def descriptor_of(text):
    """From Windows' own notation. Gives its address, and a copy."""
    answer = np.zeros(2, np.int64)
    function = "ConvertStringSecurityDescriptorToSecurityDescriptorA"
    assert _call(function, np.frombuffer(f"{text}\0".encode(), np.uint8), 1, answer[:1], answer[1:])
    return int(answer[0]), ctypes.string_at(*answer.tolist())


USER, OTHER = "S-1-5-21-1-2-3-1001", "S-1-5-21-1-2-3-1002"


@pytest.mark.parametrize(
    ("text", "is_private"),
    [
        (f"O:{USER}D:(A;OICIID;FA;;;SY)(A;OICIID;FA;;;BA)(A;OICIID;FA;;;{USER})", True),  # in a profile
        (f"O:{USER}D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;FA;;;S-1-3-4)", True),  # as Python makes it
        ("O:BAD:(A;;FA;;;BA)(A;OICIIO;GA;;;CO)(A;;FR;;;WD)", True),
        (f"O:{USER}D:(D;;FA;;;{OTHER})(A;;FA;;;{USER})", True),
        (f"O:{OTHER}D:(A;;FA;;;{USER})", False),
        (f"O:{USER}", False),
        (f"D:(A;;FA;;;{USER})", False),
        (f"O:{USER}D:(A;;FA;;;BA)(A;;0x1301bf;;;AU)", False),  # a folder at the top of a drive
        (f"O:{USER}D:(A;;FA;;;{USER})(A;OIIO;GW;;;BU)", False),
        *((f"O:{USER}D:(A;;{right};;;{OTHER})", False) for right in ("0x2", "0x4", "0x40", "SD", "WD", "WO")),
    ],
)
def test_which_access_lists_are_private(text, is_private):
    user = access_lists.identifier_at(owned := descriptor_of(f"O:{USER}")[1], owned[4])
    assert access_lists.is_only_writer(descriptor_of(text)[1], user) == is_private


def test_a_folder_or_an_entry_that_everyone_can_write_is_not_used(tmp_path):
    def share(path):
        name = np.frombuffer(f"{path}\0".encode("utf-16-le"), np.uint16)
        assert _call("SetFileSecurityW", name, 4, descriptor_of("D:(A;;FA;;;WD)")[0])

    store = Store(str(place := tmp_path / "caché 缓存"), "machine")
    store.write("key", "record", {})
    assert store.read("key").record == "record"
    share(store._path(store._name("key")))
    assert store.read("key") is None
    share(place)
    with pytest.raises(PermissionError, match="another user"):
        Store(str(place), "machine")
