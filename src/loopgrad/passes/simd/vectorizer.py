"""Chooses the loops that gain from lanes, and records each as a loop over groups of trips.

If any lane of a group fails a check, nothing is committed, and the group is run again trip by trip. So the program
raises the error that it always would have, after the same writes. Where the whole call can be retried, it is instead.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.analysis.dependence import DefUseChain, follow_carries
from loopgrad.analysis.flow import Flow
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.passes.promotion import Promotion
from loopgrad.passes.pruning import LiveCopier
from loopgrad.passes.simd.eligibility import are_private, runs_in_lanes, stacks_in
from loopgrad.passes.simd.grids import Grid, grid_of, suits_lanes
from loopgrad.passes.simd.heads import Head, head_of
from loopgrad.passes.simd.lockstep import in_lockstep
from loopgrad.passes.simd.trips import Trip, changes_once, trip_promotion
from loopgrad.passes.simd.wavefronts import Wavefront
from loopgrad.target import Target

MOST_OPS = 2500
# Stacks are read lane by lane, and in a longer trip the registers run out as well. Then little is gained.
MOST_OPS_WITH_STACKS = 250
# Rough cycles of arithmetic in a trip that is worth lanes.
LEAST_WORK = 30
# With a lighter head, a processor gets it done while it waits for the tail.
HEAD_PER_TAIL = 2


@dataclass(frozen=True)
class _Plan:
    flow: Flow
    chains: list[DefUseChain]
    promotions: dict[int, Promotion]


class Vectorizer(LiveCopier):
    """Copies `region` once. There is nothing to gain unless `plans` holds a loop."""

    def __init__(self, region: Region, target: Target) -> None:
        super().__init__(Liveness(region))
        self.width = costs.lanes(target)
        self.plans: dict[Op, _Plan | Grid | Head] = {}
        self._choose(region, lambda loop: _plan(loop) or _grid(loop))
        self._choose(region, lambda loop: _head(loop, target))
        self._retries = _retries(region)

    def _choose(self, region: Region, plan_for: Callable[[Loop], _Plan | Grid | Head | None]) -> bool:
        """Plan for the innermost loops that gain, and say whether there was one."""
        found = False
        for op in region.ops:
            if op in self.plans:
                found = True
            elif op.regions and op in self.live.ops:
                inner = [self._choose(each, plan_for) for each in op.regions]
                loop = Loop.of(op) if op.primitive is ir.loop_op and not any(inner) else None
                if loop and _is_worthwhile(loop, self.width) and (plan := plan_for(loop)):
                    self.plans[op] = plan
                found = found or any(inner) or op in self.plans
        return found

    def emit_loop(self, op: Op) -> Sequence[Value]:
        if op not in self.plans:
            return super().emit_loop(op)
        old, plan, retry = Loop.of(op), self.plans[op], self._retries.get(op)
        if isinstance(plan, Grid):
            record, are_apart = Wavefront(plan, self.values, self.width).group, not plan.lag
        elif isinstance(plan, Head):
            record, are_apart = functools.partial(plan.group, self.value, self.width, retry), False
        else:
            record, are_apart = functools.partial(self._group, old, plan, retry), True
        count = ops.maximum(ir.as_value(self.values(old.count)), 0)

        def group(number: Value, carry: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            first = number * self.width
            return True, record(first, ops.minimum(count - first, self.width), carry)

        groups, options = (count - 1) // self.width + 1, ir.LoopOptions(grouped=are_apart)
        _, final = ir.loop(group, self.values(old.init), count=groups, varying=old.varying, options=options)
        return (count, *final)

    def _group(
        self, old: Loop, plan: _Plan, retry: ops.Retry | None, first: Value, size: Value, carry: Sequence[Value]
    ) -> Sequence[Value]:
        trip = Trip(old, plan.flow, plan.chains, plan.promotions, self)
        work = ir.trace(lambda index: trip.work(index, carry), [ir.Type(ir.INDEX)])
        may_raise = any(each.primitive is ops.check for each in plan.flow.ops)
        failed, vectors, _ = in_lockstep(work, self.width, first, size, may_raise, retry)

        def commit(lane: Value, values: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            pairs = zip(work.results, vectors, strict=True)
            return True, trip.commit(first + lane, values, [x if x.is_const else ops.read(v, [lane]) for x, v in pairs])

        def alone(lane: Value, values: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            copier = LiveCopier(plan.flow.live)
            copier.mapping = {value: self.value(value) for value in old.body.captures}
            return True, copier.inline(old.body, (first + lane, *values))[1:]

        return ir.cond(
            failed,
            lambda: ir.loop(alone, carry, count=size, varying=old.varying).final,
            lambda: ir.loop(commit, carry, count=size, varying=old.varying).final,
        )


def _retries(region: Region) -> dict[Op, ops.Retry]:
    """For each op that comes before a check whose failure is a retry, that failure."""
    found: dict[Op, ops.Retry] = {}
    retry = None
    for op in reversed(region.ops):
        if op.primitive is ops.check and isinstance(op.args[1], ops.Retry):
            retry = op.args[1]
        elif retry is not None and op.regions:
            found |= dict.fromkeys(op.walk(), retry)
    return found


def _is_worthwhile(loop: Loop, width: int) -> bool:
    if not loop.is_counted or loop.options.swap_memory or loop.count is None or ir.bounds(loop.count)[1] < width:
        return False
    return _has_enough_arithmetic(loop.body.ops)


def _has_enough_arithmetic(listed: Sequence[Op]) -> bool:
    arithmetic, memory = costs.arithmetic_and_memory(listed)
    return arithmetic >= max(LEAST_WORK, memory)


def _grid(loop: Loop) -> Grid | None:
    grid = grid_of(loop)
    if grid is None or len(grid.flow.ops) > MOST_OPS or not _has_enough_arithmetic(grid.cells.body.ops):
        return None
    return grid if all(suits_lanes(op, grid) for op in grid.flow.ops) else None


def _head(loop: Loop, target: Target) -> Head | None:
    head = head_of(loop)
    if head is None or not _has_enough_arithmetic(head.ops) or len(head.flow.ops) > MOST_OPS:
        return None
    own, rest = (sum(costs.op_cycles(op, target) for op in part) for part in (head.ops, head.tail))
    return head if own >= HEAD_PER_TAIL * rest + costs.MEMORY_OP * len(head.given) else None


def _plan(loop: Loop) -> _Plan | None:
    flow = Flow(loop.body)
    chains = follow_carries(loop, flow) if len(flow.ops) <= MOST_OPS else None
    if chains is None or any(chain.is_ordered and not changes_once(loop, chain) for chain in chains):
        return None
    promotions = {}
    for position, chain in enumerate(chains):
        if loop.carry[position].shape:
            if (found := trip_promotion(loop, chain)) is None:
                return None
            promotions[position] = found
    carried = {version for position in promotions for version in chains[position].versions}
    stacks = stacks_in(loop.body, flow, carried)
    if stacks and len(flow.ops) > MOST_OPS_WITH_STACKS:
        return None
    fits = all(runs_in_lanes(op, loop, carried, stacks) for op in flow.ops) and are_private(loop, flow, stacks)
    return _Plan(flow, chains, promotions) if fits else None
