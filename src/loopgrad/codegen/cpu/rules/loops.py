"""The loop: what it takes over from the scope around it, and whether its trips go on one thread or on several."""

from __future__ import annotations

from typing import Any

from loopgrad import ir, ops
from loopgrad.codegen.cpu import arrays
from loopgrad.codegen.cpu.arrays import Applied, Splat, Stored
from loopgrad.codegen.cpu.memory import Block, Storage
from loopgrad.codegen.cpu.regions import rule
from loopgrad.codegen.cpu.rules import chunks
from loopgrad.codegen.cpu.rules.merges import Join
from loopgrad.codegen.cpu.rules.trips import write_trips
from loopgrad.codegen.cpu.scope import Scope
from loopgrad.ir import Loop, Op, Value

# An array of this many bytes does not stay in a core's own cache, and to load it costs as much as this much arithmetic.
LARGE_BYTES, OPS_PER_STREAM = 2**16, 4


@rule(ir.loop_op)
def _loop(scope: Scope, op: Op, *args: Any) -> None:
    loop = Loop.of(op)
    first = _enter(scope, loop)
    scope.memory.looping.add(op)
    roles = chunks.roles_if_worthwhile(scope, op)
    if roles is not None:
        return chunks.write_chunks(scope, op, roles, first)
    joins = [Join(scope, carry) for carry in loop.carry]
    for join, carry, value in zip(joins, loop.carry, loop.init, strict=True):
        join.set(scope, value, first[carry].pointer if carry.shape else None)
    return write_trips(scope, loop, joins, first, 0, None if loop.count is None else scope.index(loop.count))


def _enter(scope: Scope, loop: Loop) -> dict[Value, Block]:
    """Take the first value of each carried array, and store what the body would otherwise compute on every trip."""
    captured = dict.fromkeys(value for value in loop.body.captures if value in scope.arrays)
    expressions = [value for value in captured if not isinstance(scope.arrays[value], Stored | Splat)]
    scope.recomputed = _cheaper_to_recompute(scope, loop, expressions)
    scope.move(value for value in expressions if value not in scope.recomputed)
    carried = {carry: first for carry, first in zip(loop.carry, loop.init, strict=True) if carry.shape}
    storages = [
        Storage.POOL if each.free_axes else scope.memory.storage_for(each.dtype, each.shape) for each in carried
    ]
    taken = scope.take_all(list(carried.values()), lambda x: x in scope.dying and x not in captured, storages)
    scope.recomputed = ()
    return {carry: array.block for carry, array in zip(carried, taken, strict=True)}


def _cheaper_to_recompute(scope: Scope, loop: Loop, values: list[Value]) -> set[Value]:
    """Large arrays that come from fewer others by a little arithmetic, as the weights of a stencil do.

    To load them would take longer than to compute them, and would push the others out of the cache.
    """
    needed_in_memory = {
        value for op in loop.body.ops if not isinstance(op.primitive, ops.Elementwise) for value in op.uses
    }
    needed_in_memory.update(loop.body.results)

    def is_candidate(value: Value) -> bool:
        size, nodes = ir.static_size(value.shape), scope.arrays[value].nodes
        is_large = size is None or size * value.dtype.itemsize >= LARGE_BYTES
        return is_large and value not in needed_in_memory and all(node.own_cost <= arrays.STREAMED for node in nodes)

    candidates = [value for value in values if is_candidate(value)]
    nodes = arrays.distinct_nodes(scope.arrays[value] for value in candidates)
    saved = len(candidates) - len({node.block for node in nodes if isinstance(node, Stored)})
    arithmetic = sum(isinstance(node, Applied) for node in nodes)
    return set(candidates) if arithmetic <= OPS_PER_STREAM * saved else set()
