"""The loop: what it takes over from the scope around it, and whether its trips go on one thread or on several."""

from __future__ import annotations

from collections import Counter
from typing import Any

from loopgrad import ir, ops
from loopgrad.backends.native.arrays import Splat, Stored
from loopgrad.backends.native.memory import Block, Storage
from loopgrad.backends.native.regions import rule
from loopgrad.backends.native.rules import chunks
from loopgrad.backends.native.rules.joins import Join
from loopgrad.backends.native.rules.trips import write_trips
from loopgrad.backends.native.scope import Scope
from loopgrad.ir import Loop, Op, Value


@rule(ir.loop_op)
def _loop(scope: Scope, op: Op, *args: Any) -> None:
    loop = Loop.of(op)
    first = _enter(scope, loop)
    scope.memory.looping.add(op)
    scope.program.reorderable.update(_accumulations(loop))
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
    scope.move(value for value in captured if not isinstance(scope.arrays[value], Stored | Splat))
    carried = {carry: first for carry, first in zip(loop.carry, loop.init, strict=True) if carry.shape}
    storages = [
        Storage.POOL if each.free_axes else scope.memory.storage_for(each.dtype, each.shape) for each in carried
    ]
    taken = scope.take_all(list(carried.values()), lambda x: x in scope.dying and x not in captured, storages)
    return {carry: array.block for carry, array in zip(carried, taken, strict=True)}


def _accumulations(loop: Loop) -> list[Op]:
    """The additions to float totals that nothing else in the loop reads."""
    users = {value: op for op in loop.body.ops for value in op.uses}
    uses = Counter([*(value for op in loop.body.ops for value in op.uses), *loop.body.results])
    found = []
    for total, last in zip(loop.carry, loop.next, strict=True):
        chain = []
        while not total.shape and total.dtype.kind == "f" and uses[total] == 1 and total in users:
            op = users[total]
            if not (op.primitive is ops.add or (op.primitive is ops.sub and op.args[0] is total)):
                break
            chain.append(op)
            total = op.result
        if total is last and uses[total] == 1:
            found += chain
    return found
