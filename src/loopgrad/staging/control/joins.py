"""Joins the states of paths that meet into one.

Values with one signature are joined by their kind, and different signatures make a tagged union.
`form` records every decision, so a loop's state has settled when two joins in a row have the same form.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.staging.control.phis import Edge, Phis, filler
from loopgrad.staging.control.state import State
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.joiner import Builder, Column
from loopgrad.staging.protocol.kinds import first_of, kind_of, objects_in
from loopgrad.staging.values import dims, views
from loopgrad.staging.values.arrays import Array, Buffer, Scalar
from loopgrad.staging.values.frames import Live, is_dead
from loopgrad.staging.values.heap import OUTSIDE, Box, Clobbered, Location
from loopgrad.staging.values.objects import Conflict, TaggedUnion, read_if
from loopgrad.staging.values.requests import FollowedAliases
from loopgrad.staging.values.scalars import are_same_number, as_scalar, held_as, number

Trail = tuple[Hashable, ...]
# The parts of a location's value that are expected to need phis, each with its varying axes.
Guess = Mapping[Trail, tuple[int, ...]]

NO_GUESSES: Mapping[Location, Guess] = {}
# The signatures of an int and a float, which join as a float.
_INT, _FLOAT = ("number", ir.INDEX), ("number", ir.FLOAT)
DEAD = Conflict("This variable was taken to be unused from here on.", "Please report this as a fault in loopgrad.")
TOO_VARIED = (
    "This value takes too many different forms, depending on the data.",
    "Keep it a number or an array of one dtype and rank, or one of a few strings.",
)
OUT_OF_REACH = (
    "This is, or holds, a reference to an object that no pool can take, and that is made anew on a path or a trip.",
    "Make such objects before the loop or the branch, or keep numbers, strings, arrays, lists and instances in them.",
)
# So many objects may be the options of a union, or so many from one site lie within one another, outside a pool.
FEW_OBJECTS, FEW_LINKS = 4, 2


def fixed(value: Any) -> Builder:
    return lambda: value


class Join:
    """The join of some edges. Objects born before `since` are the same on all of them."""

    # A pool that was empty before the paths parted is emptied again, unless the joined state refers to it.
    reclaims = True

    def __init__(self, state: State, phis: Phis, edges: Sequence[Edge], since: int) -> None:
        self.state, self.phis, self.edges, self.since = state, phis, edges, since
        self.is_exact = state.joins_exactly(ir.current_source())
        self.form: list[Any] = []
        self._writes: list[tuple[Location, Builder]] = []
        self._contents: list[tuple[Location, Builder]] = []
        self._made: dict[Hashable, Any] = {}
        self._sources: dict[Any, Column] = {}
        # The same, with None where an array is a view of its source.
        self._wholes: dict[Any, Column] = {}
        self._ambiguous: list[Any] = []
        self._links: dict[tuple[Any, Any], None] = {}
        # The changed locations of the pools that may be reclaimed, and the pools that are referred to.
        self._unclaimed: defaultdict[Any, list[tuple[Location, Guess]]] = defaultdict(list)
        self._referred: dict[Any, None] = {}
        # The objects around the part that is being joined.
        self._enclosing: list[Any] = []
        self._root: Any = None
        # The steps from the root to the part that is being joined, and those that led to each phi.
        self._trail: Trail = ()
        self._guess: Guess = {}
        # The unions around that part: each edge's tag, and the position of the option.
        self._tags: list[tuple[Column, int]] = []
        self.slotted: defaultdict[Any, dict[Trail, tuple[int, ...]]] = defaultdict(dict)

    @property
    def cx(self) -> Context:
        return self.state

    @functools.cached_property
    def causes(self) -> tuple[ir.Value, ...]:
        return tuple({guard: None for edge in self.edges for guard in edge.path.guards(edge.start)})

    def identity(self, thing: Any) -> Any:
        """Where a join is exact, each object that was there before stays itself, and so aliases nothing."""
        return thing if self.is_exact and self.is_outer(thing) else None

    def note(self, decision: Hashable) -> None:
        self.form.append(decision)

    def filler(self, type_: ir.Type) -> ir.Value:
        return filler(type_, self.phis.region)

    def known(self, value: Any) -> Builder:
        self.form.append(id(type(value)))
        return fixed(value)

    def conflict(self, why: str, way_out: str, objects: Iterable[Any] = ()) -> Builder:
        self.form.append(Conflict)
        return fixed(Conflict(why, way_out, self.causes, self.state.heap.pooling(objects)))

    def refers_to(self, things: Iterable[Any]) -> Builder | None:
        heap, objects = self.state.heap, list(objects_in(*things))
        self._referred.update((heap.pool_of.get(each, each), None) for each in objects)
        inner = [each for each in objects if not self.is_outer(each)]
        remedies = (*heap.pooling(inner), *heap.pooling(inner, arrays=True))
        return fixed(Conflict(*OUT_OF_REACH, self.causes, remedies)) if inner else None

    def insist_on(self, things: Iterable[Any]) -> None:
        if conflict := self.refers_to(things):
            self.state.usable(conflict())

    @property
    def objects(self) -> Iterable[Any]:
        """Those that the join has made."""
        return self._sources

    def is_outer(self, thing: Any) -> bool:
        return self.state.heap.born(thing) < self.since

    def locations(
        self, changed: Iterable[Location], live: Live, guesses: Mapping[Location, Guess] = NO_GUESSES
    ) -> None:
        """Join what these held. What is guessed, or updated in place, gets phis even where all agree."""
        for location in changed:
            pool = self.state.heap.pool_of.get(location)
            if is_dead(location, live):
                self._writes.append((location, fixed(DEAD)))
            elif self.reclaims and pool is not None and pool.is_unused:
                self._unclaimed[pool].append((location, guesses.get(location, {})))
            else:
                self._location(location, guesses.get(location, {}))

    def _location(self, location: Location, guess: Guess) -> None:
        self._root, self._guess = location, guess
        self.form.append(location)
        self._writes.append((location, self._held(dict.fromkeys(self.edges, location))))

    def payload(self) -> Builder:
        self._root, self._guess = None, {}
        return self.value({edge: edge.path.payload for edge in self.edges})

    def _at(self, step: Hashable, join: Callable[[Column], Builder], column: Column) -> Builder:
        trail, self._trail = self._trail, (*self._trail, step)
        builder = join(column)
        self._trail = trail
        return builder

    def _is_guessed(self, step: Hashable) -> bool:
        return (*self._trail, step) in self._guess

    def finish(self) -> None:
        """Join the pools that are referred to, and work out which of the new objects may be which others."""
        while claimed := [pool for pool in self._unclaimed if pool in self._referred]:
            for location, guess in self._unclaimed.pop(claimed[0]):
                self._location(location, guess)
        holders = defaultdict(list)
        for made, sources in self._sources.items():
            for edge, source in sources.items():
                holders[edge, source].append(made)
        for made, sources in self._sources.items():
            for edge, source in sources.items():
                aliases = self.state.heap.aliases(source)
                for other in (source, *aliases):
                    if self.is_outer(other):
                        self._links[made, other] = None
                    twins = holders.get((edge, other), ())
                    self._links.update(((made, twin), None) for twin in twins if twin is not made or other in aliases)
        self._links.update(((made, made), None) for made in self._ambiguous)
        order = {made: position for position, made in enumerate(self._sources)}
        self.form.append({(order[first], order.get(second, second)) for first, second in self._links})
        if self.state.granted(FollowedAliases()):
            self._follow_aliases(order)

    def _follow_aliases(self, order: Mapping[Any, int]) -> None:
        heap, self._root, self._guess = self.state.heap, None, {}
        pairs = {
            (order[made], order[other] if other in order else -heap.born(other)): (made, other)
            for made, other in self._links
            if order.get(other, -1) < order[made] and heap.born(other) != OUTSIDE
        }
        for role, (made, other) in sorted(pairs.items()):
            others = self._wholes.get(other, dict.fromkeys(self.edges, other))
            column = {
                edge: source is not None and heap.are_same(source, others.get(edge), edge.path.region)
                for edge, source in (dict.fromkeys(self.edges) | self._wholes[made]).items()
            }
            heap.sameness[frozenset((made, other))] = box = Box()
            self._contents.append((box, self._small(role, column)))

    def install(self) -> None:
        """Put the joined state on the current path. The phis have their values."""
        for location, build in self._contents:
            location.value = build()
        for location, build in self._writes:
            self.state.paths.write(location, build())
        for first, second in self._links:
            self.state.heap.link(first, second)

    def value(self, column: Column) -> Builder:
        conflict = next((value for value in column.values() if type(value) in (Conflict, Clobbered)), None)
        if conflict:
            self.form.append(type(conflict))
            return fixed(conflict)
        options, positions = self._partition(column)
        if len(options) == 1:
            return self._alike(options[0])
        models = [first_of(option) for option in options]
        objects = [each for model in models if (each := kind_of(model).identity(model)) is not None]
        if len(objects) > FEW_OBJECTS:
            self.state.need(*self.state.heap.pooling(objects))
        for model in models:
            kind_of(model).meet(self, model, models)
        limits = Counter(kind_of(model).most_options for model in models)
        if any(count > most for most, count in limits.items()):
            return self.conflict(*TOO_VARIED)
        self.form.append(len(options))
        tags = {edge: _renumbered(edge, column[edge], places) for edge, places in positions.items()}
        tag = self._leaf("tag", tags, shared=True)
        outer, builders = self._tags, []
        for position, option in enumerate(options):
            self._tags = [*outer, (tags, position)]
            builders.append(self._at(position, self._alike, option))
        self._tags = outer
        return lambda: TaggedUnion(tag(), tuple(build() for build in builders))

    def _partition(self, column: Column) -> tuple[list[Column], dict[Edge, dict[int, int]]]:
        """A column for each signature, and for each edge the position among them of each of its own options."""
        entries = [
            (edge, own, option, kind_of(option).signature(self, option))
            for edge, value in column.items()
            for own, option in (
                self.state.paths.options(value, edge.path) if type(value) is TaggedUnion else [(0, value)]
            )
        ]
        widens = any(signature == _FLOAT for *_, signature in entries)
        options: list[Column] = []
        places: dict[Hashable, list[int]] = {}
        positions: dict[Edge, dict[int, int]] = {edge: {} for edge in column}
        for edge, own, option, signature in entries:
            alike = places.setdefault(_FLOAT if widens and signature == _INT else signature, [])
            place = next((each for each in alike if edge not in options[each]), len(options))
            if place == len(options):
                alike.append(place)
                options.append({})
            options[place][edge], positions[edge][own] = option, place
        return options, positions

    def _alike(self, column: Column) -> Builder:
        return kind_of(first_of(column)).join(self, column)

    def ir_values(self, column: Column) -> Builder:
        return self._leaf("data" if first_of(column).shape else "value", column)

    def parts(self, column: Column, rebuild: Callable[[list[Any]], Any], join: Any = None) -> Builder:
        rows = enumerate(zip(*column.values(), strict=True))
        builders = [self._at(k, join or self.value, dict(zip(column, parts, strict=True))) for k, parts in rows]
        return lambda: rebuild([build() for build in builders])

    def _leaf(self, role: Hashable, column: Column, shared: bool = False) -> Builder:
        """Groups share a phi only within one root, unless it is `shared`."""
        first, trail = first_of(column), (*self._trail, role)
        varying = self._guess.get(trail)
        if varying is None and role == "data":
            varying = growing_axes(self._root)
        if varying is None and all(value is first for value in column.values()) and self.phis.in_scope(first):
            self.form.append(None)
            return fixed(first)
        name = (getattr(self._root, "name", None) or first.name) if role in ("value", "data") else None
        phi = self.phis.phi(column, role if shared else (self._root, trail), name, varying or ())
        self.form.append((phi.position, phi.type))
        self.slotted[self._root][trail] = tuple(axis for axis, n in enumerate(phi.type.shape) if n is None)
        return phi.get

    def _small(self, role: Hashable, column: Column) -> Builder:
        """Flags or lengths, each of which is a Python object where it is known."""
        return self._leaf(role, {edge: ir.as_value(value) for edge, value in column.items()})

    def numbers(self, column: Column) -> Builder:
        first = first_of(column)
        if (
            all(are_same_number(first, each) for each in column.values())
            and not self._is_guessed("value")
            and type(first) is not Scalar
        ):
            self.form += [None] * 3
            return fixed(first)
        scalars = {edge: as_scalar(number) for edge, number in column.items()}
        dtypes = {scalar.dtype for scalar in scalars.values()}
        if len(dtypes) > 1 or (dtypes == {ir.INDEX} and self._is_guessed("widened")):
            for edge, scalar in scalars.items():
                with edge.entered():
                    scalars[edge] = held_as(scalar, ir.FLOAT)
        value, python, widened = (
            self._small(part, {edge: getattr(scalar, part) for edge, scalar in scalars.items()})
            for part in ("value", "python", "widened")
        )
        return lambda: number(value(), python(), widened())

    def arrays(self, column: Column) -> Builder:
        first = first_of(column)
        is_renewed = not first.view and (self._is_guessed("data") or is_updated_in_place(self._root))
        skeleton = None if is_renewed else views.skeleton(first.view)
        if skeleton is None or any(views.skeleton(each.view) != skeleton for each in column.values()):
            return fixed(Array(self._buffer(column)))
        buffer = first.buffer
        if any(each.buffer is not buffer for each in column.values()):
            return fixed(Array(self._buffer(column)))
        if not self.is_outer(buffer):
            buffer = self._buffer({edge: Array(buffer) for edge in column})
        elif buffer in self.state.heap.pool_of:
            self.refers_to([first])
        self.form.append((skeleton, buffer is first.buffer and buffer))
        rows = zip(*(views.lengths_in(each.view) for each in column.values()), strict=True)
        builders = [self._small(k, dict(zip(column, lengths, strict=True))) for k, lengths in enumerate(rows)]
        return lambda: Array(buffer, views.with_lengths(first.view, [ir.as_dim(build()) for build in builders]))

    def _buffer(self, column: Column) -> Buffer:
        """One buffer for what these arrays hold."""
        key = tuple((edge, each.buffer, each.view, each.view and self._option()) for edge, each in column.items())
        if key in self._made:
            self.form.append(list(self._made).index(key))
            return self._made[key]
        arrays = list(column.values())
        orders = {_order(edge, array) for edge, array in column.items()}
        writable = {array.buffer.writable and all(step.writable for step in array.view) for array in arrays}
        made = self._made[key] = Buffer(None, orders.pop() if len(orders) == 1 else None, any(writable))  # type: ignore[arg-type]
        self.state.heap.register(made)
        self.state.heap.join_sites[made] = ir.current_source(), self.causes
        self._sources[made] = {edge: array.memory for edge, array in column.items()}
        self.state.heap.derive(made, self._sources[made].values())
        if len(writable) > 1:
            self._ambiguous.append(made)
        self.form.append((Buffer, made.order, made.writable))
        self._contents.append((made, self._data({edge: self._read(edge, array) for edge, array in column.items()})))
        self._follow(made, {edge: None if array.view else array.buffer for edge, array in column.items()})
        return made

    def _follow(self, made: Any, sources: Column) -> None:
        """Keep track of which of the caller's objects this is, if any, in case it is given back."""
        origins, self._wholes[made] = self.state.heap.origins, sources
        if any(source in origins for source in sources.values()):
            column = {edge: origins[source].value if source in origins else -1 for edge, source in sources.items()}
            origins[made] = Box()
            self._contents.append((origins[made], self._small("origin", column)))

    def _option(self) -> Hashable:
        """A view is read only if its option is chosen, so what may hold one cannot serve another option."""
        return tuple((*tags.values(), position) for tags, position in self._tags)

    def _read(self, edge: Edge, array: Array) -> Any:
        contents = edge.get(array.buffer)
        if not array.view:
            return contents
        with edge.entered():
            if type(contents) is Clobbered:
                return Clobbered(contents.clobber, array.dtype, array.shape)
            return read_if(dims.all_of(*(ops.eq(tags[edge], position) for tags, position in self._tags)), array)

    def _data(self, column: Column) -> Builder:
        clobbered = next((value for value in column.values() if type(value) is Clobbered), None)
        if clobbered is None:
            return self._leaf("data", column)
        self.form.append(Clobbered)
        shape = first_of(column).shape
        return fixed(
            Clobbered(clobbered.clobber, clobbered.dtype, tuple(n if self.phis.in_scope(n) else 0 for n in shape))
        )

    def mutable(self, column: Column) -> Builder:
        return fixed(self._object(column))

    def _object(self, column: Column) -> Any:
        first = first_of(column)
        if self.is_outer(first) and all(each is first for each in column.values()):
            self.form.append(first)
            return first
        key = (*column.items(), self._option())
        if key in self._made:
            self.form.append(list(self._made).index(key))
            return self._made[key]
        kind = kind_of(first)
        made = self._made[key] = kind.blank(first)
        self.state.heap.join_sites[made] = ir.current_source(), self.causes
        self._sources[made] = column
        self.form.append(type(made))
        self._pool_if_linked(made, column)
        self._enclosing.append(made)
        for name in {name: None for each in column.values() for name in kind.fields(each)}:
            fields = {edge: kind.field(each, name) for edge, each in column.items()}
            self._contents.append((kind.field(made, name), self._at(name, self._held, fields)))
        self._enclosing.pop()
        self._follow(made, column)
        return made

    def _pool_if_linked(self, made: Any, column: Column) -> None:
        """Objects from one site that hold one another are a linked structure, whose size the data may decide."""
        heap = self.state.heap
        heap.derive(made, column.values())
        sites = heap.sites.get(made, {}).keys()
        alike = [each for each in self._enclosing if not sites.isdisjoint(heap.sites.get(each, ()))]
        if len(alike) >= FEW_LINKS:
            self.state.need(*heap.pooling([made, *alike]))

    def _held(self, locations: Column) -> Builder:
        """Join the values of a location from each edge."""
        column = {edge: edge.get(location) for edge, location in locations.items()}
        first = next(iter(locations.values()))
        if type(first) is Buffer:
            return self._data(column)
        is_broken = any(type(each) in (Conflict, Clobbered) for each in column.values())
        return self.value(column) if is_broken else kind_of(first).join_contents(self, column)


def growing_axes(location: Location | None) -> tuple[int, ...] | None:
    return () if type(location) is Buffer else kind_of(location).growing_axes(location)


def is_updated_in_place(location: Location) -> bool:
    return growing_axes(location) is not None


def _order(edge: Edge, array: Array) -> Any:
    if not array.view:
        return array.buffer.order
    with edge.entered():
        strides = views.strides_of(array.buffer, array.view)
        return "C" if strides is not None and views.is_even(array.shape, strides, 1) is True else None


def _renumbered(edge: Edge, value: Any, places: dict[int, int]) -> ir.Value:
    """A edge's tag, given where each of its own options has gone."""
    *others, last = places.items()
    if others and all(old == new for old, new in places.items()):
        return value.tag
    tag = ir.constant(last[1])
    with ir.inside(edge.path.region):
        for old, new in others:
            tag = ops.select(ops.eq(value.tag, old), new, tag)
    return tag
