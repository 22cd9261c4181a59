"""The driver of the optimiser: one copy of a graph that applies every rule and decision on its way.

It owns order, regions and facts. What to rewrite is said by the rules, and by `branches`, `loops` and `hoisting`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from loopgrad import ir, ops
from loopgrad.analysis import loops
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Dim, Loop, Op, Region, Value
from loopgrad.ops.integers import affine
from loopgrad.passes import branches
from loopgrad.passes.overflow import SUM_SCALE
from loopgrad.passes.pruning import LiveCopier, replaced
from loopgrad.passes.simplification.contractions import hoisted_product
from loopgrad.passes.simplification.counters import counter_bounds
from loopgrad.passes.simplification.forwarding import Knowledge, forwarding, settled
from loopgrad.passes.simplification.hoisting import Entry, Hoister, has_heavy_invariant
from loopgrad.passes.simplification.identities import before_broadcast, identities, simplified


class Simplifier(LiveCopier):
    """Copies `region` once. `reshaped` then says whether it changed what a loop does, so that more may follow."""

    def __init__(self, region: Region) -> None:
        super().__init__(Liveness(region))
        self.reshaped = False
        self.known = Knowledge()
        self.hoister = Hoister(self.known)
        self.unchanged = loops.unchanged_values(region)
        self._origins = set(self.unchanged.values())
        self.counters = counter_bounds(region)
        self.steps: dict[Value, int] = {}
        self.reduced: set[Value] = set()
        self._use_counts: dict[Region | None, Counter[Value]] = {}

    def value(self, old: Value) -> Value:
        new = self.mapping.get(old, old)
        if new.dtype == ir.BOOL and new.const is None and not new.shape:
            outcome = self.known.decide(new)
            return new if outcome is None else ir.constant(outcome)
        return new

    def live_positions(self, values: Sequence[Value]) -> list[int]:
        live = super().live_positions(values)
        known = self.unchanged, self.steps, self.reduced
        return [k for k in live if not any(values[k] in each for each in known)]

    def _originals(self, olds: Iterable[Value], news: Iterable[Value]) -> list[Value]:
        """The new values, with what it equals for each one that was left out as unchanged."""
        pairs = zip(olds, news, strict=True)
        return [self.value(self.unchanged[old]) if old in self.unchanged else new for old, new in pairs]

    # Ops without regions

    def emit(self, op: Op) -> Sequence[Value]:
        if op.regions:
            return super().emit(op)
        primitive, args = op.primitive, self.values(op.args)
        if primitive.takes_index:
            args = (args[0], settled(self.known, ops.indexing.full_index(*args[:2])), *args[2:])
        home = self.hoister.home(op, args)
        if home is None:
            return self._record(op, args)
        with ir.inside(home):
            return self._record(op, args)

    def _record(self, op: Op, args: tuple[Any, ...]) -> Sequence[Value]:
        primitive = op.primitive
        outcome: Any = identities.apply(primitive, *args)
        if outcome is None:
            outcome = forwarding.apply(primitive, self.known, *args)
        if outcome is None and isinstance(primitive, ops.Elementwise) and op.result.shape:
            outcome = before_broadcast(primitive, args)
        if outcome is None and primitive is ops.matmul:
            outcome = hoisted_product(args[0], args[1], self.hoister.bodies, self.known)
            self.reshaped |= outcome is not None
        if outcome is None:
            outcome = primitive(*args)
        if primitive is ops.check:
            self.known.assume(args[0])
        elif primitive.in_place:
            self.known.give_up(args[0])
        return outcome if primitive.multiple else (outcome,)

    # Branches

    def copy(self, ops: Iterable[Op]) -> None:
        sequence = [op for op in ops if op in self.live.ops]
        start = position = 0
        while position < len(sequence):
            length = self._joined_length(sequence, position)
            if length > 1:
                super().copy(sequence[start:position])
                self._join(sequence[position : position + length])
                start = position + length
            position += length
        super().copy(sequence[start:])

    def _joined_length(self, sequence: Sequence[Op], position: int) -> int:
        op = sequence[position]
        if op.primitive is not ir.cond_op or branches.is_better_as_select(op, self.live):
            return 1
        if branches.failing_side(op) is not None:
            return 1
        return branches.joined_length(sequence, position, self.live)

    def _join(self, group: Sequence[Op]) -> None:
        """Record a branch with the ops that follow it at the end of each side."""
        first = group[0]
        early, rest = branches.split_gap(group)
        super().copy(early)
        pred, kept = self.value(first.args[0]), self.live_positions(first.results)
        needed = self._used_beyond([first, *rest])

        def side(region: Region, holds: bool) -> list[Value]:
            if not pred.is_const:
                self.enter_branch(pred, holds)
            results = replaced(first.results, kept, self.branch(region, kept))
            self.bind_all(first.results, self._originals(first.results, results))
            self.copy(rest)
            return self._yielded(map(self.value, needed))

        with ir.located(first.source), ir.placed(first.placement):
            results = ir.cond(pred, lambda: side(first.args[1], True), lambda: side(first.args[2], False))
        self.bind_all(needed, results)

    def _used_beyond(self, group: Sequence[Op]) -> list[Value]:
        results = [result for op in group for result in op.results if result in self.live.values]
        if not results:
            return []
        region = results[0].region
        if region not in self._use_counts:
            assert region is not None
            uses = (value for op in region.ops for value in op.uses)
            self._use_counts[region] = Counter([*uses, *region.results])
        within = Counter(value for op in group for value in op.uses)
        used = dict.fromkeys(x for x in results if self._use_counts[region][x] > within[x] or x in self._origins)
        # A length comes with its array, if that is wanted too. It may have been written to since.
        return [x for x in used if (x.made_by(ir.dim_op) or (None,))[0] not in used]

    def enter_branch(self, pred: Value, holds: bool) -> None:
        self.hoister.branches.add(ir.current_region())
        self.known.assume(pred, holds)

    def branch(self, region: Region, kept: Sequence[int]) -> list[Value]:
        return self._yielded(super().branch(region, kept))

    def _yielded(self, values: Iterable[Value]) -> list[Value]:
        results = list(values)
        for result in results:
            self.known.give_up(result)
        return results

    def emit_cond(self, op: Op) -> Sequence[Value]:
        pred, kept = self.value(op.args[0]), self.live_positions(op.results)
        if not pred.is_const and (side := branches.failing_side(op)) is not None:
            self._guard(~pred if side == 0 else pred, op.regions[side])
            return self._originals(op.results, replaced(op.results, kept, self.branch(op.regions[1 - side], kept)))
        if pred.is_const or not branches.is_better_as_select(op, self.live):
            return self._originals(op.results, self._with_flags(op, kept, super().emit_cond(op)))
        sides = [self.branch(region, kept) for region in op.regions]
        chosen = [simplified(ops.select, pred, a, b) for a, b in zip(*sides, strict=True)]
        return self._originals(op.results, replaced(op.results, kept, chosen))

    def _guard(self, ok: Value, failing: Region) -> None:
        """Stand for a side that always fails, so that the other side needs no branch."""
        live = [op for op in failing.ops if op in self.live.ops]
        if live[0].primitive is ops.check and live[0].args[0].is_const:
            with ir.located(live[0].source), ir.placed(live[0].placement):
                ops.check(ok, *self.values(live[0].args[1:]))
        else:
            ir.cond(ok, tuple, lambda: self.branch(failing, ()))
        self.known.assume(ok)

    def _with_flags(self, op: Op, kept: Sequence[int], results: Sequence[Value]) -> Sequence[Value]:
        """The results, where a flag that only repeats the branch's condition is that condition."""
        results = list(results)
        for position in kept:
            a, b = (region.results[position] for region in op.regions)
            if a.dtype == ir.BOOL and a.is_const and b.is_const and not a.shape:
                results[position] = ops.select(self.value(op.args[0]), a, b)
        return results

    # Loops

    def emit_loop(self, op: Op) -> Sequence[Value]:
        old = Loop.of(op)
        if old.count is None:
            old = loops.with_count(old, self.value)
            self.reshaped |= old.count is not None
        count, go = self.values((old.count, old.go))
        count = None if count is None else ir.as_dim(count)
        if (go.is_const and not go.const) or (count is not None and self.known.at_least(0, count)):
            return (ir.constant(0), *self.values(old.init))
        if isinstance(count, int) and loops.gains_from_unrolling(old, count):
            return self._unrolled(old, count)
        is_sure = self._has_trips(go, count) or old.options.reverses is not None
        if not is_sure and has_heavy_invariant(old, self.live, self.unchanged):
            return self._under_a_branch(old, go if count is None else go & (ir.as_value(count) > 0))
        return self._record_trips(old)

    def _has_trips(self, go: Value, count: Dim | None) -> bool:
        return bool(go.const) and (count is None or self.known.at_least(count, 1))

    def _under_a_branch(self, old: Loop, has_trips: Value) -> Sequence[Value]:
        """Record a loop in a branch that is taken if it makes a trip, where its invariant work can go."""
        results = (old.trips, *old.final)
        kept = [at for at, result in enumerate(results) if result in self.live and result not in self.unchanged]

        def side(holds: bool) -> list[Value]:
            self.enter_branch(has_trips, holds)
            values = self._record_trips(old) if holds else (ir.constant(0), *self.values(old.init))
            return self._yielded(values[at] for at in kept)

        return self._originals(
            results, replaced(results, kept, ir.cond(has_trips, partial(side, True), partial(side, False)))
        )

    def _record_trips(self, old: Loop) -> Sequence[Value]:
        self.steps.update(loops.steps(old))
        vectors = loops.reduced_vectors(old)
        self.reduced.update(vectors)
        self._yielded(self.value(old.init[position]) for position in self.live_positions(old.carry))
        trips, *final = self.record_loop(old)
        for position, carried in enumerate(old.carry):
            if carried in vectors and carried in self.live:
                final[position] = self._reduced(old, vectors[carried], self.value(old.init[position]))
        return (trips, *self._after(old, trips, self._originals(old.final, final)))

    def _reduced(self, old: Loop, vector: loops.ReducedVector, first: Value) -> Value:
        """With no trips, the positions need not be in range."""
        count = ops.maximum(ir.as_value(self.values(old.count)), 0)
        array = self.value(vector.array)
        index: list[Any] = [loops.at_trip(affine(at), old, ir.constant(0), self.value) for at in vector.positions]
        index[vector.axis] = ops.Span(index[vector.axis], vector.step, count)

        def reduced() -> list[Value]:
            return [_reduction(vector, first, ops.read(array, index))]

        is_prefix = index == [ops.Span(ir.constant(0), 1, count)]
        return ir.cond(is_prefix or count > 0, reduced, lambda: [first])[0]

    def _after(self, old: Loop, trips: Value, values: Iterable[Value]) -> list[Value]:
        """The values, with each evenly stepping carry as it is after so many trips."""
        return [
            self.value(first) + trips * self.steps[carried] if self._is_stepped(carried) else value
            for first, carried, value in zip(old.init, old.carry, values, strict=True)
        ]

    def _is_stepped(self, carried: Value) -> bool:
        return carried in self.steps and carried in self.live.values

    def enter_body(self, old: Loop, count: Dim | None) -> None:
        index = self.value(old.index)
        has_trips = self._has_trips(self.value(old.go), count)
        entry = Entry(has_trips, old.options.reverses is not None, count if old.is_counted else None)
        self.hoister.bodies[ir.current_region()] = entry
        if count is not None:
            self.known.assume_trip(index, count)
        for position in self.live_positions(old.carry):
            carried = old.carry[position]
            if carried.bounds is None and carried in self.counters:
                self.mapping[carried].bounds = self.counters[carried]
        carry = self._after(old, index, self._originals(old.carry, (self.mapping.get(x, x) for x in old.carry)))
        self.bind_all(old.carry, carry)
        self.mapping.update((total, ir.constant(0, total.dtype)) for total in old.carry if total in self.reduced)

    def _unrolled(self, old: Loop, count: int) -> Sequence[Value]:
        self.reshaped = True
        kept = super().live_positions(old.carry)
        carry = self._originals(old.carry, self.values(old.init))
        for index in range(count):
            self.bind_all(old.body.params, (ir.constant(index), *carry))
            self.copy(old.body.ops)
            carry = replaced(carry, kept, [self.value(old.next[position]) for position in kept])
        return (ir.constant(count), *carry)


def _reduction(vector: loops.ReducedVector, first: Value, items: Value) -> Value:
    """A sum may overflow in this order and not in the loop's. Then it is taken again, on a scale at which it cannot."""
    total = vector.combine(first, ops.reduce(items, vector.kind))
    if vector.kind != "sum" or total.dtype.kind != "f":
        return total

    def scaled() -> list[Value]:
        return [vector.combine(first * SUM_SCALE, ops.reduce(items * SUM_SCALE, "sum")) * (1 / SUM_SCALE)]

    return ir.cond(ops.isfinite(total), lambda: [total], scaled)[0]
