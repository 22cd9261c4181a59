"""A loop's trips. They own the carried arrays: one on the stack keeps its place, and any other is passed by pointer."""

from __future__ import annotations

from collections.abc import Sequence

from loopgrad import ir
from loopgrad.codegen.cpu import estimates
from loopgrad.codegen.cpu.code import Int
from loopgrad.codegen.cpu.memory import Block, Storage
from loopgrad.codegen.cpu.regions import write_ops
from loopgrad.codegen.cpu.rules.merges import Join, either
from loopgrad.codegen.cpu.schedule import Sink
from loopgrad.codegen.cpu.scope import Scope
from loopgrad.ir import Loop, Value


class NotInPlace(Exception):
    """A trip of the loop op in `args` would copy an array that other threads are writing."""


def write_trips(
    scope: Scope, loop: Loop, joins: list[Join], first: dict[Value, Block], start: Int, stop: Int | None
) -> None:
    """Run the trips from `start` to `stop` on the carry that is in `joins`, and bind the loop's results."""
    code, fn = scope.code, scope.code.fn
    counter, go = code.variable("i64", start), code.variable("i1", scope.scalar(loop.go))
    head, trip, after = fn.label("loop"), fn.label("trip"), fn.label("left")
    code.jump(head)
    fn.start(head)
    index, going = code.get(counter), code.get(go)
    code.branch(going if stop is None else code.value("i1", f"and i1 {going}, {code.less(index, stop)}"), trip, after)

    fn.start(trip)
    body = scope.inner(loop.body.captures, loop)
    body.define(loop.index, index)
    # Arrays of one size can swap places, so any of them may come to be a donated argument.
    donated = any(block.storage is Storage.HEAP for block in first.values())
    blocks: dict[Value, Block] = {}
    for join, carry in zip(joins, loop.carry, strict=True):
        pointer = join.get(body, carry)
        if carry.shape:
            blocks[carry] = _carried_block(pointer, first[carry], donated and not carry.free_axes)
            body.give(carry, body.whole(blocks[carry], carry))
    write_ops(body, loop.body)
    following = _yielded(body, loop, blocks)
    for join, carry, value in zip(joins, loop.carry, loop.next, strict=True):
        join.set(body, value, following[carry].pointer if carry.shape else None)
    code.set(go, body.scalar(loop.next_go))
    code.set(counter, code.add(index, 1))
    watched = estimates.may_run_long(loop)
    if watched:
        code.spend(len(loop.body.ops) + 1)
        code.poll()
    code.jump(head)

    fn.start(after)
    scope.define(loop.trips, index)
    if not watched:
        code.spend(code.mul(code.sub(index, start), len(loop.body.ops)))
    for join, carry, final in zip(joins, loop.carry, loop.final, strict=True):
        pointer = join.get(scope, final)
        if carry.shape:
            sources = _sources(carry, first, blocks, following)
            block = sources[0] if len(sources) == 1 else either(pointer, sources)
            blocks[carry].may_be(block)
            scope.give(final, scope.whole(block, final))


def _carried_block(pointer: str, first: Block, may_be_donated: bool) -> Block:
    if first.storage is Storage.STACK:
        return first
    block = Block(pointer, Storage.HEAP if may_be_donated else Storage.POOL)
    block.shared_by = first.shared_by
    return block


def _sized_like(body: Scope, value: Value, carry: Value, home: Block) -> Value:
    """A carry on the stack has a constant shape, which its next value shares but may know only at run time."""
    if home.storage is not Storage.STACK or ir.static_size(value.shape) is not None:
        return value
    sized = Value(carry.dtype, carry.shape)
    array = body.new_like(sized, Storage.STACK)
    body.compute(body.shape(carry.shape), [Sink.of(array, body.node(value))])
    body.give(sized, array)
    return sized


def _yielded(body: Scope, loop: Loop, blocks: dict[Value, Block]) -> dict[Value, Block]:
    """End a trip: each carried array is in the block that this gives, and nothing else is left allocated."""
    arrays_given = zip((value for value in loop.next if value.shape), blocks, strict=True)
    values = [_sized_like(body, value, carry, blocks[carry]) for value, carry in arrays_given]
    taken = body.take_all(values, lambda _: True, [block.storage for block in blocks.values()])
    following = {carry: array.block for carry, array in zip(blocks, taken, strict=True)}
    for carry, block in blocks.items():
        if block.shared_by and following[carry] is not block:
            raise NotInPlace(block.shared_by)
    homes = {carry: block for carry, block in blocks.items() if block.storage is Storage.STACK}
    sizes = {carry: body.code.size([carry.dtype.itemsize, *body.shape(carry.shape)]) for carry in homes}
    for carry, home in homes.items():
        block = following[carry]
        if any(other is not home and other.origins & block.origins for other in homes.values()):
            following[carry] = body.memory.allocate(carry.dtype, body.shape(carry.shape), Storage.STACK)
            body.memory.copy(following[carry].pointer, block.pointer, sizes[carry])
    for carry, home in homes.items():
        if following[carry] is not home:
            body.memory.copy(home.pointer, following[carry].pointer, sizes[carry])
    body.close()
    return following | homes


def _sources(
    carry: Value, first: dict[Value, Block], blocks: dict[Value, Block], following: dict[Value, Block]
) -> Sequence[Block]:
    """The blocks that a carried array can end in: its first one, and whatever flows into it from trip to trip."""
    reached, sources = [carry], []
    for each in reached:
        sources.append(first[each])
        if following[each] is not blocks[each]:
            sources.append(following[each])
            reached += [other for other in blocks if other not in reached and blocks[other] in following[each].origins]
    return sources
