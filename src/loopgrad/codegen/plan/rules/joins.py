"""Ops that join parts into one array. A stack grows in place where that is its last use."""

from __future__ import annotations

from loopgrad import ir, ops
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Axis, Splat, Stored
from loopgrad.codegen.plan.assignment import BufferAssignment
from loopgrad.codegen.plan.buffers import Storage
from loopgrad.codegen.plan.kernels import Kernel, Store
from loopgrad.codegen.plan.regions import rule
from loopgrad.codegen.plan.statements import Grow, Put
from loopgrad.ir import Op, Value


@rule(ops.append)
def _append(here: BufferAssignment, op: Op, stack: Value, rows: Value) -> None:
    result = op.result
    old = here.take(stack, stack in here.dying and stack is not rows, Storage.POOL)
    grown, spill = old.buffer.relative(Storage.POOL), any(loop.options.swap_memory for loop in here.loops)
    here.add(Grow(grown, old.buffer, here.bytes(stack), here.bytes(result), spill))
    array = here.whole(grown, result)
    axes = [Axis(axis) for axis in range(stack.ndim - rows.ndim, stack.ndim)]
    (target,) = arrays.reindex([array], axes, {0: here.index(stack.shape[0])})
    store = Store.of(target, here.node(rows))
    here.retire()
    here.compute(Kernel(here.shape(rows.shape), (store,)))
    here.give(result, array)


@rule(ops.pack)
def _pack(here: BufferAssignment, op: Op, parts: tuple[Value, ...]) -> None:
    result = op.result
    array = here.new_like(result)
    if result.ndim == 1:
        for position, part in enumerate(parts):
            here.add(Put(Stored(array.dtype, array.buffer, position, ()), here.scalar(part)))
    else:
        rows = (arrays.at([array], result.ndim, {0: position})[0] for position in range(len(parts)))
        stores = [Store.of(row, here.node(part)) for row, part in zip(rows, parts, strict=True)]
        here.retire()
        here.compute(Kernel(here.shape(result.shape[1:]), tuple(stores)))
    here.give(result, array)


@rule(ops.concatenate)
def _concatenate(here: BufferAssignment, op: Op, parts: tuple[Value, ...], axis: int) -> None:
    result = op.result
    array, start = here.new_like(result), here.index(0)
    final = {part: position for position, part in enumerate(parts)}
    for position, part in enumerate(parts):
        (target,) = arrays.reindex([array], [Axis(each) for each in range(result.ndim)], {axis: start})
        store = Store.of(target, here.node(part))
        if part in here.dying and final[part] == position:
            here.drop(part)
        here.compute(Kernel(here.shape(part.shape), (store,)))
        start += here.index(part.shape[axis])
        # One formula would grow with the number of parts.
        start = start if isinstance(start, int) else here.let(Splat(ir.INDEX, start))
    here.give(result, array)
