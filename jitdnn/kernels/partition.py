"""Cuts work up. A box of it is dealt out to threads, by halving it again and again where that costs least."""

import itertools
from collections.abc import Callable, Sequence

from .symbolic import between, count_of, is_symbolic, repeats, smaller, typical
from .target import ceil_div

Box = tuple[range, ...]
Cost = Callable[[Sequence[int]], float]  # cycles for one thread to do a box with these sides

HAND_OVER_CYCLES = 2500  # posting a share and hearing back: a few cache lines that cross between cores
_PIECE_CYCLES = 200_000  # a share is cut further, so that others can steal from it, down to this
_MOST_PIECES = 8


def even_parts(side: range, most: int) -> list[range]:
    if type(side) is not range:  # its last parts may turn out empty
        starts = [side.start + index * most for index in range(repeats(ceil_div(count_of(side), most), 1))]
        return [between(start, smaller(start + most, side.stop)) for start in starts]
    count = ceil_div(len(side), most)
    cuts = [ceil_div(index * len(side), count) for index in range(count + 1)]
    return [side[start:stop] for start, stop in itertools.pairwise(cuts)]


def scaled(side: range, size: int, total: int) -> range:
    """From tiles or vectors of this size to the elements in them."""
    return between(side.start * size, smaller(side.stop * size, total))


def _sides(box: Box) -> list[int]:
    return [len(side) for side in box]


def _cut(box: Box, parts: int, cost: Cost) -> list[Box]:
    """At most `parts` boxes of nearly equal cost."""
    few, many = parts // 2, parts - parts // 2
    choices = []
    for index, side in enumerate(box):
        if few and len(side) > 1:
            middle = min(max(round(len(side) * many / parts), 1), len(side) - 1)
            first, second = (
                (*box[:index], half, *box[index + 1 :]) for half in (side[:middle], side[middle:])
            )
            choices.append(
                (max(cost(_sides(first)) / many, cost(_sides(second)) / few), index, first, second)
            )
    if not choices:
        return [box]
    *_, first, second = min(choices)
    return _cut(first, many, cost) + _cut(second, few, cost)


def _pieces(share: Box, cost: Cost) -> list[Box]:
    """Cuts only where it adds next to nothing to the cost."""
    whole = cost(_sides(share))
    parts = min(_MOST_PIECES, int(whole / _PIECE_CYCLES))
    while parts > 1:
        pieces = _cut(share, parts, cost)
        if sum(cost(_sides(piece)) for piece in pieces) <= 1.005 * whole:
            return pieces
        parts //= 2
    return [share]


def _in_proportion(sides: Sequence[int], threads: int, cost: Cost) -> list[list[Box]]:
    """Symbolic sides are cut where their typical values would be. Any box but the first may be empty."""
    usual = [max(typical(side), 1) for side in sides]

    def stretched(part: range, side: int, whole: int) -> range:
        return between(ceil_div(side * part.start, whole), ceil_div(side * part.stop, whole))

    return [[tuple(map(stretched, box, sides, usual))] for box in _shares(usual, threads, cost)]


def _shares(sides: Sequence[int], threads: int, cost: Cost) -> list[Box]:
    """Fewer threads are used when more would not pay for their start."""
    whole = tuple(map(range, sides))
    if threads == 1:
        return [whole]
    shares = _cut(whole, min(threads, int((cost(sides) / HAND_OVER_CYCLES * 1.5) ** 0.75)), cost)
    if len(shares) == 1 or max(cost(_sides(share)) for share in shares) + HAND_OVER_CYCLES >= cost(sides):
        return [whole]
    return shares


def partition(sides: Sequence[int], threads: int, cost: Cost) -> list[list[Box]]:
    """Each thread's boxes."""
    if not all(sides):
        return []
    if is_symbolic(sides):
        return _in_proportion(sides, threads, cost)
    shares = _shares(sides, threads, cost)
    return [_pieces(share, cost) for share in shares] if len(shares) > 1 else [shares]
