"""A suite's results as bars, in one panel per thread count."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

import jitdnn as jd
from bench.report import threads_label
from bench.suite import OURS, Results, Suite, rivals
from jitdnn.ops.machine import machine

_COLOURS = ("#0b62c4", "#e69f00", "#9aa0a6", "#009e73", "#cc79a7")  # told apart with colour blindness too
_STYLE: dict[Any, object] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "svg.fonttype": "none",  # text stays text, and the file small
    "svg.hashsalt": "jitdnn",  # the same figures give the same file
}


def draw(suite: Suite, results: Results, path: Path) -> None:
    names = [OURS, *rivals(results)]
    labels = [row.label for row in next(iter(results.values()))]
    thickness = 0.8 / len(names)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 1.2 + len(labels) * 0.16 * len(names)), layout="constrained")
        panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
        for panel, (threads, rows) in zip(panels, results.items(), strict=True):
            for index, name in enumerate(names):
                places = [line - 0.4 + (index + 0.5) * thickness for line in range(len(rows))]
                rates = [row.rates.get(name, 0) / row.rates[names[1]] for row in rows]
                bars = panel.barh(places, rates, thickness, label=name, color=_COLOURS[index])
                panel.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
            panel.set(title=threads_label(threads), xlabel=f"speed, with {names[1]}'s as 1")
            panel.margins(x=0.1)
            panel.grid(axis="x", color="#e5e5e5")
        panels[0].set_yticks(range(len(labels)), labels)
        panels[0].set_ylim(len(labels) - 0.5, -0.5)
        figure.suptitle(f"{suite.title}, on {jd.cpu().name} ({machine().core.name})")
        figure.legend(
            panels[0].containers, names, loc="outside lower center", ncols=len(names), frameon=False
        )
        figure.savefig(path, metadata={"Date": None})
