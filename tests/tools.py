"""System tools that tests lean on."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def require(found: object, what: str) -> None:
    """Skips the test when `what` was not found, except in CI on Linux, which must run everything."""
    if found:
        return
    if os.environ.get("CI") == "true" and sys.platform == "linux":
        pytest.fail(f"{what} is not installed, and CI may not skip")
    pytest.skip(f"{what} is not installed")


def assemble(listing: str) -> bytes:
    """The code that GNU as makes of Intel syntax. A warning is a failure."""
    require(shutil.which("as") and shutil.which("objcopy"), "binutils")
    with tempfile.TemporaryDirectory() as folder:
        source, compiled, code = (Path(folder, name) for name in ("code.s", "code.o", "code.bin"))
        source.write_text(f".intel_syntax noprefix; {listing}\n")  # on one line, to keep the line numbers
        _run("as", "--64", "--fatal-warnings", "-o", compiled, source)
        _run("objcopy", "--output-target=binary", "--only-section=.text", compiled, code)
        return code.read_bytes()


def run_python(
    *snippets: str, under: Sequence[str] = (), **variables: str
) -> subprocess.CompletedProcess[str]:
    """Runs source in a new interpreter, which must succeed. It inherits none of jitdnn's variables.

    It has no disk cache unless it is given one.
    """
    dropped = ("JITDNN_", "OMP_", "OPENBLAS_")  # OPENBLAS_CORETYPE would stop numpy on an emulated CPU
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    done = subprocess.run(
        [*under, sys.executable, "-X", "faulthandler", "-c", "".join(map(textwrap.dedent, snippets))],
        env=kept
        | {"PYTHONPATH": str(CHECKOUT), "OPENBLAS_NUM_THREADS": "1", "JITDNN_CACHE_DIR": ""}
        | variables,
        capture_output=True,
        text=True,
        timeout=600,  # only a hang gets here
        check=False,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout[-2000:]}{done.stderr[-4000:]}"
    return done


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:4000]
