"""Print a hash of each random case's code and tasks, on every level. A refactor changes none."""

import hashlib

import numpy as np

import jitdnn as jd
from jitdnn.isa.levels import LEVELS
from tests.stress.draw import Draw
from tests.stress.trial import PRIMITIVES

_CASES = 2000


def describe(seed):
    isa = LEVELS[seed % len(LEVELS)].name
    (make,) = (draw := Draw(seed)).choices(list(PRIMITIVES), PRIMITIVES.values())
    call = make(draw).bound(isa=isa, threads=1 + seed % 3)
    function = getattr(jd, getattr(call.func, "__name__", ""), call.func)  # some cases wrap theirs
    plan = jd.plan(function, *call.args, **call.keywords)
    tasks = repr([launch.shares for launch in plan._launches]).encode()
    return f"{seed} {plan.impl} {hashlib.sha256(plan.code + tasks).hexdigest()[:16]}"


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        print(*map(describe, range(_CASES)), sep="\n")
