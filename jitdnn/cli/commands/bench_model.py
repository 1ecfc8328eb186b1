"""Time a model, beside ONNX Runtime if that is installed."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import jitdnn as jd
from jitdnn.cli.display import duration, print_table
from jitdnn.cli.model import ModelCase, title
from jitdnn.cli.timing import python_loop, race

_RIVAL = "ONNX Runtime"


@dataclass
class Step:
    step: int  # its number in its native call, as `explain` gives it
    seconds: float
    limit_share: float
    limit: str  # "compute" or "memory"
    kernel: str
    node: str


@dataclass
class Measurement:
    """The fields are the keys of --json."""

    problem: str
    shapes: dict[str, tuple[int, ...]]
    isa: str
    seconds: float = 0
    rival: str | None = None
    rival_seconds: float | None = None
    speedup: float | None = None
    difference: float | None = None  # from the rival's results, as a share of their norm
    profile: list[Step] = field(default_factory=list)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problem", metavar="MODEL.onnx")
    parser.add_argument("--profile", action="store_true", help="list the steps by their time")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def run(arguments: argparse.Namespace) -> int:
    case, threads = ModelCase(arguments.problem, arguments), arguments.threads or jd.get_num_threads()
    feed = case.feed(model := case.load())
    from jitdnn.frontends.onnx.checking import relative_error

    ours, plan = partial(model.run, None, feed), jd.plan(model, **feed)
    results, theirs = ours(), _rival(case.path, feed, threads)
    result = Measurement(case.path, {name: array.shape for name, array in feed.items()}, plan.isa)
    result.seconds, *others = race([python_loop(call) for call in (ours, theirs) if call])
    if theirs:
        error = relative_error(results, theirs())
        result.rival, result.difference = _RIVAL, error if np.isfinite(error) else None
        result.rival_seconds, result.speedup = others[0], others[0] / result.seconds
    if arguments.profile:
        result.profile = _steps(plan.profile())  # type: ignore[attr-defined]
    if arguments.json:
        versions = {
            name: sys.modules[name].__version__
            for name in ("jitdnn", "numpy", "onnxruntime")[: 2 + bool(theirs)]
        }
        report = {"cpu": jd.cpu().name, "threads": threads, "versions": versions, "results": [asdict(result)]}
        print(json.dumps(report, indent=2))
    else:
        print(f"{title(case.path, feed)}: {threads} thread{'s' * (threads > 1)} on {jd.cpu().name}\n")
        _print_report(result)
    return 0


def _rival(path: str, feed: dict[str, Any], threads: int) -> Callable[[], Any] | None:
    if not find_spec("onnxruntime"):
        return None
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    try:
        call = partial(
            runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run, None, feed
        )
        call()
    except Exception as error:  # its errors have no base class of their own
        print(f"jitdnn: {_RIVAL} cannot run it:", *str(error).split(), file=sys.stderr)
        return None
    return call


def _steps(profile: str) -> list[Step]:
    """From a plan's table, slowest first."""
    steps = []
    for line in profile.splitlines():
        if len(cells := line.split(None, 5)) == 6 and cells[0].isdigit():
            kernel, _, node = cells[5].partition("  ")
            share = float(cells[3].rstrip("%")) / 100
            steps.append(Step(int(cells[0]), float(cells[1]) / 1e6, share, cells[4], kernel, node))
    return sorted(steps, key=lambda step: -step.seconds)


def _print_report(result: Measurement) -> None:
    print(f"{'jitdnn':14}{duration(result.seconds)}")
    if result.rival_seconds:
        print(
            f"{_RIVAL:14}{duration(result.rival_seconds)}\n\nThat is {result.speedup:.2f}x its speed.",
            end=" ",
        )
        if result.difference is None:
            print("The results differ in shape, or in where they are finite.")
        else:
            print(f"The results differ by {result.difference:.2g} of their norm.")
    if result.profile:
        total, figures = sum(step.seconds for step in result.profile), ["step", "time", "of all", "of limit"]
        rows = [
            [
                str(each.step),
                duration(each.seconds),
                f"{each.seconds / total:.1%}",
                f"{each.limit_share:.0%}",
                each.limit,
                each.kernel,
                each.node,
            ]
            for each in result.profile
        ]
        print()
        print_table([*figures, "limit", "kernel", "node"], rows, numeric=figures)
