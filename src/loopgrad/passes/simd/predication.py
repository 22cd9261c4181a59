"""Runs a region of scalar work for several trips in lockstep. A value that differs between them is a vector.

Every lane takes both sides of a branch, and goes round a loop until the last lane leaves it. A mask says which lanes'
results count. Nothing here can fail: each position is clamped, and a check only marks its lanes as `failed`.

A stack that the trip builds for itself is a vector of lengths, beside one buffer with a column for each lane.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.analysis.liveness import Liveness
from loopgrad.analysis.loops import conjuncts
from loopgrad.ir import Dim, Loop, Op, Region, Value
from loopgrad.passes.pruning import LiveCopier, replaced
from loopgrad.passes.rules import is_constant

FAILED = "failed"
# A buffer starts with a row that is in no stack, so that there is always a position to clamp to.
SPARE_ROWS = 1
# A side of a branch with more quick ops than this is skipped when no lane takes it.
MOST_UNGUARDED_OPS = 12
# A later lane may be in a loop that the program never reaches, since an earlier one is about to raise. So the group
# fails once a loop has made this many trips, and this many for each that the first lane made.
MOST_SPECULATED_TRIPS, TRIPS_PER_FIRST_TRIP = 2**20, 16
# Any other slow function has a slower path for unusual operands, which idle lanes are kept off.
STEADY = frozenset([ops.tanh, ops.erf])


def any_lane(mask: Value) -> Value:
    return ops.reduce(mask, "max")


def are_not_empty(shapes: Iterable[ir.Shape]) -> Value:
    """Whether tables of these shapes have a position to clamp to."""
    return functools.reduce(ops.and_, (length > 0 for shape in shapes for length in shape), ir.constant(True))


class Predicator(LiveCopier):
    """`stacks` gives each version of a stack its family's key, and `mask` starts as the lanes that have a trip."""

    def __init__(self, live: Liveness, stacks: dict[Value, Value], mask: Value, may_raise: bool) -> None:
        super().__init__(live)
        self.stacks, self.mask, self.shape = stacks, mask, mask.shape
        self.may_raise = may_raise
        self.lanes = ops.iota(self.shape[0])
        # What is threaded through every region.
        self.state: dict[Hashable, Value] = {
            key: ops.zeros((SPARE_ROWS, *self.shape), key.dtype) for key in stacks.values()
        }
        self.state[FAILED] = ops.zeros(self.shape, ir.BOOL)

    @property
    def has_failed(self) -> Value:
        return any_lane(self.state[FAILED])

    def bind(self, old: Value, new: Value) -> None:
        self.mapping[old] = new

    def value(self, old: Value) -> Value:
        return self.mapping.get(old, old)

    def _length(self, stack: Value) -> Value:
        return ir.constant(0) if stack.is_const else self.value(stack)

    def vector(self, old: Value) -> Value:
        """A scalar, or a stack's length, in every lane."""
        return ops.broadcast(self._length(old) if old.shape else self.value(old), self.shape)

    def columns(self, stack: Value) -> Value:
        """Each lane's stack as a column, which has more below its length."""
        buffer = self.state[self.stacks[stack]]
        return ops.read(buffer, [ops.Span(SPARE_ROWS, 1, buffer.shape[0] - SPARE_ROWS)])

    def _blank(self, old: Value) -> Value:
        return ops.zeros(self.shape, ir.INDEX if old.shape else old.dtype)

    def emit(self, op: Op) -> Sequence[Value]:
        primitive = op.primitive
        if primitive is ops.check:
            self._fail_if(self._may_fail(op.args[0]))
            return ()
        if primitive is ops.read:
            return (self._read(*op.args),)
        if primitive is ops.append:
            return (self._append(op.result, self._length(op.args[0]), op.args[1]),)
        if primitive is ops.pack:
            return (self._append(op.result, ir.constant(0), op.result) if op.result in self.stacks else op.result,)
        if primitive is ir.dim_op:
            return (self._length(op.args[0]),)
        if isinstance(primitive, ops.Elementwise) and costs.is_slow(op) and primitive not in STEADY:
            return (primitive(*(ops.select(self.mask, x, 1) if x.shape else x for x in self.values(op.args))),)
        return super().emit(op)

    def _may_fail(self, ok: Value) -> Value:
        """A false alarm only costs time, so the parts of a failure that nearly always hold are not tested."""
        failure = ok.made_by(ops.not_)
        if failure is None:
            return self.mask & ~self.value(ok)
        parts = conjuncts(failure[0])
        unusual = [part for part in parts if not _is_usual(part)] or parts
        return functools.reduce(ops.and_, sorted(map(self.value, unusual), key=lambda part: part.ndim)) & self.mask

    def _read(self, x: Value, index: tuple[Dim, ...]) -> Value:
        array, wanted = self.value(x), [ir.as_value(at) for at in self.values(index)]
        if x in self.stacks:
            array = self.state[self.stacks[x]]
            positions = [_clamped(wanted[0] + SPARE_ROWS, array.shape[0]), self.lanes]
        else:
            positions = list(map(_clamped, wanted, array.shape))
        if not any(position.shape for position in positions):
            return ops.read(array, positions)
        return ops.gather(array, [ops.broadcast(position, self.shape) for position in positions])

    def _append(self, stack: Value, length: Value, row: Value) -> Value:
        """Whole rows are appended. Unless every lane's stack ended just there, they are then moved lane by lane."""
        key, items = self.stacks[stack], row.op.args[0] if row.shape and row.op else (row,)
        rows, end = ops.pack([self.vector(item) for item in items]), ir.dim(self.state[key], 0)
        grown, starts = ops.append(self.state[key], rows), length + SPARE_ROWS

        def move() -> list[Value]:
            first = ops.broadcast(ops.select(self.mask, starts, end), rows.shape)
            offsets = ops.broadcast(ops.iota(len(items)), rows.shape, [0])
            moved = ops.scatter(grown, (first + offsets, ops.broadcast(self.lanes, rows.shape)), rows)
            reached = ops.reduce(ops.select(self.mask, starts + len(items), end), "max")
            return [ops.truncate(moved, ops.maximum(reached, end))]

        (self.state[key],) = ir.cond(any_lane(self.mask & ops.ne(starts, end)), move, lambda: [grown])
        return length + len(items)

    def _choose(
        self, pred: Value, then: Callable[[], list[Value]], otherwise: Callable[[], list[Value]]
    ) -> list[Value]:
        """A branch that all lanes take together, with the state threaded through it."""
        before = dict(self.state)

        def side(record: Callable[[], list[Value]]) -> list[Value]:
            self.state = dict(before)
            results = record()
            return [*self.state.values(), *results]

        results = ir.cond(pred, lambda: side(then), lambda: side(otherwise))
        self.state = dict(zip(before, results, strict=False))
        return list(results[len(before) :])

    def emit_cond(self, op: Op) -> Sequence[Value]:
        pred, kept, outer = self.value(op.args[0]), self.live_positions(op.results), self.mask

        def run(region: Region) -> list[Value]:
            self.copy(region.ops)
            return [self.vector(region.results[position]) for position in kept]

        def run_masked(region: Region, taken: Value, others: list[Value] | None) -> list[Value]:
            """The side's results in its own lanes, and `others` in the rest. A side that is skipped blends nothing."""

            def blended() -> list[Value]:
                own = run(region)
                return [ops.select(mask, a, b) for a, b in zip(own, others, strict=True)] if others else own

            self.mask = mask = outer & taken
            if _is_brief(region, self.live, len(others or ())):
                return blended()
            skipped = others or [self._blank(op.results[position]) for position in kept]
            return self._choose(any_lane(self.mask), blended, lambda: skipped)

        if not pred.shape:
            return replaced(op.results, kept, self._choose(pred, lambda: run(op.args[1]), lambda: run(op.args[2])))
        sides = [(op.args[1], pred), (op.args[2], ~pred)]
        # The one that is likelier to be skipped goes last.
        first, second = sides[::-1] if op.args[1].ops else sides
        results = run_masked(*second, run_masked(*first, None))
        self.mask = outer
        return replaced(op.results, kept, results)

    def emit_loop(self, op: Op) -> Sequence[Value]:
        old, outer, keys = Loop.of(op), self.mask, list(self.state)
        kept = self.live_positions(old.carry)
        count = None if old.count is None else ir.as_value(self.values(old.count))
        own_count, shared_count = (count, None) if count is not None and count.shape else (None, count)
        together = old.is_counted and own_count is None
        is_watched = self.may_raise and (old.count is None or ir.bounds(old.count)[1] > MOST_SPECULATED_TRIPS)
        if together and is_watched and count is not None:
            self._fail_if(~ops.read(outer, [0]) & (count > MOST_SPECULATED_TRIPS))

        def still_active(active: Value, go: Value, made: Value) -> Value:
            return active if together else active & go & (True if own_count is None else made < own_count)

        def body(index: Value, carry: tuple[Value, ...]) -> tuple[Value, list[Value]]:
            active, trips, *rest = carry
            self.state, self.mask = dict(zip(keys, rest, strict=False)), outer if together else active
            values = rest[len(keys) :]
            self.bind_all((old.index, *(old.carry[position] for position in kept)), (index, *values))
            self.copy(old.body.ops)
            following = [self.vector(old.next[position]) for position in kept]
            for n, position in enumerate(kept):
                # In a lane that has left, only what is used after the loop has to stay as it was.
                is_kept = old.final[position] in self.live or old.carry[position].shape
                if is_kept and not together and not _changes_only_where(active, following[n], values[n]):
                    following[n] = ops.select(active, following[n], values[n])
            again = still_active(active, self.value(old.next_go), index + 1)
            trips = ops.select(active, index + 1, trips)
            go = ~self.has_failed & (together or any_lane(again))
            if is_watched and not together:
                go &= ~_is_overdue(index + 1, trips)
            return go, [again, trips, *self.state.values(), *following]

        active = still_active(outer, self.value(old.go), ir.constant(0))
        init = [active, self._blank(old.trips), *self.state.values(), *(self.vector(old.init[at]) for at in kept)]
        varying = [(0,) if value.ndim == 2 else () for value in init]
        go = ~self.has_failed & (together or any_lane(active))
        made, (_, trips, *rest) = ir.loop(body, init, count=shared_count, go=go, varying=varying)
        self.state, self.mask = dict(zip(keys, rest, strict=False)), outer
        if is_watched and not together:
            self._fail_if(_is_overdue(made, trips))
        return (trips, *replaced(old.final, kept, rest[len(keys) :]))

    def _fail_if(self, condition: Value) -> None:
        self.state[FAILED] = self.state[FAILED] | condition


