"""Points out subnormals in constants, for `explain`."""

from collections.abc import Iterator

import numpy as np

from ..reference.cast import Array, flushed


def subnormal_notes(name: str, values: Array) -> Iterator[str]:
    """Of those that reach a multiplier as such."""
    with np.errstate(invalid="ignore"):
        count = np.count_nonzero((flushed(values) != values) & (values == values))
    if count:
        yield (
            f"{name}: holds {count} subnormal{'s' * int(count > 1)}, "
            "which can make Intel CPUs many times slower: ftz=True takes them for zeros"
        )
