"""Branches and loops over any values, which also thread the contents of mutable cells as values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from loopgrad import ir
from loopgrad.dataflow.lifting.counting import record_loop
from loopgrad.dataflow.lifting.forms import UNDEFINED, Form, IsOuter, Record, arrays_in, form_of, join, stand_ins

State: TypeAlias = dict[Any, Any]
# An arm or a loop's step gives None if it has recorded a check that always fails, in place of its results.
Arm: TypeAlias = Callable[[], State | None]
Trip: TypeAlias = Callable[[State], tuple[ir.Value, State] | None]


@dataclass(eq=False)
class Cell:
    """A place that ops change, such as a variable. It exists in `region`, and holds `initial` until it is written."""

    name: str
    initial: Any = UNDEFINED
    region: ir.Region | None = field(default_factory=ir.current_region)

    def __str__(self) -> str:
        return f"the handle of {self.name!r}"


class Memory:
    """What each cell holds at the point where ops are being recorded."""

    def __init__(self) -> None:
        self.written: State = {}
        self._outer: list[State] = []

    def __getitem__(self, cell: Cell) -> Any:
        for written in (self.written, *reversed(self._outer)):
            if cell in written:
                return written[cell]
        return cell.initial

    def __setitem__(self, cell: Cell, value: Any) -> None:
        self.written[cell] = value

    def apart(self, function: Callable[[], Any], contents: State | None = None) -> tuple[Any, State]:
        """The function's result, and what it wrote, which is then undone. It starts by seeing `contents`."""
        self._outer.append(self.written)
        self.written = dict(contents or {})
        try:
            return function(), self.written
        finally:
            self.written = self._outer.pop()

    def cond(self, pred: ir.Value, then: Arm, otherwise: Arm) -> State | None:
        """Record a branch from two functions that give values under the same keys."""
        if pred.is_const:
            return then() if pred.const else otherwise()
        regions, outcomes = (ir.new_region(), ir.new_region()), []
        for region, arm in zip(regions, (then, otherwise), strict=True):
            with ir.inside(region):
                results, written = self.apart(arm)
            outcomes.append(None if results is None else results | written)
        keys = dict.fromkeys(key for outcome in outcomes for key in outcome or ())
        sides = [{key: self._on_side(outcome, key) for key in keys} for outcome in outcomes]
        records = {key: Record() for side in sides for key, value in side.items() if isinstance(value, Record)}
        joined = _joined(pred, regions, [_spread(side) for side in sides]) | records
        for field_ in [key for key in joined if isinstance(key, _Field)]:
            records[field_.record][field_.key] = joined.pop(field_)
        return None if outcomes == [None, None] else self._store_cells(joined)

    def loop(
        self, go: ir.Value, first: State, trip: Trip, moving: Collection[Hashable], options: ir.LoopOptions
    ) -> State:
        """Record a loop. A cell, or a key that is not `moving`, is carried only if a trip turns out to change it."""
        if go.is_const and not go.const:
            return first
        carries = {key: _Carry(key, first[key]) for key in moving}
        while True:
            region = ir.new_region()
            with ir.inside(region):
                ir.loop_parameters(None, (), ())
                seen = {key: carry.enter() for key, carry in carries.items()}
                cells = {key: seen.pop(key) for key in carries if isinstance(key, Cell)}
                outcome, written = self.apart(functools.partial(trip, first | seen), cells)
            again, following = outcome or (ir.constant(False), first | seen)
            following |= {cell: value for cell, value in written.items() if not _is_made_in(cell, region)}
            if self._settle(carries, first, following, region):
                break
        region.results = (again, *(part for carry in carries.values() for part in carry.following))
        init = [part for carry in carries.values() for part in carry.init]
        final = iter(record_loop(go, init, region, options))
        return self._store_cells(first | {key: carry.form.rebuilt(final) for key, carry in carries.items()})

    def _settle(self, carries: dict[Any, _Carry], first: State, following: State, body: ir.Region) -> bool:
        """Widen the carries to hold what a trip gave, and tell whether they did already."""
        settled = True
        for key, value in following.items():
            before = self[key] if isinstance(key, Cell) else first[key]
            if key not in carries and value is not before:
                carries[key], settled = _Carry(key, before), False
            if key in carries:
                settled &= carries[key].settle(value, body)
        return settled

    def _on_side(self, outcome: State | None, key: Any) -> Any:
        if outcome is None:
            return UNDEFINED
        return outcome[key] if key in outcome else self[key] if isinstance(key, Cell) else UNDEFINED

    def _store_cells(self, state: State) -> State:
        self.written |= {key: value for key, value in state.items() if isinstance(key, Cell)}
        return {key: value for key, value in state.items() if not isinstance(key, Cell)}


