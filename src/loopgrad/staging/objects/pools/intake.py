"""The caller's linked objects as pools whose columns are inputs, and what the call then changes in those objects.

A field is loaded when it is first used. Nothing new is added to these pools, but for the items of their lists.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.staging import origins
from loopgrad.staging.boundary.border import Boundary, Passable, WriteBackTarget, loader_of
from loopgrad.staging.boundary.changes import Change, RealArrays, set_name, write_elements, write_items
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects.columns import Layout, Unions
from loopgrad.staging.objects.layouts import RealViews, Stack, Views
from loopgrad.staging.objects.pools import arrays, storing
from loopgrad.staging.objects.pools.gathering import Gathered, Misfit, Plan, Slot
from loopgrad.staging.objects.pools.images import ITEMS, PoolKind, fields_of
from loopgrad.staging.objects.pools.storage import INTEGERS, UNEVEN, Cells, Field, Pool
from loopgrad.staging.policy import WORTH_UNROLLING
from loopgrad.staging.protocol.kinds import are_constants, serves
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Rebuilding, Structure
from loopgrad.staging.values.arrays import Array, Buffer
from loopgrad.staging.values.heap import OUTSIDE, Box
from loopgrad.staging.values.requests import Decision, Unpooled

Finder = Callable[[Gathered], Any]


@dataclass(frozen=True)
class Refitted(Decision):
    """A field of the caller's objects holds more than it seemed to when it was loaded."""

    slot: Slot
    layout: Layout | None


class OutsidePool(Pool):
    def __init__(self, intake: Intake, key: Any) -> None:
        super().__init__(intake.boundary.cx.heap, key, key if isinstance(key, type) else list, OUTSIDE)
        self.intake = intake

    def load(self) -> None:
        intake, key = self.intake, self.key
        self.count.value = intake.input(functools.partial(_count, key), ir.Type(ir.INDEX), key)
        if self.python_type is list:
            self.width.value = UNEVEN
            starts, lengths = intake.inputs(lambda gathered: gathered.headers(key), INTEGERS.types() * 2, key)
            for name, column in (("start", starts), ("length", lengths), ("capacity", lengths)):
                super().field(name).value = Cells(self.count, INTEGERS, (column,))
            cells = self._load(self.items, ITEMS)
            cells.count.value = ir.dim(cells.columns[0], 0) if cells.layout else None
        self.intake.note_first(self.fields.values())

    def _load(self, location: Field, name: str) -> Cells:
        location.value = Cells(location.value.count, *self.intake.columns((self.key, name)))
        self.intake.note_first([location])
        return location.value

    def field(self, name: str) -> Field:
        if name not in self.fields:
            self._load(super().field(name), name)
        return self.fields[name]

    def all_fields(self) -> dict[str, Field]:
        if self.python_type is not list and self.key not in self.intake.names:
            self.intake.names[self.key] = names = _names_in(self.intake.survey().objects[self.key])
            for name in names:
                self.field(name)
        return self.fields


def is_instance(thing: Any) -> bool:
    """Whether the boundary takes a real object for no more than its attributes."""
    return getattr(loader_of(thing), "has_pools", False)


def _is_named(thing: Any) -> bool:
    """Whether linked objects may share this one, which is loaded on its own and guarded by its identity."""
    return getattr(loader_of(thing), "is_named_by_pools", False)


def _count(key: Hashable, gathered: Gathered) -> int:
    return len(gathered.objects[key])


def _names_in(instances: Sequence[Any]) -> dict[str, None]:
    slots = origins.slots_of(type(instances[0])) if instances else ()
    return dict.fromkeys(itertools.chain(slots, *(getattr(each, "__dict__", ()) for each in instances)))


