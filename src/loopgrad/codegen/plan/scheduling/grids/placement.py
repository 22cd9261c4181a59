"""Walks a plan, and gives each statement to the device or to the host. A loop with nothing to launch stays whole."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from loopgrad import ir
from loopgrad.codegen.plan.arrays import Gathered
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.indices import HUGE, Int, limit, size
from loopgrad.codegen.plan.kernels import Kernel, RowWise, Scan
from loopgrad.codegen.plan.scheduling.grids import kernels
from loopgrad.codegen.plan.scheduling.grids.hosts import HostBlock
from loopgrad.codegen.plan.scheduling.grids.statements import WARP, Ferry, Launch, Product, Reserve
from loopgrad.codegen.plan.scheduling.grids.trips import Trips, launch_body, launch_trips
from loopgrad.codegen.plan.scheduling.grids.uses import Uses
from loopgrad.codegen.plan.statements import (
    Allocate,
    Block,
    Branch,
    Call,
    Check,
    Compute,
    For,
    Free,
    Grow,
    HostCall,
    Let,
    Loop,
    Plan,
    Put,
    Statement,
)
from loopgrad.target import Target

# An array of up to so many bytes crosses whole, as quickly as one element would.
SMALL_BYTES = 1024
# A thread gets through about so many elements in the time of a launch.
ELEMENTS_PER_LAUNCH = 1024
# What stands for a number of trips that is not known, and for a number of elements.
USUAL_TRIPS, USUAL_ELEMENTS = 1024, WARP * ELEMENTS_PER_LAUNCH
# In a batch, a product of up to so many terms is left to one thread.
SMALL_PRODUCT = 2**15


class Note(NamedTuple):
    """Where an op runs and why, for people. If it is `slow`, the host has work that may well outlast the GPU's."""

    op: ir.Op | None
    text: str
    slow: bool = False

    @property
    def source(self) -> ir.Source | None:
        return self.op.source if self.op else None


@dataclass(frozen=True)
class Placed:
    plan: Plan
    # The families of the buffers that have a copy on each side.
    mirrored: set[Buffer]
    large: set[Buffer]
    notes: list[Note]
    # Whether the device does more than fill and copy arrays for the host's loops.
    uses_device: bool


def place_plan(plan: Plan, host: Target, device: Target) -> Placed:
    placer = _Placer(plan)
    launched = list(placer.device_work(plan.body, False))
    uses, given = Uses(launched), {each.operand.family for each in plan.inputs if isinstance(each.operand, Buffer)}
    body = placer.block(HostBlock(host, device, placer.large & (uses.read | uses.written | given)), plan.body, False)
    on_device = Uses(each for each in body.walk() if isinstance(each, Launch | Product))
    names = (*on_device.free, *(each.operand for each in plan.outputs))
    mirrored = given | {name.family for name in names if isinstance(name, Buffer)}
    is_used = any(map(_computes, launched)) or (bool(launched) and not placer.notes)
    return Placed(replace(plan, body=body), mirrored, placer.large, placer.notes, is_used)


def _computes(statement: Statement) -> bool:
    stores = statement.stores if isinstance(statement, Kernel) else None
    return stores is None or any(each.kind or each.source.children or each.target.children for each in stores)


def _usual(length: Int, unknown: int) -> int:
    return length if isinstance(length, int) else min(limit(length), unknown)


