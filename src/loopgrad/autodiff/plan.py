"""Chooses what the forward sweep keeps for the reverse sweep, and what the reverse sweep computes again."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from loopgrad import ir
from loopgrad.autodiff import costs
from loopgrad.autodiff.linearize import Linearization
from loopgrad.autodiff.mincut import Options, cheapest_to_store
from loopgrad.ir import Loop, Op, Region, Value

if TYPE_CHECKING:
    from loopgrad.autodiff.backward import Backward
    from loopgrad.autodiff.forward import Forward


class Reversal(Protocol):
    """A way to reverse a loop other than by storing every trip."""

    @property
    def needs(self) -> Sequence[Value]:
        """The values from outside the loop that `backward` uses."""

    def backward(self, sweep: Backward) -> None: ...


@runtime_checkable
class EarlyReversal(Reversal, Protocol):
    """One that also has work of its own in the forward sweep."""

    @property
    def uses(self) -> Sequence[Value]:
        """The values from outside the loop that `forward` uses."""

    def forward(self, sweep: Forward) -> Sequence[Value]: ...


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
        self._operands: list[Value] = []
        self._lengths: list[Value] = []
        self._tables: dict[Region, set[Value]] = {}
        self._find_needs(root, int(repeated))

        self._kept = set(cheapest_to_store([*self._operands, *self._lengths], self._options))
        # What is stored only in case a transpose asks for a shape is not among these.
        self.certain = self._supplied(self._operands)
        self.stored: dict[Region, list[Value]] = defaultdict(list)
        # The values from outside `root` that the reverse sweep uses.
        self.borrowed: list[Value] = []
        for value in sorted(self._supplied(self._lengths) | self.certain, key=lambda value: value.serial):
            if value.region not in self.depths:
                self.borrowed.append(value)
            elif value in self._kept and not self._is_index(value):
                self.stored[value.region].append(value)

    def _find_needs(self, region: Region, depth: int) -> None:
        self.depths[region] = depth
        linearization = self.linearization
        for value in (*region.params, *region.captures):
            if value in linearization.linear:
                self._lengths += linearization.lengths(value)
        for op in filter(linearization.is_wanted, region.ops):
            for value in op.results if op.regions else (*op.operands, *op.results):
                self._lengths += linearization.lengths(value) if value.shape else ()
            if op.primitive is ir.loop_op:
                self._find_needs_of_loop(op, depth)
            elif op.primitive is ir.cond_op:
                self._operands.append(op.args[0])
                for branch in op.regions:
                    self._find_needs(branch, depth)
            elif not linearization.is_retyping(op):
                self._operands += held_operands(op, linearization)

    def _find_needs_of_loop(self, op: Op, depth: int) -> None:
        reversal = self._choose(op)
        if reversal is None:
            loop = Loop.of(op)
            self._operands += ir.values_in(trips_of(loop))
            self._find_needs(loop.body, depth + 1)
        else:
            self.reversals[op] = reversal
            self._operands += reversal.needs

    def _is_index(self, value: Value) -> bool:
        region = value.region
        return region is not None and self.depths[region] > 0 and region.params[:1] == [value]

    def _options(self, value: Value) -> Options[Value]:
        region, op = value.region, value.op
        if region is None or region not in self.depths or self._is_index(value):
            return Options(0, math.inf)
        weight = costs.TRIPS ** self.depths[region]
        is_slope = op is not None and op not in self.linearization.program
        store = costs.to_store(value) * weight if self.depths[region] else int(is_slope)
        if region is not self.linearization.region and value in self._tables_of(region):
            store = costs.to_store(value) * weight * costs.DISPROPORTION
        companions = ir.values_in(value.shape)
        if op is None or not costs.can_wait(op) or self.linearization.is_wanted(op):
            return Options(store, math.inf, (), companions)
        # A slope is computed once, whichever sweep does it.
        remake = 0 if is_slope else costs.to_repeat(op) * weight
        return Options(store, remake, op.uses if remake < math.inf else (), companions)

    def _tables_of(self, region: Region) -> set[Value]:
        if region not in self._tables:
            self._tables[region] = costs.tables(region)
        return self._tables[region]

    def _supplied(self, needed: Iterable[Value]) -> set[Value]:
        pending, found = list(needed), set()
        while pending:
            value = pending.pop()
            if value not in found and not value.is_const:
                found.add(value)
                if value.region in self.depths:
                    pending += ir.values_in(value.shape)
                    if value.op is not None and value not in self._kept:
                        pending += value.op.uses
        return found


def trips_of(loop: Loop) -> ir.Dim:
    """The count that makes a loop of as many trips."""
    return loop.count if loop.count is not None and loop.is_counted else loop.trips


def held_operands(op: Op, linearization: Linearization) -> list[Value]:
    """The operands of a linear op that its transpose needs the values of."""
    linear_in = getattr(op.primitive, "linear_in", ())
    held = tuple(arg for position, arg in enumerate(op.args) if position not in linear_in)
    return [value for value in ir.values_in(held) if value not in linearization.linear]
