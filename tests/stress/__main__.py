"""Compare random calls and programs with the reference, on every level that this CPU has."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import jitdnn as jd
from jitdnn.cli.display import print_table, progress
from tests.stress.trial import KINDS, TALLIES, USUAL, try_seeds

_SEEDS_IN_A_PROCESS = 1000
_SECONDS_FOR_A_SEED = 300


def tally(seeds, effort, names):
    """The faults, then each kind's tallies. It takes a process, so that a crash or a hang is reported too."""
    context = multiprocessing.get_context("spawn")
    current, faults = context.RawValue("q", seeds[0]), context.RawValue("q")
    counts, seen = context.RawArray("q", len(TALLIES) * len(names)), None
    arguments = seeds, effort, names, current, faults, counts
    (process := context.Process(target=try_seeds, args=arguments, daemon=True)).start()
    while process.is_alive() and seen != (seen := current.value):
        process.join(_SECONDS_FOR_A_SEED)
    if process.exitcode == 0:
        return np.array([faults.value, *counts])
    print(f"seed {current.value}: exit status {process.exitcode or 'none, as it hangs'}", file=sys.stderr)
    process.kill()
    rest = range(current.value + 1, seeds.stop)
    return np.array([faults.value + 1, *counts]) + (tally(rest, effort, names) if rest else 0)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress", description=__doc__)
    parser.add_argument("seeds", type=int, help="how many configurations to draw")
    parser.add_argument("--seed", type=int, default=0, help="the first; the next ones count up")
    parser.add_argument("--effort", type=int, default=60, help="how long to stay with a seed, in small cases")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=USUAL, metavar="KIND")
    parser.add_argument("--processes", type=int, default=jd.get_num_threads())
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the processes fill the cores already
    os.environ["JITDNN_CACHE_DIR"] = ""
    seeds, settings = (
        range(arguments.seed, arguments.seed + arguments.seeds),
        (arguments.effort, arguments.kinds),
    )
    parts = [seeds[at : at + _SEEDS_IN_A_PROCESS] for at in range(0, len(seeds), _SEEDS_IN_A_PROCESS)]
    with (
        ThreadPoolExecutor(arguments.processes) as threads,
        progress([threads.submit(tally, part, *settings) for part in parts], "stress") as futures,
    ):
        faults, *counts = sum(future.result() for future in futures).tolist()
    rows = zip(arguments.kinds, np.reshape(counts, (-1, len(TALLIES))), strict=True)
    print_table(["kind", *TALLIES], [[name, *map(str, own)] for name, own in rows], TALLIES)
    print(f"{sum(counts)} cases on {', '.join(jd.cpu().isas)}: {faults} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
