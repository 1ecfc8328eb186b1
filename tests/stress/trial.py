"""From a seed to a checked call."""

import traceback
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

import jitdnn as jd
from jitdnn.kernels import partition
from jitdnn.kernels.target import Target
from jitdnn.ops.machine import machine
from jitdnn.runtime.memory import SCRATCH_BYTES
from tests.stress import others, products
from tests.stress.draw import Draw

SHARES = {  # how often each kind of case is drawn
    products.matmul: 12,
    products.conv: 10,
    products.conv_gradient: 6,
    products.sparse: 5,
    others.elementwise: 4,
    others.reorder: 3,
    others.eltwise: 2,
    others.cast: 2,
    others.pool: 2,
    others.resize: 2,
    others.softmax: 2,
    others.layer_norm: 2,
    others.zero_pad: 1,
    others.pad: 1,
    others.exp2: 1,
}


def draw_case(draw):
    (kind,) = draw.choices(list(SHARES), SHARES.values())
    return kind(draw)


def try_seed(seed, levels, is_emulated=False):
    draw = Draw(seed, is_emulated)
    isa, threads = levels[int(draw.random() * len(levels))], draw.choice([1, 1, 2, 2, 3, 4, 7, 16])
    with ExitStack() as changes, np.errstate(all="ignore"):
        case = draw_case(draw)
        # Half of the cases are planned for other machines, on which small problems get blocks and threads.
        if draw.chance(0.5):
            l1, l2 = draw.choice([(16, 256), (16, 256), (32, 512), (48, 2048)])
            target = lambda level: Target(level, l1 << 10, l2 << 10, SCRATCH_BYTES)  # noqa: E731
            changes.enter_context(patch.object(machine(), "target", target))
            changes.enter_context(patch.object(partition, "HAND_OVER_CYCLES", 10))
        changes.callback(jd.cache_clear)
        try:
            case.check(draw, isa, threads)
        except Exception as error:
            raise AssertionError(f"seed {seed}, {isa}, {threads} threads: {case}: {error!r}") from error


def try_seeds(seeds, current, faults):
    """Reports through two shared values, which outlive a crash."""
    for seed in seeds:
        current.value = seed
        try:
            try_seed(seed, jd.cpu().isas)
        except AssertionError:
            traceback.print_exc(limit=-2)
            faults.value += 1
