"""Everything public works on every system: with generated code, or else through the reference."""

import re
import sys
from pathlib import Path

import pytest

import jitdnn as jd
from jitdnn.runtime import linux, portable, windows
from tests.tools import CHECKOUT, linux_only, run_python

WITHOUT_LINUX = """
import mmap, os, platform, signal, sys
import _cffi_backend, ml_dtypes, numpy.testing, onnx.parser, onnx.reference, rich.console  # as they are

def watch(event, arguments):
    assert event != "open" or not str(arguments[0]).startswith(("/proc", "/sys")), arguments

sys.platform, platform.machine = SYSTEM, lambda: MACHINE
del _cffi_backend.load_library
if SYSTEM != "linux":
    sys.addaudithook(watch)
    for module, prefixes in [
        (os, ("sched_getaff", "sched_setaff", "posix_f", "memfd", "O_TMPFILE", "O_DIRECT", "fdatasync")),
        (mmap, ("MADV_HUGEPAGE", "MADV_NOHUGEPAGE", "MAP_POPULATE")),
    ]:
        for name in [name for name in vars(module) if name.startswith(prefixes) and name != "O_DIRECTORY"]:
            delattr(module, name)
"""
TOUR = """
import sys
from tests.platforms.tour import everything

everything(FOLDER)
"""


def test_the_tour_names_all_that_is_public():
    source = Path(__file__).with_name("tour.py").read_text(encoding="utf-8")
    assert set(jd.__all__) <= set(re.findall(r"jd\.(\w+)", source))


@pytest.mark.skipif(sys.platform == "linux", reason="the other tests do all this")
def test_on_this_system(tmp_path):
    done = run_python(f"FOLDER = {str(tmp_path)!r}", TOUR)
    assert done.stdout == f"all agree on {sys.platform}, with {jd.cpu().isa}\n"


@linux_only
@pytest.mark.parametrize(("system", "machine"), [("darwin", "x86_64"), ("linux", "aarch64")])
def test_through_the_reference(tmp_path, system, machine):
    names = f"SYSTEM, MACHINE, FOLDER = {(system, machine, str(tmp_path))!r}"
    done = run_python(names, WITHOUT_LINUX, TOUR)
    assert done.stdout == f"all agree on {system}, with reference\n"
    assert done.stderr.count(f"generated code needs x86-64 Linux or Windows, not {machine} {system}") == 1


def test_each_system_has_all_that_is_asked_of_one():
    sources = [path.read_text(encoding="utf-8") for path in CHECKOUT.glob("jitdnn/**/*.py")]
    asked = {name for text in sources if "host import" in text for name in re.findall(r"system\.(\w+)", text)}
    assert len(asked) > 15 and asked <= vars(linux).keys() & vars(windows).keys()
    assert {"can_run_code", "cpu_count", "memory_limit", "huge_zeros"} <= vars(portable).keys()
