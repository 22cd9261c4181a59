"""Runs in lanes only the head of each trip: its first ops, where those need no carry and are most of the work.

The tails then run one after another, so they may do anything, and may depend on one another. If a lane fails a check,
each trip of its group runs its own head.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loopgrad import ir, ops
from loopgrad.analysis.flow import Flow
from loopgrad.ir import Loop, Op, Value
from loopgrad.ops import Retry
from loopgrad.passes.pruning import LiveCopier
from loopgrad.passes.simd.eligibility import are_private, runs_in_lanes, stacks_in
from loopgrad.passes.simd.lockstep import in_lockstep


@dataclass(frozen=True)
class Head:
    """`given` is what the `tail` uses of its results: scalars, and stacks."""

    loop: Loop
    flow: Flow
    ops: list[Op]
    tail: list[Op]
    given: list[Value]

    def group(
        self,
        outer: Callable[[Value], Value],
        width: int,
        retry: Retry | None,
        first: Value,
        size: Value,
        carry: Sequence[Value],
    ) -> Sequence[Value]:
        """Record so many trips from the `first`, and give the carry after them."""
        loop, captured = self.loop, {value: outer(value) for value in self.loop.body.captures}

        def copier_at(*params: Value) -> LiveCopier:
            copier = LiveCopier(self.flow.live)
            copier.mapping = dict(captured)
            copier.bind_all(loop.body.params, params)
            return copier

        def alone(*params: Value) -> list[Value]:
            copier = copier_at(*params)
            copier.copy(self.ops)
            return list(map(copier.value, self.given))

        work = ir.trace(lambda index: alone(index, *carry), [ir.Type(ir.INDEX)])
        failed, vectors, stacks = in_lockstep(work, width, first, size, loop.body.has_effect, retry)

        def in_lane(lane: Value) -> list[Value]:
            columns, scalars = iter(stacks), [ops.read(each, [lane]) for each in vectors]
            return [
                ops.read(next(columns), [ops.Span(0, 1, ops.maximum(scalar, 0)), lane]) if value.shape else scalar
                for value, scalar in zip(self.given, scalars, strict=True)
            ]

        def trip(lane: Value, values: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            copier = copier_at(first + lane, *values)
            copier.bind_all(self.given, ir.cond(failed, lambda: alone(first + lane, *values), lambda: in_lane(lane)))
            copier.copy(self.tail)
            return True, copier.values(loop.next)

        return ir.loop(trip, carry, count=size, varying=loop.varying).final


def head_of(loop: Loop) -> Head | None:
    flow = Flow(loop.body)
    if any(op.primitive in ops.CALLS_OF_PYTHON for op in flow.ops):
        return None
    stacks = stacks_in(loop.body, flow)
    head: list[Op] = []
    tail: list[Op] = []
    late: set[Value] = set()
    is_open = True
    for op in (op for op in loop.body.ops if op in flow.live):
        inside = [each for each in op.walk() if each in flow.live]
        is_early = is_open and late.isdisjoint(op.uses) and not any(_needs_carry(each, loop) for each in inside)
        if is_early and op.primitive is not ops.pack and all(runs_in_lanes(x, loop, set(), stacks) for x in inside):
            head.append(op)
        else:
            tail.append(op)
            late.update(op.results)
            # Nothing may overtake a check, which may be what makes it safe.
            is_open &= not any(each.primitive.effect or each.primitive.repeats for each in inside)
    used = {*(value for op in tail for value in op.uses), *loop.next}
    lengths = {op.result: op.args[0] for op in head if op.primitive is ir.dim_op}
    used.update([stack for length, stack in lengths.items() if length in used])
    given = [value for op in head for value in op.results if value in used and value not in lengths]
    families, later = {stacks.get(value) for value in _defined_by(head)}, set(_defined_by(tail))
    own = {value: family for value, family in stacks.items() if family in families and value not in later}
    is_ragged = all(value.free_axes for value in given if value.shape)
    return Head(loop, flow, head, tail, given) if given and is_ragged and are_private(loop, flow, own) else None


def _needs_carry(op: Op, loop: Loop) -> bool:
    """What a check reports does not count, since it only ever fails outside the lanes."""
    used = (
        op.args[:1] if op.primitive is ops.check else (*op.operands, *(x for each in op.regions for x in each.results))
    )
    return not set(loop.carry).isdisjoint(used)


def _defined_by(listed: Sequence[Op]) -> list[Value]:
    inside = (each for op in listed for each in op.walk())
    return [value for op in inside for value in (*op.results, *(x for region in op.regions for x in region.params))]
