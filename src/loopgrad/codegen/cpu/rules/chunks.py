"""A loop whose trips are independent, cut into chunks for the thread pool.

The first chunk goes on from the loop's own carry, so a loop that makes one chunk copies nothing. Each other chunk
starts from nothing and leaves its carry in a table, from which the chunks are joined in order.
"""

from __future__ import annotations

import itertools

from loopgrad import ir
from loopgrad.analysis.independence import Appended, Overwritten, Partition, Reduction, Role, independence
from loopgrad.codegen.cpu import arrays, estimates
from loopgrad.codegen.cpu.arrays import Splat
from loopgrad.codegen.cpu.code import Int, Variable
from loopgrad.codegen.cpu.kernels import GRAIN, MOST_CHUNKS, chunk_count, chunk_range
from loopgrad.codegen.cpu.lanes import Lanes
from loopgrad.codegen.cpu.memory import Block, Storage
from loopgrad.codegen.cpu.rules.merges import Join
from loopgrad.codegen.cpu.rules.trips import write_trips
from loopgrad.codegen.cpu.schedule import Sink
from loopgrad.codegen.cpu.scope import Scope
from loopgrad.ir import Loop, Op, Value

# A trip has to cost this many cycles to pay for copying what it appends, or for a call on each entry to an inner loop.
WORTHWHILE_TRIP = 100
# Cycles to clear and add up an element of a chunk's own accumulator, and the most elements that all chunks may have.
JOIN_COST, MOST_PRIVATE = 8, 2**23
SLOT = "i128"


def roles_if_worthwhile(scope: Scope, op: Op) -> tuple[Role, ...] | None:
    loop = Loop.of(op)
    if scope.code.in_task or not loop.is_counted or op in scope.program.serial or loop.count is None:
        return None
    cycles, most_trips = estimates.cycles(loop.body), ir.bounds(loop.count)[1]
    inner = [Loop.of(each) for each in loop.body.walk() if each.primitive is ir.loop_op]
    if any(each.options.swap_memory for each in (*scope.loops, loop, *inner)):
        return None
    cheap = cycles < WORTHWHILE_TRIP
    if most_trips < 4 or most_trips * cycles < 2 * GRAIN or (cheap and scope.loops and isinstance(loop.count, Value)):
        return None
    roles = independence(op)
    for role, carry in zip(roles or (), loop.carry, strict=False):
        if (isinstance(role, Overwritten) and carry.shape) or (isinstance(role, Appended) and cheap):
            return None
    return roles


class _Table:
    """A row for each chunk, with its last carry."""

    def __init__(self, scope: Scope, loop: Loop) -> None:
        self.carry = loop.carry
        self.width = sum(1 + len(carry.free_axes) for carry in loop.carry)
        self.pointer = scope.code.typed("ptr", scope.code.fn.alloca(SLOT, max(MOST_CHUNKS * self.width, 1)))

    def row(self, scope: Scope, chunk: Int) -> list[Join]:
        code, columns = scope.code, itertools.count()
        start = code.offset(self.pointer, SLOT, code.mul(chunk, self.width))

        def cell(type_: str) -> Variable:
            return Variable(type_, code.offset(start, SLOT, next(columns)))

        return [Join(scope, carry, cell) for carry in self.carry]


def write_chunks(scope: Scope, op: Op, roles: tuple[Role, ...], first: dict[Value, Block]) -> None:
    code, loop = scope.code, Loop.of(op)
    assert loop.count is not None
    trips, table = code.max(scope.index(loop.count), 0), _Table(scope, loop)
    private: Int = 1
    for role, carry in zip(roles, loop.carry, strict=True):
        private = code.add(private, code.size(scope.shape(carry.shape)) if isinstance(role, Reduction) else 0)
    work = code.size([trips, estimates.cycles(loop.body)])
    most = code.min(trips, code.div(MOST_PRIVATE, private))
    chunks = chunk_count(code, work, most, code.add(code.mul(private, JOIN_COST), GRAIN))
    code.spend(code.min(work, MOST_CHUNKS * GRAIN))
    with code.in_chunks(chunks) as chunk:
        task = scope.inner(loop.body.captures)
        joins, own = _start(task, op, roles, first, chunk)
        start, length = chunk_range(code, trips, chunks, chunk)
        write_trips(task, loop, joins, own, start, code.add(start, length))
        for cell, role, final in zip(table.row(task, chunk), roles, loop.final, strict=True):
            if not isinstance(role, Partition):
                cell.set(task, final, task.take(final, True, Storage.HEAP).pointer if final.shape else None)
    scope.define(loop.trips, trips)
    _join_chunks(scope, loop, roles, first, table, chunks)


