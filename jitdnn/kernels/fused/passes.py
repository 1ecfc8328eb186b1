"""Splits expressions that have reductions into passes over a row.

    softmax     pass 1: m = max(x)      pass 2: s = sum(e), where e = exp(x - m)      pass 3: e * (1 / s)

What is the same all along the row, such as 1 / s, is computed before the pass that needs it, and saved.
What is costly and needed again, such as e, can be kept in scratch. A pass finds both as operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ...isa.types import BOOL
from ..expr.functions import FUNCTIONS
from ..expr.node import Expr, read, substitute, walk

SAVED, KEPT = "saved", "kept"  # with a number, the keys of such operands

_COSTLY = frozenset({*FUNCTIONS, "div", "sqrt"})
MOST_REDUCTIONS = 8  # in a pass, since their totals stay in registers


def is_buffer(node: Expr) -> bool:
    return node.op == "read" and isinstance(node.value, int)


class Reduction(NamedTuple):
    op: str
    term: Expr
    total: Expr  # the read that later passes find it by


class Pass(NamedTuple):
    saves: list[tuple[Expr, Expr]]  # before it starts: a value, and the read that finds it
    keeps: list[tuple[Expr, Expr]]
    reductions: list[Reduction]
    stores: list[tuple[Expr, int]]  # a value, and its buffer
    scans: bool = False  # its one reduction's running total goes to the last buffer

    @property
    def roots(self) -> list[Expr]:
        return [
            *(value for value, _ in (*self.keeps, *self.stores)),
            *(each.term for each in self.reductions),
        ]


class Passes(NamedTuple):
    passes: list[Pass]
    finals: list[tuple[Expr, int]]  # results that a row has just one of
    saved: int
    kept: int


@lru_cache(256)
def split(results: tuple[Expr, ...], is_fixed: tuple[bool, ...], may_keep: bool) -> Passes:
    """The results go to the last buffers. A buffer is fixed if a row has just one element of it.

    A scan is the only result, and holds no reduction.
    """
    varying: set[Expr] = set()
    costly: set[Expr] = set()
    waits: dict[Expr, int] = {}  # for so many rounds of reductions
    rounds: dict[int, list[Expr]] = {}
    for node in walk(results):
        waits[node] = max(map(waits.__getitem__, node.operands), default=0) + (node.op == "reduce")
        if node.op == "reduce":
            rounds.setdefault(waits[node], []).append(node)
        elif not is_fixed[node.value] if is_buffer(node) else not varying.isdisjoint(node.operands):
            varying.add(node)
            if may_keep and (node.op in _COSTLY or not costly.isdisjoint(node.operands)):
                costly.add(node)

    saved: dict[Expr, Expr] = {}
    kept: dict[Expr, Expr] = {}
    computed: dict[Expr, tuple[Pass, dict[Expr, Expr]]] = {}  # where, and with which operands at hand
    passes: list[Pass] = []

    def save(node: Expr) -> Expr:
        return read((SAVED, len(saved)), node.type)

    def is_at_hand(node: Expr) -> bool:
        """A condition has no form in memory, so it is always made anew."""
        return node.type is not BOOL and (node not in varying or (node in computed and node in costly))

    def add_pass(reductions: Sequence[Expr], stores: Sequence[tuple[Expr, int]]) -> None:
        current, roots = (
            Pass([], [], [], []),
            [*(node.operands[0] for node in reductions), *(value for value, _ in stores)],
        )
        nodes, earlier = walk(roots, is_at_hand), dict(saved)
        for node in filter(is_at_hand, nodes):
            if node in varying and node not in kept:
                (source, at_hand), kept[node] = computed[node], read((KEPT, len(kept)), node.type)
                source.keeps.append((substitute([node], at_hand)[0], kept[node]))
            elif (
                node not in varying
                and node not in saved
                and (node.operands or node.op == "length" or is_buffer(node))
            ):
                saved[node] = save(node)
                current.saves.append((substitute([node], earlier)[0], saved[node]))
        at_hand = saved | kept
        computed.update({node: (current, at_hand) for node in nodes if node not in computed})
        values = iter(substitute(roots, at_hand))
        for node in reductions:
            saved[node] = save(node)
            current.reductions.append(Reduction(node.value, next(values), saved[node]))
        current.stores.extend((next(values), buffer) for _, buffer in stores)
        passes.append(current)

    if results[0].op == "scan":
        add_pass(results, [])
        return Passes([passes[0]._replace(scans=True)], [], len(saved), 0)
    for _, reductions in sorted(rounds.items()):
        for first in range(0, len(reductions), MOST_REDUCTIONS):
            add_pass(reductions[first : first + MOST_REDUCTIONS], [])
    outputs = list(zip(results, range(len(is_fixed) - len(results), len(is_fixed)), strict=True))
    if stores := [output for output in outputs if not is_fixed[output[1]]]:
        add_pass([], stores)
    finals = [(substitute([value], saved)[0], buffer) for value, buffer in outputs if is_fixed[buffer]]
    return Passes(passes, finals, len(saved), len(kept))
