"""Reverses a loop in bounded memory, by running it again in segments.

The forward sweep keeps only the initial carry and the number of trips. The reverse sweep replays the last segment that
is left from the latest snapshot, storing its trips, and reverses it. Snapshots are spaced by the binomial rule of
Griewank and Walther, "Algorithm 799: Revolve" (TOMS 2000). How many trips a segment holds is found by filling the tape.
An inner loop is reversed in the same way, so each level of nesting has an equal share of the limit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.autodiff.linearize import Linearization
from loopgrad.autodiff.strategies.snapshots import Snapshots
from loopgrad.autodiff.sweeps.backward import Backward
from loopgrad.autodiff.sweeps.carrying import carrying_loop
from loopgrad.autodiff.sweeps.forward import Forward, Replay, Sweep, bind_trip
from loopgrad.autodiff.sweeps.plan import Chooser, Plan, trips_of
from loopgrad.autodiff.sweeps.tape import bytes_in
from loopgrad.errors import LoopgradError
from loopgrad.ir import Loop, Op, Region, Value

# Of a level's share, the snapshots take a third and the tape an eighth: a stack that grows needs room to move.
SNAPSHOT_PART, TAPE_PART = 3, 8
# With fewer, the time would grow as a high power of the trips.
FEWEST_SNAPSHOTS = 4
# More than any machine has, and small enough for 64-bit arithmetic.
LARGEST_LIMIT = 2**56


class MemoryLimitError(LoopgradError, MemoryError):
    """A gradient's `memory_limit` is too small. The message says how much is needed."""


def chooser(linearization: Linearization, limit: int) -> Chooser:
    def levels(region: Region) -> int:
        wanted = filter(linearization.is_wanted, region.ops)
        return max((levels(each) + (op.primitive is ir.loop_op) for op in wanted for each in op.regions), default=0)

    def choose(op: Op) -> Checkpointed:
        return Checkpointed(Plan(linearization, op.regions[0], choose, repeated=True), op, limit, count)

    limit, count = min(limit, LARGEST_LIMIT), levels(linearization.region)
    return choose


class Checkpointed:
    def __init__(self, plan: Plan, op: Op, limit: int, levels: int) -> None:
        self.op, self.limit, self.levels, self.share = op, limit, levels, limit // levels
        loop = self.loop = Loop.of(op)
        self.sweep = Sweep(plan, (), effects=False)
        self.sweep.carry_on(loop)
        self.kept = [position for position, carried in enumerate(loop.carry) if carried in self.sweep.live]
        self.varying = [loop.carry[position].free_axes for position in self.kept]
        self.init = tuple(loop.init[position] for position in self.kept)
        self.needs = [*self.sweep.borrowed, *self.init, *ir.values_in(trips_of(loop))]

    def backward(self, sweep: Backward) -> None:
        loop, lookup = self.loop, sweep.primal.values
        trips, init = ir.as_value(lookup(trips_of(loop)), ir.INDEX), lookup(self.init)
        first = Snapshots.empty(init, self.varying).pushed(0, init)
        count = len(first.stacks)

        def segment(_: Value, carry: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
            end, fit, *rest = carry
            snapshots = self._advanced(sweep, first.holding(rest[:count]), end, fit)
            start, state = snapshots.top()
            forward, made = self._stored(sweep, start, end, state)
            is_whole = ops.eq(made, end - start)
            backward = Backward(forward, sweep.cotangents, sweep.watcher)
            cotangents = backward.reverse_trips(self.op, rest[count:], ops.select(is_whole, made, 0), start)
            end, fit = ops.select(is_whole, start, end), ops.select(is_whole, fit, made)
            return end > 0, [end, fit, *snapshots.popped_if(start > 0).stacks, *cotangents]

        carry = [trips, trips, *first.stacks, *sweep.final_cotangents(loop)]
        varying = [(), (), *[(0,)] * count, *(loop.carry[at].free_axes for at in sweep.wanted_carries(loop))]
        final = carrying_loop(sweep.cotangents, segment, carry, varying, sweep.open_sums(self.op), go=trips > 0)
        sweep.add_to_init(loop, final[2 + count :])

    def _advanced(self, sweep: Backward, snapshots: Snapshots, end: Value, fit: Value) -> Snapshots:
        """More snapshots, until the latest is at most `fit` trips before `end`."""

        def advance(_: Value, stacks: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
            before = snapshots.holding(stacks)
            start, state = before.top()
            room = ops.maximum(self.share // SNAPSHOT_PART // _snapshot_bytes(state), FEWEST_SNAPSHOTS)
            trips = fit * _first_step((end - start + fit - 1) // fit, ops.maximum(room - before.count, 1))
            after = before.pushed(start + trips, self._replayed(sweep, start, trips, state))
            return end - start - trips > fit, after.stacks

        go, varying = end - snapshots.top()[0] > fit, [(0,)] * len(snapshots.stacks)
        return snapshots.holding(ir.loop(advance, snapshots.stacks, go=go, varying=varying).final)

    def _replayed(self, sweep: Backward, start: Value, trips: Value, state: Sequence[Value]) -> Sequence[Value]:
        def trip(index: Value, carry: Sequence[Value]) -> tuple[bool, Sequence[Value]]:
            replay = Replay(self.sweep, sweep.primal.value)
            bind_trip(replay, self.loop, start + index, self.kept, carry)
            replay.copy(self.loop.body.ops)
            return True, [replay.value(self.loop.next[position]) for position in self.kept]

        return ir.loop(trip, state, count=trips, varying=self.varying).final

    def _stored(self, sweep: Backward, start: Value, end: Value, state: Sequence[Value]) -> tuple[Forward, Value]:
        """Replay trips from `start` onto a tape, until `end` or until one more would not fit; and how many it made."""
        forward = Forward(self.sweep, sweep.primal.value)

        def used() -> Value:
            return bytes_in(list(forward.contents.values()))

        def has_room() -> Value:
            return used() + used() // (forward.value(self.loop.index) - start + 1) <= self.share // TAPE_PART

        made, _ = forward.record_trips(self.op, self.kept, state, end - start, True, has_room, start)
        least = (FEWEST_SNAPSHOTS * _snapshot_bytes(state) + used() // made) * 3 // 2 * self.levels
        where = str(self.op.source or "a loop").replace("{", "{{").replace("}", "}}")
        text = f"{where}: memory_limit is {self.limit} bytes, but reversing this loop needs at least {{}} bytes"
        ops.check(least <= self.limit, ops.Failure(MemoryLimitError, text), [least])
        return forward, made


def _snapshot_bytes(state: Sequence[Value]) -> Value:
    return bytes_in(state) + ir.INDEX.itemsize


def _first_step(segments: Value, snapshots: Value) -> Value:
    """How many of two or more segments to pass before the next snapshot, with so many to use, the latest included.

    With `s` snapshots and `r` replays of each trip, `comb(s + r, r)` segments can be reversed.
    """
    wanted, count = ops.convert(segments, ir.FLOAT), ops.convert(snapshots, ir.FLOAT)

    def grow(index: Value, carry: Sequence[Value]) -> tuple[Value, Sequence[Any]]:
        replays = ops.convert(index + 1, ir.FLOAT)
        reach = carry[0] * (count + replays) / replays
        return reach < wanted, [reach, reach * count / (count + replays)]

    _, with_one_fewer = ir.loop(grow, [1.0, 1.0], varying=[(), ()]).final
    return ops.minimum(ops.maximum(segments - ops.convert(ops.rint(with_one_fewer), ir.INDEX), 1), segments - 1)
