"""Keeps long sums from drifting.

Once a total is much larger than its terms, every addition rounds the same way, and the errors pile up:
0.7 added 262,144 times in float32 is 0.3% off, and ones stop counting at 2^24. So a long sum is made
in blocks that each start from zero, and the blocks are added up by Kahan's method.
"""

from ..isa.operands import Mem, Vec
from ..isa.vector import Vectors

MOST_PLAIN_TERMS = 8192  # that one lane of a product adds in a row; equal terms then drift by about 1e-4


def add_compensated(vec: Vectors, value: Vec, total: Mem, carry: Mem) -> None:
    """total += value, with the new total left in `value` too. It takes two more registers.

    `carry` holds what the earlier additions lost, and starts at zero.
    """
    asm = vec.asm
    with asm.scope():
        lost = vec.new()
        vec.add(lost, value, carry)
        vec.add(value, lost, total)
        with asm.scope():
            vec.sub(added := vec.new(), value, total)
            vec.sub(lost, lost, added)
        asm.vmovups(total, value)
        vec.sub(value, lost, lost)  # NaN after an infinity, which has nothing to carry
        vec.keep(lost, vec.compare(value, "==", value), lost)
        asm.vmovups(carry, lost)
        vec.move(value, total)
