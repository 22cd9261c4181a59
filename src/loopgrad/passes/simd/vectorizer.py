"""Chooses the loops that gain from lanes, and records each as a loop over groups of trips.

If any lane of a group fails a check, nothing is committed, and the group is run again trip by trip. So the program
raises the error that it always would have, after the same writes.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.analysis.dependence import DefUseChain, follow_carries
from loopgrad.analysis.flow import Flow, reachable
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.passes.promotion import Promotion
from loopgrad.passes.pruning import LiveCopier
from loopgrad.passes.simd.grids import Grid, grid_of, suits_lanes
from loopgrad.passes.simd.predication import Predicator, are_not_empty
from loopgrad.passes.simd.trips import Trip, changes_once, in_inner_loop, trip_promotion
from loopgrad.passes.simd.wavefronts import Wavefront
from loopgrad.target import Target

MOST_OPS = 2500
# Stacks are read lane by lane, and in a longer trip the registers run out as well. Then little is gained.
MOST_OPS_WITH_STACKS = 250
# Rough cycles of arithmetic in a trip that is worth lanes.
LEAST_WORK = 30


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
        self.plans: dict[Op, _Plan | Grid] = {}
        self._choose(region)

    def _choose(self, region: Region) -> bool:
        """Plan for the innermost loops that gain, and say whether there was one."""
        found = False
        for op in region.ops:
            if op.regions and op in self.live.ops:
                inner = [self._choose(each) for each in op.regions]
                loop = Loop.of(op) if op.primitive is ir.loop_op and not any(inner) else None
                if loop and _is_worthwhile(loop, self.width) and (plan := _plan(loop) or _grid(loop)):
                    self.plans[op] = plan
                found = found or any(inner) or op in self.plans
        return found

    def emit_loop(self, op: Op) -> Sequence[Value]:
        if op not in self.plans:
            return super().emit_loop(op)
        old, plan = Loop.of(op), self.plans[op]
        if isinstance(plan, Grid):
            record, are_apart = Wavefront(plan, self.values, self.width).group, not plan.lag
        else:
            record, are_apart = functools.partial(self._group, old, plan), True
        count = ops.maximum(ir.as_value(self.values(old.count)), 0)

        def group(number: Value, carry: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            first = number * self.width
            return True, record(first, ops.minimum(count - first, self.width), carry)

        groups, options = (count - 1) // self.width + 1, ir.LoopOptions(grouped=are_apart)
        _, final = ir.loop(group, self.values(old.init), count=groups, varying=old.varying, options=options)
        return (count, *final)

    def _group(self, old: Loop, plan: _Plan, first: Value, size: Value, carry: Sequence[Value]) -> Sequence[Value]:
        trip = Trip(old, plan.flow, plan.chains, plan.promotions, self)
        work = ir.trace(lambda index: trip.work(index, carry), [ir.Type(ir.INDEX)])
        flow = Flow(work)

        def in_lockstep() -> list[Value]:
            may_raise = any(each.primitive is ops.check for each in plan.flow.ops)
            predicator = Predicator(flow.live, _stacks(work, flow), ops.iota(self.width) < size, may_raise)
            predicator.bind(work.params[0], first + predicator.lanes)
            predicator.copy(work.ops)
            return [predicator.has_failed, *map(predicator.vector, work.results)]

        def commit(lane: Value, values: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            pairs = zip(work.results, vectors, strict=True)
            return True, trip.commit(first + lane, values, [x if x.is_const else ops.read(v, [lane]) for x, v in pairs])

        def alone(lane: Value, values: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            copier = LiveCopier(plan.flow.live)
            copier.mapping = {value: self.value(value) for value in old.body.captures}
            return True, copier.inline(old.body, (first + lane, *values))[1:]

        usable = _has_no_empty_table(work, flow)
        blanks = [True, *(ops.zeros((self.width,), result.dtype) for result in work.results)]
        failed, *vectors = ir.cond(usable, in_lockstep, lambda: blanks)
        return ir.cond(
            failed,
            lambda: ir.loop(alone, carry, count=size, varying=old.varying).final,
            lambda: ir.loop(commit, carry, count=size, varying=old.varying).final,
        )


def _has_no_empty_table(work: Region, flow: Flow) -> Value:
    """Without checks, a read is in range in some lane. With them, it takes clamping, and so a position to clamp to."""
    tables = (op.args[0] for op in flow.ops if op.primitive is ops.read and not work.encloses(op.args[0]))
    return are_not_empty(table.shape for table in tables if any(op.primitive is ops.check for op in flow.ops))


def _stacks(region: Region, flow: Flow, others: set[Value] | frozenset[Value] = frozenset()) -> dict[Value, Value]:
    """The arrays that the region appends to or joins, each with the earliest of those that it shares memory with."""
    neighbours, keys = flow.shares_memory(), {}
    appended = [op.result for op in flow.ops if op.primitive is ops.append]
    for value in sorted({*neighbours, *appended, *(x for x in flow.comes_from if x.shape)} - others, key=_serial):
        if value not in keys:
            keys.update(dict.fromkeys(reachable([value], neighbours), value))
    return keys


def _serial(value: Value) -> int:
    return value.serial


def _is_worthwhile(loop: Loop, width: int) -> bool:
    if not loop.is_counted or loop.options.swap_memory or loop.count is None or ir.bounds(loop.count)[1] < width:
        return False
    return _has_enough_arithmetic(loop.body)


def _has_enough_arithmetic(body: Region) -> bool:
    arithmetic, memory = costs.arithmetic_and_memory(body)
    return arithmetic >= max(LEAST_WORK, memory)


def _grid(loop: Loop) -> Grid | None:
    grid = grid_of(loop)
    if grid is None or len(grid.flow.ops) > MOST_OPS or not _has_enough_arithmetic(grid.cells.body):
        return None
    return grid if all(suits_lanes(op, grid) for op in grid.flow.ops) else None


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
    stacks = _stacks(loop.body, flow, carried)
    if stacks and len(flow.ops) > MOST_OPS_WITH_STACKS:
        return None
    fits = all(_runs_in_lanes(op, loop, carried, stacks) for op in flow.ops) and _are_private(loop, flow, stacks)
    return _Plan(flow, chains, promotions) if fits else None


def _runs_in_lanes(op: Op, loop: Loop, carried: set[Value], stacks: dict[Value, Value]) -> bool:
    primitive = op.primitive
    if primitive is ir.cond_op or primitive is ops.check:
        return True
    if primitive is ir.loop_op:
        return not Loop.of(op).options.swap_memory
    if primitive is ops.append and op.result not in carried:
        return not op.args[1].shape or op.args[1].made_by(ops.pack) is not None
    if primitive is ops.pack:
        return op.result.ndim == 1
    if primitive is ir.dim_op:
        return op.args[0] in stacks
    if primitive is ops.read:
        x = op.args[0]
        return not op.result.shape and (x in stacks or x in carried or not loop.body.encloses(x))
    if isinstance(primitive, ops.Elementwise) or primitive is ops.stop_gradient:
        return not op.result.shape and op.result.dtype.kind != "c"
    return primitive.in_place and op.result in carried


def _are_private(loop: Loop, flow: Flow, stacks: dict[Value, Value]) -> bool:
    """Whether each stack is a vector that starts empty, once in a trip, and is only used in its latest version."""
    families: dict[Value, set[Value]] = {}
    for version, key in stacks.items():
        families.setdefault(key, set()).add(version)
        sources = flow.comes_from.get(version) or (version.made_by(ops.append) or ())[:1]
        if version.ndim != 1 or not loop.body.encloses(version) or any(x.is_const and x.const.size for x in sources):
            return False
    for versions in families.values():
        outermost = min(versions, key=lambda version: version.region.depth if version.region else 0)
        assert outermost.region is not None
        if in_inner_loop(loop, outermost) or not flow.is_one_chain(outermost.region, versions, None, None):
            return False
    return True
