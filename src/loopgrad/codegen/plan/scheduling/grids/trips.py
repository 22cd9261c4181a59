"""A loop with independent trips as one launch, with a thread for each trip of it and of the loops right inside it.

Each thread starts its reductions from nothing and leaves its part of them in a table, which is then reduced.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.analysis.dependence import (
    Appended,
    Overwritten,
    Partition,
    Reduction,
    Role,
    follow_carries,
    follow_carry,
    why_in_order,
)
from loopgrad.analysis.flow import Flow
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Axis, Splat, Stored
from loopgrad.codegen.plan.buffers import Buffer, Storage
from loopgrad.codegen.plan.indices import Int, Symbol, less, limit, maximum, minimum, size
from loopgrad.codegen.plan.kernels import Kernel, Store
from loopgrad.codegen.plan.rounding import Rounding
from loopgrad.codegen.plan.scheduling.blocks import on_one_thread
from loopgrad.codegen.plan.scheduling.grids import kernels
from loopgrad.codegen.plan.scheduling.grids.hosts import HostBlock
from loopgrad.codegen.plan.scheduling.grids.statements import MOST_PARTS, Alias, Failure, Launch, Report, Reserve
from loopgrad.codegen.plan.scheduling.grids.uses import Uses, rewritten
from loopgrad.codegen.plan.scheduling.statements import PATIENCE, Nest, Spend
from loopgrad.codegen.plan.statements import (
    Allocate,
    Block,
    Branch,
    Call,
    Carry,
    Check,
    Compute,
    Free,
    Grow,
    Let,
    Loop,
    Name,
    Phi,
    Put,
    ReadAhead,
    Statement,
)

# A sum of more elements than this is one that the threads share, and their own sums have at most so many in all.
LARGEST_PRIVATE, MOST_PRIVATE = 128, 2**24
# A thread marks its living buffers of a family in one word.
MOST_ALIVE = 62


@dataclass(eq=False)
class Trips:
    """The trips of a loop, and of those that each do all the work of the one around them."""

    loop: Loop

    @cached_property
    def roles(self) -> list[tuple[Carry, Role]]:
        return list(zip(self.loop.carries, _roles(self.loop) or (), strict=False))

    @cached_property
    def nest(self) -> list[Loop]:
        found, defined = [self.loop], Uses([self.loop]).defined
        while inner := _only_work(found[-1], [role for _, role in self.roles], self.loop, defined):
            found.append(inner)
        return found

    @cached_property
    def lengths(self) -> dict[int, Int]:
        return {depth: maximum(each.stop or 0, 0) for depth, each in enumerate(self.nest)}

    @cached_property
    def count(self) -> Int:
        return size(self.lengths.values())

    @cached_property
    def homes(self) -> dict[Name, Buffer]:
        """For each name that an array of which the trips write parts has within the loop, its name outside."""
        parted = [_buffer(carry.main.first) for carry, role in self.roles if isinstance(role, Partition)]
        found: dict[Any, Buffer] = {}
        for loop in (each for each in Block([self.loop]).walk() if isinstance(each, Loop)):
            for first, current, *_ in (carry.main for carry in loop.carries if carry.shape):
                if first in found or first in parted:
                    found[current] = found.get(first, _buffer(first))
        return found

    @cached_property
    def obstacle(self) -> str | None:
        """Why they cannot be threads, in the user's terms."""
        loop, inside = self.loop, list(self.loop.body.walk())
        assert loop.original is not None
        if _roles(loop) is None:
            return why_in_order(loop.original) or "its trips copy an array of which each writes a part"
        if call := next((each for each in inside if isinstance(each, Call) and not kernels.is_product(each)), None):
            return f"`{call.routine}` is a routine of the host's"
        for at, (carry, role) in enumerate(self.roles):
            if isinstance(role, Overwritten) and carry.shape:
                return "it leaves behind an array of its last trip"
            if isinstance(role, Appended) and self.rows_appended(at) is None:
                return "its trips may append different numbers of items to a list or a tape"
        defined = Uses([loop]).defined - self.homes.keys()
        if any(_details(each, defined, _stack_bytes(loop.body)) is None for each in inside if isinstance(each, Check)):
            return "an error in it would report a large array that a trip has made"
        if max(_arenas(Block([loop])).values(), default=0) >= MOST_ALIVE:
            return "a trip keeps too many arrays"
        return None

    def _steps(self, at: int) -> list[ir.Op] | None:
        """The ops that take a carried array, unless a trip moves it."""
        assert self.loop.original is not None
        original = ir.Loop.of(self.loop.original)
        is_moved = _buffer(self.loop.carries[at].main.current).family in _allocations(self.loop.body)
        return None if is_moved else follow_carry(original, Flow(original.body), at).steps

    def is_shared(self, at: int) -> bool:
        """Whether it is a large array to whose elements the trips only add, as the gradient of a lookup does."""
        carry, role = self.roles[at]
        if role != Reduction("sum") or limit(size(carry.shape)) <= LARGEST_PRIVATE or not carry.in_place:
            return False
        steps = self._steps(at)
        return steps is not None and all(op.primitive in (ops.accumulate, ops.scatter_add) for op in steps)

    def rows_appended(self, at: int) -> int | None:
        """By each trip of the innermost loop, if that is a constant."""
        innermost, steps, total = self.nest[-1].original, self._steps(at), 0
        if innermost is None or steps is None or len(self.loop.carries[at].lengths) != 1:
            return None
        loops = {op.regions[0]: ir.Loop.of(op) for op in innermost.regions[0].walk() if op.primitive is ir.loop_op}
        for op in steps:
            (stack, rows), region = op.args, op.result.region
            factors = list(rows.shape[: 1 + rows.ndim - stack.ndim])
            while region in loops and loops[region].is_counted:
                factors.append(loops[region].count)
                region = region.parent
            if region is not innermost.regions[0] or not all(isinstance(n, int) and n >= 0 for n in factors):
                return None
            total += ir.static_size(factors) or 0
        return total


