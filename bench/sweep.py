"""Race oneDNN on hundreds of random shapes, to find cliffs, and rewrite their summary in the docs."""

import math
import random
import sys
from collections.abc import Iterator
from statistics import geometric_mean

import jitdnn as jd
from bench import flags, report
from bench.suite import Problem, Suite, checked
from bench.suites import conv, matmul
from jitdnn.cli.timing import fresh_process, race
from jitdnn.ops.machine import machine

SUITE = Suite("sweep", "Random shapes", "", [])

_FLOAT32, _BFLOAT16, _INT8 = ("f32",) * 3, ("bf16",) * 3, ("u8", "s8", "s32")
_AVX2 = {"JITDNN_MAX_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
_GROUPS = [  # the types, how many shapes of each primitive, and any cap
    ("float32", _FLOAT32, 100, {}),
    ("bfloat16", _BFLOAT16, 30, {}),
    ("uint8 by int8", _INT8, 30, {}),
    ("float32 at AVX2", _FLOAT32, 100, _AVX2),
]
_LEAST_WORK, _MOST_WORK = 1e5, 1e9  # operations
_CLIFF = 0.8
_TURN_SECONDS, _MOST_RACES = 0.01, 5


def _size(draw: random.Random, least: int, most: int) -> int:
    """Evenly spread in its logarithm. Half are round, as in real networks."""
    size = round(math.exp(draw.uniform(math.log(least), math.log(most))))
    return size if draw.random() < 0.5 else size - size % (1 << max(size.bit_length() - 2, 0))


def _matmul(draw: random.Random, types: tuple[str, str, str]) -> Problem:
    return matmul.Layer(
        _size(draw, 1, 8192), _size(draw, 8, 4096), _size(draw, 4, 4096), types, with_numpy=False
    )


def _conv(draw: random.Random, types: tuple[str, str, str]) -> Problem:
    inputs, outputs, groups = (
        _size(draw, 3, 1024),
        _size(draw, 8, 1024),
        draw.choice([1] * 6 + [0, 0, 2, 8, 32]),
    )
    if not groups:
        groups = inputs = outputs
    inputs, outputs = (channels + -channels % groups for channels in (inputs, outputs))
    window = draw.choice([1, 1, 3, 3, 3, 5, 7]), draw.choice([1, 1, 2]), groups, draw.choice([1, 1, 1, 2, 8])
    rivals = [conv.in_onednn, *[conv.in_onednn_f32] * (types == _BFLOAT16)]
    return conv.Layer(conv.Geometry(inputs, _size(draw, 4, 224), outputs, *window), rivals, types)


def problems(primitive: str, types: tuple[str, str, str], count: int, seed: int) -> Iterator[Problem]:
    draw, make = random.Random(f"{seed} {types}"), {"matmul": _matmul, "conv": _conv}[primitive]
    while count:
        if _LEAST_WORK <= (problem := make(draw, types)).work <= _MOST_WORK:
            count -= 1
            yield problem


def speedup(problem: Problem) -> float | None:
    """Over oneDNN's fastest kernel, if it has one. Noise can make a cliff, so all are then timed again."""
    loops = [contestant.loop for contestant in checked(problem)]
    best, ratio = [math.inf] * len(loops), None
    for _ in range(_MOST_RACES if loops[1:] else 0):
        best = list(map(min, best, race(loops, _TURN_SECONDS)))
        if (ratio := min(best[1:]) / best[0]) >= _CLIFF + 0.1:
            break
    return ratio


def _rows(counts: list[int], seed: int) -> Iterator[str]:
    for primitive in ("matmul", "conv"):
        for title, types, count, variables in _GROUPS:
            for threads in () if variables and jd.cpu().isa == "avx2" else counts:
                name, ratios = f"{primitive}, {title} | {threads}", {}
                with fresh_process(threads, variables) as process:
                    for problem in problems(primitive, types, count, seed):
                        if ratio := process.submit(speedup, problem).result():
                            ratios[problem.label] = ratio
                            print(f"{ratio:5.2f}x {problem.label} | {name}", file=sys.stderr, flush=True)
                if ratios:
                    worst, below = (
                        min(ratios, key=ratios.__getitem__),
                        sum(x < _CLIFF for x in ratios.values()),
                    )
                    figures = f"{geometric_mean(ratios.values()):.2f}x | {below} | {ratios[worst]:.2f}x"
                    yield f"| {name} | {len(ratios)} | {figures} | {worst} |"


def main() -> None:
    parser = flags.parser_for("bench.sweep", __doc__)
    flags.add_race_flags(parser)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    lines = [
        f"| problems | threads | shapes | geometric mean | under {_CLIFF}x | worst | on |",
        "| :-- | --: | --: | --: | --: | --: | :-- |",
        *_rows(arguments.threads, arguments.seed),
    ]
    method = (
        f"jitdnn's speed over oneDNN's, with constant weights and channels last, on shapes of "
        f"{_LEAST_WORK:,.0f} to {_MOST_WORK:,.0f} operations for which oneDNN has an optimised kernel. "
        "For bfloat16 the rival is the faster of oneDNN's bfloat16 and float32. "
        f"Measured by `python -m bench.sweep --seed {arguments.seed}` on {jd.cpu().name} "
        f"({machine().core.name}, level `{jd.cpu().isa}`)."
    )
    report.publish(arguments.docs, SUITE, "\n".join(lines) + f"\n\n{report.paragraph(method)}\n")


if __name__ == "__main__":
    main()
