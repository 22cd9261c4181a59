"""Where releases of NumPy differ, compiled code follows the one that is installed. A trial tells which it is."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np


def _works(trial: Callable[[], object]) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            trial()
        except (TypeError, ValueError, OverflowError):
            return False
    return True


# Each is true of NumPy 2.0, and of none from 2.4.
ONE_ELEMENT_IS_A_NUMBER = _works(lambda: float(np.ones(1)))
EMPTY_IS_FALSE = _works(lambda: bool(np.ones(0)))
COUNT_IS_PYTHONS = type(np.count_nonzero(np.ones(1))) is int
CLIP_CHECKS_ITS_LIMITS = not _works(lambda: np.clip(np.ones(1, np.uint8), -1, 1))