def _start(
    task: Scope, op: Op, roles: tuple[Role, ...], first: dict[Value, Block], chunk: str
) -> tuple[list[Join], dict[Value, Block]]:
    """A chunk's first carry."""
    code, memory, loop = task.code, task.memory, Loop.of(op)
    joins, own = [Join(task, carry) for carry in loop.carry], dict(first)
    for join, role, carry, value in zip(joins, roles, loop.carry, loop.init, strict=True):
        block = first.get(carry)
        if block and isinstance(role, Partition):
            block.shared_by = op
        elif block and block.storage is Storage.STACK:
            own[carry] = memory.allocate(carry.dtype, task.shape(carry.shape), Storage.STACK)
            memory.copy(own[carry].pointer, block.pointer, code.size([carry.dtype.itemsize, *task.shape(carry.shape)]))
        join.set(task, value, own[carry].pointer if block else None)
        if isinstance(role, Reduction | Appended):
            with code.when(code.less(0, chunk)):
                _start_from_nothing(task, join, role, carry, own.get(carry))
        if block and block.storage is not Storage.STACK and not isinstance(role, Partition):
            own[carry] = Block(code.get(join.main), block.storage)
            own[carry].may_be(block)
    return joins, own


def _start_from_nothing(task: Scope, join: Join, role: Reduction | Appended, carry: Value, like: Block | None) -> None:
    code = task.code
    if isinstance(role, Appended):
        code.set(join.main, "null")
        return code.set(join.lengths[0], 0)
    identity = arrays.identity(role.kind, carry.dtype)
    if like is None:
        return code.set(join.main, identity.operand)
    shape = task.shape(carry.shape)
    block = like if like.storage is Storage.STACK else task.memory.allocate(carry.dtype, shape, Storage.POOL)
    block.may_be(like)
    task.compute(shape, [Sink(task.whole(block, carry), identity)])
    return code.set(join.main, block.pointer)


def _join_chunks(
    scope: Scope, loop: Loop, roles: tuple[Role, ...], first: dict[Value, Block], table: _Table, chunks: Int
) -> None:
    """Add each later chunk's carry to the first one's, and bind the loop's results."""
    code, totals = scope.code, table.row(scope, 0)
    with code.counting(chunks, start=1) as chunk:
        for total, part, role, carry in zip(totals, table.row(scope, chunk), roles, loop.carry, strict=True):
            if not isinstance(role, Partition):
                _join(scope, total, part, role, carry)
    for total, role, carry, final in zip(totals, roles, loop.carry, loop.final, strict=True):
        if isinstance(role, Partition):
            first[carry].shared_by = None
            scope.give(final, scope.whole(first[carry], final))
            continue
        pointer = total.get(scope, final)
        if final.shape:
            block = Block(pointer, Storage.POOL if first[carry].storage is Storage.STACK else first[carry].storage)
            block.may_be(first[carry])
            scope.give(final, scope.whole(block, final))


def _join(scope: Scope, total: Join, part: Join, role: Role, carry: Value) -> None:
    code, dtype = scope.code, carry.dtype
    so_far, more = code.get(total.main), code.get(part.main)
    if not carry.shape:
        if isinstance(role, Reduction):
            more = Lanes(scope.memory).evaluate(arrays.combined(role.kind, Splat(dtype, so_far), Splat(dtype, more)))
        return code.set(total.main, more)
    target, source = Block(so_far, Storage.HEAP), Block(more, Storage.POOL)
    if isinstance(role, Reduction):
        sink = Sink(scope.whole(target, carry), scope.whole(source, carry), role.kind)
        scope.inner(()).compute(scope.shape(carry.shape), [sink])
    else:
        row = code.size([dtype.itemsize, *scope.shape(carry.shape[1:])])
        before, added = code.get(total.lengths[0]), code.get(part.lengths[0])
        used, after = code.mul(before, row), code.add(before, added)
        target = scope.memory.grown(target, used, code.mul(after, row), spill=False)
        scope.memory.copy(code.offset(target.pointer, "i8", used), more, code.mul(added, row))
        code.set(total.main, target.pointer)
        code.set(total.lengths[0], after)
    return scope.memory.free(source)
