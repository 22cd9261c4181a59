"""Finds sums of a reverse loop that follow from its other sums, once the invariant factors are taken out.

In a sweep such as `(north * up + south * down) / diagonal`, the divisor's sum is that of the numerator's coefficients,
weighted. Computing it after the loop saves evaluating the stencil again in every trip.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from loopgrad import ops
from loopgrad.autodiff.sweeps import costs
from loopgrad.ir import Loop, Value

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


def simplified_sums(loop: Loop, positions: Collection[int]) -> dict[Value, Value]:
    """Other ways to the last values of some of the sums at `positions`, which leave those carries dead."""
    uses = Counter(value for op in loop.body.ops for value in op.uses)
    addends = {at: addend for at in positions if (addend := _only_addend(loop, at, uses)) is not None}
    products = {at: _as_products(addend) for at, addend in addends.items() if _is_zero(loop.init[at])}
    found = {}
    for position, addend in addends.items():
        others = {factors: loop.final[at] for at, forms in products.items() if at != position for factors in forms}
        terms = _expanded(addend, loop.body.encloses, {atom for factors in others for atom in factors}, DEEPEST)
        if terms and all(term.varying in others for term in terms):
            products.pop(position, None)
            weighted = (term.weigh(others[term.varying]) for term in terms)
            found[loop.final[position]] = functools.reduce(ops.add, weighted, loop.init[position])
    return found


def _only_addend(loop: Loop, position: int, uses: Counter[Value]) -> Value | None:
    """What each trip adds to the whole of a large array, if it does nothing else with it."""
    carried, step = loop.carry[position], loop.next[position].made_by(ops.accumulate)
    if step is None or step[0] is not carried or uses[carried] > 1 or costs.is_small(carried):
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