class Intake(Passable):
    """All that one staging has loaded in this way. It is the kind of one write-back target."""

    def __init__(self, boundary: Boundary) -> None:
        self.boundary, self.cx, self.name = boundary, boundary.cx, "gathered"
        self.known: dict[Slot, Layout | None] = boundary.inputs.hints.layouts
        # Those of earlier calls would pile up.
        for slot in [slot for slot, layout in self.known.items() if any(map(_is_named, _constants_of(layout)))]:
            del self.known[slot]
        shared = functools.partial(storing.shared_key, self.cx)
        self.plan = Plan(is_instance, lambda each: are_constants(each) or callable(each) or _is_named(each), shared)
        self.roots: dict[Slot, tuple[str, Sequence[Any]]] = {}
        self.pools: dict[Hashable, Any] = {}
        # The attributes of each class that is loaded whole, and what each location came with.
        self.names: dict[Hashable, dict[str, None]] = {}
        self.first: dict[Any, Any] = {}
        self._finders: list[Finder] = []
        self._surveyed: tuple[Any, Gathered] | None = None
        place = Place(self.name, "linked objects", "objects", False)
        self.position = boundary.position_of(self, self.name)
        boundary.write_back(Box(None, OUTSIDE), place, self, self.position)
        boundary.last_steps.append(self._finish)

    @staticmethod
    def of(boundary: Boundary) -> Intake:
        made = (each.kind for each in boundary.targets.values() if type(each.kind) is Intake)
        return next(made, None) or Intake(boundary)

    def root(self, values: Sequence[Any], code: str, place: Place) -> Stack:
        """Some values that the call is given, of which `code` is a sequence."""
        self.roots[None, place.key] = code, values
        layout, columns = self.columns((None, place.key))
        assert layout is not None
        return Stack(layout, tuple(map(Array.new, columns)))

    def survey(self) -> Gathered:
        state = len(self.roots), len(self.plan.layouts)
        if self._surveyed is None or self._surveyed[0] != state:
            roots = {slot: values for slot, (_, values) in self.roots.items()}
            plan = replace(self.plan, layouts={slot: self.known.get(slot) for slot in self.plan.layouts})
            try:
                self._surveyed = state, Gathered(plan, roots, surveys=True)
            except Misfit as misfit:
                self._give_up(*misfit.args)
            self.known.update(plan.layouts)
        return self._surveyed[1]  # type: ignore[index]

    def _give_up(self, slot: Slot, thing: Any) -> None:
        why = f"The caller's objects are taken one by one, since `{slot[1]}` holds a `{type(thing).__name__}`."
        self.cx.need(Unpooled(slot[0] or slot, why), *(Unpooled(each) for each in self._keys()))
        self.cx.refuse(why, "Keep only numbers, strings, arrays, tuples, lists and instances in linked objects.")

    def _keys(self) -> list[Hashable]:
        """Those by which the values that the call is given directly may have been pooled."""
        return [*self.roots, *{type(each): None for _, values in self.roots.values() for each in values}]

    def columns(self, slot: Slot) -> tuple[Layout | None, tuple[ir.Value, ...]]:
        self.plan.layouts[slot] = None
        if slot not in self.known:
            self.survey()
        layout = self.plan.layouts[slot] = self.known[slot]
        if layout is None:
            return None, ()
        columns = self.inputs(lambda gathered: gathered.columns(slot), layout.types(), slot[0])
        constants = {id(each) for each in _constants_of(layout)}

        def staged(each: Any) -> Any:
            return self._pool(each) if id(each) not in constants else self.cx.held(each) if _is_named(each) else each

        return layout.renamed(staged), columns

    def _pool(self, key: Any) -> Any:
        if key not in self.pools and isinstance(key, tuple) and key[0] is np.ndarray:
            rows = self.input(lambda gathered: gathered.rows(key), ir.Type(key[1], (None, *key[2])), key)
            self.pools[key] = arrays.ArrayPool(self.cx.heap, rows, OUTSIDE).buffer
            self.note_first([self.pools[key]])
            self.cx.heap.pool_of[self.pools[key]].given = functools.partial(self._arrays_image, key)
        elif key not in self.pools:
            self.pools[key] = OutsidePool(self, key)
            self.pools[key].load()
        return self.pools[key]

    def note_first(self, locations: Any) -> None:
        self.first.update((location, location.value) for location in locations)

    def input(self, find: Finder, type_: ir.Type, key: Hashable) -> ir.Value:
        self._finders.append(find)
        return self._input(f"{self.name}.found[{len(self._finders) - 1}]", type_, key)

    def inputs(self, find: Finder, rows: Sequence[ir.Type], key: Hashable) -> tuple[ir.Value, ...]:
        self._finders.append(find)
        code = f"{self.name}.found[{len(self._finders) - 1}]"
        return tuple(self._input(f"{code}[{k}]", ir.Type(row.dtype, (None,)), key) for k, row in enumerate(rows))

    def _input(self, code: str, type_: ir.Type, key: Hashable) -> ir.Value:
        """What has to be a constant can be, if the objects are few enough to be taken one by one."""
        inputs = self.boundary.inputs
        value = inputs.parameter(code, *type_, getattr(key, "__name__", "objects"))
        if sum(len(values) for _, values in self.roots.values()) <= WORTH_UNROLLING:
            for each in (value, *ir.values_in(value.shape)):
                inputs.policy.offer_input(each, Unpooled(key if isinstance(key, type) else next(iter(self.roots))))
        return value

    def _arrays_image(self, key: Hashable, snapshot: Snapshot) -> Structure:
        return _GivenArrays(self.position, key, snapshot.leaf(Array(self.pools[key]).read()))

    def _finish(self) -> None:
        """The guards gather the objects last, since only now is it known which fields they need."""
        boundary, guards, gathered = self.boundary, self.boundary.guards, self.survey()
        self.cx.need(
            *(Refitted(slot, self.known[slot]) for slot, x in self.plan.layouts.items() if x != self.known[slot])
        )
        staged = {position: each for each, position in boundary.positions.items()}
        own = [at for at in staged if not isinstance(boundary.objects[at], np.ndarray)]
        for position in (at for at in own if id(boundary.objects[at]) in gathered.keys):
            self.cx.need(*self.cx.heap.pooling([staged[position]]))
            self._give_up((None, "a linked object"), boundary.objects[position])
        others = [*map(guards.objects.__getitem__, own)]
        for target in list(boundary.targets.values()):
            if (packed := target.kind.packed(boundary, target)) and packed.items:
                if not gathered.keys.keys().isdisjoint(map(id, packed.items)):
                    self.cx.need(*self.cx.heap.pooling(packed.buffers))
                    self.cx.need(packed.apart)
                others.append(f"*{packed.code}")
        gather = _Gatherer(self.plan, list(self.roots), self.names, self._finders)
        roots = ", ".join(code for code, _ in self.roots.values())
        try:
            gather.gathered([values for _, values in self.roots.values()], ())
        except Misfit as misfit:
            self._give_up(*misfit.args)
        guards.assign(self.name, f"{guards.name(gather)}([{roots}], [{', '.join(others)}])")
        guards.require(f"{self.name} is not None")

    def has_changed(self, boundary: Boundary, target: WriteBackTarget) -> bool:
        return any(location.value is not first for location, first in self.first.items())

    def change(self, snapshot: Snapshot, target: WriteBackTarget) -> Change:
        updates = []
        for key, pool in list(self.pools.items()):
            if type(pool) is Buffer:
                updates += [_Update(self._arrays_image(key, snapshot), key)] * (pool.value is not self.first[pool])
                continue
            fields = fields_of(pool, pool.fields)
            names = [name for name, each in fields.items() if each.value is not self.first[each]]
            names = [ITEMS] if names and pool.python_type is list else names
            updates += [_Update(snapshot.of(pool), key, name) for name in names]
        return Change(self.position, _Updates(tuple(updates)), _apply)

    def arrays(self, boundary: Boundary, target: WriteBackTarget) -> RealArrays | None:
        buffers = [each for each in self.pools.values() if type(each) is Buffer]
        return RealArrays(buffers, f"*{self.name}.arrays()", self.survey().arrays()) if buffers else None


