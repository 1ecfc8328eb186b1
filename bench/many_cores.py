"""Estimate how products, convolutions, attention and models would scale to cores that this machine lacks.

Each is planned for that many threads, and every thread's share is timed alone on one core. A launch is taken
to last as long as its slowest share, and a hand-over more. Shared caches and memory are not modelled.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jitdnn as jd
from bench.suites import conv, matmul, pytorch
from jitdnn.cli.display import print_table
from jitdnn.graph.executor import Executor, _turns
from jitdnn.graph.inspection import ProgramPlan
from jitdnn.runtime.pool import Job, Linked, pool

HAND_OVER_SECONDS = 1e-6
_ROUNDS = 3


class Estimate(NamedTuple):
    alone: float  # seconds, with all the shares on one core
    together: float
    narrow: float  # of those, in launches that leave more than half of the threads idle


def _seconds(step: Linked, addresses: list[int]) -> float:
    job = Job([step])

    def once() -> float:
        start = time.perf_counter()
        pool().run(job, addresses)
        return time.perf_counter() - start

    return min(once() for _ in range(_ROUNDS))


def _launches(plan: ProgramPlan) -> Iterator[list[float]]:
    """The seconds of each share."""
    inputs, program = plan._inputs(), plan._compiled
    executor, idle = Executor(program, len(inputs)), Job([])
    jobs = zip(program.steps, executor.sized.places, executor.each_job(inputs), strict=True)
    for planned, places, (_, addresses, _) in jobs:
        start = time.perf_counter()
        for _ in range(100):
            pool().run(idle, addresses)
        overhead = (time.perf_counter() - start) / 100
        turns = iter(_turns(planned.plan, 1) if planned.plan else ())
        for launch in planned.plan._launches if planned.plan else ():
            own = [next(turns) for share in launch.shares if share]
            steps = [Linked(turn.encoded, [*turn.pick(places)]) for turn in own]
            yield [max(_seconds(step, addresses) - overhead, 0) for step in steps]


def estimate(plan: jd.Plan, threads: int) -> Estimate:
    alone = together = narrow = 0.0
    for shares in (
        shares for each in getattr(plan, "_plans", [plan]) for shares in _launches(each) if shares
    ):
        took = max(*shares, sum(shares) / threads) + HAND_OVER_SECONDS * (len(shares) > 1)
        alone, together, narrow = (
            alone + sum(shares),
            together + took,
            narrow + took * (2 * len(shares) < threads),
        )
    return Estimate(alone, together, narrow)


def _ones(*shape: int) -> np.ndarray:
    return np.ones(shape, np.float32)


def _primitives() -> Iterator[tuple[str, Callable[..., object], list[np.ndarray]]]:
    for m, k, n in matmul.LAYERS:
        yield f"{m}x{k}:{k}x{n}", jd.Matmul(b=_ones(k, n)), [_ones(m, k)]
    yield "1024x1024:1024x1024, packed on every call", jd.matmul, [_ones(1024, 1024)] * 2
    for each in conv.LAYERS:
        w = _ones(each.outputs, each.inputs // each.groups, each.taps, each.taps)
        layer = jd.Conv(w, stride=each.stride, padding=each.padding, groups=each.groups, channels_last=True)
        yield conv.Layer(each, ()).label, layer, [_ones(1, each.side, each.side, each.inputs)]
    for each in pytorch.SUITES[0].problems:
        sizes = [(each.heads, each.queries), *[(each.key_heads, each.keys)] * 2]
        function = lambda *arrays, causal=each.causal: jd.attention(*arrays, causal=causal)  # noqa: E731
        yield each.label, function, [_ones(*size, each.width) for size in sizes]


def _model_plan(path: Path, length: int, threads: int) -> jd.Plan:
    model = jd.load(path, threads=threads)
    feed = {}
    for given in model.get_inputs():
        shape = [
            size if isinstance(size, int) else length if axis else 1 for axis, size in enumerate(given.shape)
        ]
        feed[given.name] = np.ones(shape, np.int64 if "int64" in given.type else np.float32)
    return jd.plan(model, **feed)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.many_cores", description=__doc__)
    parser.add_argument(
        "models", nargs="*", type=Path, metavar="MODEL.onnx", help="in place of the primitives"
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[16, 64])
    parser.add_argument(
        "--length", type=int, default=128, help="of a model's dynamic axes, but for the first"
    )
    arguments = parser.parse_args()
    planners = {
        path.stem: lambda n, path=path: _model_plan(path, arguments.length, n) for path in arguments.models
    }
    for label, function, arrays in () if planners else _primitives():
        planners[label] = lambda n, f=function, x=arrays: jd.plan(jd.jit(lambda *x: f(*x), threads=n), *x)
    rows = []
    for label, planner in planners.items():
        row = [label, f"{(one := estimate(planner(1), 1).alone) * 1e6:.0f}"]
        for threads in arguments.threads:
            _, together, narrow = estimate(planner(threads), threads)
            row += f"{one / together:.1f}x", f"{narrow / together:.0%}"
        rows.append(row)
    columns = [title for threads in arguments.threads for title in (f"{threads} threads", "time on few")]
    print_table(["estimated", "us on 1", *columns], rows)


if __name__ == "__main__":
    main()
