"""Ops on the bits of numbers."""

from __future__ import annotations

import functools

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate
from loopgrad.ir import Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.python import in_python
from loopgrad.tf.kernels.registry import kernel, require_least_rank
from loopgrad.tf.strings import IDS

WORD = np.dtype(np.uint64)


def _unsigned(x: Value) -> Value:
    return ops.convert(ops.convert(x, np.dtype(f"u{x.dtype.itemsize}")), WORD)


def _pieces(x: Value, bits: int) -> Value:
    """With a last axis that runs from the lowest piece of each element up, each with the higher ones above it."""
    shape = (*x.shape, 8 * x.dtype.itemsize // bits)
    return ops.shift_right(arrays.leading(_unsigned(x), shape), ops.convert(coordinate(shape, -1) * bits, WORD))


def _viewed(dtype: np.dtype, x: np.ndarray) -> list[np.ndarray]:
    return [np.ravel(x).view(dtype)]


@kernel("Bitcast")
def bitcast(x: Value, *, type: np.dtype) -> Value:
    """A narrower type adds a last axis, and a wider one takes it away."""
    old, new, shape = x.dtype.itemsize, type.itemsize, x.shape
    if old < new:
        require_least_rank(x, 1)
        x, shape = arrays.conform(x, (*shape[:-1], new // old)), shape[:-1]
    elif old > new:
        shape = (*shape, old // new)
    if x.dtype != type and not {x.dtype.kind, type.kind} <= set("iu"):
        given, taken = (ir.INDEX if dtype == IDS else dtype for dtype in (x.dtype, type))  # They are not strings.
        [flat] = in_python(
            functools.partial(_viewed, taken), [ops.convert(x, given)], ir.Type(taken, (ops.size(shape),))
        )
        return ops.convert(ops.reshape(flat, shape), type)
    if old < new:
        placed = ops.shift_left(_unsigned(x), ops.convert(coordinate(x.shape, -1) * 8 * old, WORD))
        x = ops.reduce(placed, "sum", [x.ndim - 1])
    return ops.convert(_pieces(x, 8 * new) if old > new else x, type)


@kernel("PopulationCount")
def count_ones(x: Value) -> Value:
    return ops.convert(ops.reduce(_pieces(x, 1) & 1, "sum", [x.ndim]), np.uint8)


@kernel("NextAfter")
def next_after(x: Value, goal: Value) -> Value:
    """Rump, Zimmermann, Boldo and Melquiond, "Computing predecessor and successor in rounding to nearest" (2009)."""
    x, goal = arrays.together(x, goal)
    facts, start = np.finfo(x.dtype), ops.stop_gradient(x)
    unit, tiny = float(facts.eps) / 2, float(facts.smallest_normal)
    way = ops.select(goal > x, ir.constant(1, x.dtype), -1)

    def stepped(y: Value) -> Value:
        return y + way * (abs(y) * (unit * (1 + 2 * unit)))

    small = ops.select(
        abs(start) < 2 * tiny, start + way * float(facts.smallest_subnormal), stepped(start / unit) * unit
    )
    neighbour = ops.select(abs(start) < tiny / unit, small, stepped(start))
    moved = ops.select(ops.isinf(x), -way * float(facts.max), neighbour + (x - start))
    return ops.select(ops.isnan(goal), goal, ops.select(ops.eq(x, goal), x, moved))
