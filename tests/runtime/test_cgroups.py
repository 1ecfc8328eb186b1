"""Finding a control group's limits, wherever its hierarchy is mounted."""

import pytest

from jitdnn.runtime import cgroups
from tests.tools import linux_only

pytestmark = linux_only


def mount(point, root="/", controllers=None):
    source = f"cgroup cgroup rw,{controllers}" if controllers else "cgroup2 none rw,nsdelegate"
    return f"37 36 0:33 {root} {point} rw,relatime shared:9 master:2 - {source}\n"


def version_1(group, quota):
    return {f"{group}/cpu.cfs_quota_us": f"{quota}\n", f"{group}/cpu.cfs_period_us": "100\n"}


@pytest.fixture
def system(tmp_path, monkeypatch):
    def write(membership, mounts, files):
        others = "22 1 8:1 / / rw - ext4 /dev/sda1 rw,cpu,memory\n"
        files = files | {"proc/self/cgroup": f"{membership}\n", "proc/self/mountinfo": others + mounts}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    return write


QUOTAS = {
    "rounded up": ("0::/", mount("/c"), {"c/cpu.max": "150 100\n"}, [2]),
    "no limit": ("0::/", mount("/c"), {"c/cpu.max": "max 100\n"}, []),
    "a parent's": ("0::/a/b", mount("/c"), {"c/a/b/cpu.max": "800 100", "c/a/cpu.max": "10 100"}, [8, 1]),
    "a group that is not shown": ("0::/a/b", mount("/c"), {"c/cpu.max": "300 100"}, [3]),
    "a mounted subtree": (
        "0::/pod/app",
        mount("/c", "/pod"),
        {"c/app/cpu.max": "200 100", "c/cpu.max": "400 100", "c/pod/cpu.max": "100 100"},
        [2, 4],
    ),
    "another group's subtree": ("0::/pod2", mount("/c", "/pod"), {"c/cpu.max": "100 100"}, []),
    "outside the namespace": ("0::/../other", mount("/c"), {"c/cpu.max": "100 100"}, []),
    "mounted over": ("0::/a", mount("/c") + mount("/c", "/a"), {"c/cpu.max": "200 100"}, [2]),
    "escapes": ("0::/a b/c:d", mount(r"/x\040-\040\134", r"/a\040b"), {"x - \\/c:d/cpu.max": "200 100"}, [2]),
    "joined controllers": (
        "4:cpuset:/\n3:cpu,cpuacct:/docker/1\n0::/",
        mount("/set", "/", "cpuset") + mount("/cpu,cpuacct", "/docker/1", "cpu,cpuacct") + mount("/unified"),
        version_1("cpu,cpuacct", 400) | version_1("set", 100),
        [4],
    ),
    "no limit in version 1": ("3:cpu:/", mount("/c", "/", "cpu"), version_1("c", -1), []),
    "not mounted": ("0::/", "", {}, []),
}


@pytest.mark.parametrize(("membership", "mounts", "files", "expected"), QUOTAS.values(), ids=QUOTAS)
def test_cpu_quotas(system, membership, mounts, files, expected):
    system(membership, mounts, files)
    assert cgroups.cpu_quotas() == expected


def test_memory_limits(system):
    system("0::/pod/app", mount("/two", "/pod"), {"two/app/memory.max": "4096\n", "two/memory.max": "max\n"})
    assert cgroups.memory_limits() == [4096]
    system("2:memory:/job", mount("/one", "/job", "memory"), {"one/memory.limit_in_bytes": "8192\n"})
    assert cgroups.memory_limits() == [8192]


def test_there_are_no_limits_without_proc(system):
    assert cgroups.cpu_quotas() == cgroups.memory_limits() == []
