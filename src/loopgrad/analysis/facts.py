"""What holds at the end of the open region: the branches taken, the checks passed, the ranges of the loops around it.

An inequality between integers is proved by eliminating its latest value with a fact about that value, or with the way
it was computed, and so on down to constants (Fourier and Motzkin's method, done greedily and within a fixed budget).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from loopgrad import ir, ops
from loopgrad.ir import Dim, Region, Value
from loopgrad.ir.builder import dtype_bounds
from loopgrad.ops.integers import Affine, affine

# These keep the time for one question constant.
STEPS_PER_PROOF = 60
DEEPEST_LOGIC = 5
FACTS_PER_VALUE = 6

OVERFLOW_TESTS = {ops.add: ops.add_overflows, ops.sub: ops.sub_overflows}
# `a < b` is `-(a - b) - 1 >= 0`: the sign of the difference and the offset, for each comparison.
ORDERS = {ops.lt: (-1, -1), ops.le: (-1, 0), ops.gt: (1, -1), ops.ge: (1, 0)}


def exactly(x: Dim) -> Affine:
    """An int64 scalar as a sum that is true without wrapping. At worst its one term is the value itself."""
    form = affine(x)
    return form if form.is_exact or not isinstance(x, Value) else Affine(((x, 1),))


def gap(greater: Dim, less: Dim, margin: int = 0) -> Affine:
    """The form that is not negative when `greater >= less + margin`."""
    return exactly(greater).plus(exactly(less), -1).plus(Affine((), -margin))


def _opposite(form: Affine) -> Affine:
    return Affine((), -1).plus(form, -1)


def inequality(pred: Value) -> Affine | None:
    """The form that is not negative exactly when this order between int64 scalars holds."""
    op = pred.op
    if op is None or op.primitive not in ORDERS or op.args[0].dtype != ir.INDEX or pred.shape:
        return None
    sign, offset = ORDERS[op.primitive]
    return Affine((), offset).plus(gap(*op.args), sign)


@dataclass
class _Scope:
    truths: dict[Value, bool] = field(default_factory=dict)
    # Forms that are not negative, by their latest value.
    forms: dict[Value, list[Affine]] = field(default_factory=lambda: defaultdict(list))


class Facts:
    """A fact is assumed in the open region, and holds from there on in that region and in those within it."""

    def __init__(self) -> None:
        self._scopes: dict[Region | None, _Scope] = defaultdict(_Scope)
        self._steps_left = 0
        # What proofs have given since the last new inequality.
        self._answers: dict[tuple[Value, Region | None], bool | None] = {}

    def assume(self, pred: Value, holds: bool = True, depth: int = DEEPEST_LOGIC) -> None:
        if pred.is_const:
            return
        self._scopes[ir.current_region()].truths[pred] = holds
        if pred.op is None or not depth:
            return
        primitive, args = pred.op.primitive, pred.op.args
        if primitive is ops.not_:
            self.assume(args[0], not holds, depth - 1)
        elif primitive is (ops.and_ if holds else ops.or_):
            for part in args:
                self.assume(part, holds, depth - 1)
        elif primitive is (ops.eq if holds else ops.ne) and args[0].dtype == ir.INDEX:
            self.assume_not_negative(gap(*args))
            self.assume_not_negative(gap(*args[::-1]))
        elif primitive is (ops.ne if holds else ops.eq) and args[0].dtype == ir.INDEX:
            for greater, less in (args, args[::-1]):
                if gap(greater, less).bounds[0] >= 0:
                    self.assume_not_negative(gap(greater, less, 1))
        elif (form := inequality(pred)) is not None:
            self.assume_not_negative(form if holds else _opposite(form))

    def assume_trip(self, index: Value, count: Dim) -> None:
        """The index is below the count. Where that holds a maximum, a side that would give no trips is not the one."""
        bounds = [exactly(count)]
        form = affine(count)
        for value, factor in form.terms if form.is_exact else ():
            sides = value.made_by(ops.maximum) if factor == 1 else None
            rest = form.plus(Affine(((value, 1),)), -1)
            for idle, other in (sides, sides[::-1]) if sides else ():
                if rest.plus(exactly(idle)).bounds[1] <= 0:
                    bounds.append(rest.plus(exactly(other)))
        for bound in bounds:
            self.assume_not_negative(bound.plus(gap(0, index, 1)))
            # Facts are found by their latest value, so one about the index would not tell that there is a trip.
            self.assume_not_negative(bound.plus(affine(-1)))

    def assume_not_negative(self, form: Affine) -> None:
        if form.terms:
            self._answers.clear()
            self._scopes[ir.current_region()].forms[form.terms[-1][0]].append(form)

    def decide(self, pred: Value, depth: int = DEEPEST_LOGIC) -> bool | None:
        """The value of a bool scalar, if the facts settle it."""
        if pred.is_const:
            return bool(pred.const)
        known = self._truth(pred)
        if known is not None or pred.op is None or not depth:
            return known
        primitive, args = pred.op.primitive, pred.op.args
        if primitive is ops.not_:
            inner = self.decide(args[0], depth - 1)
            return None if inner is None else not inner
        if primitive is ops.and_ or primitive is ops.or_:
            dominant = primitive is ops.or_
            parts = [self.decide(part, depth - 1) for part in args]
            return dominant if dominant in parts else None if None in parts else not dominant
        if not isinstance(primitive, ops.Elementwise) or args[0].dtype != ir.INDEX:
            return None
        question = pred, ir.current_region()
        if question not in self._answers:
            self._answers[question] = self._decide_comparison(pred, primitive, args)
        return self._answers[question]

    def proves(self, form: Affine) -> bool:
        """Whether the form is sure not to be negative."""
        self._steps_left = STEPS_PER_PROOF
        return self._prove(form)

    def at_least(self, greater: Dim, less: Dim, margin: int = 0) -> bool:
        return self.proves(gap(greater, less, margin))

    def differ(self, a: Dim, b: Dim) -> bool:
        return self.at_least(a, b, 1) or self.at_least(b, a, 1)

    def equal(self, a: Dim, b: Dim) -> bool:
        return a == b or (self.at_least(a, b) and self.at_least(b, a))

    def _decide_comparison(self, pred: Value, primitive: ir.Primitive, args: tuple[Value, ...]) -> bool | None:
        if primitive in ORDERS:
            self._steps_left = STEPS_PER_PROOF
            return self._settle(pred)
        if primitive is ops.eq or primitive is ops.ne:
            same = False if self.differ(*args) else True if self.equal(*args) else None
            return None if same is None else same == (primitive is ops.eq)
        if primitive is ops.add_overflows or primitive is ops.sub_overflows:
            total = exactly(args[0]).plus(exactly(args[1]), 1 if primitive is ops.add_overflows else -1)
            self._steps_left = STEPS_PER_PROOF
            return False if self._fits(total) else None
        return None

    def _in_scope(self) -> Iterator[_Scope]:
        region = ir.current_region()
        while region is not None:
            if region in self._scopes:
                yield self._scopes[region]
            region = region.parent

    def _truth(self, pred: Value) -> bool | None:
        return next((scope.truths[pred] for scope in self._in_scope() if pred in scope.truths), None)

    def _settle(self, pred: Value) -> bool | None:
        """A condition that is known or is an order between integers, within what is left of the budget."""
        known, form = self._truth(pred), inequality(pred)
        if known is not None or form is None:
            return known
        return True if self._prove(form) else False if self._prove(_opposite(form)) else None

    def _prove(self, form: Affine) -> bool:
        low, high = form.bounds
        if low >= 0 or high < 0 or self._steps_left <= 0:
            return low >= 0
        self._steps_left -= 1
        value, factor = form.terms[-1]
        for scope in self._in_scope():
            for fact in scope.forms.get(value, ())[-FACTS_PER_VALUE:]:
                weight = fact.terms[-1][1]
                if weight * factor > 0 and self._prove(Affine().plus(form, abs(weight)).plus(fact, -abs(factor))):
                    return True
        rest = Affine(form.terms[:-1], form.offset)
        worst = Affine((), ir.bounds(value)[factor < 0])
        return self._prove_by_definition(rest, value, factor) or self._prove(rest.plus(worst, factor))

    def _prove_by_definition(self, rest: Affine, value: Value, factor: int) -> bool:
        """Prove `rest + factor * value >= 0` from the op that gave the value."""
        if value.op is None:
            return False
        primitive, args = value.op.primitive, value.op.args

        def holds_for(x: Dim, shift: int = 0) -> bool:
            return self._prove(rest.plus(exactly(x), factor).plus(Affine((), shift), factor))

        if primitive is ops.maximum or primitive is ops.minimum:
            one_is_enough = (primitive is ops.maximum) == (factor > 0)
            return (any if one_is_enough else all)(map(holds_for, args))
        if primitive is ops.select:
            outcome = self._settle(args[0])
            return all(map(holds_for, args[1:])) if outcome is None else holds_for(args[1 if outcome else 2])
        if primitive is ops.mul and factor > 0 and self._cannot_overflow(ops.mul_overflows, args):
            return all(self._prove(exactly(x)) for x in args) and holds_for(0)
        if primitive is ops.mod and self._prove(gap(args[1], 1)):
            return holds_for(0) if factor > 0 else holds_for(args[1], -1)
        if primitive is ops.floordiv and args[1].is_const and (divisor := int(args[1].const)) > 0:
            numerator = gap(args[0], divisor - 1 if factor > 0 else 0)
            return self._prove(Affine().plus(rest, divisor).plus(numerator, factor))
        if primitive is ops.arg_extreme and factor < 0:
            return holds_for(args[0].shape[args[2]], -1)
        if primitive is ir.loop_op and value is value.op.results[0] and args[0] is not None and factor < 0:
            return holds_for(0) and holds_for(args[0])
        total = self._unwrapped(value)
        return total is not None and self._prove(rest.plus(total, factor))

    def _unwrapped(self, value: Value) -> Affine | None:
        """The sum that gave a value whose range alone does not show that it is exact."""
        assert value.op is not None
        primitive, args = value.op.primitive, value.op.args
        if primitive in OVERFLOW_TESTS:
            total = exactly(args[0]).plus(exactly(args[1]), 1 if primitive is ops.add else -1)
            if value.bounds or self._cannot_overflow(OVERFLOW_TESTS[primitive], args):
                return total
        form = affine(value)
        return form if form.terms != ((value, 1),) and self._fits(form) else None

    def _cannot_overflow(self, test: ir.Primitive, args: tuple[Value, ...]) -> bool:
        tested = ir.builder.recorded((test, args))
        return tested is not None and self._truth(tested) is False

    def _fits(self, form: Affine) -> bool:
        least, greatest = dtype_bounds(ir.INDEX)
        return self._prove(form.plus(Affine((), -least))) and self._prove(Affine((), greatest).plus(form, -1))
