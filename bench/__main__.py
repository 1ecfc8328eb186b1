"""Time jitdnn beside other libraries, and print each suite's table, and rewrite its figures in the docs."""

import sys
from pathlib import Path

import jitdnn as jd
from bench import flags, report
from bench.chart import draw
from bench.suite import Results, Suite, WrongResultError, measure
from bench.suites import SUITES
from jitdnn.cli.display import progress
from jitdnn.cli.timing import fresh_process


def main() -> int:
    parser = flags.parser_for("bench", __doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; the default is all")
    flags.add_race_flags(parser)
    arguments = parser.parse_intermixed_args()
    for name in arguments.suites:
        if name not in SUITES:
            parser.error(f"unknown suite {name!r}: choose from {', '.join(SUITES)}")

    status = 0
    for name in arguments.suites or SUITES:
        try:
            publish(SUITES[name], arguments.threads, arguments.docs)
        except (WrongResultError, OSError, TypeError, ValueError, jd.UnsupportedIsaError) as error:
            print(f"{name} was not written: {error}", file=sys.stderr)
            status = 1
    return status


def publish(suite: Suite, counts: list[int], docs: Path) -> None:
    results: Results = {}
    for threads in counts:
        with (
            fresh_process(threads, suite.variables) as process,
            progress(suite.problems, f"{suite.name}, {report.threads_label(threads)}") as problems,
        ):
            results[threads] = [
                process.submit(measure, problem, suite.races).result() for problem in problems
            ]
    if suite.has_chart:
        report.publish(docs, suite, report.section(suite, results))
        draw(suite, results, docs / report.chart_name(suite))
    else:
        print(f"## {suite.title}\n\n{report.section(suite, results)}")
        report.rewrite_line(docs / "performance.md", suite, results)


if __name__ == "__main__":
    sys.exit(main())
