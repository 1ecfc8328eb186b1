"""From a seed to checked cases.

A kind is a generator. It draws one configuration, and yields cases of it with other sizes, data and places.
A case has `check(draw, isa, threads)`, which raises on a fault, and describes itself with `str`.
It may have `check_again(draw)` too, which puts new values in the same arrays, and costs far less.
"""

import sys
import traceback
from contextlib import ExitStack
from importlib import import_module
from unittest.mock import patch

import numpy as np

import jitdnn as jd
from jitdnn.kernels import partition
from jitdnn.kernels.target import Target
from jitdnn.ops.machine import machine
from jitdnn.runtime.memory import SCRATCH_BYTES
from tests.stress import language, others, products, traced
from tests.stress.draw import Draw, replayed

PRIMITIVES = {  # how often each is drawn
    products.matmul: 12,
    products.wide_matmul: 5,
    products.conv: 12,
    products.conv_transpose: 5,
    products.conv_weight_grad: 5,
    products.sparse: 4,
    language.attention: 6,
    others.elementwise: 2,
    others.reorder: 2,
    others.eltwise: 1,
    others.cast: 1,
    others.pool: 5,
    others.resize: 4,
    others.softmax: 1,
    others.layer_norm: 1,
    others.rms_norm: 1,
    others.zero_pad: 1,
    others.pad: 1,
    others.exp2: 1,
}


def _late(module, name):
    """For a kind that needs packages which the others do not."""

    def kind(draw):
        return getattr(import_module(module), name)(draw)

    kind.__name__ = name
    return kind


SHARES = {replayed(make): share for make, share in PRIMITIVES.items()}
SHARES |= {language.quantized: 3, traced.program: 20, traced.network: 5}
SHARES[_late("tests.onnx.random.graphs", "onnx_graph")] = 6
USUAL = tuple(kind.__name__ for kind in SHARES)
_FILES = {"onnx_file": 12, "gguf_file": 2, "batch_file": 1, "market_file": 2}
SHARES |= {_late("tests.stress.files", name): share for name, share in _FILES.items()}
KINDS = {kind.__name__: kind for kind in SHARES}

TALLIES = ("seeds", "new arrays", "new values")

# What takes about as long as a small case. No clock is read, so that a seed always gives the same cases.
_BYTES_FOR_A_CASE, _CASES_FOR_A_KERNEL, _REFILLS_FOR_A_CASE = 20_000, 10, 5
_SMALL_BYTES, _MOST_REFILLS = 12_000, 100


def try_seed(seed, levels, is_emulated=False, effort=0, names=USUAL, count=lambda name, tally: None):
    """After the first case, it goes on for about as long as `effort` small ones take."""
    draw = Draw(seed, is_emulated)
    isa, threads = draw.choice(levels), draw.choice([1, 1, 2, 2, 3, 4, 7, 16])
    (name,) = draw.choices(names, [SHARES[KINDS[each]] for each in names])
    with ExitStack() as changes, np.errstate(all="ignore"):
        # Half of the seeds are planned for other machines, on which small problems get blocks and threads.
        if draw.chance(0.5):
            l1, l2 = draw.choice([(16, 256), (16, 256), (32, 512), (48, 2048)])
            target = lambda level: Target(level, l1 << 10, l2 << 10, SCRATCH_BYTES)  # noqa: E731
            changes.enter_context(patch.object(machine(), "target", target))
            changes.enter_context(patch.object(partition, "HAND_OVER_CYCLES", 10))
        changes.callback(jd.cache_clear)
        number, case, kernels = 0, name, 0
        try:
            for number, case in enumerate(KINDS[name](draw)):
                count(name, "new arrays" if number else "seeds")
                case.check(draw, isa, threads)
                is_small = draw.bytes_placed < _SMALL_BYTES and hasattr(case, "check_again")
                for _ in range(refills := is_small * min(int(effort), _MOST_REFILLS)):
                    count(name, "new values")
                    case.check_again(draw)
                new_kernels = -kernels + (kernels := jd.cache_info().misses)
                effort -= (
                    1
                    + draw.bytes_placed / _BYTES_FOR_A_CASE
                    + bool(number) * new_kernels * _CASES_FOR_A_KERNEL
                )
                effort, draw.bytes_placed = effort - refills / _REFILLS_FOR_A_CASE, 0
                if effort < 0:
                    break
        except Exception as error:
            where = f"seed {seed}, case {number}, {isa}, {threads} threads"
            raise AssertionError(f"{where}: {case}: {' '.join(repr(error).split())[:500]}") from error


def try_seeds(seeds, effort, names, current, faults, counts):
    """Reports through shared values, which outlive a crash. `counts` has the tallies of each kind in turn."""

    def count(name, tally):
        counts[len(TALLIES) * names.index(name) + TALLIES.index(tally)] += 1

    for seed in seeds:
        current.value = seed
        try:
            try_seed(seed, jd.cpu().isas, False, effort, names, count)
        except AssertionError as error:
            place = traceback.format_tb(error.__cause__.__traceback__)[-1]
            print(f"{error}\n{place}", file=sys.stderr, flush=True)
            faults.value += 1