def _roles(loop: Loop) -> Sequence[Role] | None:
    """As `loop.roles`, but a failed check may hand over an array of which each trip writes a part.

    It has to hold only what earlier trips wrote, so after a failure the launch is undone and made again up to there.
    """
    if loop.roles is not None or loop.original is None:
        return loop.roles
    original = ir.Loop.of(loop.original)
    flow, unchecked = Flow(original.body), Flow(original.body)
    for value, users in unchecked.users.items():
        users[:] = [op for op in users if not (value.shape and op.primitive is ops.check)]
    chains = follow_carries(original, unchecked)
    for at, (chain, carry) in enumerate(zip(chains or (), loop.carries, strict=False)):
        is_kept = carry.in_place if isinstance(chain.role, Partition) else follow_carry(original, flow, at).role
        if chain.is_ordered or not is_kept:
            return None
    return None if chains is None else [chain.role for chain in chains if chain.role]


def _only_work(outer: Loop, roles: Sequence[Role], top: Loop, defined: set[Name]) -> Loop | None:
    """The loop that ends a body, if what comes before it can be done again for each of its trips."""
    *before, inner = outer.body.statements or [outer]
    if not isinstance(inner, Loop) or inner is outer or inner.stop in defined or (own_roles := _roles(inner)) is None:
        return None
    carried = {_buffer(carry.main.current).family for carry in top.carries if carry.shape}
    if not all(isinstance(each, Compute | Let | Check) for each in before) or Uses(before).read & carried:
        return None
    # With no trips of the inner loop, a check would be lost, and so would a value that it only passes on.
    has_trips = isinstance(inner.stop, int) and inner.stop > 0
    if not has_trips and any(isinstance(each, Check) for each in before):
        return None
    if not len(inner.carries) == len(outer.carries) == len(roles):
        return None
    for around, within, role, own in zip(outer.carries, inner.carries, roles, own_roles, strict=True):
        is_passed_on = around.main.following is within.main.final
        is_fed = within.main.first is around.main.current or (has_trips and isinstance(role, Overwritten))
        is_alike = type(own) is type(role) or (isinstance(role, Reduction) and isinstance(own, Partition))
        if not (is_passed_on and is_fed and is_alike):
            return None
    return inner


def _buffer(name: Any) -> Buffer:
    assert isinstance(name, Buffer)
    return name


def _stack_bytes(body: Block) -> dict[Name, int]:
    allocations = (each for each in body.walk() if isinstance(each, Allocate))
    return {each.buffer: limit(each.bytes) for each in allocations if each.buffer.storage is Storage.STACK}


def _details(check: Check, defined: set[Name], stack: dict[Name, int]) -> dict[Name, int] | None:
    """What a thread has to tell the host for it to raise, and the bytes of each."""
    names = [name for name in Uses(check.failure.statements).free if name in defined]
    if any(isinstance(name, Buffer) and name not in stack for name in names):
        return None
    return {name: stack[name] if isinstance(name, Buffer) else name.dtype.itemsize for name in names}


def _allocations(block: Block) -> Counter[Buffer]:
    buffers = (each.buffer for each in block.walk() if isinstance(each, Allocate))
    return Counter(buffer.family for buffer in buffers if buffer.storage is not Storage.STACK)


