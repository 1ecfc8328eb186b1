"""Compare random calls with the reference, on every level that this CPU has. A seed repeats its case."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import jitdnn as jd
from jitdnn.cli.display import progress
from tests.stress.trial import try_seeds

_SEEDS_IN_A_PROCESS = 500
_SECONDS_FOR_THOSE = 600


def count_faults(seeds):
    """In a process of its own, so that a crash or a hang is reported too."""
    context = multiprocessing.get_context("spawn")
    current, faults = context.Value("q", seeds[0]), context.Value("q")
    process = context.Process(target=try_seeds, args=(seeds, current, faults), daemon=True)
    process.start()
    process.join(_SECONDS_FOR_THOSE)
    if process.exitcode == 0:
        return faults.value
    print(f"seed {current.value}: exit status {process.exitcode or 'none, as it hangs'}", file=sys.stderr)
    process.kill()
    rest = range(current.value + 1, seeds.stop)
    return faults.value + 1 + (count_faults(rest) if rest else 0)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress", description=__doc__)
    parser.add_argument("cases", type=int)
    parser.add_argument("--seed", type=int, default=0, help="that of the first case; the next ones count up")
    parser.add_argument("--processes", type=int, default=jd.get_num_threads())
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the processes fill the cores already
    seeds = range(arguments.seed, arguments.seed + arguments.cases)
    parts = [seeds[at : at + _SEEDS_IN_A_PROCESS] for at in range(0, len(seeds), _SEEDS_IN_A_PROCESS)]
    with (
        ThreadPoolExecutor(arguments.processes) as threads,
        progress([threads.submit(count_faults, part) for part in parts], "stress") as futures,
    ):
        faults = sum(future.result() for future in futures)
    print(f"{len(seeds)} cases on {', '.join(jd.cpu().isas)}: {faults} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
