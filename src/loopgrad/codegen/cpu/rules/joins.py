"""Ops that join parts into one array. A stack grows in place where that is its last use."""

from __future__ import annotations

from loopgrad import ops
from loopgrad.codegen.cpu import arrays
from loopgrad.codegen.cpu.arrays import Axis
from loopgrad.codegen.cpu.lanes import Lanes
from loopgrad.codegen.cpu.memory import Storage
from loopgrad.codegen.cpu.regions import rule
from loopgrad.codegen.cpu.schedule import Sink
from loopgrad.codegen.cpu.scope import Scope
from loopgrad.ir import Op, Value


@rule(ops.append)
def _append(scope: Scope, op: Op, stack: Value, rows: Value) -> None:
    code, result = scope.code, op.result
    old = scope.take(stack, stack in scope.dying and stack is not rows, Storage.POOL)
    used, needed = (code.size([stack.dtype.itemsize, *scope.shape(each.shape)]) for each in (stack, result))
    spill = any(loop.options.swap_memory for loop in scope.loops)
    array = scope.whole(scope.memory.grown(old.block, used, needed, spill), result)
    axes = [Axis(axis) for axis in range(stack.ndim - rows.ndim, stack.ndim)]
    (target,) = arrays.reindex(code, [array], axes, {0: scope.index(stack.shape[0])})
    sink = Sink.of(target, scope.node(rows))
    scope.retire()
    scope.compute(scope.shape(rows.shape), [sink])
    scope.give(result, array)


@rule(ops.pack)
def _pack(scope: Scope, op: Op, parts: tuple[Value, ...]) -> None:
    result = op.result
    array = scope.new_like(result)
    if result.ndim == 1:
        for position, part in enumerate(parts):
            Lanes(scope.memory, index=position).store(array, scope.scalar(part))
    else:
        rows = (arrays.at(scope.code, [array], result.ndim, {0: position})[0] for position in range(len(parts)))
        sinks = [Sink.of(row, scope.node(part)) for row, part in zip(rows, parts, strict=True)]
        scope.retire()
        scope.compute(scope.shape(result.shape[1:]), sinks)
    scope.give(result, array)


@rule(ops.concatenate)
def _concatenate(scope: Scope, op: Op, parts: tuple[Value, ...], axis: int) -> None:
    code, result = scope.code, op.result
    array, start = scope.new_like(result), scope.index(0)
    final = {part: position for position, part in enumerate(parts)}
    for position, part in enumerate(parts):
        (target,) = arrays.reindex(code, [array], [Axis(each) for each in range(result.ndim)], {axis: start})
        sink = Sink.of(target, scope.node(part))
        if part in scope.dying and final[part] == position:
            scope.drop(part)
        scope.compute(scope.shape(part.shape), [sink])
        start = code.add(start, scope.index(part.shape[axis]))
    scope.give(result, array)
