"""Where releases of Python or NumPy differ, compiled code follows the one in use. A trial tells which it is."""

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


def wording(trial: Callable[..., object], *args: object) -> str:
    """The message of the error that this call raises, or "" if it raises none."""
    try:
        trial(*args)
    except (ArithmeticError, ValueError) as error:
        return str(error)
    return ""


NOT_IN_LIST = wording([1].index, 0)
NOTHING_TO_CHOOSE = {"min": wording(min, ()), "max": wording(max, ())}

# Each is true of NumPy 2.0, and not of 2.6.
ONE_ELEMENT_IS_A_NUMBER = _works(lambda: float(np.ones(1)))
EMPTY_IS_FALSE = _works(lambda: bool(np.ones(0)))
COUNT_IS_PYTHONS = type(np.count_nonzero(np.ones(1))) is int
CLIP_CHECKS_ITS_LIMITS = not _works(lambda: np.clip(np.ones(1, np.uint8), -1, 1))
SPECTRUM_MAY_BE_REAL = np.linalg.eigvals(np.ones((1, 1))).dtype.kind == "f"
CROSS_TAKES_PAIRS = _works(lambda: np.cross([0, 1], [1, 0]))
SORTS_ONLY_UPWARDS = not _works(lambda: np.sort([0], descending=True))  # type: ignore[call-overload]
