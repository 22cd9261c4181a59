"""NumPy's polynomials are staged from its source. That drops a leading coefficient of zero, and with it a slope."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ops
from loopgrad.library.numpy import operands
from loopgrad.library.numpy.registry import call_source, implements
from loopgrad.ops.given import differentiable_if
from loopgrad.staging.values.arrays import Array

DROPPED = (
    "NumPy drops a zero as a polynomial's leading coefficient, or as its root, so a derivative would be lost.\n"
    "Start from coefficients that are not zero, or use `np.polyval` and `np.convolve`, which keep them."
)


def _guarded(coefficients: Any, leading: int) -> Any:
    given = operands.adopted(coefficients)
    if not isinstance(given, (Array, *operands.SEQUENCES)):
        return coefficients
    x = operands.value_of(given)
    if x.ndim != 1 or x.dtype.kind not in "fc" or x.is_const:
        return coefficients
    is_lost = ops.eq(ops.iota(x.shape[0]), leading % ops.maximum(x.shape[0], 1)) & ops.eq(x, 0)
    # A constant polynomial keeps its one coefficient, but at the leading end only as a new zero.
    is_kept = ~ops.reduce(is_lost, "max") | (ops.eq(x.shape[0], 1) & (leading < 0))
    return Array.new(differentiable_if(is_kept, x, DROPPED))


@implements("numpy.polynomial.polyutils.trimseq")
def trimseq(seq: Any) -> Any:
    return call_source(np.polynomial.polyutils.trimseq, _guarded(seq, -1))


@implements("numpy.poly1d.__init__")
def _poly1d(self: Any, c_or_r: Any, r: Any = False, variable: Any = None) -> None:
    call_source(np.poly1d.__init__, self, c_or_r if r else _guarded(c_or_r, 0), r, variable)


@implements("roots")
def roots(p: Any) -> Any:
    """It sets aside a root of zero too."""
    return call_source(np.roots, _guarded(_guarded(p, 0), -1))
