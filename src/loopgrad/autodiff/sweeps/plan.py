"""Chooses what the forward sweep keeps for the reverse sweep, and what the reverse sweep computes again."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, cast

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.autodiff.linearize import Linearization
from loopgrad.autodiff.sweeps import storage
from loopgrad.autodiff.sweeps.mincut import Options, cheapest_to_store
from loopgrad.autodiff.sweeps.rewinding import Rewind, needed_too_late, rewinds_of, viewed
from loopgrad.ir import Loop, Op, Region, Value

# To undo a write costs about as much again as to store what it overwrites.
REWINDING_GAIN = 2


class Reversal(Protocol):
    """A way to reverse a loop other than by storing every trip. Each sweep says what else it asks of one."""

    @property
    def needs(self) -> Sequence[Value]:
        """The values from outside the loop that it uses in the reverse sweep."""


Chooser = Callable[[Op], "Reversal | None"]


def store_every_trip(loop: Op) -> None:
    """The chooser that never has another way."""


class Plan:
    """For one sweep, forwards and back, over `root`. If it is `repeated`, many runs of it share one tape."""

    def __init__(self, linearization: Linearization, root: Region, choose: Chooser, repeated: bool = False) -> None:
        self.linearization, self.root, self._choose = linearization, root, choose
        # For each region that is reversed, the number of loops around it that store their trips.
        self.depths: dict[Region, int] = {}
        self.reversals: dict[Op, Reversal] = {}
        self._operands: list[tuple[Value, Region]] = []
        self._lengths: list[Value] = []
        self._tables: dict[Region, set[Value]] = {}
        self._stored_loops: list[Op] = []
        # For each version of an array whose writes are undone, how that is done.
        self.rewound: dict[Value, Rewind] = {}
        self._late: set[Value] = set()
        self._find_needs(root, int(repeated))

        self._choose_kept()
        self.rewinds = self._worthwhile_rewinds()
        if self.rewinds:
            self._late = needed_too_late(self.rewinds, self._can_remake, linearization.is_wanted)
            self.rewound = {version: rewind for rewind in self.rewinds for version in rewind.versions}
            self._operands += [need for rewind in self.rewinds for need in rewind.needs]
            self._choose_kept()
        # Where each value is stored or computed again.
        self.homes = self._homes(self._needs)
        # What is stored only in case a transpose asks for a shape is not among these.
        self.certain = set(self._homes(self._operands))
        self.stored: dict[Region, list[Value]] = defaultdict(list)
        # The values from outside `root` that the reverse sweep uses.
        self.borrowed: list[Value] = []
        for value in sorted(self.homes, key=lambda value: value.serial):
            if value.region not in self.depths:
                self.borrowed.append(value)
            elif value in self._kept and not self._is_index(value) and value not in self.rewound:
                self.stored[self.homes[value]].append(value)

    @property
    def _needs(self) -> list[tuple[Value, Region]]:
        return [*self._operands, *((length, length.region) for length in self._lengths if length.region)]

    def _choose_kept(self) -> None:
        self._kept = set(cheapest_to_store((value for value, _ in self._needs), self._options))

    def _worthwhile_rewinds(self) -> list[Rewind]:
        """The arrays of which much more would be stored than their loops overwrite."""
        stored_from: dict[Value, list[Value]] = defaultdict(list)
        for value in self._kept:
            array = _looked_into(value)
            if self.depths.get(cast(Region, array.region)) and _may_be_carried(array):
                stored_from[array].append(value)
        found: list[Rewind] = []
        for op in self._stored_loops:
            if any(map(op.regions[0].encloses, stored_from)):
                for rewind in rewinds_of(op, stored_from, self.depths):
                    late = needed_too_late([rewind], self._can_remake, self.linearization.is_wanted)
                    saved = (each for version in rewind.versions for each in stored_from.get(version, ()))
                    added = rewind.final, *rewind.overwritten.values()
                    if self._cost_of(set(saved) - late) > REWINDING_GAIN * self._cost_of(added):
                        found.append(rewind)
                        stored_from = {key: each for key, each in stored_from.items() if key not in rewind.versions}
        return found

    def _cost_of(self, stored: Iterable[Value]) -> float:
        return sum(self._options(value).store_cost for value in stored)

    def _can_remake(self, value: Value) -> bool:
        return self._options(value).remake_cost < math.inf

    def follows_rewinding(self, value: Value) -> bool:
        """Whether it is an array whose writes are undone, or a view of one that is not stored."""
        while value not in self.rewound and value not in self._kept and viewed(value) is not value:
            value = cast(Op, value.op).args[0]
        return value in self.rewound

    def undone_write(self, op: Op) -> Rewind | None:
        """If the op is a write that the reverse sweep undoes, that of which array."""
        return self.rewound.get(op.results[0]) if op.primitive.in_place else None

    def _find_needs(self, region: Region, depth: int) -> None:
        self.depths[region] = depth
        linearization = self.linearization
        for value in (*region.params, *region.captures):
            if value in linearization.linear:
                self._lengths += linearization.lengths(value)
        for op in filter(linearization.is_wanted, region.ops):
            for value in op.results if op.regions else (*op.operands, *op.results):
                self._lengths += linearization.lengths(value) if value.shape else ()
            operands = self._operands_of(op, depth)
            self._operands += [(value, region) for value in operands]

    def _operands_of(self, op: Op, depth: int) -> Sequence[Value]:
        """What reversing an op needs, besides what its regions do."""
        if op.primitive is ir.cond_op:
            for branch in op.regions:
                self._find_needs(branch, depth)
            return op.operands
        if op.primitive is not ir.loop_op:
            return () if self.linearization.is_retyping(op) else _held_operands(op, self.linearization)
        reversal = self._choose(op)
        if reversal is not None:
            self.reversals[op] = reversal
            return reversal.needs
        self._stored_loops.append(op)
        self._find_needs(op.regions[0], depth + 1)
        return ir.values_in(trips_of(Loop.of(op)))

    def _is_index(self, value: Value) -> bool:
        region = value.region
        return region is not None and self.depths[region] > 0 and region.params[:1] == [value]

    def _options(self, value: Value) -> Options[Value]:
        region, op = value.region, value.op
        if region is None or region not in self.depths or self._is_index(value):
            return Options(0, math.inf)
        companions = ir.values_in(value.shape)
        if value in self.rewound:
            return Options(0, math.inf, (), companions)
        weight = costs.USUAL_TRIPS ** self.depths[region]
        is_slope = op is not None and op not in self.linearization.program
        # Outside loops, a value has only to be handed out of each branch around it.
        handed_on = max(region.depth - self.root.depth - 1, 0) * storage.HANDED_ON
        store = storage.to_store(value) * weight if self.depths[region] else int(is_slope) + handed_on
        if self.depths[region] and value.shape and op and region.params and value in region.results:
            store *= storage.NEXT_CARRY
        if region is not self.linearization.region and value in self._tables_of(region):
            store = storage.to_store(value) * weight * storage.DISPROPORTION
        if op is None or value in self._late or not storage.can_wait(op) or self.linearization.is_wanted(op):
            return Options(store, math.inf, (), companions)
        # A slope is computed once, whichever sweep does it.
        remake = 0 if is_slope else storage.to_repeat(op) * weight
        return Options(store, remake, op.uses if remake < math.inf else (), companions)

    def _tables_of(self, region: Region) -> set[Value]:
        if region not in self._tables:
            self._tables[region] = storage.tables(region)
        return self._tables[region]

    def _homes(self, needs: Iterable[tuple[Value, Region]]) -> dict[Value, Region]:
        """For each value that meeting these needs takes, the innermost region that has all its uses."""
        homes: dict[Value, Region] = {}
        latest_first: list[tuple[int, Value]] = []

        def demand(value: Value, region: Region) -> None:
            if value.region is None:
                return
            if value not in homes:
                heapq.heappush(latest_first, (-value.serial, value))
            homes[value] = self._home(value, _common_ancestor(region, homes.get(value, region)))

        for need in needs:
            demand(*need)
        while latest_first:
            _, value = heapq.heappop(latest_first)
            if value.region in self.depths:
                for length in ir.values_in(value.shape):
                    demand(length, value.region)
                for used in value.op.uses if value.op is not None and value not in self._kept else ():
                    demand(used, homes[value])
        return homes

    def _home(self, value: Value, user: Region) -> Region:
        """A scalar that only a branch needs is stored, or computed again, only if that branch is taken."""
        own: Any = value.region
        depth = self.depths.get(own)
        if depth is None or value.shape or (value.op and value.op.primitive.multiple and value not in self._kept):
            return own
        if value in self._kept and not depth:
            return own
        while self.depths[user] > depth:
            user = cast(Region, user.parent)
        return user


def _looked_into(value: Value) -> Value:
    """The array of which a value is a part, or else the value itself."""
    while value.op and (value.op.primitive.view or value.op.primitive is ops.gather) and value.op.args[0].shape:
        value = value.op.args[0]
    return value


def _may_be_carried(array: Value) -> bool:
    is_passed_on = array.op is None or bool(array.op.regions) or array.op.primitive.in_place
    return bool(array.shape) and not storage.is_small(array) and is_passed_on


def _common_ancestor(first: Any, second: Any) -> Region:
    while first is not second:
        first, second = (first.parent, second) if first.depth > second.depth else (first, second.parent)
    return first


def trips_of(loop: Loop) -> ir.Dim:
    """The count that makes a loop of as many trips."""
    return loop.count if loop.count is not None and loop.is_counted else loop.trips


def _held_operands(op: Op, linearization: Linearization) -> list[Value]:
    """The operands of a linear op that its transpose needs the values of."""
    linear_in = getattr(op.primitive, "linear_in", ())
    held = tuple(arg for position, arg in enumerate(op.args) if position not in linear_in)
    return [value for value in ir.values_in(held) if value not in linearization.linear]
