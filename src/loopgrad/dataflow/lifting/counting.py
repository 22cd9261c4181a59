"""Finds the counter of a dataflow loop, which knows only a condition.

A count lets the passes hoist checks, size a gradient's stacks once, and see that trips are independent.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from loopgrad import ir, ops
from loopgrad.ir import Value
from loopgrad.ir.control import MOST_TRIPS


def record_loop(go: Value, init: Sequence[Value], body: ir.Region, options: ir.LoopOptions) -> Sequence[Value]:
    """Record a loop around a finished body, with a count if its condition has one, and give the last carry."""
    carry, (again, *following) = body.params[1:], body.results
    steps = [_step(value, after) for value, after in zip(carry, following, strict=True)]
    counters = {after: (first, step) for after, first, step in zip(following, init, steps, strict=True) if step}
    tests = _conjuncts(again)
    distances = {test: distance for test in tests if (distance := _distance(test, counters, body)) is not None}
    if not distances:
        return ir.loop_op(None, go, init, body, options).final

    def after(trips: Value, values: Sequence[Value]) -> list[Value]:
        """The carry, with its counters worked out from the number of trips."""
        each = zip(init, steps, values, strict=True)
        return [first + ops.convert(trips, first.dtype) * step if step else value for first, step, value in each]

    def trip(index: Value, values: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
        copier = ir.Copier()
        _, *results = copier.inline(body, [index, *after(index, values)])
        remaining = [copier.value(test) for test in tests if test not in distances]
        return functools.reduce(ops.and_, remaining, ir.constant(True)), results

    # The tests decide on every trip but the first.
    count = ops.select(go, ops.maximum(functools.reduce(ops.minimum, distances.values()), 1), 0)
    varying = [value.free_axes for value in carry]
    return after(*ir.loop(trip, init, count=ir.as_dim(count), varying=varying, options=options))


def _step(before: Value, after: Value) -> int | None:
    if before.shape or before.dtype.kind != "i":
        return None
    one = ir.constant(1, before.dtype)
    if after.made_by(ops.add) in ((before, one), (one, before)):
        return 1
    return -1 if after.made_by(ops.sub) == (before, one) else None


def _conjuncts(test: Value) -> list[Value]:
    found, pending = {}, [test]
    while pending:
        each = pending.pop()
        if each not in found:
            found[each] = each.made_by(ops.and_)
            pending += found[each] or ()
    return [each for each, parts in found.items() if not parts]


def _distance(test: Value, counters: Mapping[Value, tuple[Value, int]], body: ir.Region) -> Value | None:
    """How many steps a counter takes to fail `i < limit` going up, or `i > limit` or `i >= 1` going down."""
    if test.op is None or test.op.primitive not in (ops.lt, ops.gt, ops.ge) or test.op.args[0] not in counters:
        return None
    comparison, (counter, limit) = test.op.primitive, test.op.args
    first, step = counters[counter]
    if body.encloses(limit) or (step > 0) != (comparison is ops.lt) or (comparison is ops.ge and limit.const != 1):
        return None
    start, end = ops.convert(first, ir.INDEX), ops.convert(0 if comparison is ops.ge else limit, ir.INDEX)
    low, high = (start, end) if step > 0 else (end, start)
    # The difference of two int64 may wrap, but no loop makes that many trips.
    return ops.select(ops.sub_overflows(high, low), ops.select(high > low, MOST_TRIPS, 0), high - low)