def _arenas(body: Block) -> Counter[Buffer]:
    """A buffer outlives the trip that allocated it only as a carry."""
    alive = _allocations(body)
    for loop in (each for each in body.walk() if isinstance(each, Loop)) if alive else ():
        allocated = _allocations(loop.body)
        families = (_buffer(carry.main.current).family for carry in loop.carries if carry.shape)
        alive.update(family for family in families if family in allocated)
    return alive


def launch_body(place: HostBlock, launch: Launch, homes: dict[Name, Buffer]) -> None:
    """Add a launch whose body has still to be scheduled, for one thread."""
    defined, stack = Uses([launch]).defined - homes.keys(), _stack_bytes(launch.body)

    def as_planned(statement: Statement) -> Statement | None:
        if isinstance(statement, Check):
            details, failing = _details(statement, defined, stack) or {}, place.inner()
            for name in filter(homes.__contains__, Uses(statement.failure.statements).free):
                failing.add(Alias(_buffer(name), homes[name]))
                launch.undone.add(homes[name])
            failing.keep(*statement.failure.statements, own=details)
            launch.failures.append(Failure(details, failing.block))
            return Report(statement.ok, len(launch.failures) - 1)
        if isinstance(statement, Call):
            return Nest(kernels.product_as_kernel(statement))
        return None if isinstance(statement, ReadAhead) else statement

    def as_scheduled(statement: Statement) -> Statement | None:
        match statement:
            case Nest(kernel):
                return Nest(kernel, unroll=True)
            case Compute():
                return replace(statement, unpredictable=False)
            case Spend(poll=poll) if not (poll and (launch.failures or launch.arenas)):
                return None
        return statement

    body = rewritten(launch.body, as_planned)
    launch.arenas = dict(_arenas(body))
    launch.body = rewritten(on_one_thread(body, place.device), as_scheduled)
    place.add(launch)


