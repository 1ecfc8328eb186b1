"""Works on twice as many bfloat16 at a time as a register has float32 lanes.

A bfloat16 is the top of a float32, so the even and the odd elements of a register each widen with no
shuffle. The expression is written twice, once for each, and the two results are rounded together.
"""

from ...isa.rounding import HIGH_WORD
from ...isa.types import BF16, BOOL, F32
from .node import Expr, bits, read, substitute, walk


def in_pairs(root: Expr) -> Expr | None:
    """For operands that are all stored as bfloat16. None unless it works in float32 and rounds once."""
    rounded = [node for node in walk([root]) if node.op == "convert"]
    if len(rounded) != 1 or any(node.op == "read" for node in walk([root], rounded.__contains__)):
        return None
    wide = walk(rounded[0].operands)
    if any(node.op == "read" and not isinstance(node.value, int) for node in wide):
        return None
    if any(node.op == "reduce" or (node.type.size != 4 and node.type is not BOOL) for node in wide):
        return None
    words = {node: read(node.value, BF16).bitcast(F32) for node in wide if node.op == "read"}
    (even,) = substitute(rounded[0].operands, {node: pair << 16 for node, pair in words.items()})
    (odd,) = substitute(
        rounded[0].operands, {node: pair & bits(HIGH_WORD, F32) for node, pair in words.items()}
    )
    return substitute([root], {rounded[0]: Expr("join_pairs", BF16, (even, odd))})[0]