def _constants_of(layout: Any) -> list[Any]:
    inner = (*getattr(layout, "others", ()), *getattr(layout, "parts", ()))
    return [
        *(layout.constants if isinstance(layout, Unions) else ()),
        *(x for each in inner for x in _constants_of(each)),
    ]


@dataclass
class _Gatherer:
    """Called by the guards. It gives None if the objects do not fit, or if one of `others` is among them."""

    plan: Plan
    slots: list[Slot]
    names: dict[Hashable, dict[str, None]]
    finders: list[Finder]

    def gathered(self, roots: Sequence[Any], others: Sequence[Any]) -> Gathered | None:
        gathered = Gathered(self.plan, dict(zip(self.slots, roots, strict=True)))
        has_more = any(_names_in(gathered.objects[key]).keys() - names.keys() for key, names in self.names.items())
        if has_more or not gathered.keys.keys().isdisjoint(map(id, others)):
            return None
        gathered.found = [find(gathered) for find in self.finders]
        return gathered

    def __call__(self, roots: Sequence[Any], others: Sequence[Any]) -> Gathered | None:
        try:
            return self.gathered(roots, others)
        except Misfit:
            return None


@serves(OutsidePool)
class OutsidePoolKind(PoolKind):
    def given(self, snapshot: Snapshot, pool: Any) -> Structure | None:
        return _GivenObjects(pool.intake.position, pool.key) if snapshot.is_handed_over else None


