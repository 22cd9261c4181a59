"""Finds sums of a reverse loop that follow from its other sums, once the invariant factors are taken out.

In a sweep such as `(north * up + south * down) / diagonal`, the divisor's sum is that of the numerator's coefficients,
weighted. Computing it after the loop saves evaluating the stencil again in every trip. It changes the rounding,
so it is for derivative code alone.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopgrad import ir, ops
from loopgrad.analysis.loops import SMALL_ARRAY, is_small
from loopgrad.ir import Loop, Op, Region, Value

MOST_TERMS, DEEPEST = 16, 24
_PRODUCTS = (ops.mul, ops.scale)
Factors = tuple[Value, ...]


class Term(NamedTuple):
    """`sign * product(above) / product(below) * product(varying)`, of which only the last changes from trip to trip."""

    sign: int = 1
    above: Factors = ()
    below: Factors = ()
    varying: Factors = ()

    def times(self, other: Term) -> Term:
        varying = _ordered((*self.varying, *other.varying))
        return Term(self.sign * other.sign, self.above + other.above, self.below + other.below, varying)

    def weigh(self, summed: Value) -> Value:
        factors = (*self.above, *(1 / divisor for divisor in self.below))
        weighted = functools.reduce(ops.times, factors, summed)
        return weighted if self.sign > 0 else -weighted


def _ordered(values: Sequence[Value]) -> Factors:
    return tuple(sorted(values, key=lambda value: value.serial))


# A sum as terms, each with the position of the carry that adds up its varying factors.
Combination = list[tuple[Term, int]]


def factored(region: Region) -> Region:
    """The region with other ways to the last values of some sums, which leave those carries dead."""
    loops = (op for op in region.walk() if op.primitive is ir.loop_op and Loop.of(op).options.reverses is not None)
    found = {op: sums for op in loops if (sums := _dependent_sums(Loop.of(op)))}
    return _Factorer(found).region(region) if found else region


class _Factorer(ir.Copier):
    def __init__(self, found: dict[Op, dict[int, Combination]]) -> None:
        super().__init__()
        self.found = found

    def emit_loop(self, op: Op) -> Sequence[Value]:
        trips, *final = super().emit_loop(op)
        for position, combination in self.found.get(op, {}).items():
            weighted = (self.values(term).weigh(final[other]) for term, other in combination)
            final[position] = functools.reduce(ops.add, weighted, self.value(Loop.of(op).init[position]))
        return (trips, *final)


def _dependent_sums(loop: Loop) -> dict[int, Combination]:
    uses = Counter([*(value for op in loop.body.ops for value in op.uses), *loop.body.results])
    addends = {at: addend for at in range(len(loop.carry)) if (addend := _only_addend(loop, at, uses)) is not None}
    products = {at: _as_products(addend) for at, addend in addends.items() if _is_zero(loop.init[at])}
    found: dict[int, Combination] = {}
    for position, addend in addends.items():
        others = {factors: at for at, forms in products.items() if at != position for factors in forms}
        terms = _expanded(addend, loop.body.encloses, {atom for factors in others for atom in factors}, DEEPEST)
        if terms and all(term.varying in others for term in terms):
            products.pop(position, None)
            found[position] = [(term, others[term.varying]) for term in terms]
    # A sum that is itself replaced is given its new value before those that follow from it.
    return dict(reversed(found.items()))


def _only_addend(loop: Loop, position: int, uses: Counter[Value]) -> Value | None:
    """What each trip adds to the whole of a large array, if it does nothing else with it."""
    carried, step = loop.carry[position], loop.next[position].made_by(ops.accumulate)
    if (
        step is None
        or step[0] is not carried
        or uses[carried] + uses[loop.next[position]] > 2
        or is_small(carried, SMALL_ARRAY)
    ):
        return None
    return step[2] if ops.is_whole(carried, step[1]) and step[2].ndim == carried.ndim else None


def _as_products(addend: Value) -> list[Factors]:
    return [(addend,), *([_ordered(addend.op.args)] if addend.op and addend.op.primitive in _PRODUCTS else [])]


def _is_zero(array: Value) -> bool:
    (source, *_) = array.made_by(ops.broadcast) or (array,)
    return source.is_const and not source.const.any()


def _expanded(value: Value, varies: Callable[[Value], bool], atoms: set[Value], depth: int) -> list[Term]:
    """The value as a sum of terms whose varying factors are atoms. It is empty if there is no such sum."""
    if not varies(value):
        return [Term(above=(value,))]
    if value in atoms:
        return [Term(varying=(value,))]
    primitive = value.op and value.op.primitive
    if value.op is None or not depth or primitive not in (*_PRODUCTS, ops.neg, ops.add, ops.sub, ops.div):
        return []
    first, last = value.op.args[0], value.op.args[-1]
    left = _expanded(first, varies, atoms, depth - 1)
    if primitive is ops.neg or not left:
        return [term.times(Term(sign=-1)) for term in left]
    if primitive is ops.div:
        return [] if varies(last) else [term.times(Term(below=(last,))) for term in left]
    right = _expanded(last, varies, atoms, depth - 1)
    if primitive in _PRODUCTS:
        terms = [a.times(b) for a in left for b in right]
    else:
        terms = right and [*left, *(term.times(Term(sign=-1 if primitive is ops.sub else 1)) for term in right)]
    return terms if len(terms) <= MOST_TERMS else []
