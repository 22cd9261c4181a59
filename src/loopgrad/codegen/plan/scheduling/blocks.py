"""Walks a plan, and schedules each statement. It also decides which loops look for Ctrl-C."""

from __future__ import annotations

from dataclasses import replace

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.codegen.plan.indices import size
from loopgrad.codegen.plan.kernels import Kernel, RowWise, Scan
from loopgrad.codegen.plan.scheduling import axes, trips
from loopgrad.codegen.plan.scheduling.kernels import schedule_kernel, schedule_rows
from loopgrad.codegen.plan.scheduling.statements import Place, Spend
from loopgrad.codegen.plan.statements import Block, Branch, Call, Check, For, HostCall, Loop, Plan, Statement
from loopgrad.ops import integers
from loopgrad.target import Target

# A counted loop of scalar work does not look for Ctrl-C if it has at most this many trips.
MOST_UNWATCHED_TRIPS = 2**20
# Rough cycles for a call into Python.
VISIT = 10_000


def schedule(plan: Plan, target: Target) -> Plan:
    return replace(plan, body=_scheduled(Place(target), plan.body))


def on_one_thread(block: Block, target: Target) -> Block:
    return _scheduled(Place(target, in_chunk=True), block)


def _scheduled(place: Place, block: Block) -> Block:
    outer = place.op
    for statement in block.statements:
        place.op = statement.op or outer
        _schedule(place, statement)
    place.op = outer
    return place.block


def _schedule(place: Place, statement: Statement) -> None:
    match statement:
        case Kernel():
            schedule_kernel(place, statement)
        case RowWise():
            schedule_rows(place, statement)
        case Scan(lines=lines):
            place.add(Spend(size(lines.shape)))
            place.add(replace(statement, polled=axes.polled_axis(lines)))
        case Loop():
            _schedule_loop(place, statement)
        case Branch(then=then, otherwise=otherwise):
            then, otherwise = (_scheduled(place.inner(), side) for side in (then, otherwise))
            place.add(replace(statement, then=then, otherwise=otherwise))
        case For(body=body):
            place.add(replace(statement, body=_scheduled(place.inner(), body)))
        case Check(ok=ok, failure=failure) if len(failure.statements) > 1:
            place.add(Check(ok, _scheduled(place.inner(), failure)))
        case Call() | HostCall():
            place.add(Spend(statement.work if isinstance(statement, Call) else VISIT))
            place.add(statement)
        case _:
            place.add(statement)


def _schedule_loop(place: Place, loop: Loop) -> None:
    assert loop.original is not None
    original = ir.Loop.of(loop.original)

    def serially(outer: Place, part: Loop) -> None:
        inner, cycles = outer.inner(original), len(original.body.ops) + 1
        outer.add(replace(part, body=_scheduled(inner, part.body)))
        if _may_run_long(original):
            inner.add(Spend(cycles, poll=True))
        else:
            outer.add(Spend((part.end - part.start) * cycles))

    if trips.is_worth_sharing(place, loop, original):
        trips.share_trips(place, loop, original, serially)
    else:
        serially(place, loop)


def _may_run_long(loop: ir.Loop) -> bool:
    """A loop of scalar work that walks along an array ends when the array does."""
    if loop.count is None or not all(map(_is_scalar_work, loop.body.walk())):
        return True
    return ir.bounds(loop.count)[1] > MOST_UNWATCHED_TRIPS and not any(_walks(op, loop.index) for op in loop.body.ops)


def _is_scalar_work(op: ir.Op) -> bool:
    primitive = op.primitive
    if primitive.repeats or (primitive.effect and primitive is not ops.check):
        return False
    if primitive.has_regions or not primitive.cycles:
        return True
    part = ops.index_shape(op.args[1]) if primitive.takes_index else ()
    return not part and not any(value.shape for value in costs.touched(op))


def _walks(op: ir.Op, index: ir.Value) -> bool:
    entries = op.args[1] if op.primitive.takes_index else ()
    return any(index in dict(integers.affine(entry).terms) for entry in entries if isinstance(entry, ir.Value))
