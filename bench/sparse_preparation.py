"""Measure the time and memory that preparing a sparse matrix takes."""

import argparse
import re
import time
from pathlib import Path

import numpy as np

import jitdnn as jd
from jitdnn.cli.drivers.sparse_pattern import random_pattern
from jitdnn.cli.timing import ROUNDS, fresh_process

ENTRIES = (1_000_000, 10_000_000)
WIDTH = 32  # of the dense operand


def shapes(entries: int) -> dict[str, tuple[int, int]]:
    """Each grows with the entries, and keeps its rows' lengths."""
    return {"400 entries a row": (entries // 400, 4000), "10 entries a row": (entries // 10, entries // 10)}


def measure(matrix: jd.CSR, side: str) -> tuple[float, int, int]:
    """Seconds, and the bytes that a fresh process gains at the peak and for good."""
    rows, columns = matrix.shape
    dense = np.empty((columns, WIDTH) if side == "a" else (WIDTH, rows), np.float32)
    jd.plan(jd.Matmul(a=jd.CSR([1.0], [0], [0, 1], (1, 1))), [1.0])  # imports what is loaded late
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, start = _resident("VmRSS"), time.perf_counter()
    layer = jd.Matmul(**{side: matrix})
    jd.plan(layer, dense)
    return time.perf_counter() - start, _resident("VmHWM") - before, _resident("VmRSS") - before


def _resident(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) << 10


def _row(entries: int, kind: str, side: str) -> str:
    pattern = random_pattern(np.random.default_rng(0), *shapes(entries)[kind], entries)
    matrix, runs = jd.CSR(*pattern[:4]), []
    for _ in range(ROUNDS):
        with fresh_process(1) as process:
            runs.append(process.submit(measure, matrix, side).result())
    seconds, peak, kept = min(runs)
    figures = " | ".join(f"{total / entries:.0f}" for total in (seconds * 1e9, peak, kept))
    return f"| {kind}, as `{side}` | {entries:,} | {seconds:.2f} | {figures} |"


def section() -> str:
    lines = [
        "| matrix | entries | seconds | ns an entry | peak bytes an entry | bytes an entry kept |",
        "| :-- | --: | --: | --: | --: | --: |",
        *(_row(entries, kind, side) for kind in shapes(0) for side in "ab" for entries in ENTRIES),
        "",
        f"From float32 CSR with random columns to a finished kernel for {WIDTH} vectors:",
        "`jd.Matmul`, then `jd.plan`.",
        f"Each is the fastest of {ROUNDS} fresh processes, and memory is the growth of its resident set.",
        "",
        f"Measured by `python -m bench.sparse_preparation` on {jd.cpu().name}, with jitdnn {jd.__version__}",
        f"and numpy {np.__version__}.",
    ]
    return "\n".join(lines) + "\n"


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.sparse_preparation", description=__doc__).parse_args()
    print(section())


if __name__ == "__main__":
    main()
