"""Check each problem's result, then time it beside numpy; or time a model beside ONNX Runtime."""

import argparse
import json
from concurrent.futures import BrokenExecutor
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from statistics import geometric_mean

import numpy as np

import jitdnn as jd
from jitdnn.cli.batch import add_problem_arguments, runnable_cases
from jitdnn.cli.case import Case
from jitdnn.cli.display import duration, is_narrow_terminal, print_table, progress
from jitdnn.cli.timing import fresh_process, python_loop, race

_FULL_WIDTH = 110  # of a table that has the kernels' whole names


@dataclass(frozen=True)
class Measurement:
    """The fields are the keys of --json. A wrong result is not timed."""

    kernel: str
    isa: str
    threads: int
    rival: str
    mismatch: str | None = None
    seconds: float | None = None
    gflops: float | None = None
    peak_share: float | None = None
    rival_seconds: float | None = None
    speedup: float | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(arguments: argparse.Namespace) -> int:
    threads = arguments.threads or jd.get_num_threads()
    arguments.threads = None  # the timing process has the cap, so its calls need not carry it
    cases = runnable_cases(arguments)
    with fresh_process(threads) as process, progress(cases, "Timing") as queue:
        try:
            results = [(case, process.submit(measure, case).result()) for case in queue]
        except BrokenExecutor:
            raise OSError("the timing process was killed, perhaps for lack of memory") from None
    (_print_json if arguments.json else _print_report)(results, threads)
    return 1 if any(result.mismatch for _, result in results) else 0


def measure(case: Case) -> Measurement:
    trial = case.trial()
    plan = trial.plan
    untimed = Measurement(plan.impl, plan.isa, plan.threads, case.rival_name, trial.mismatch())
    if untimed.mismatch:
        return untimed
    out = np.empty(trial.expected.shape, trial.expected.dtype)
    seconds, rival_seconds = race([python_loop(trial.bind(out)), python_loop(trial.bind_rival())])
    rate, peak = case.operations / seconds, case.peak(plan.threads)
    return replace(
        untimed,
        seconds=seconds,
        gflops=rate / 1e9,
        peak_share=rate / peak if peak else None,
        rival_seconds=rival_seconds,
        speedup=rival_seconds / seconds,
    )


def _print_json(results: list[tuple[Case, Measurement]], threads: int) -> None:
    report = {
        "cpu": jd.cpu().name,
        "threads": threads,
        "versions": {"jitdnn": jd.__version__, "numpy": np.__version__},
        "results": [case.summary() | asdict(result) for case, result in results],
    }
    print(json.dumps(report, indent=2))


def _print_report(results: list[tuple[Case, Measurement]], threads: int) -> None:
    types = ", ".join(dict.fromkeys(case.types for case, _ in results))
    rivals = " or ".join(dict.fromkeys(result.rival for _, result in results))
    print(f"jitdnn {jd.__version__} and numpy {np.__version__} on {jd.cpu().name}")
    stem = _shared_stem([result.kernel for _, result in results]) if is_narrow_terminal(_FULL_WIDTH) else ""
    print(f"{types}, {threads} thread{'s' * (threads > 1)} each{f', kernels {stem}*' if stem else ''}\n")

    figures = ["threads", "time", "Gflop/s", "peak", f"vs {rivals}"]
    rows = []
    for case, result in results:
        problem = [case.descriptor, case.name, case.types if case.types != types else "", *case.notes]
        kernel = result.kernel.removeprefix(stem)
        rows.append([" ".join(filter(None, problem)), kernel, str(result.threads), *_figures(result)])
    print_table(["problem", "kernel", *figures], rows, numeric=figures)

    print()
    speedups = [result.speedup for _, result in results if result.speedup]
    if len(speedups) == len(results):
        print(f"All results match the reference. Geometric mean: {geometric_mean(speedups):.2f}x {rivals}.")
    for case, result in results:
        if result.mismatch:
            print(f"FAILED  {case.title()}: {result.mismatch}")


def _shared_stem(names: list[str]) -> str:
    columns = zip(*(name.split("_")[:-1] for name in names), strict=False)
    return "".join(f"{words[0]}_" for words in takewhile(lambda words: len(set(words)) == 1, columns))


def _figures(result: Measurement) -> list[str]:
    if result.seconds is None:
        return ["wrong", "-", "-", "-"]
    share = "-" if result.peak_share is None else f"{result.peak_share:.0%}"
    return [duration(result.seconds), f"{result.gflops:.1f}", share, f"{result.speedup:.2f}x"]