class _Placer:
    def __init__(self, plan: Plan) -> None:
        self.notes: list[Note] = []
        self.trips = functools.cache(Trips)
        passed = [*plan.inputs, *(x for each in plan.body.walk() if isinstance(each, HostCall) for x in each.results)]
        sizes = [
            *((each.operand, size([each.dtype.itemsize, *each.shape])) for each in passed),
            *((each, each.contents.nbytes) for each in plan.constants if each.contents is not None),
            *((each.buffer, each.bytes) for each in plan.body.walk() if isinstance(each, Allocate)),
            *((each.buffer, HUGE) for each in plan.body.walk() if isinstance(each, Grow)),
        ]
        self.large = {name.family for name, count in sizes if isinstance(name, Buffer) and limit(count) > SMALL_BYTES}

    def device_work(self, block: Block, repeated: bool) -> Iterator[Statement]:
        """The statements that are worth a launch of their own. They are `repeated` within a loop of the host's."""
        for statement in block.statements:
            if self._is_worthwhile(statement, repeated):
                yield statement
            elif not isinstance(statement, Check):
                for inner in statement.blocks:
                    yield from self.device_work(inner, repeated or isinstance(statement, Loop))

    def _is_worthwhile(self, statement: Statement, repeated: bool) -> bool:
        match statement:
            case Kernel(shape) | RowWise([Kernel(shape), *_]):
                return limit(size(shape)) >= WARP
            case Scan():
                return kernels.is_for_device(statement)
            case Loop():
                return self._why_on_host(statement, repeated) is None
        return kernels.is_product(statement)

    def _why_on_host(self, loop: Loop, repeated: bool) -> str | None:
        trips = self.trips(loop)
        if trips.obstacle:
            return trips.obstacle
        count = _usual(trips.count, USUAL_TRIPS)
        if count * ELEMENTS_PER_LAUNCH < max(map(self._width, trips.nest[-1].body.walk()), default=0):
            return "its trips are few, and each has work for many threads"
        return "it has too few trips to be launched again and again" if repeated and count < WARP else None

    def _width(self, statement: Statement) -> int:
        """About how many threads a statement could have to itself."""
        match statement:
            case Kernel(shape) | RowWise([Kernel(shape), *_]) | Scan(_, Kernel(shape)):
                width = size(shape)
            case Loop() if not self.trips(statement).obstacle:
                width = self.trips(statement).count
            case Call(work=work):
                width = work
            case _:
                return 0
        return _usual(width, USUAL_ELEMENTS)

    def block(self, place: HostBlock, block: Block, repeated: bool) -> Block:
        outer = place.op
        for statement in block.statements:
            place.op = statement.op or outer
            self._place(place, statement, repeated)
        return place.block

    def _place(self, place: HostBlock, statement: Statement, repeated: bool) -> None:
        match statement:
            case Compute() | Free() | Grow():
                place.add(statement)
            case Allocate(buffer, count):
                place.add(Reserve(buffer, count))
            case Let(_, source) if not any(isinstance(node, Gathered) for node in source.nodes):
                for leaf in source.leaves:
                    place.add(Ferry(leaf, written=False))
                place.add(statement)
            case Put(target) if target.buffer.family in place.resident:
                place.add(statement)
                place.add(Ferry(target, written=True))
            case Kernel() if self._is_worthwhile(statement, repeated) or _touches(statement, place.resident):
                kernels.launch_kernel(place, statement)
            case RowWise(together):
                for kernel in together:
                    self._place(place, kernel, repeated)
            case Scan() if kernels.is_for_device(statement):
                kernels.launch_scan(place, statement)
            case Call() if kernels.is_product(statement):
                kernels.launch_product(place, statement)
            case For(index, 0, stop, Block([Call(work=work) as call])) if kernels.is_product(call):
                if limit(work) <= SMALL_PRODUCT:
                    launch_body(place, Launch(index, stop, statement.body), {})
                else:
                    place.add(replace(statement, body=self.block(place.inner(), statement.body, True)))
            case Branch(then=then, otherwise=otherwise):
                then, otherwise = (self.block(place.inner(), side, repeated) for side in (then, otherwise))
                place.add(replace(statement, then=then, otherwise=otherwise))
            case Check(ok, failure):
                failing = place.inner()
                failing.keep(*failure.statements[:-1])
                failing.fetch(failure.statements[-1])
                failing.add(failure.statements[-1])
                place.add(Check(ok, failing.block))
            case Loop():
                self._place_loop(place, statement, repeated)
            case _:
                if isinstance(statement, Call | Scan):
                    name = statement.kind if isinstance(statement, Scan) else statement.routine
                    self.notes.append(Note(place.op, f"on the host: only it has `{name}`", self._is_slow(statement)))
                place.keep(statement)

    def _is_slow(self, statement: Statement) -> bool:
        return _touches(statement, self.large)

    def _place_loop(self, place: HostBlock, loop: Loop, repeated: bool) -> None:
        why = self._why_on_host(loop, repeated)
        if why is None:
            trips = self.trips(loop)
            self.notes += (Note(each.op, "on the GPU, with a thread for each trip") for each in trips.nest)
            self._note_loops(trips.nest[-1].body, "on the GPU, within each thread")
            launch_trips(place, trips)
        elif any(self.device_work(loop.body, True)):
            self.notes.append(Note(loop.op, f"on the host, which launches its kernels: {why}"))
            place.add(replace(loop, body=self.block(place.inner(), loop.body, True)))
        else:
            is_long = loop.stop is None or limit(loop.stop) >= WARP
            is_slow = self._is_slow(loop) or (is_long and (loop.roles is not None or not repeated))
            self.notes.append(Note(loop.op, f"on the host: {why}", is_slow))
            self._note_loops(loop.body, "on the host")
            place.keep(loop)

    def _note_loops(self, block: Block, text: str) -> None:
        self.notes += (Note(each.op, text) for each in block.walk() if isinstance(each, Loop))


def _touches(statement: Statement, families: set[Buffer]) -> bool:
    uses = Uses([statement])
    return not families.isdisjoint(uses.read | uses.written)
