"""The compiled kernels under `scipy.signal.find_peaks`. CPython runs them, since what they find are positions."""

from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import by_scipy

KERNELS = "scipy.signal._peak_finding_utils"


def _found_maxima(x: Any) -> Any:
    from scipy.signal._peak_finding_utils import _local_maxima_1d

    return _local_maxima_1d(np.ascontiguousarray(x))


def _found_apart(peaks: Any, heights: Any, distance: Any) -> Any:
    from scipy.signal._peak_finding_utils import _select_by_peak_distance

    return (_select_by_peak_distance(np.ascontiguousarray(peaks), np.ascontiguousarray(heights), distance),)


def _found_bases(x: Any, peaks: Any, width: Any) -> Any:
    from scipy.signal import peak_prominences

    return peak_prominences(x, peaks, None if width < 0 else width)[1:]


@recipe(f"{KERNELS}._local_maxima_1d")
def _maxima(x: Any) -> Any:
    return by_scipy(_found_maxima, (np.intp,) * 3, x)


@recipe(f"{KERNELS}._select_by_peak_distance")
def _apart(peaks: Any, priority: Any, distance: Any) -> Any:
    return by_scipy(_found_apart, (bool,), peaks, priority, distance)[0]


@recipe(f"{KERNELS}._peak_prominences")
def _prominences(x: Any, peaks: Any, wlen: Any) -> Any:
    heights, (left, right) = x[peaks], by_scipy(_found_bases, (np.intp,) * 2, x, peaks, wlen)
    return heights - np.maximum(x[left], x[right]), left, right
