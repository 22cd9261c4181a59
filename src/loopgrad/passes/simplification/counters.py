"""Bounds for integers that start small and only ever move by small steps, so that their overflow checks go away.

No program takes `MOST_STEPS` steps: at a nanosecond each they would last for months, and in CPython for years.
"""

from __future__ import annotations

from loopgrad import ir, ops
from loopgrad.analysis.flow import reachable
from loopgrad.ir import Region, Value
from loopgrad.ops.integers import Bounds, within

MOST_STEPS = 2**53
STEP = (-64, 64)
START = (-(2**57), 2**57)
REACH = START[1] + STEP[1] * MOST_STEPS


def counter_bounds(region: Region) -> dict[Value, Bounds]:
    """The bounds of each carry, at any depth, that is such a counter."""
    every_join = (join for op in region.walk() if op.regions for join in op.primitive.joins(op))
    sources = {value: earlier for value, earlier in every_join if value.dtype == ir.INDEX and not value.shape}
    carries = [value for value in sources if value.op is None]
    followers: dict[Value, list[Value]] = {}
    wild, falling = [], []
    pending, seen = list(carries), set(carries)
    while pending:
        value = pending.pop()
        earlier, lowest = (sources[value], 0) if value in sources else _step_back(value)
        if not earlier and not within(ir.bounds(value), START):
            wild.append(value)
        if lowest < 0:
            falling.append(value)
        for source in earlier:
            followers.setdefault(source, []).append(value)
            if source not in seen:
                seen.add(source)
                pending.append(source)
    unbounded, signed = reachable(wild, followers), reachable(falling, followers)
    return {carry: (-REACH if carry in signed else 0, REACH) for carry in carries if carry not in unbounded}


def _step_back(value: Value) -> tuple[tuple[Value, ...], int]:
    """The values that this is at most one step from, and the least step. With none, the least that it can be."""
    op = value.op
    if op is None or within(ir.bounds(value), START):
        return (), ir.bounds(value)[0]
    if op.primitive is ops.select:
        return op.args[1:], 0
    if op.primitive is ops.sub and within(ir.bounds(op.args[1]), STEP):
        return op.args[:1], -ir.bounds(op.args[1])[1]
    if op.primitive is ops.add:
        for base, step in (op.args, op.args[::-1]):
            if within(ir.bounds(step), STEP):
                return (base,), ir.bounds(step)[0]
    return (), ir.bounds(value)[0]
