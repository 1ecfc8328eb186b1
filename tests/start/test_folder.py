"""Whatever becomes of the cache's folder, results are right, and nothing else in it is touched."""

import errno
import json
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import jitdnn as jd
from jitdnn.cli import main
from jitdnn.ops import disk
from jitdnn.runtime import folder, store
from tests.start.conftest import restart
from tests.start.models import assert_runs, is_cached, text_model, text_result
from tests.tools import linux_only, run_python

CONTENT = text_model().SerializeToString()
_WIDE = 256  # so that its entries are mapped


@pytest.fixture
def program(tmp_path):
    """For another process: it runs a model, and checks the result."""
    onnx.save(text_model(width=_WIDE), tmp_path / "model.onnx")
    np.save(tmp_path / "expected.npy", text_result(np.arange(5), width=_WIDE))
    return f"""
        import numpy as np, jitdnn as jd
        result = jd.load({str(tmp_path / "model.onnx")!r})(np.arange(5))
        assert abs(result - np.load({str(tmp_path / "expected.npy")!r})).max() < 1e-3
    """


def contents(path):
    return {each.name: each.read_bytes() for each in path.iterdir()}


def unfinished(path):
    return [each for each in path.iterdir() if each.suffix != ".jitdnn"]


def run_again(source=CONTENT, **options):
    restart()
    return assert_runs(source, **options)


def test_cut_and_spoiled_entries_give_right_results_and_are_mended(cache, tmp_path, rng):
    onnx.save(text_model(width=_WIDE), file := tmp_path / "model.onnx")
    expected, whole = run_again(file, width=_WIDE)(np.arange(5)), contents(cache)
    names, served = sorted(whole, key=lambda name: -len(whole[name])), 0
    for trial in range(90):
        for name in names:
            content, other = bytearray(whole[name]), whole[names[rng.integers(len(names))]]
            at = rng.integers(min(len(content), rng.choice([50, 500, 10**9])))
            match rng.integers(6) if name == names[trial % len(names)] or rng.random() < 0.2 else None:
                case 0 | 1:
                    content[at] ^= 1 << rng.integers(8)
                case 2:
                    del content[at:]
                case 3:
                    content[at:] = bytes(len(content) - at)
                case 4:
                    content[at:at] = rng.bytes(rng.integers(1, 65))
                case 5:
                    content[:] = other
            folder.remove(cache / name)
            (cache / name).write_bytes(content)
        source = file if trial % 2 else file.read_bytes()
        model = run_again(source, width=_WIDE)
        np.testing.assert_array_equal(model(np.arange(5)), expected)
        served += is_cached(model)
        del model
        assert any(is_cached(run_again(source, width=_WIDE)) for _ in range(2))
    assert 5 < served < 80


def test_each_bit_of_a_kernel_is_checked_before_it_can_run(cache):
    jd.neg(np.float32(1))
    (entry,) = [each for each in cache.iterdir() if each.name != folder.SECRET]
    whole, code = entry.read_bytes(), jd.plan(jd.neg, np.float32(1)).code
    for at in range(0, len(whole), 7):
        entry.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        jd.cache_clear()
        assert jd.plan(jd.neg, np.float32(1)).code == code


def test_racing_processes(cache, program):
    wait = f"""
        import os, time, numpy, jitdnn.frontends.onnx.opening
        os.mkdir({str(cache.parent)!r} + f"/ready{{os.getpid()}}")
        while sum(name.startswith("ready") for name in os.listdir({str(cache.parent)!r})) < 3:
            time.sleep(0.001)
    """
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: run_python(wait, program, JITDNN_CACHE_DIR=str(cache)), range(3)))
    assert not unfinished(cache)
    assert any(is_cached(run_again(cache.parent / "model.onnx", width=_WIDE)) for _ in range(2))


