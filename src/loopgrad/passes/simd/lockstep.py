"""Runs a group of trips' work in lanes, and says whether the group has to be run again trip by trip."""

from __future__ import annotations

from loopgrad import ir, ops
from loopgrad.analysis.flow import Flow
from loopgrad.ir import Region, Value
from loopgrad.passes.simd.eligibility import stacks_in
from loopgrad.passes.simd.predication import Predicator, are_not_empty


def in_lockstep(
    work: Region, width: int, first: Value, size: Value, may_raise: bool, retry: ops.Retry | None
) -> tuple[Value, list[Value], list[Value]]:
    """Record `work(index)` for so many indices from the `first`.

    It gives whether that failed, a vector for each result, and the columns of each result that is a stack. With a
    `retry` a failure ends the call instead, so no code is needed for the trips one by one.
    """
    flow, count = Flow(work), len(work.results)
    stacks = [result for result in work.results if result.shape]

    def run() -> list[Value]:
        predicator = Predicator(flow.live, stacks_in(work, flow), ops.iota(width) < size, may_raise)
        predicator.bind(work.params[0], first + predicator.lanes)
        predicator.copy(work.ops)
        return [predicator.has_failed, *map(predicator.vector, work.results), *map(predicator.columns, stacks)]

    usable = _has_no_empty_table(work, flow)
    blanks = [ops.zeros((width,), ir.INDEX if result.shape else result.dtype) for result in work.results]
    blanks += [ops.zeros((0, width), stack.dtype) for stack in stacks]
    failed, *made = ir.cond(usable, run, lambda: [True, *blanks])
    if retry is not None:
        ops.check(~failed, retry)
        failed = ir.constant(False)
    return failed, made[:count], made[count:]


def _has_no_empty_table(work: Region, flow: Flow) -> Value:
    """Without checks, a read is in range in some lane. With them, it takes clamping, and so a position to clamp to."""
    tables = (op.args[0] for op in flow.ops if op.primitive is ops.read and not work.encloses(op.args[0]))
    return are_not_empty(table.shape for table in tables if any(op.primitive is ops.check for op in flow.ops))
