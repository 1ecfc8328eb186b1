"""A suite's results as Markdown, and their place in the performance page."""

from __future__ import annotations

import platform
import re
import textwrap
from pathlib import Path
from statistics import geometric_mean

import jitdnn as jd
from bench.suite import OURS, Results, Row, Suite, rivals
from jitdnn.ops.machine import machine

_SUMMARY, _SUMMARY_THREADS = Suite("suites", "Functions and primitives", "", []), (1, 2)
_SUMMARY_HEAD = """| suite | problems | fastest of | 1 thread | 2 threads | core |
| :-- | :-- | :-- | --: | --: | :-- |"""


def chart_name(suite: Suite) -> str:
    return f"{suite.name}.svg"


def threads_label(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def section(suite: Suite, results: Results) -> str:
    versions = dict.fromkeys(text for rows in results.values() for row in rows for text in row.versions)
    method = f"Figures are {suite.unit}. {suite.method}"
    cpu = f"{jd.cpu().name} ({machine().core.name}, level `{jd.cpu().isa}`)"
    origin = (
        f"Measured by `python -m bench {suite.name}` on {cpu}, "
        f"with {', '.join(versions)} and Python {platform.python_version()}."
    )
    chart = [f"![{suite.title}]({chart_name(suite)})"] * suite.has_chart
    return "\n\n".join([*chart, _table(results), paragraph(f"{method} {origin}")]) + "\n"


def paragraph(text: str) -> str:
    return textwrap.fill(text, 110, break_on_hyphens=False)


def publish(docs: Path, suite: Suite, text: str) -> None:
    print(f"## {suite.title}\n\n{text}")
    docs.mkdir(parents=True, exist_ok=True)
    rewrite(docs / "performance.md", suite, text)


def rewrite(page: Path, suite: Suite, text: str) -> None:
    """Replace what lies between the suite's markers. A page without them gains a section."""
    start, end = f"<!-- bench {suite.name} -->", f"<!-- end {suite.name} -->"
    old = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n"
    if start not in old and end not in old:
        old += f"\n## {suite.title}\n\n{start}\n{end}\n"
    before, _, rest = old.partition(start)
    _, ended, after = rest.partition(end)
    if not ended:
        raise ValueError(f"{page} needs {start} and then {end}")
    page.write_text(f"{before}{start}\n{text}{end}{after}", encoding="utf-8")


def rewrite_line(page: Path, suite: Suite, results: Results) -> None:
    """The suite's line in the summary: its speed over the fastest rival on each problem."""
    cells = [f"`{suite.name}`", suite.title, ", ".join(rivals(results))]
    for threads in _SUMMARY_THREADS:
        ratios = [min(map(row.speedup, rivals({1: [row]})), default=0) for row in results.get(threads, ())]
        ratios = list(filter(None, ratios))
        cells.append(f"{geometric_mean(ratios):.2f}x ({min(ratios):.2f}x)" if ratios else "-")
    old = page.read_text(encoding="utf-8") if page.exists() else ""
    lines = {line.split()[1]: line for line in re.findall(r"^\| `[\w-]+` \|.*", old, re.MULTILINE)}
    lines[cells[0]] = f"| {' | '.join([*cells, machine().core.name])} |"
    page.parent.mkdir(parents=True, exist_ok=True)
    rewrite(page, _SUMMARY, "\n".join([_SUMMARY_HEAD, *lines.values(), ""]))


def _table(results: Results) -> str:
    names = [OURS, *rivals(results)]
    header = ["problem"]
    for threads in results:
        header += [f"{OURS}, {threads_label(threads)}", *names[1:]]
    lines = [header, [":--"] + ["--:"] * (len(header) - 1)]
    for rows in zip(*results.values(), strict=True):
        lines.append([rows[0].label, *(_cell(row, name) for row in rows for name in names)])
    lines.append(["**geometric mean**", *(_mean(rows, name) for rows in results.values() for name in names)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(row: Row, name: str) -> str:
    if name not in row.rates:
        return "-"
    rate = f"{row.rates[name]:.{0 if row.rates[name] >= 100 else 1}f}"
    return rate if name == OURS else f"{rate} ({row.speedup(name):.2f}x)"


def _mean(rows: list[Row], name: str) -> str:
    speedups = [speedup for row in rows if (speedup := row.speedup(name))]
    return f"**{geometric_mean(speedups):.2f}x**" if speedups and name != OURS else ""