def test_a_killed_writer_leaves_what_is_never_read_and_later_dropped(cache, program):
    kill = """
        import os, signal
        replace = os.replace

        def die_at_the_weights(old, new):
            if os.path.getsize(old) > 100_000 and len(os.listdir(os.path.dirname(old))) > 4:
                os.truncate(old, 50_000)
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
            replace(old, new)

        os.replace = die_at_the_weights
    """
    with pytest.raises(AssertionError, match=r"exit status (-9|15)"):
        run_python(kill, program, JITDNN_CACHE_DIR=str(cache))
    (left,) = unfinished(cache)
    assert not is_cached(run_again(cache.parent / "model.onnx", width=_WIDE)) and left.exists()
    os.utime(left, (0, 0))
    run_again()
    assert not unfinished(cache)


@linux_only
def test_a_limit_on_file_sizes(cache, program):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))\n"
    assert run_python(limit, program, JITDNN_CACHE_DIR=str(cache)).stderr == ""
    assert not unfinished(cache)


@pytest.mark.parametrize("writes", range(0, 30, 3))
def test_a_disk_that_fills_up(cache, monkeypatch, writes):
    left = iter(range(writes))

    def filling(descriptor, mode):
        stream = open(descriptor, mode)  # noqa: SIM115
        write = stream.write

        def until_full(content):
            if next(left, None) is None:
                write(content[: len(content) // 2])
                raise OSError(errno.ENOSPC, "No space left on device")
            return write(content)

        stream.write = until_full
        return stream

    with monkeypatch.context() as full:
        full.setattr(folder, "open", filling, raising=False)
        run_again()
        assert next(left, None) is None and not unfinished(cache)
    run_again()
    assert is_cached(run_again())


@linux_only
def test_a_read_only_folder_still_serves(cache):
    run_again()
    before = contents(cache)
    (cache.parent / "model.onnx").write_bytes(CONTENT)
    program = f"""
        import ctypes, os, numpy as np, jitdnn as jd
        # With no capabilities, even root must respect the folder's mode.
        assert not ctypes.CDLL(None).capset((ctypes.c_int * 2)(0x20080522, 0), (ctypes.c_int * 6)())
        model = jd.load({str(cache.parent / "model.onnx")!r})
        first = model(np.arange(5))
        assert model._call._flow is None
        assert np.allclose(model(np.arange(9))[:5], first, atol=1e-3)
        os.environ["JITDNN_CACHE_DIR"] += "/inside"
        assert jd.neg(np.float32(1)) == -1
    """
    cache.chmod(0o500)
    done = run_python(program, JITDNN_CACHE_DIR=str(cache), JITDNN_NUM_THREADS=str(jd.get_num_threads()))
    cache.chmod(0o700)
    assert done.stderr == "" and contents(cache) == before


def test_a_file_in_place_of_the_folder(cache):
    cache.write_text("mine")
    run_again()
    assert cache.read_text() == "mine"


@linux_only
def test_it_is_private_whatever_the_umask(cache):
    umask = os.umask(0)
    try:
        run_again()
    finally:
        os.umask(umask)
    assert {stat.S_IMODE(each.stat().st_mode) for each in cache.iterdir()} == {0o600}
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700


@linux_only
@pytest.mark.parametrize("mode", [0o770, 0o702, 0o1777, "another's"])
def test_a_folder_that_others_can_write_is_not_used(cache, capsys, monkeypatch, mode):
    run_again()
    before = contents(cache)
    if mode == "another's":
        monkeypatch.setattr(os, "geteuid", lambda: cache.stat().st_uid + 1)
    else:
        cache.chmod(mode)
    assert not is_cached(run_again())
    run_again(length=7)
    assert contents(cache) == before
    assert main(["cache"]) == 0 and "not used: another user" in capsys.readouterr().out


@linux_only
@pytest.mark.parametrize("kind", ["writable", "link", "pipe", "folder"])
def test_nor_is_an_entry_that_is_not_a_plain_private_file(cache, tmp_path, kind):
    run_again()
    for each in [each for each in cache.iterdir() if each.name != folder.SECRET]:
        if kind == "writable":
            each.chmod(0o666)
        else:
            moved = each.rename(tmp_path / each.name)
            {"link": lambda at: at.symlink_to(moved), "pipe": os.mkfifo, "folder": os.mkdir}[kind](each)  # noqa: B023
    outside = {each: each.read_bytes() for each in tmp_path.glob("*.jitdnn")}
    assert not is_cached(run_again())
    assert all(each.read_bytes() == content for each, content in outside.items())


def add_strangers(cache):
    (cache / "inner").mkdir()
    names = ["notes.txt", "a" * 32, "model.jitdnn", "a" * 32 + ".jitdnn.bak", "inner/" + "a" * 32 + ".jitdnn"]
    for name in names:
        (cache / name).write_bytes(bytes(100_000))
        os.utime(cache / name, (0, 0))
    return lambda: all((cache / name).exists() for name in names)


def test_what_was_used_longest_ago_goes_first(cache, monkeypatch):
    monkeypatch.setattr(folder, "MOST_BYTES", 400_000)
    monkeypatch.setattr(store, "_BYTES_PER_TRIM", 1000)
    own = disk.store()
    strangers_remain = add_strangers(cache)
    for number in range(10):
        own.write(str(number), None, {"part": bytes(100_000)})
        os.utime(own._path(own._name(str(number))), (number + 1, number + 1))
        assert own.read("0")
        assert sum(each.size for each in folder.files(cache)) <= 400_000
    own.write("too large", None, {"part": bytes(400_000)})
    assert [key for key in ["too large", *"0123456789"] if own.read(key)] == ["0", "8", "9"]
    assert strangers_remain() and (cache / folder.SECRET).exists()


def test_the_number_of_files_is_bounded_too(cache, monkeypatch):
    monkeypatch.setattr(folder, "MOST_FILES", 50)
    monkeypatch.setattr(store, "_FILES_PER_TRIM", 2)
    for number in range(100):
        disk.store().write(str(number), None, {})
    assert 10 < len(list(cache.iterdir())) <= 50


def test_the_command_shows_and_clears_it(cache, capsys, monkeypatch):
    def shown(*flags):
        assert main(["cache", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    empty = {"folder": str(cache), "state": "on", "files": 0, "bytes": 0, "limit": 1 << 30}
    assert shown() == shown("--clear") == empty and not cache.exists()
    run_again()
    sizes = list(map(len, contents(cache).values()))
    strangers_remain = add_strangers(cache)
    assert shown() == empty | {"files": len(sizes), "bytes": sum(sizes)}
    assert shown("--clear") == empty and strangers_remain() and len(list(cache.iterdir())) == 5
    monkeypatch.setenv("JITDNN_CACHE_DIR", "")
    assert shown("--clear") == empty | {"folder": None, "state": "off: JITDNN_CACHE_DIR is empty"}


@linux_only
def test_the_default_is_the_users_cache_folder_and_an_empty_value_is_none(cache, tmp_path):
    script = "import numpy, jitdnn; jitdnn.neg(numpy.float32(1))"
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path), "JITDNN_CACHE_DIR": ""}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)
    assert list(tmp_path.iterdir()) == []
    del variables["JITDNN_CACHE_DIR"]
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)
    assert len(list((tmp_path / "jitdnn").iterdir())) == 2


@linux_only
def test_a_user_with_no_home_has_no_cache(cache, tmp_path, monkeypatch):
    for name in ("JITDNN_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    run_again()
    assert folder.location() is None and list(tmp_path.iterdir()) == []


def test_a_spoiled_entry_that_is_in_use_is_dropped_later(cache, monkeypatch):
    own = disk.store()
    own.write("key", None, {"not its digest": b"content"})
    with monkeypatch.context() as in_use:
        in_use.setattr(folder, "remove", lambda path: False)
        assert own.read("key").part("not its digest") is None and own.read("key") is None
    assert own.read("another") is None and [each.name for each in cache.iterdir()] == [folder.SECRET]
