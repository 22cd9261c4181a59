"""Indices and slices, by Python's rules for any sequence."""

from __future__ import annotations

from typing import Any

from loopgrad import ir
from loopgrad.ir import Dim, Value
from loopgrad.ops import Span
from loopgrad.staging.values import dims, scalars
from loopgrad.staging.values.arrays import Scalar
from loopgrad.staging.values.host import require
from loopgrad.staging.values.scalars import as_index


def position(index: Any, length: Dim, *message: object) -> Dim:
    """An index that may count from the end, as one that does not. Out of range, the program raises IndexError."""
    index = ir.as_dim(index) if isinstance(index, Value) else as_index(index)
    wrapped = dims.pick(index < 0, index + length, index)
    require(
        dims.all_of(length != 0, wrapped >= 0, wrapped < length), IndexError, *(message or ("list index out of range",))
    )
    return wrapped


def _slice_bound(bound: Any) -> Dim | None:
    if bound is None:
        return None
    if isinstance(bound, int) and abs(bound) > 2**62:
        return 2**62 if bound > 0 else -(2**62)
    if isinstance(bound, Scalar):
        bound = scalars.narrowed(bound, TypeError, "slice indices must be integers or None or have an __index__ method")
    return as_index(bound)


def span(key: slice, length: Dim) -> Span:
    """The positions that a slice picks from a sequence."""
    start, stop, step = map(_slice_bound, (key.start, key.stop, key.step))
    step = 1 if step is None else step
    require(dims.negated(dims.equal(step, 0)), ValueError, "slice step cannot be zero")
    forward = dims.flag(step > 0)
    low, high = dims.pick(forward, 0, -1), dims.pick(forward, length, length - 1)

    def bound(given: Dim | None, default: Dim) -> Dim:
        if given is None:
            return default
        return dims.pick(given < 0, dims.greatest(given + length, low), dims.least(dims.greatest(given, 0), high))

    first, end = bound(start, dims.pick(forward, low, high)), bound(stop, dims.pick(forward, high, low))
    if step == 1 and isinstance(start, int | None) and isinstance(stop, int | None):
        return _trimmed(start or 0, stop, length) or Span(first, 1, dims.greatest(end - first, 0))
    distance, stride = dims.greatest(dims.pick(forward, end - first, first - end), 0), ir.as_dim(abs(step))
    count = distance if stride == 1 else ir.as_dim((distance - 1) // stride + 1)
    return Span(first, step, count)


def _trimmed(start: int, stop: int | None, length: Dim) -> Span | None:
    """A slice such as `1:-1`, in a form in which those that drop as many elements have one length."""
    if start < 0 or (stop is not None and stop >= 0):
        return None
    return Span(start, 1, dims.greatest(length - (start - (stop or 0)), 0))
