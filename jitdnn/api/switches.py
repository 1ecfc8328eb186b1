"""Options that are on or off."""

import numpy as np


def switch(value: object, what: str) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise ValueError(f"{what} must be True or False, not {value!r}")
    return bool(value)
