"""Time jitdnn beside numpy and oneDNN, and rewrite each suite's table and chart in the docs."""

import argparse
import os
import sys
from pathlib import Path

import jitdnn as jd
from bench import onednn, report
from bench.chart import draw
from bench.suite import Results, Suite, WrongResultError, measure
from bench.suites import SUITES
from jitdnn.cli.display import progress
from jitdnn.cli.flags import positive_integer
from jitdnn.cli.timing import fresh_process


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; the default is all")
    parser.add_argument("--threads", type=thread_counts, default=[1, 2], metavar="N,N", help="default: 1,2")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs", metavar="FOLDER")
    parser.add_argument(
        "--onednn", metavar="FOLDER", help=f"where {onednn.NAME} is, if not on the loader's path"
    )
    arguments = parser.parse_intermixed_args()
    for name in arguments.suites:
        if name not in SUITES:
            parser.error(f"unknown suite {name!r}: choose from {', '.join(SUITES)}")
    if max(arguments.threads) > jd.get_num_threads():
        parser.error(f"only {jd.get_num_threads()} threads are available here: lower --threads")
    if arguments.onednn:
        # Opening it by path would not do: numpy would by then have loaded the system's older libstdc++.
        folders = [arguments.onednn, os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))

    status = 0
    for name in arguments.suites or SUITES:
        try:
            publish(SUITES[name], arguments.threads, arguments.docs)
        except (WrongResultError, OSError, TypeError, ValueError, jd.UnsupportedIsaError) as error:
            print(f"{name} was not written: {error}", file=sys.stderr)
            status = 1
    return status


def thread_counts(text: str) -> list[int]:
    return [positive_integer(count) for count in text.split(",")]


def publish(suite: Suite, counts: list[int], docs: Path) -> None:
    results: Results = {}
    for threads in counts:
        with (
            fresh_process(threads, suite.variables) as process,
            progress(suite.problems, f"{suite.name}, {report.threads_label(threads)}") as problems,
        ):
            results[threads] = [process.submit(measure, problem).result() for problem in problems]
    section = report.section(suite, results)
    print(f"## {suite.title}\n\n{section}")
    docs.mkdir(parents=True, exist_ok=True)
    draw(suite, results, docs / report.chart_name(suite))
    report.rewrite(docs / "performance.md", suite, section)


if __name__ == "__main__":
    sys.exit(main())
