"""Takes the index checks out of a short innermost loop, by testing before it that its first and last trips pass them.

If they do, a copy of the loop with no such checks runs, which LLVM can vectorise. If not, the loop runs as it was, so
an error comes at the same trip, after the same writes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.analysis.facts import ORDERS, OVERFLOW_TESTS
from loopgrad.analysis.liveness import Liveness
from loopgrad.analysis.loops import at_trip
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.ops.integers import Affine, affine
from loopgrad.passes.pruning import LiveCopier, replaced

LONGEST_BODY = 200
# A position that starts and ends above zero, and moves so little in so few trips, cannot have wrapped in between.
LONGEST_STRIDE, MOST_TRIPS = 2**12, 2**48
# Between two trips at which one of these has the outcome that a check wants, it has that outcome too.
CONVEX = (*ORDERS, *OVERFLOW_TESTS.values())


class _Expectations:
    """The outcomes that a loop's checks want, for the tests of which the first and last trips can tell."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.outcomes: dict[Value, bool] = {}
        for check in _usual_checks(loop.body):
            self._expect(check.args[0], True)

    def _expect(self, test: Value, outcome: bool) -> bool:
        op = test.op
        if test.is_const:
            return False
        if not self.loop.body.encloses(test):
            return self.outcomes.setdefault(test, outcome) == outcome
        if op is None:
            return False
        if op.primitive is ops.not_:
            return self._expect(op.args[0], not outcome)
        if op.primitive is (ops.and_ if outcome else ops.or_):
            return self._expect(op.args[0], outcome) & self._expect(op.args[1], outcome)
        is_convex = op.primitive in ORDERS or (op.primitive in CONVEX and not outcome)
        if is_convex and op.args[0].dtype == ir.INDEX and all(self.form(x) is not None for x in op.args):
            return self.outcomes.setdefault(test, outcome) == outcome
        return False

    def form(self, x: Value) -> Affine | None:
        """An integer as a sum of the index and invariant values, if no negative position in it is wrapped."""
        total = Affine((), affine(x).offset)
        for value, factor in affine(x).terms:
            part: Affine | None = Affine(((value, 1),))
            if value is not self.loop.index and self.loop.body.encloses(value):
                choice = value.made_by(ops.select)
                is_wrap = choice and choice[0].made_by(ops.lt) == (choice[2], ir.constant(0))
                part = self.form(choice[2]) if choice and is_wrap and self._expect(choice[0], False) else None
            if part is None:
                return None
            total = total.plus(part, factor)
        return total if abs(dict(total.terms).get(self.loop.index, 0)) <= LONGEST_STRIDE else None


def _usual_checks(region: Region) -> Iterator[Op]:
    """A branch on integers is likely to keep its checks from trips at which they would fail, so those are left."""
    for op in region.ops:
        if op.primitive is ops.check and not op.args[0].is_const:
            yield op
        elif op.primitive is ir.cond_op and not _tests_integers(op.args[0]):
            for branch in op.regions:
                yield from _usual_checks(branch)


def _tests_integers(pred: Value) -> bool:
    return pred.op is not None and bool(pred.op.operands) and pred.op.operands[0].dtype.kind != "f"


def _is_short(loop: Loop) -> bool:
    inner = list(loop.body.walk())
    return len(inner) <= LONGEST_BODY and all(map(_is_cheap, inner))


def _is_cheap(op: Op) -> bool:
    if op.primitive.takes_index:
        return not ops.index_shape(op.args[1])
    if isinstance(op.primitive, ops.Elementwise):
        return op.primitive.cycles <= costs.DIVISION and not op.result.shape
    return op.primitive in (ops.append, ops.pack, ir.dim_op, ops.check, ir.cond_op)


class Versioner(LiveCopier):
    """Copies `region` once. There is nothing to gain unless `expected` holds a loop."""

    def __init__(self, region: Region) -> None:
        super().__init__(Liveness(region))
        self.expected: dict[Op, _Expectations] = {}
        self._assumed: dict[Value, bool] = {}
        for op in region.walk():
            if op.primitive is ir.loop_op and op in self.live.ops and op.args[0] is not None:
                loop = Loop.of(op)
                if _is_short(loop) and any(map(loop.body.encloses, (found := _Expectations(loop)).outcomes)):
                    self.expected[op] = found

    def value(self, old: Value) -> Value:
        return ir.constant(self._assumed[old]) if old in self._assumed else super().value(old)

    def emit_loop(self, op: Op) -> Sequence[Value]:
        if op not in self.expected:
            return super().emit_loop(op)
        old = Loop.of(op)
        kept = [0, *(position + 1 for position in self.live_positions(old.carry))]

        def version(assumed: dict[Value, bool]) -> list[Value]:
            self._assumed = assumed
            results = self.record_loop(old)
            self._assumed = {}
            return [results[position] for position in kept]

        expected = self.expected[op]
        results = ir.cond(self._hold_at_both_ends(expected), lambda: version(expected.outcomes), lambda: version({}))
        return replaced(op.results, kept, results)

    def _hold_at_both_ends(self, expected: _Expectations) -> Value:
        loop = expected.loop
        count = ir.as_value(self.values(loop.count))
        conditions = [count <= MOST_TRIPS]

        def at(index: Value, x: Value) -> Value:
            form = expected.form(x)
            assert form is not None
            value = at_trip(form, loop, index, self.value)
            if loop.index in dict(form.terms):
                conditions.append(value >= 0)
            return value

        for test, outcome in list(expected.outcomes.items()):
            found = [self.value(test)]
            if test.op is not None and loop.body.encloses(test):
                found = [test.op.primitive(*(at(end, x) for x in test.op.args)) for end in (ir.constant(0), count - 1)]
            conditions += [each if outcome else ~each for each in found]
        return functools.reduce(ops.and_, dict.fromkeys(conditions))
