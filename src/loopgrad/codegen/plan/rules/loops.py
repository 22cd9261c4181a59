"""The loop. Its trips own the carried arrays: one on the stack keeps its place, and any other is passed by address."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from loopgrad import ir
from loopgrad.codegen.plan.arrays import Splat, Stored
from loopgrad.codegen.plan.assignment import BufferAssignment
from loopgrad.codegen.plan.buffers import Buffer, Storage, either
from loopgrad.codegen.plan.kernels import Kernel, Store
from loopgrad.codegen.plan.regions import plan_region, rule
from loopgrad.codegen.plan.rematerialization import cheaper_to_recompute
from loopgrad.codegen.plan.statements import Allocate, Carry, Copy, Loop, Variable
from loopgrad.ir import Op, Value

# Where each carried array is.
Places: TypeAlias = dict[Value, Buffer]


@rule(ir.loop_op)
def _loop(here: BufferAssignment, op: Op, *args: Any) -> None:
    loop = ir.Loop.of(op)
    first = _enter(here, loop)
    body = here.inner(loop.body.captures, loop)
    index, current = body.define(loop.index), _begin_trip(body, loop, first)
    plan_region(body, loop.body)
    yielded = _yielded(body, loop, current)
    moved = {
        carry for carry, buffer in current.items() if yielded[carry] is not buffer or buffer in here.planning.refilled
    }
    here.planning.refilled.update(first[carry] for carry in moved)
    following = _end_trip(body, current, yielded)

    def scalar(*values: Value) -> Variable:
        start, carried, given, final = values
        return Variable(here.scalar(start), here.planning.symbols[carried], here.scalar(given), here.define(final))

    carries = []
    for values in zip(loop.init, loop.carry, loop.next, loop.final, strict=True):
        start, carry, _, final = values
        lengths = tuple(scalar(*(ir.dim(each, axis) for each in values)) for axis in carry.free_axes)
        if carry.shape:
            sources = _sources(carry, first, current, following)
            last = sources[0] if len(sources) == 1 else either(sources, final.name)
            current[carry].may_be(last)
            here.give(final, here.whole(last, final))
        main = Variable(first[carry], current[carry], following[carry], last) if carry.shape else scalar(*values)
        carries.append(Carry(carry.dtype, here.shape(start.shape), main, lengths, carry not in moved))
    stop = None if loop.count is None else here.index(loop.count)
    go, next_go = here.scalar(loop.go), here.scalar(loop.next_go)
    here.add(Loop(index, 0, stop, carries, body.block, here.define(loop.trips), go, next_go, op))


def _enter(here: BufferAssignment, loop: ir.Loop) -> Places:
    """Take the first value of each carried array, and store what the body would otherwise compute on every trip."""
    captured = dict.fromkeys(value for value in loop.body.captures if value in here.arrays)
    expressions = {each: here.arrays[each] for each in captured if not isinstance(here.arrays[each], Stored | Splat)}
    here.recomputed = cheaper_to_recompute(loop, expressions, here.planning.target)
    here.move(value for value in expressions if value not in here.recomputed)
    carried = {carry: first for carry, first in zip(loop.carry, loop.init, strict=True) if carry.shape}
    storages = [Storage.POOL if x.free_axes else here.planning.storage_for(x.dtype, x.shape) for x in carried]
    taken = here.take_all(list(carried.values()), lambda x: x in here.dying and x not in captured, storages)
    here.recomputed = ()
    return {carry: array.buffer for carry, array in zip(carried, taken, strict=True)}


def _begin_trip(body: BufferAssignment, loop: ir.Loop, first: Places) -> Places:
    # Arrays of one size can swap places, so any of them may come to be a donated argument.
    donated = any(buffer.storage is Storage.HEAP for buffer in first.values())
    current = {}
    for carry in loop.carry:
        if not carry.shape:
            body.define(carry)
            continue
        body.define_lengths(carry)
        storage = Storage.HEAP if donated and not carry.free_axes else Storage.POOL
        current[carry] = Buffer(Storage.STACK if first[carry].storage is Storage.STACK else storage, carry.name)
        body.give(carry, body.whole(current[carry], carry))
    return current


def _yielded(body: BufferAssignment, loop: ir.Loop, current: Places) -> Places:
    given = zip((value for value in loop.next if value.shape), current, strict=True)
    values = [_sized_like(body, value, carry, current[carry]) for value, carry in given]
    taken = body.take_all(values, lambda _: True, [buffer.storage for buffer in current.values()])
    return {carry: array.buffer for carry, array in zip(current, taken, strict=True)}


def _sized_like(body: BufferAssignment, value: Value, carry: Value, home: Buffer) -> Value:
    """A carry on the stack has a constant shape, which its next value shares but may know only at run time."""
    if home.storage is not Storage.STACK or ir.static_size(value.shape) is not None:
        return value
    sized = Value(carry.dtype, carry.shape)
    array = body.new_like(sized, Storage.STACK)
    body.compute(Kernel(body.shape(carry.shape), (Store(array, body.node(value)),)))
    body.give(sized, array)
    return sized


def _end_trip(body: BufferAssignment, current: Places, yielded: Places) -> Places:
    """Each array on the stack goes back to its place, and nothing but the carry is left allocated."""
    homes = {carry: buffer for carry, buffer in current.items() if buffer.storage is Storage.STACK}
    sources = {carry: yielded[carry] for carry, home in homes.items() if yielded[carry] is not home}
    for carry, source in sources.items():
        if any(home is not homes[carry] and home in source.origins for home in homes.values()):
            sources[carry] = Buffer(Storage.STACK)
            body.add(Allocate(sources[carry], body.bytes(carry)))
            body.add(Copy(sources[carry], source, body.bytes(carry)))
    for carry, source in sources.items():
        body.add(Copy(homes[carry], source, body.bytes(carry)))
    body.close()
    return yielded | homes


def _sources(carry: Value, first: Places, current: Places, following: Places) -> Sequence[Buffer]:
    """The buffers that a carried array can end in: its first one, and whatever flows into it from trip to trip."""
    reached, sources = [carry], []
    for each in reached:
        sources.append(first[each])
        if following[each] is not current[each]:
            sources.append(following[each])
            reached += [
                other for other in current if other not in reached and current[other] in following[each].origins
            ]
    return sources
