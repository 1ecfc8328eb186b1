"""System tools that tests lean on."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


def require(found: object, what: str) -> None:
    """Skips the test when `what` was not found, except in CI, which must run everything."""
    if found:
        return
    if os.environ.get("CI") == "true":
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


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:4000]
