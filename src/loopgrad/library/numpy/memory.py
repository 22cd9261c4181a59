"""The errors of an array that is too large. A backend cannot raise them, since it may never store the array."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Dim, Value
from loopgrad.staging.values import dims
from loopgrad.staging.values.host import require

ADDRESS_SPACE = 2**47


@functools.cache
def most_bytes() -> int:
    """Memory and swap, rounded up to a power of two so that similar machines compile the same code."""
    try:
        swap = re.findall(r"SwapTotal:\s*(\d+) kB", Path("/proc/meminfo").read_text())
    except OSError:
        return ADDRESS_SPACE
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") + 1024 * sum(map(int, swap))
    return 1 << total.bit_length()


def require_room(shape: Sequence[Dim], dtype: np.dtype) -> None:
    """For a shape that the program has asked for."""
    if len(shape) == 1 and isinstance(shape[0], Value) and shape[0].made_by(ir.dim_op):
        return
    factors = (dtype.itemsize, *shape)
    too_big = "array is too big; `arr.size * arr.dtype.itemsize` is larger than the maximum possible size."
    require(dims.product_fits(factors), ValueError, too_big)
    wanted = ("Unable to allocate an array with shape ", *dims.shown(shape, ", "), f" and data type {dtype}")
    require(ops.size(factors) <= most_bytes(), MemoryError, *wanted)
