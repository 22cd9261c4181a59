"""What a loop's body tells of it: which carries need not be carried, its count, and whether to unroll it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.analysis.dependence import Reduction, follow_carry
from loopgrad.analysis.facts import ORDERS
from loopgrad.analysis.flow import Flow
from loopgrad.ir import Dim, Loop, Region, Value
from loopgrad.ir.primitive import Kind
from loopgrad.ops.integers import Affine, affine, build, result_range

MOST_UNROLLED_TRIPS = 8
MOST_UNROLLED_OPS = 1200
LONGEST_REDUCTION = 8
# Arrays of at most so many elements may become scalars, once every position in them is a constant.
SMALL_ARRAY = 32
# A longer row is better off as vectors.
LONGEST_AXIS = 16


def unchanged_values(region: Region) -> dict[Value, Value]:
    """The carries and the results of loops and branches, at any depth, that always equal a value from outside them."""
    same: dict[Value, Value] = {}

    def origin(value: Value) -> Value:
        while value in same:
            value = same[value]
        return value

    def visit(inner: Region) -> None:
        for op in inner.ops:
            for each in op.regions:
                visit(each)
            if op.primitive is ir.cond_op:
                for result, a, b in zip(op.results, op.args[1].results, op.args[2].results, strict=True):
                    if origin(a) is origin(b):
                        same[result] = origin(a)
            elif op.primitive is ir.loop_op and (loop := Loop.of(op)).options.back_prop:
                for first, carried, following, final in zip(loop.init, loop.carry, loop.next, loop.final, strict=True):
                    if origin(following) in (carried, origin(first)):
                        same[carried] = same[final] = origin(first)

    visit(region)
    return {value: origin(value) for value in same}


def steps(loop: Loop) -> dict[Value, int]:
    """The int64 carries to which every trip adds the same constant, with that constant."""
    found = {}
    for carried, following in zip(loop.carry, loop.next, strict=True):
        if carried.dtype == ir.INDEX and not carried.shape and affine(following).terms == ((carried, 1),):
            found[carried] = affine(following).offset
    return found


def at_trip(form: Affine, loop: Loop, index: Value, value: Callable[[Value], Value]) -> Value:
    """Record a sum of a loop's index and invariant values, at this index. `value` maps those to the new graph."""
    terms = tuple((index if term is loop.index else value(term), factor) for term, factor in form.terms)
    return build(Affine(terms, form.offset))


class ReducedVector(NamedTuple):
    """A carry that takes in `array[positions]` by `combine`. The position along `axis` moves by `step` on each trip."""

    combine: ir.Primitive
    kind: Kind
    array: Value
    positions: tuple[Dim, ...]
    axis: int
    step: int


def reduced_vectors(loop: Loop) -> dict[Value, ReducedVector]:
    """The reductions of a short loop that only take in evenly spaced elements of an array, as `sum(items)` does."""
    body = loop.body
    if not loop.is_counted or not loop.options.back_prop or len(body.ops) > LONGEST_REDUCTION or body.has_effect:
        return {}
    flow, found = Flow(body), {}
    for position, (carried, following) in enumerate(zip(loop.carry, loop.next, strict=True)):
        # Half and complex floats have no cheap way to keep a sum in another order from overflowing.
        if carried.shape or carried.dtype.kind == "c" or carried.dtype == np.float16:
            continue
        chain = follow_carry(loop, flow, position)
        if isinstance(chain.role, Reduction) and not chain.is_ordered and chain.steps == [following.op]:
            (op,) = chain.steps
            item = (
                op.args[op.args[0] is carried].made_by(ops.read) if isinstance(op.primitive, ops.Elementwise) else None
            )
            if item and not body.encloses(item[0]) and (moving := _moving_entry(loop, item[1])):
                found[carried] = ReducedVector(op.primitive, chain.role.kind, item[0], item[1], *moving)
    return found


