"""Finds the counter of a dataflow loop, which knows only a condition.

A count lets the passes hoist checks, size a gradient's stacks once, and see that trips are independent.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from loopgrad import ir, ops
from loopgrad.ir import Value


class _Counter(NamedTuple):
    """The carry at `position` goes up by `step`, 1 or -1, and `test` holds until it reaches `limit`."""

    position: int
    step: int
    test: Value
    limit: Value


def record_loop(go: Value, init: Sequence[Value], body: ir.Region, options: ir.LoopOptions) -> Sequence[Value]:
    """Record a loop around a finished body, with a count if its condition has one, and give the last carry."""
    carry, (again, *following) = body.params[1:], body.results
    steps = {value: step for value, after in zip(carry, following, strict=True) if (step := _step(value, after))}
    tests = _conjuncts(again)
    counters = [
        counter
        for position, value in enumerate(carry)
        for test in (tests if value in steps else ())
        if (counter := _counter(position, steps[value], following[position], test, body))
        and _first_test(counter, init) in (*_conjuncts(go), ir.constant(True))
    ]
    if not counters:
        return ir.loop_op(None, go, init, body, options).final

    def trip(index: Value, values: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
        arguments = [
            first + ops.convert(index, first.dtype) * steps[old] if old in steps else value
            for old, first, value in zip(carry, init, values, strict=True)
        ]
        copier = ir.Copier()
        _, *results = copier.inline(body, [index, *arguments])
        return _all([copier.value(test) for test in tests if test not in counted]), results

    counted = {counter.test for counter in counters}
    first_tests = {_first_test(counter, init) for counter in counters}
    count = functools.reduce(ops.minimum, [_distance(counter, init) for counter in counters])
    go = _all([test for test in _conjuncts(go) if test not in first_tests])
    varying = [value.free_axes for value in carry]
    trips, final = ir.loop(trip, init, count=ir.as_dim(count), go=go, varying=varying, options=options)
    return [
        first + ops.convert(trips, first.dtype) * steps[old] if old in steps else last
        for old, first, last in zip(carry, init, final, strict=True)
    ]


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


def _all(tests: Sequence[Value]) -> Value:
    return functools.reduce(ops.and_, tests, ir.constant(True))


def _counter(position: int, step: int, following: Value, test: Value, body: ir.Region) -> _Counter | None:
    """Recognises `i < limit` going up, and `i > limit` or `i >= constant` going down."""
    value, limit = test.made_by(ops.lt if step > 0 else ops.gt) or (None, None)
    if step < 0 and (at_least := test.made_by(ops.ge)) and at_least[1].bounds == (1, 1):
        value, limit = at_least[0], at_least[1] - 1
    if value is not following or limit is None or body.encloses(limit):
        return None
    return _Counter(position, step, test, limit)


def _first_test(counter: _Counter, init: Sequence[Value]) -> Value:
    """The test as it is before the first trip. The builder gives the very value if it has been recorded."""
    assert counter.test.op is not None
    return counter.test.op.primitive(init[counter.position], counter.test.op.args[1])


def _distance(counter: _Counter, init: Sequence[Value]) -> Value:
    first, limit = (ops.convert(value, ir.INDEX) for value in (init[counter.position], counter.limit))
    low, high = (first, limit) if counter.step > 0 else (limit, first)
    # The difference of two int64 could wrap, but no loop makes that many trips.
    high = ops.maximum(high, low)
    return ops.select(ops.sub_overflows(high, low), ir.control.MOST_TRIPS, ops.maximum(high - low, 0))
