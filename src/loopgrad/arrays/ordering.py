"""Sorting by several keys, searching in sorted arrays, and finding their runs of equal elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import take_along
from loopgrad.ir import Dim, Shape, Value


def order_of(*keys: Value) -> Value:
    """The stable order along the last axis. The last key counts most."""
    order = None
    for key in keys:
        parts = (ops.imag(key), ops.real(key)) if key.dtype.kind == "c" else (key,)
        for part in (ops.convert(each, np.uint8) if each.dtype == ir.BOOL else each for each in parts):
            order = ops.argsort(part) if order is None else take_along(order, ops.argsort(take_along(part, order)))
    assert order is not None
    return order


def in_order(x: Value) -> Value:
    return take_along(x, order_of(x))


def bisect(holds_at: Callable[[Value], Value], length: Dim, shape: Shape = ()) -> Value:
    """How many of the first positions below `length` a test holds at, given that it holds at none after those.

    It makes one search for each element of `shape`, and all of them take the same number of steps.
    """

    def halve(_: Value, carry: tuple[Value, ...]) -> tuple[Value, list[Value]]:
        # The answer is at least `low` and at most `low + width`.
        low, width = carry
        half = ops.shift_right(width, 1)
        beyond = low + (width - half)
        return half > 0, [ops.select(holds_at(beyond - 1), beyond, low), half]

    found = ir.loop(halve, [ops.zeros(shape, ir.INDEX), ir.as_value(length, ir.INDEX)], go=length > 0).final[0]
    # This changes nothing, but gives a scalar its bounds.
    return found if shape else ops.minimum(ops.maximum(found, 0), length)


class Runs(NamedTuple):
    """The runs of equal elements that a vector has once it is sorted. Each starts with the one that comes first."""

    order: Value
    is_start: Value

    @staticmethod
    def of(x: Value, differ: Callable[[Value, Value], Value]) -> Runs:
        order, steps = order_of(x), ops.iota(x.shape[0])
        ranked = take_along(x, order)
        return Runs(order, ops.eq(steps, 0) | differ(take_along(ranked, ops.maximum(steps - 1, 0)), ranked))

    def leaders(self) -> Value:
        """Where in the vector each run's first element is."""
        return take_along(self.order, ops.nonzero(self.is_start))

    def labels(self) -> Value:
        """The number of the run that each element of the vector is in."""
        numbers = ops.cumsum(ops.convert(self.is_start, ir.INDEX), 0) - 1
        return ops.scatter(ops.zeros(self.order.shape, ir.INDEX), [self.order], numbers)

    def lengths(self) -> Value:
        starts = ops.nonzero(self.is_start)
        ends = ops.concatenate([starts, ops.pack([ir.dim(self.order, 0)])])
        return ops.read(ends, [ops.Span(1, 1, starts.shape[0])]) - starts