def launch_trips(place: HostBlock, trips: Trips) -> None:
    loop, count = trips.loop, trips.count
    shared = [carry for at, (carry, _) in enumerate(trips.roles) if trips.is_shared(at)]
    parted = [(c, role) for c, role in trips.roles if isinstance(role, Reduction) and not any(c is s for s in shared)]
    elements = sum(minimum(size(carry.shape), MOST_PRIVATE) for carry, _ in parted)
    most = maximum(minimum(MOST_PRIVATE // maximum(elements, 1), MOST_PARTS), 1)
    threads = minimum(count, most) if parted else count
    thread = _Thread(place, trips, threads)

    for at, (carry, role) in enumerate(trips.roles):
        if isinstance(role, Appended):
            thread.append(carry, trips.rows_appended(at) or 0)
        elif isinstance(role, Overwritten):
            thread.overwrite(carry)
        elif not any(carry is each for each, _ in parted):
            thread.carries.append(carry)
    scalars: dict[tuple[np.dtype, str], list[Carry]] = {}
    for carry, role in parted:
        if carry.shape:
            thread.reduce_array(carry, role.kind)
        else:
            scalars.setdefault((carry.dtype, role.kind), []).append(carry)
    for (_, kind), carries in scalars.items():
        thread.reduce_scalars(carries, kind)

    with kernels.contended(place, [(_buffer(carry.main.first), carry.dtype) for carry in shared], True) as meetings:
        launch_body(place, Launch(thread.number, threads, thread.body(), thread.trip, meetings), trips.homes)
    place.add(Let(loop.end, Splat(ir.INDEX, trips.lengths[0])))
    place.block.statements += thread.afterwards.block.statements


class _Thread:
    """What a thread does before, in and after its loop over trips, and what the host does after the launch."""

    def __init__(self, place: HostBlock, trips: Trips, threads: Int) -> None:
        self.place, self.afterwards, self.trips, self.threads = place, place.inner(), trips, threads
        self.number, self.trip = Symbol(name="thread"), Symbol(name="trip")
        self.carries: list[Carry] = []
        self.before: list[Statement] = []
        self.trip_start: list[Statement] = []
        self.trip_end: list[Statement] = []
        self.after: list[Statement] = []

    def body(self) -> Block:
        trips, turn, threads = self.trips, Symbol(name="turn"), self.threads
        at = kernels.positions(self.trip, trips.lengths)
        statements = trips.nest[-1].body.statements
        for depth in reversed(range(1, len(trips.nest))):
            inner = replace(trips.nest[depth], start=at[depth], stop=at[depth] + 1, body=Block(statements))
            inner.op = inner.original
            statements = [*trips.nest[depth - 1].body.statements[:-1], inner]
        starts = [(self.trip, self.number + turn * threads), (trips.loop.index, at[0])]
        lets = [Let(symbol, Splat(ir.INDEX, value)) for symbol, value in starts]
        turns = 1 if threads == trips.count else (trips.count + (threads - 1) - self.number) // threads
        # No trip starts once an earlier one has failed.
        body = Block([*lets, Spend(PATIENCE, poll=True), *self.trip_start, *statements, *self.trip_end])
        return Block(
            [*self.before, Loop(turn, 0, turns, self.carries, body, original=trips.loop.original), *self.after]
        )

    def append(self, carry: Carry, rows: int) -> None:
        """The stack gets all its room first, and each trip starts where its own rows go."""
        main, (length,), place = carry.main, carry.lengths, self.place
        first: Any = int(length.first) if isinstance(length.first, np.generic) else length.first
        row, total = size([carry.dtype.itemsize, *carry.shape[1:]]), first + self.trips.count * rows
        place.add(Grow(_buffer(main.final), _buffer(main.first), first * row, size([total, row])))
        place.add(Let(length.final, Splat(ir.INDEX, total)))  # type: ignore[arg-type]
        self.trip_start.append(Alias(_buffer(main.current), _buffer(main.final)))
        self.trip_start.append(Let(length.current, Splat(ir.INDEX, first + self.trip * rows)))  # type: ignore[arg-type]

    def overwrite(self, carry: Carry) -> None:
        variable: Any = carry.main
        cell, last, found = self._cells(carry.dtype, ()), Symbol(carry.dtype), self.place.inner()
        self.trip_start.append(Let(variable.current, Splat(carry.dtype, variable.first)))
        is_last = less(self.trips.count - 2, self.trip)
        self.trip_end.append(Branch(is_last, Block([Put(cell, variable.following)]), Block()))
        found.keep(Let(last, cell))
        phi = Phi(variable.final, last, variable.first)
        self.afterwards.add(Branch(less(0, self.trips.count), found.block, Block(), [phi]))

    def _cells(self, dtype: np.dtype, shape: tuple[int, ...]) -> Stored:
        buffer = Buffer(Storage.STACK, "totals")
        self.place.add(Reserve(buffer, size([dtype.itemsize, *shape])))
        return arrays.whole(buffer, dtype, shape)

    def _table(self, target: Stored, shape: tuple[Int, ...], kind: str, fresh: bool) -> Stored:
        """This thread's place among the parts of a reduction."""
        lengths, rank = (*shape, self.threads), len(shape)
        table = kernels.reserved(self.place, target.dtype, lengths)
        rounding = Rounding.PAIRWISE if kind == "sum" and target.dtype.kind in "fc" else Rounding.REORDERED
        store = Store.of(arrays.spread(target, range(rank), rank + 1), table, kind, fresh, rounding)
        kernels.join_parts(self.afterwards, Kernel(lengths, (store,)), [table])
        (own,) = arrays.reindex([table], list(map(Axis, range(rank))), {rank: self.number})
        assert isinstance(own, Stored)
        return own

    def reduce_scalars(self, carries: Sequence[Carry], kind: str) -> None:
        dtype, shape = carries[0].dtype, (len(carries),)
        totals = self._cells(dtype, shape)
        parts, joins = self._table(totals, shape, kind, True), []
        for row, carry in enumerate(carries):
            variable: Any = carry.main
            part, total = arrays.at([parts, totals], 1, {0: row})
            own = variable._replace(first=arrays.identity(kind, dtype).scalar, final=Symbol(dtype))
            self.carries.append(carry._replace(main=own))
            self.after.append(Put(part, own.final))  # type: ignore[arg-type]
            joins.append(Let(variable.final, arrays.combined(kind, Splat(dtype, variable.first), total)))
        self.afterwards.keep(*joins)

    def reduce_array(self, carry: Carry, kind: str) -> None:
        dtype, shape, first = carry.dtype, carry.shape, _buffer(carry.main.first)
        start = first.relative()
        end = start if carry.main.final is first else first.relative()
        parts = self._table(arrays.whole(first, dtype, shape), shape, kind, False)
        self.before.append(Allocate(start, size([dtype.itemsize, *shape])))
        self.before.append(Kernel(shape, (Store(arrays.whole(start, dtype, shape), arrays.identity(kind, dtype)),)))
        self.carries.append(carry._replace(main=carry.main._replace(first=start, final=end)))
        self.after.append(Kernel(shape, (Store(parts, arrays.whole(end, dtype, shape)),)))
        self.after += [] if end.storage is Storage.STACK else [Free(end)]
        if carry.main.final is not first:
            self.afterwards.add(Alias(_buffer(carry.main.final), first))
