"""A loop whose trips are independent, cut into chunks for the threads.

The first chunk goes on from the loop's own carry, so a loop that makes one chunk copies nothing. Each other chunk
starts from nothing, and a loop over the chunks then joins their carries in order.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from loopgrad import ir
from loopgrad.analysis import costs
from loopgrad.analysis.dependence import Appended, Overwritten, Partition, Reduction, Role, reach_of_sums
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Splat, Stored
from loopgrad.codegen.plan.buffers import Buffer, Storage
from loopgrad.codegen.plan.indices import Int, Symbol, less, limit, maximum, minimum, size
from loopgrad.codegen.plan.kernels import Kernel, Store
from loopgrad.codegen.plan.scheduling.chunks import GRAIN, MOST_CHUNKS, chunk_count, chunk_range
from loopgrad.codegen.plan.scheduling.kernels import schedule_kernel
from loopgrad.codegen.plan.scheduling.statements import Chunks, Collect, Place, Spend
from loopgrad.codegen.plan.statements import (
    Allocate,
    Branch,
    Carry,
    Copy,
    Free,
    Grow,
    Let,
    Loop,
    Name,
    Operand,
    Phi,
    Variable,
)

# A trip has to cost this many cycles to pay for copying what it appends, or for a call on each entry to an inner loop.
WORTHWHILE_TRIP = 100
# Cycles to clear and add up an element of a chunk's own accumulator, and the most elements that all chunks may have.
JOIN_COST, MOST_PRIVATE = 8, 2**23
# The chunks may share a sum of so many elements, if trips that are further apart than this add to different ones.
LEAST_SHARED, LONGEST_REACH = 4096, 1024
BYTE = np.dtype(np.uint8)


def is_worth_sharing(place: Place, loop: Loop, original: ir.Loop) -> bool:
    if place.in_chunk or not original.is_counted or original.count is None:
        return False
    cycles, most_trips = costs.cycles(original.body, place.target), ir.bounds(original.count)[1]
    cheap = cycles < WORTHWHILE_TRIP
    if most_trips < 4 or most_trips * cycles < 2 * GRAIN or (cheap and place.loops and not isinstance(loop.stop, int)):
        return False
    inner = [ir.Loop.of(op) for op in original.body.walk() if op.primitive is ir.loop_op]
    if any(each.options.swap_memory for each in (*place.loops, original, *inner)) or loop.roles is None:
        return False
    return not any(
        (isinstance(role, Overwritten) and carry.shape)
        or (isinstance(role, Appended) and (cheap or len(carry.lengths) != 1))
        for role, carry in zip(loop.roles, loop.carries, strict=True)
    )


def share_trips(place: Place, loop: Loop, original: ir.Loop, serially: Callable[[Place, Loop], None]) -> None:
    assert loop.stop is not None and loop.roles is not None
    # A sum that the chunks share is to them as an array that they have parts of.
    shared = _shared_sums(loop, original)
    roles = [Partition(0) if at in shared else role for at, role in enumerate(loop.roles)]
    trips, carried = maximum(loop.stop, 0), list(zip(loop.carries, roles, strict=True))
    private = 1 + sum(size(carry.shape) for carry, role in carried if isinstance(role, Reduction))
    work, phases = size([trips, costs.cycles(original.body, place.target)]), 2 if shared else 1
    most = minimum(trips // (phases * max([1, *shared.values()])), MOST_PRIVATE // private)
    count = chunk_count(work // phases, most, private * JOIN_COST + GRAIN)
    place.add(Spend(minimum(work, MOST_CHUNKS * GRAIN)))

    chunk, task = Symbol(name="chunk"), place.inner(in_chunk=True)
    own = [_own(task, carry, role, chunk) for carry, role in carried]
    start, stop = chunk_range(trips, count * phases, chunk)
    serially(task, replace(loop, start=start, stop=stop, carries=own, end=Symbol()))
    kept = (carry for carry, role in zip(own, roles, strict=True) if not isinstance(role, Partition))
    chunks = Chunks(chunk, count, task.block, [name for carry in kept for name in _left(task, carry)], phases)
    place.add(chunks)
    place.add(Let(loop.end, Splat(ir.INDEX, trips)))
    if chunks.results:
        _join_chunks(place, chunks, [(carry, role) for carry, role in carried if not isinstance(role, Partition)])


def _shared_sums(loop: Loop, original: ir.Loop) -> dict[int, int]:
    """The large sums to which only neighbouring trips add at one place, as a stencil's gradient does, with their reach.

    Chunks that are not neighbours can add to those together. But they do not run in order, so none may fail.
    """
    assert loop.original is not None and loop.roles is not None
    found = {}
    for at, (carry, role) in enumerate(zip(loop.carries, loop.roles, strict=True)):
        is_large = carry.in_place and limit(size(carry.shape)) >= LEAST_SHARED
        if is_large and isinstance(role, Reduction) and not original.body.has_effect:
            reach = reach_of_sums(loop.original, at)
            if reach is not None and reach <= LONGEST_REACH:
                found[at] = reach
    return found


def _like(name: Name) -> Name:
    """Another name for what may be the same."""
    return name.relative() if isinstance(name, Buffer) else Symbol(name.dtype, name.name)


def _buffer(operand: Operand) -> Buffer:
    assert isinstance(operand, Buffer)
    return operand


def _symbol(operand: Operand) -> Symbol:
    assert isinstance(operand, Symbol)
    return operand


def _is_on_stack(carry: Carry) -> bool:
    return bool(carry.shape) and _buffer(carry.main.current).storage is Storage.STACK


def _bytes(carry: Carry) -> Int:
    return size([carry.dtype.itemsize, *carry.shape])


def _own(task: Place, carry: Carry, role: Role, chunk: Symbol) -> Carry:
    """The carry of one chunk's loop."""
    firsts = [variable.first for variable in carry.variables]
    if isinstance(role, Reduction | Appended):
        later, earliest = task.inner(), task.inner()
        if isinstance(role, Reduction) and _is_on_stack(carry):
            buffer = _buffer(carry.main.first).relative()
            task.add(Allocate(buffer, _bytes(carry)))
            _fill(later, buffer, carry, role)
            earliest.add(Copy(buffer, _buffer(carry.main.first), _bytes(carry)))
            firsts, phis = [buffer], []
        else:
            choices = zip(carry.variables, _nothing(later, carry, role), strict=True)
            phis = [Phi(_like(variable.current), empty, variable.first) for variable, empty in choices]
            firsts = [phi.result for phi in phis]
        task.add(Branch(less(0, chunk), later.block, earliest.block, phis))
    pairs = zip(carry.variables, firsts, strict=True)
    main, *lengths = (variable._replace(first=first, final=_like(variable.final)) for variable, first in pairs)
    return carry._replace(main=main, lengths=tuple(lengths))


