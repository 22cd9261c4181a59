"""Joins the states of paths that meet into one.

A column gives a value for each sample. Joining it asks for the slots that it needs, and gives a builder, which makes
the joined value once the slots have theirs. Things of one kind join part by part, and different kinds make a `Choice`.
`form` records every decision, so a loop's state has settled when two joins in a row have the same form.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from loopgrad import ir, ops
from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array, Buffer, Scalar
from loopgrad.staging.control import kinds
from loopgrad.staging.control.paths import Live
from loopgrad.staging.control.slots import Sample, Slots
from loopgrad.staging.frames import Variable, is_dead
from loopgrad.staging.heap import UNBOUND, Box, Location, Stale
from loopgrad.staging.objects import stacks
from loopgrad.staging.raised import Raised
from loopgrad.staging.values import dims
from loopgrad.staging.values.objects import (
    Choice,
    Conflict,
    Dict,
    Instance,
    List,
    Record,
    is_number,
    read_if,
    tuple_like,
)
from loopgrad.staging.values.scalars import held_as

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

Column = dict[Sample, Any]
Builder = Callable[[], Any]

Trail = tuple[Hashable, ...]
# The parts of a location's value that are expected to need slots, each with its varying axes.
Guess = Mapping[Trail, tuple[int, ...]]

NO_GUESSES: Mapping[Location, Guess] = {}
MOST_OPTIONS, MOST_ARRAYS = 32, 5
DEAD = Conflict("This variable was taken to be unused from here on.", "Please report this as a fault in loopgrad.")
TOO_VARIED = Conflict(
    "This value takes too many different forms, depending on the data.",
    "Keep it a number or an array of one dtype and rank, or one of a few strings.",
)
UNEVEN_LIST = Conflict(
    "The length of this list depends on the data, but its items are not all of one kind.",
    "Keep only numbers, only arrays of one rank, or only tuples of those in it.",
)


def fixed(value: Any) -> Builder:
    return lambda: value


class Join:
    """The join of some samples. Objects born before `since` are the same on all of them."""

    def __init__(self, stager: Stager, slots: Slots, samples: Sequence[Sample], since: int) -> None:
        self.stager, self.slots, self.samples, self.since = stager, slots, samples, since
        self.form: list[Any] = []
        self._writes: list[tuple[Location, Builder]] = []
        self._contents: list[tuple[Location, Builder]] = []
        self._made: dict[Hashable, Any] = {}
        self._sources: dict[Any, Column] = {}
        self._ambiguous: list[Any] = []
        self._links: dict[tuple[Any, Any], None] = {}
        self._root: Any = None
        # The steps from the root to the part that is being joined, and those that led to each slot.
        self._trail: Trail = ()
        self._guess: Guess = {}
        # The choices around that part: each sample's tag, and the position of the option.
        self._tags: list[tuple[Column, int]] = []
        self.slotted: defaultdict[Any, dict[Trail, tuple[int, ...]]] = defaultdict(dict)

    def is_outer(self, thing: Any) -> bool:
        return self.stager.heap.born(thing) < self.since

    def locations(
        self, changed: Iterable[Location], live: Live, guesses: Mapping[Location, Guess] = NO_GUESSES
    ) -> None:
        """Join what these held. What is guessed, or updated in place, gets slots even where all agree."""
        for location in changed:
            if is_dead(location, live):
                self._writes.append((location, fixed(DEAD)))
                continue
            self._root, self._guess = location, guesses.get(location, {})
            self.form.append(location)
            self._writes.append((location, self._held(dict.fromkeys(self.samples, location))))

    def payload(self) -> Builder:
        self._root, self._guess = None, {}
        return self.value({sample: sample.path.payload for sample in self.samples})

    def _at(self, step: Hashable, join: Callable[[Column], Builder], column: Column) -> Builder:
        trail, self._trail = self._trail, (*self._trail, step)
        builder = join(column)
        self._trail = trail
        return builder

    def _is_guessed(self, step: Hashable) -> bool:
        return (*self._trail, step) in self._guess

    def finish(self) -> None:
        """Work out which of the new objects may be one and the same as which others."""
        holders = defaultdict(list)
        for made, sources in self._sources.items():
            for sample, source in sources.items():
                holders[sample, source].append(made)
        for made, sources in self._sources.items():
            for sample, source in sources.items():
                partners = self.stager.heap.partners(source)
                for other in (source, *partners):
                    if self.is_outer(other):
                        self._links[made, other] = None
                    twins = holders.get((sample, other), ())
                    self._links.update(((made, twin), None) for twin in twins if twin is not made or other in partners)
        self._links.update(((made, made), None) for made in self._ambiguous)
        order = {made: position for position, made in enumerate(self._sources)}
        self.form.append({(order[first], order.get(second, second)) for first, second in self._links})

    def install(self) -> None:
        """Put the joined state on the current path. The slots have their values."""
        for location, build in self._contents:
            location.value = build()
        for location, build in self._writes:
            self.stager.paths.write(location, build())
        for first, second in self._links:
            self.stager.heap.link(first, second)

    def value(self, column: Column) -> Builder:
        conflict = next((value for value in column.values() if type(value) in (Conflict, Stale)), None)
        if conflict:
            self.form.append(type(conflict))
            return fixed(conflict)
        options, positions = kinds.partition(self, column)
        if len(options) == 1:
            return self._alike(options[0])
        if _are_too_many([next(iter(option.values())) for option in options]):
            return self.value(dict.fromkeys(column, TOO_VARIED))
        self.form.append(len(options))
        tags = {sample: _renumbered(sample, column[sample], places) for sample, places in positions.items()}
        tag = self._leaf("tag", tags, shared=True)
        outer, builders = self._tags, []
        for position, option in enumerate(options):
            self._tags = [*outer, (tags, position)]
            builders.append(self._at(position, self._alike, option))
        self._tags = outer
        return lambda: Choice(tag(), tuple(build() for build in builders))

    def _alike(self, column: Column) -> Builder:
        first = next(iter(column.values()))
        if is_number(first):
            return self._numbers(column)
        if type(first) is ir.Value:
            return self._leaf("value", column)
        if type(first) is Array:
            return self._arrays(column)
        if isinstance(first, (Box, Instance)):
            return fixed(self._object(column))
        if isinstance(first, tuple):
            return self._parts(column, lambda items: tuple_like(first, items))
        if type(first) is dict:
            values = {sample: tuple(entries.values()) for sample, entries in column.items()}
            return self._parts(values, lambda items: dict(zip(first, items, strict=True)))
        if type(first) is slice:
            bounds = {sample: (each.start, each.stop, each.step) for sample, each in column.items()}
            return self._parts(bounds, lambda items: slice(*items))
        if isinstance(first, Record):
            return self._parts({sample: record.parts() for sample, record in column.items()}, first.rebuilt)
        self.form.append(id(type(first)))
        return fixed(first)

    def _parts(self, column: Column, rebuild: Callable[[list[Any]], Any], join: Any = None) -> Builder:
        rows = enumerate(zip(*column.values(), strict=True))
        builders = [self._at(k, join or self.value, dict(zip(column, parts, strict=True))) for k, parts in rows]
        return lambda: rebuild([build() for build in builders])

    def _leaf(self, role: Hashable, column: Column, shared: bool = False) -> Builder:
        """Groups share a slot only within one root, unless it is `shared`."""
        first, trail = next(iter(column.values())), (*self._trail, role)
        varying = self._guess.get(trail)
        if varying is None and role == "data" and is_updated_in_place(self._root):
            varying = (0,) if type(self._root) is List else ()
        if varying is None and all(value is first for value in column.values()) and self.slots.in_scope(first):
            self.form.append(None)
            return fixed(first)
        name = (getattr(self._root, "name", None) or first.name) if role in ("value", "data") else None
        slot = self.slots.slot(column, role if shared else (self._root, trail), name, varying or ())
        self.form.append((slot.position, slot.type))
        self.slotted[self._root][trail] = tuple(axis for axis, n in enumerate(slot.type.shape) if n is None)
        return slot.get

    def _small(self, role: Hashable, column: Column) -> Builder:
        """Flags or lengths, each of which is a Python object where it is known."""
        return self._leaf(role, {sample: ir.as_value(value) for sample, value in column.items()})

    def _numbers(self, column: Column) -> Builder:
        first = next(iter(column.values()))
        if (
            all(kinds.same(first, each) for each in column.values())
            and not self._is_guessed("value")
            and type(first) is not Scalar
        ):
            self.form += [None] * 3
            return fixed(first)
        scalars = {sample: npa.as_scalar(number) for sample, number in column.items()}
        dtypes = {scalar.dtype for scalar in scalars.values()}
        if len(dtypes) > 1 or (dtypes == {ir.INDEX} and self._is_guessed("widened")):
            for sample, scalar in scalars.items():
                with sample.entered():
                    scalars[sample] = held_as(scalar, ir.FLOAT)
        value, python, widened = (
            self._small(part, {sample: getattr(scalar, part) for sample, scalar in scalars.items()})
            for part in ("value", "python", "widened")
        )
        return lambda: npa.number(value(), python(), widened())

    def _arrays(self, column: Column) -> Builder:
        first = next(iter(column.values()))
        is_renewed = not first.view and (self._is_guessed("data") or is_updated_in_place(self._root))
        skeleton = None if is_renewed else kinds.skeleton(first.view)
        if skeleton is None or any(kinds.skeleton(each.view) != skeleton for each in column.values()):
            return fixed(Array(self._buffer(column)))
        buffer = first.buffer
        if any(each.buffer is not buffer for each in column.values()):
            return fixed(Array(self._buffer(column)))
        if not self.is_outer(buffer):
            buffer = self._buffer({sample: Array(buffer) for sample in column})
        self.form.append((skeleton, buffer is first.buffer and buffer))
        rows = zip(*(kinds.lengths_in(each.view) for each in column.values()), strict=True)
        builders = [self._small(k, dict(zip(column, lengths, strict=True))) for k, lengths in enumerate(rows)]
        return lambda: Array(buffer, kinds.with_lengths(first.view, [ir.as_dim(build()) for build in builders]))

    def _buffer(self, column: Column) -> Buffer:
        """One buffer for what these arrays hold."""
        key = tuple((sample, each.buffer, each.view, each.view and self._option()) for sample, each in column.items())
        if key in self._made:
            self.form.append(list(self._made).index(key))
            return self._made[key]
        arrays = list(column.values())
        orders = {_order(sample, array) for sample, array in column.items()}
        writable = {array.buffer.writable and all(step.writable for step in array.view) for array in arrays}
        made = self._made[key] = Buffer(None, orders.pop() if len(orders) == 1 else None, any(writable))  # type: ignore[arg-type]
        self.stager.heap.register(made)
        self.stager.heap.join_sites[made] = ir.current_source()
        self._sources[made] = {sample: kinds.memory_of(array) for sample, array in column.items()}
        if len(writable) > 1:
            self._ambiguous.append(made)
        self.form.append((Buffer, made.order, made.writable))
        self._contents.append(
            (made, self._data({sample: self._read(sample, array) for sample, array in column.items()}))
        )
        return made

    def _option(self) -> Hashable:
        """A view is read only if its option is chosen, so what may hold one cannot serve another option."""
        return tuple((*tags.values(), position) for tags, position in self._tags)

    def _read(self, sample: Sample, array: Array) -> Any:
        contents = sample.get(array.buffer)
        if not array.view:
            return contents
        with sample.entered():
            if type(contents) is Stale:
                return Stale(contents.doubt, array.dtype, array.shape)
            return read_if(dims.all_of(*(ops.eq(tags[sample], position) for tags, position in self._tags)), array)

    def _data(self, column: Column) -> Builder:
        stale = next((value for value in column.values() if type(value) is Stale), None)
        if stale is None:
            return self._leaf("data", column)
        self.form.append(Stale)
        shape = next(iter(column.values())).shape
        return fixed(Stale(stale.doubt, stale.dtype, tuple(n if self.slots.in_scope(n) else 0 for n in shape)))

    def _object(self, column: Column) -> Any:
        first = next(iter(column.values()))
        if self.is_outer(first) and all(each is first for each in column.values()):
            self.form.append(first)
            return first
        key = (*column.items(), self._option())
        if key in self._made:
            self.form.append(list(self._made).index(key))
            return self._made[key]
        made = self._made[key] = _blank_like(first)
        self.stager.heap.join_sites[made] = ir.current_source()
        self._sources[made] = column
        self.form.append(type(made))
        if isinstance(made, Box):
            self._contents.append((made, self._held(column)))
            return made
        for name in {name: None for instance in column.values() for name in instance.all_fields()}:
            fields = {sample: instance.field(name) for sample, instance in column.items()}
            self._contents.append((made.field(name), self._at(name, self._held, fields)))
        return made

    def _held(self, locations: Column) -> Builder:
        """Join the values of a location from each sample."""
        column = {sample: sample.get(location) for sample, location in locations.items()}
        first = next(iter(locations.values()))
        if type(first) is Buffer:
            return self._data(column)
        return self._items(column) if type(first) is List else self.value(column)

    def _items(self, column: Column) -> Builder:
        contents = column.values()
        is_broken = any(type(each) in (Conflict, Stale) for each in contents)
        if is_broken or (all(type(each) is tuple for each in contents) and len(set(map(len, contents))) == 1):
            return self.value(column)
        alike = stacks.made_alike(self.stager, column, self.slots.region)
        if alike is None:
            return self.value(dict.fromkeys(column, UNEVEN_LIST))
        model = next(iter(alike.values()))
        self.form.append(model.kind())
        columns = {sample: stack.columns for sample, stack in alike.items()}
        return self._parts(columns, lambda joined: model.rebuilt([tuple(joined)]), self._arrays)


def _are_too_many(options: list[Any]) -> bool:
    """Each place that raises gives a kind of its own, but there are only so many. Each array multiplies the code."""
    arrays = sum(type(option) is Array for option in options)
    return arrays > MOST_ARRAYS or sum(not isinstance(option, Raised) for option in options) > MOST_OPTIONS


def is_updated_in_place(location: Location) -> bool:
    return type(location) is Buffer or (type(location) is List and type(location.value) is stacks.Stack)


def _blank_like(model: Any) -> Any:
    if isinstance(model, Instance):
        return Instance(model.python_type)
    if isinstance(model, Dict):
        return Dict(UNBOUND, None, model.python_type, model.factory)
    return Variable(model.name, None) if isinstance(model, Variable) else type(model)(UNBOUND)


def _order(sample: Sample, array: Array) -> Any:
    if not array.view:
        return array.buffer.order
    with sample.entered():
        return kinds.contiguous_order(array)


def _renumbered(sample: Sample, value: Any, places: dict[int, int]) -> ir.Value:
    """A sample's tag, given where each of its own options has gone."""
    *others, last = places.items()
    if others and all(old == new for old, new in places.items()):
        return value.tag
    tag = ir.constant(last[1])
    with ir.inside(sample.path.region):
        for old, new in others:
            tag = ops.select(ops.eq(value.tag, old), new, tag)
    return tag