def _changes_only_where(active: Value, after: Value, before: Value) -> bool:
    op = after.op
    if op and op.primitive is ops.select and active in conjuncts(op.args[0]):
        return _changes_only_where(active, op.args[2], before)
    if op and op.primitive is ir.cond_op:
        return all(_changes_only_where(active, side.results[op.results.index(after)], before) for side in op.regions)
    return after is before


def _is_overdue(made: Value, trips: Value) -> Value:
    return made - TRIPS_PER_FIRST_TRIP * ops.read(trips, [0]) > MOST_SPECULATED_TRIPS


def _is_usual(test: Value) -> bool:
    below = test.made_by(ops.lt)
    return bool(test.made_by(ops.isfinite) or (below and is_constant(below[1], np.inf)))


def _clamped(position: Value, length: Dim) -> Value:
    """Seen as unsigned, a negative position is too large as well."""
    if not position.shape:
        return ops.select((position >= 0) & (position < length), position, 0)
    return ops.select(ops.convert(position, np.uint64) < ops.convert(length, np.uint64), position, 0)


def _is_brief(region: Region, live: Liveness, blends: int) -> bool:
    inner = [op for op in region.ops if op in live.ops]
    return len(inner) + blends <= MOST_UNGUARDED_OPS and all(map(costs.is_quick, inner))
