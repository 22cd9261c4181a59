"""The errors of an array that is too large. A backend cannot raise them, since it may never store the array."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Dim, Value
from loopgrad.staging.values import dims
from loopgrad.staging.values.host import require


def require_room(shape: Sequence[Dim], dtype: np.dtype) -> None:
    """For a shape that the program has asked for."""
    if len(shape) == 1 and isinstance(shape[0], Value) and shape[0].made_by(ir.dim_op):
        return
    factors = (dtype.itemsize, *shape)
    too_big = "array is too big; `arr.size * arr.dtype.itemsize` is larger than the maximum possible size."
    require(dims.product_fits(factors), ValueError, too_big)
    wanted = ("Unable to allocate an array with shape ", *dims.shown(shape, ", "), f" and data type {dtype}")
    require(ops.fits_in_memory(ir.as_value(ops.size(factors), ir.INDEX)), MemoryError, *wanted)