@dataclass(frozen=True)
class _GivenObjects(Structure):
    position: int
    key: Hashable

    def real(self, source: Rebuilding) -> Any:
        return source.outside[self.position].objects[self.key]


@dataclass(frozen=True)
class _GivenArrays(Structure):
    """A view that is the whole of one of the caller's arrays is that array."""

    position: int
    key: Hashable
    leaf: int

    def real(self, source: Rebuilding) -> RealViews:
        if (Views, self.key) not in source.made:
            gathered = source.outside[self.position]
            given = {arrays.view_at(gathered.addresses[id(x)], x.shape): x for x in gathered.objects[self.key]}
            source.made[Views, self.key] = RealViews(source.leaves[self.leaf], True, given)
        return source.made[Views, self.key]


@dataclass(frozen=True)
class _Update:
    image: Any
    key: Hashable
    name: str | None = None


@dataclass(frozen=True)
class _Updates(Structure):
    """The new values of each field that may have changed, for all of the caller's objects."""

    updates: tuple[_Update, ...]

    def real(self, source: Rebuilding) -> Any:
        def values(update: _Update) -> Any:
            made = update.image.real(source)
            if update.name is None:
                return made.whole
            return made.contents(slice(None)) if update.name == ITEMS else made.values(update.name, slice(None))

        return [(each, values(each)) for each in self.updates]


def _apply(gathered: Gathered, updates: list[tuple[_Update, Any]]) -> None:
    for update, values in updates:
        things, before = gathered.objects[update.key], iter(gathered.values.get((update.key, update.name), ()))
        if update.name is None:
            for array in things:
                start = gathered.addresses[id(array)]
                rows = slice(start, start + (len(array) if values.ndim > 1 else array.size))
                write_elements(
                    array, *(each[rows].reshape(array.shape) for each in (values, gathered.first[update.key]))
                )
        elif update.name == ITEMS:
            for thing, items, old in zip(things, values, gathered.first.get(update.key, ()), strict=True):
                write_items(thing, items, old)
        else:
            for thing, value, old in zip(things, values, before, strict=True):
                if value is not old:
                    set_name(update.name, thing, value, old)
