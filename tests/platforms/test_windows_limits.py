"""What is made of Windows' answers, on machines that Wine cannot imitate: a mock gives the answers.

The records are declared field by field, as Microsoft's headers have them.
"""

import ctypes
from ctypes import c_uint8, c_uint16, c_uint32, c_uint64

import pytest

from jitdnn.runtime import windows


def record(**fields):
    return type("Record", (ctypes.Structure,), {"_fields_": list(fields.items())})


GroupAffinity = record(mask=c_uint64, group=c_uint16, reserved=c_uint16 * 3)
CpuRate = record(flags=c_uint32, rate=c_uint32)
MemoryStatus = record(length=c_uint32, load=c_uint32, physical=c_uint64, others=c_uint64 * 6)
JobLimits = record(
    times=c_uint64 * 2,
    flags=c_uint32,
    working_sets=c_uint64 * 2,
    processes=c_uint32,
    affinity=c_uint64,
    classes=c_uint32 * 2,
    io=c_uint64 * 6,
    process_memory=c_uint64,
    job_memory=c_uint64,
    peaks=c_uint64 * 2,
)
Cache = record(
    relationship=c_uint32,
    length=c_uint32,
    level=c_uint8,
    ways=c_uint8,
    line=c_uint16,
    size=c_uint32,
    kind=c_uint32,
    reserved=c_uint8 * 20,
    cpus=GroupAffinity,
)


def fill(array, answer):
    array.data.cast("B")[:] = bytes(answer)  # which must be just as long
    return 1


class Machine:
    def __init__(self, groups=(8,), own=0, masks=None, job=None, caches=(), most_threads=256):
        self.groups, self.own, self.job, self.most_threads = groups, own, job or {}, most_threads
        self.masks, self.caches = masks or [(1 << groups[own]) - 1] * 2, b"".join(map(bytes, caches))
        self.threads, self.open = [], set()  # each thread's group

    def GetActiveProcessorGroupCount(self):
        return len(self.groups)

    def GetActiveProcessorCount(self, group):
        return self.groups[group]

    def GetProcessAffinityMask(self, process, allowed, present):
        return fill(allowed, c_uint64(self.masks[0])) and fill(present, c_uint64(self.masks[1]))

    def GetThreadGroupAffinity(self, thread, affinity):
        return fill(affinity, GroupAffinity(1, self.own))

    def QueryInformationJobObject(self, job, topic, answer, size, written):
        return topic in self.job and size == answer.nbytes and fill(answer, self.job[topic])

    def GlobalMemoryStatusEx(self, status):
        return MemoryStatus.from_buffer(status).length == 64 and fill(status, MemoryStatus(64, 50, 16 << 30))

    def GetLogicalProcessorInformationEx(self, relationship, records, length):
        has_room, length[0] = length[0] >= len(self.caches) > 0, len(self.caches)
        return has_room and fill(records, self.caches)

    def CreateThread(self, *_):
        if len(self.threads) == self.most_threads:
            return 0
        self.threads.append(self.own)
        self.open.add(len(self.threads))
        return len(self.threads)

    def SetThreadGroupAffinity(self, thread, affinity, previous):
        wanted = GroupAffinity.from_buffer(affinity)
        assert wanted.mask == (1 << self.groups[wanted.group]) - 1 and not any(wanted.reserved)
        self.threads[thread - 1] = wanted.group

    def CloseHandle(self, handle):
        self.open.remove(handle)


@pytest.fixture
def on(monkeypatch):
    def install(**facts):
        machine = Machine(**facts)
        monkeypatch.setattr(windows, "_call", lambda name, *given, **_: getattr(machine, name)(*given))
        return machine

    return install


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, 8),
        ({"masks": [0b1101, 0xFF]}, 3),
        ({"groups": [64, 64, 16], "own": 2}, 144),
        ({"groups": [48, 48], "masks": [0, 0]}, 96),  # the process already has threads in both
        ({"groups": [64, 64], "own": 1, "masks": [3 << 62, 2**64 - 1]}, 2),
        ({"job": {15: CpuRate(0x5, 3000)}}, 3),
        ({"job": {15: CpuRate(0x5, 1)}}, 1),
        ({"job": {15: CpuRate(0x11, 5000 << 16 | 100)}}, 4),
        ({"job": {15: CpuRate(0x3, 5)}}, 8),  # a weight is no limit
        ({"job": {15: CpuRate(0x5, 5000)}, "masks": [0b11, 0xFF]}, 2),
        ({"job": {15: CpuRate(0x5, 700)}, "groups": [50, 50]}, 7),
    ],
)
def test_the_cpu_count(on, facts, expected):
    on(**facts)
    assert windows.cpu_count() == expected


@pytest.mark.parametrize(
    ("facts", "groups"),
    [
        ({"groups": [2, 3], "own": 1}, [1, 1, 0, 0, 1, 1]),
        ({"groups": [64, 64], "own": 1, "masks": [3, 2**64 - 1]}, [1] * 6),
        ({"most_threads": 2}, [0, 0]),
    ],
)
def test_workers_fill_the_callers_group_and_then_the_others(on, facts, groups):
    machine = on(**facts)
    with windows.starting_threads() as start:
        assert sum(start(0, 0, number) for number in range(1, 7)) == len(groups)
    assert machine.threads == groups and not machine.open


@pytest.mark.parametrize(("flags", "gib"), [(None, 16), (0x2000, 16), (0x100, 3), (0x200, 2), (0x300, 2)])
def test_the_memory_limit(on, flags, gib):
    on(job=flags and {9: JobLimits(flags=flags, process_memory=3 << 30, job_memory=2 << 30)})
    assert windows.memory_limit() == gib << 30


def test_the_caches_are_the_first_cores(on):
    unified, instructions, data = range(3)
    caches = [
        Cache(2, ctypes.sizeof(Cache), level, 8, 64, kib << 10, kind, cpus=GroupAffinity(*cpus))
        for level, kib, kind, *cpus in [
            (1, 48, data, 0b11, 0),
            (1, 32, instructions, 0b11, 0),
            (2, 1280, unified, 0b11, 0),
            (2, 2048, unified, 0b1100, 0),
            (1, 64, data, 0b11, 1),
        ]
    ]
    on(caches=caches)
    assert windows.first_cores_cache_sizes() == {1: 48 << 10, 2: 1280 << 10}
    on()
    assert windows.first_cores_cache_sizes() == {}
