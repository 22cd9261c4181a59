"""Which of a trip's ops and stacks can run in lanes."""

from __future__ import annotations

from loopgrad import ir, ops
from loopgrad.analysis.flow import Flow, reachable
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.passes.simd.trips import in_inner_loop


def stacks_in(region: Region, flow: Flow, others: set[Value] | frozenset[Value] = frozenset()) -> dict[Value, Value]:
    """The arrays that the region appends to or joins, each with the earliest of those that it shares memory with."""
    neighbours, keys = flow.shares_memory(), {}
    appended = [op.result for op in flow.ops if op.primitive is ops.append]
    for value in sorted({*neighbours, *appended, *(x for x in flow.comes_from if x.shape)} - others, key=_serial):
        if value not in keys:
            keys.update(dict.fromkeys(reachable([value], neighbours), value))
    return keys


def _serial(value: Value) -> int:
    return value.serial


def runs_in_lanes(op: Op, loop: Loop, carried: set[Value], stacks: dict[Value, Value]) -> bool:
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


def are_private(loop: Loop, flow: Flow, stacks: dict[Value, Value]) -> bool:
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