def _nothing(place: Place, carry: Carry, role: Reduction | Appended) -> list[Operand]:
    if isinstance(role, Appended):
        return [None, 0]
    if not carry.shape:
        return [arrays.identity(role.kind, carry.dtype).scalar]
    buffer = _buffer(carry.main.first).relative(Storage.POOL)
    place.add(Allocate(buffer, _bytes(carry)))
    _fill(place, buffer, carry, role)
    return [buffer]


def _fill(place: Place, buffer: Buffer, carry: Carry, role: Reduction) -> None:
    store = Store(arrays.whole(buffer, carry.dtype, carry.shape), arrays.identity(role.kind, carry.dtype))
    schedule_kernel(place, Kernel(carry.shape, (store,)))


def _left(task: Place, carry: Carry) -> list[Name]:
    """What a chunk leaves of a carry. Its stack does not outlast it."""
    if not _is_on_stack(carry):
        return [variable.final for variable in carry.variables]
    final = _buffer(carry.main.final)
    buffer = final.relative(Storage.POOL)
    task.add(Allocate(buffer, _bytes(carry)))
    task.add(Copy(buffer, final, _bytes(carry)))
    return [buffer]


def _join_chunks(place: Place, chunks: Chunks, carried: list[tuple[Carry, Role]]) -> None:
    """Add each later chunk's carry to the first one's, which gives the loop's results."""
    chunk, body = Symbol(name="chunk"), place.inner()
    firsts, totals, parts = ([_like(name) for name in chunks.results] for _ in range(3))
    place.add(Collect(firsts, chunks, 0))
    body.add(Collect(parts, chunks, chunk))
    columns, carries = iter(zip(firsts, totals, parts, strict=True)), []
    for carry, role in carried:
        first, total, part = zip(*(next(columns) for _ in carry.variables), strict=True)
        # A buffer that the loop keeps has its address already.
        finals = [_like(total[0]) if each.final is each.first else each.final for each in carry.variables]
        main, *lengths = map(Variable, first, total, _join(body, carry, role, total, part), finals)
        carries.append(carry._replace(main=main, lengths=tuple(lengths)))
    place.add(Loop(chunk, 1, chunks.count * chunks.phases, carries, body.block))
    for (carry, _), joined in zip(carried, carries, strict=True):
        if _is_on_stack(carry):
            place.add(Copy(_buffer(carry.main.final), _buffer(joined.main.final), _bytes(carry)))
            place.add(Free(_buffer(joined.main.final)))


def _join(place: Place, carry: Carry, role: Role, total: tuple[Name, ...], part: tuple[Name, ...]) -> list[Operand]:
    dtype = carry.dtype
    if isinstance(role, Overwritten):
        return list(part)
    if isinstance(role, Reduction) and not carry.shape:
        joined, terms = Symbol(dtype), (Splat(dtype, _symbol(each[0])) for each in (total, part))
        place.add(Let(joined, arrays.combined(role.kind, *terms)))
        return [joined]
    target, source = _buffer(total[0]), _buffer(part[0])
    following: list[Operand] = [target]
    if isinstance(role, Reduction):
        store = Store(arrays.whole(target, dtype, carry.shape), arrays.whole(source, dtype, carry.shape), role.kind)
        schedule_kernel(place, Kernel(carry.shape, (store,)))
    else:
        row, before, added = size([dtype.itemsize, *carry.shape[1:]]), _symbol(total[1]), _symbol(part[1])
        following = [grown := target.relative(), before + added]
        place.add(Grow(grown, target, before * row, (before + added) * row))
        place.add(Copy(Stored(BYTE, grown, before * row, ()), source, added * row))
    place.add(Free(source))
    return following