def _moving_entry(loop: Loop, index: tuple[Dim, ...]) -> tuple[int, int] | None:
    """The axis and the step, if just one of these positions changes from trip to trip, and evenly."""
    terms = [(axis, *term) for axis, at in enumerate(index) for term in affine(at).terms if loop.body.encloses(term[0])]
    return terms[0][::2] if len(terms) == 1 and terms[0][1] is loop.index else None


def conjuncts(pred: Value, depth: int = 3) -> list[Value]:
    """The conditions that this is the `and` of, or the condition by itself."""
    sides = pred.made_by(ops.and_) if depth else None
    return [part for side in sides for part in conjuncts(side, depth - 1)] if sides else [pred]


def with_count(loop: Loop, value: Callable[[Value], Value]) -> Loop:
    """`while i < n: ...; i += 1` as a loop with a count. `value` maps what the loop uses to the new graph."""
    tests, first_tests = conjuncts(loop.next_go, 1), conjuncts(value(loop.go), 1)
    for position, test in enumerate(tests):
        found = _range_of(loop, test, value)
        if found is not None and (found[0] in first_tests or found[0].const):
            first_test, count = found
            go, next_go = (ir.constant(True),) * 2
            for other in first_tests:
                go = go if other is first_test else go & other
            return replace(loop, count=count, go=go, next_go=tests[1 - position] if len(tests) > 1 else next_go)
    return loop


def _range_of(loop: Loop, test: Value, value: Callable[[Value], Value]) -> tuple[Value, Dim] | None:
    """If this test ends the loop when a counter meets a limit: the same test before the first trip, and the count."""
    if test.op is None or test.op.primitive not in ORDERS:
        return None
    sign, strict = ORDERS[test.op.primitive]
    moves = steps(loop)
    for first, carried, following in zip(loop.init, loop.carry, loop.next, strict=True):
        for side, towards in ((0, -sign), (1, sign)):
            limit = test.op.args[1 - side]
            if test.op.args[side] is following and moves.get(carried) == towards and not loop.body.encloses(limit):
                start, end = value(first), value(limit)
                count = _distance(start, end, 1 + strict) if towards > 0 else _distance(end, start, 1 + strict)
                first_test = test.op.primitive(*((end, start) if side else (start, end)))
                return None if count is None else (first_test, count)
    return None


def _distance(low: Value, high: Value, extra: int) -> Dim | None:
    """`high - low + extra`, or any count of no trips if that is negative, provided that it cannot wrap."""
    if result_range("sub", (low, ir.constant(extra))) is None:
        return None
    low = build(affine(low).plus(Affine((), -extra)))
    if result_range("sub", (high, low)) is not None:
        return ir.as_dim(high - low)
    return ir.as_dim(ops.maximum(high, low) - low) if ir.bounds(low)[0] >= 0 else None


def gains_from_unrolling(loop: Loop, count: int) -> bool:
    """Whether the loop is tiny, and its index decides a shape or a position in a small array."""
    settings = replace(loop.options, tag=None, reverses=None)
    if count > MOST_UNROLLED_TRIPS or not loop.is_counted or settings != ir.LoopOptions():
        return False
    inner = list(loop.body.walk())
    if count * len(inner) > MOST_UNROLLED_OPS or any(op.primitive.repeats for op in inner):
        return False
    moving = {loop.index, *steps(loop)}
    for op in inner:
        if moving.isdisjoint(op.operands):
            continue
        if op.primitive.takes_index and is_small(op.args[0], SMALL_ARRAY):
            return True
        moving.update(result for result in op.results if result.dtype.kind in "bi" and not result.shape)
    return False


def suits_vectors(loop: Loop) -> bool:
    """Whether a loop is so plain that a code generator may take several trips at once, and so reorder its sums."""
    inner = loop.body.walk()
    return loop.is_counted and not any(op.primitive.repeats or op.primitive.effect or costs.is_slow(op) for op in inner)


def is_float_total(carried: Value) -> bool:
    return not carried.shape and carried.dtype.char in "fd"


def is_small(x: Value, limit: int) -> bool:
    size = ir.static_size(x.shape)
    return size is not None and size <= limit and all(length <= LONGEST_AXIS for length in x.shape)