class _Field(NamedTuple):
    record: Hashable
    key: Hashable


def _spread(state: State) -> State:
    """With an entry for each field of a record, in place of the record."""
    spread: State = {}
    for key, value in state.items():
        spread |= (
            {_Field(key, name): each for name, each in value.items()} if isinstance(value, Record) else {key: value}
        )
    return spread


def _is_made_in(cell: Cell, body: ir.Region) -> bool:
    region = cell.region
    while region is not None and region is not body:
        region = region.parent
    return region is body


def _outside(*regions: ir.Region) -> IsOuter:
    return lambda x: not (isinstance(x, ir.Value) and any(region.encloses(x) for region in regions))


def _joined(pred: ir.Value, regions: Sequence[ir.Region], sides: Sequence[State]) -> State:
    """Record the cond whose two regions end with these values, and give the values after it."""
    is_outer = _outside(*regions)
    joined: State = {}
    forms: dict[Any, Form] = {}
    results: tuple[list[ir.Value], ...] = ([], [])
    for key in sides[0] | sides[1]:
        pair = [side.get(key, UNDEFINED) for side in sides]
        one, *rest = [value for value in pair if value is not UNDEFINED] or [UNDEFINED]
        if all(value is one for value in rest) and all(map(is_outer, arrays_in(one))):
            joined[key] = one
            continue
        form = join(form_of(pair[0], is_outer), form_of(pair[1], is_outer), key)
        parts: list[Sequence[ir.Value]] = [[], []]
        for side in sorted((0, 1), key=lambda side: pair[side] is UNDEFINED):
            with ir.inside(regions[side]):
                is_defined = pair[side] is not UNDEFINED
                parts[side] = form.parts(pair[side]) if is_defined else stand_ins(parts[1 - side], is_outer)
            results[side].extend(parts[side])
        forms[key] = form
    regions[0].results, regions[1].results = map(tuple, results)
    is_needed = results[0] or any(region.has_effect for region in regions)
    after = iter(ir.cond_op(pred, *regions) if is_needed else ())
    return joined | {key: form.rebuilt(after) for key, form in forms.items()}


class _Carry:
    """One value that goes round a loop, with the form and the varying axes that it is known to need so far."""

    def __init__(self, key: Any, first: Any) -> None:
        self.key, self.first = key, first
        self.form = form_of(first, lambda x: True)
        self.init = self.seen = self.form.parts(first)
        self.following: Sequence[ir.Value] = ()
        self.varying: list[set[int]] = [set() for _ in self.init]

    def enter(self) -> Any:
        """Add its parameters to the open region, and give it as the body sees it."""
        self.seen = [
            ir.parameter(part.dtype, [None if axis in axes else length for axis, length in enumerate(part.shape)])
            for part, axes in zip(self.init, self.varying, strict=True)
        ]
        return self.form.rebuilt(iter(self.seen))

    def settle(self, following: Any, body: ir.Region) -> bool:
        is_outer = _outside(body)
        form = join(self.form, form_of(following, is_outer), self.key)
        with ir.inside(body):
            self.following = self.seen if following is UNDEFINED else form.parts(following)
        settled = form == self.form
        if not settled:
            self.form = form
            self.init = stand_ins(self.following, is_outer) if self.first is UNDEFINED else form.parts(self.first)
            self.varying = [set() for _ in self.init]
            # The body saw another form, so the lengths that it gave say nothing yet.
            return False
        for before, after, axes in zip(self.seen, self.following, self.varying, strict=True):
            changed = {axis for axis, (m, n) in enumerate(zip(before.shape, after.shape, strict=True)) if m != n}
            settled &= changed <= axes
            axes |= changed
        return settled
