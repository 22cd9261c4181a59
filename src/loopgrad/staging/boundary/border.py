"""The call boundary: translates the arguments and the globals, and guards all that staging learns of them."""

from __future__ import annotations

import functools
import types
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir
from loopgrad.staging import origins
from loopgrad.staging.boundary.changes import Change, RealArrays, set_name
from loopgrad.staging.boundary.guards import Guards, Place
from loopgrad.staging.boundary.inputs import Inputs, number_dtype
from loopgrad.staging.hints import Hints
from loopgrad.staging.policy import Policy
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Kind, all_kinds
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.values.frames import Namespace, Variable
from loopgrad.staging.values.heap import OUTSIDE, UNBOUND, Location
from loopgrad.staging.values.objects import Conflict


class WriteBackTarget(NamedTuple):
    """Where a location's value goes after the call: into the object at `position`, as its contents or under `name`."""

    kind: Passable
    location: Any
    first: Any
    position: int
    name: Any
    key: str


class Passable(Kind):
    """A kind whose values can come from the caller. By default, what is written back is a variable or an attribute."""

    def accepts(self, thing: Any) -> bool:
        """Whether it loads this real object. Of two that do, that with the higher priority has it."""
        return False

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Any:
        """The staged value. Whatever this learns of the object, beyond its type, it has to guard."""
        raise NotImplementedError

    def has_changed(self, boundary: Boundary, target: WriteBackTarget) -> bool:
        return target.location.value is not target.first

    def change(self, snapshot: Snapshot, target: WriteBackTarget) -> Change:
        """What to do to the real object at run time."""
        return Change(target.position, snapshot.of(target.location.value), functools.partial(set_name, target.name))

    def arrays(self, boundary: Boundary, target: WriteBackTarget) -> RealArrays | None:
        """The caller's arrays that the location stands for, which must not overlap others if they are written."""
        return None

    def guard_writes(self, boundary: Boundary, target: WriteBackTarget) -> None:
        """Guard whatever else the writes to it assumed, once the whole function has been staged."""


NAMED = Passable()


class Boundary:
    def __init__(self, cx: Context, graph: ir.Graph, hints: Hints, policy: Policy) -> None:
        self.cx, self.graph, self.guards = cx, graph, Guards()
        self.inputs = Inputs(graph, cx.heap, self.guards, hints, policy, cx.bake)
        # The real objects, and the position among them of each mutable staged one.
        self.objects: list[Any] = []
        self.positions: dict[Any, int] = {}
        self.targets: dict[Location, WriteBackTarget] = {}
        # What each kind keeps from one object that it loads to the next.
        self.notes: defaultdict[Kind, list[Any]] = defaultdict(list)
        self._translated: dict[int, tuple[Any, str, Any]] = {}
        self._namespaces: dict[int, Namespace] = {}

    def held(self, thing: Any) -> Any:
        """Translate an object that needs no finding, such as the function that is being compiled."""
        label = getattr(thing, "__name__", type(thing).__name__)
        key = origins.qualified_name(thing) if callable(thing) else str(id(thing))
        return self.translate(thing, Place(self.guards.name(thing), key, label, True))

    def translate(self, thing: Any, place: Place) -> Any:
        kind = type(thing)
        if number_dtype(kind) is not None:
            return self.inputs.number(thing, place)
        place = place._replace(code=self.guards.let(place.code))
        if id(thing) in self._translated:
            _, code, staged = self._translated[id(thing)]
            if code != place.code:
                self.guards.require(f"{place.code} is {code}")
            return staged
        loaders = (each for each in all_kinds() if isinstance(each, Passable) and each.accepts(thing))
        loader = max(loaders, key=lambda each: each.priority, default=None)
        if loader is None:
            return self.known(thing, place)
        if place.code not in self.guards.namespace:
            self.guards.require(f"type({place.code}) is {self.guards.name(kind)}")
        return loader.load(self, thing, place)

    def known(self, thing: Any, place: Place) -> Any:
        """An object that stays itself."""
        own = self.guards.name(thing)
        if type(thing) in (str, bytes, range, frozenset):
            self.guards.require(f"type({place.code}) is type({own})", f"{place.code} == {own}")
        elif place.code != own:
            self.guards.require(f"{place.code} is {own}")
        if isinstance(thing, np.ndarray):
            what = f"an array of the dtype {thing.dtype}" if type(thing) is np.ndarray else f"a {type(thing).__name__}"
            return Conflict(f"`{place.label}` is {what}, which is not supported.", "Pass a plain array of numbers.")
        return thing

    def remember(self, thing: Any, place: Place, staged: Any) -> None:
        self._translated[id(thing)] = thing, place.code, staged

    def _position(self, thing: Any, place: Place) -> int:
        self.objects.append(thing)
        self.guards.objects.append(place.code)
        return len(self.objects) - 1

    def adopt(self, thing: Any, place: Place, staged: Any, location: Any = None) -> None:
        """Note that a staged object stands for a real one."""
        self.remember(thing, place, staged)
        self.positions[staged if location is None else location] = self._position(thing, place)

    def write_back(
        self, location: Location, place: Place, kind: Passable = NAMED, position: int | None = None, name: Any = None
    ) -> None:
        """What the location holds now is what it came with. If that changes, the real object is changed to match."""
        position = self.positions[location] if position is None else position
        self.targets[location] = WriteBackTarget(kind, location, location.value, position, name, place.key)

    def items(self, items: Any, place: Place) -> tuple[Any, ...]:
        self.guards.require(f"len({place.code}) == {len(items)}")
        return tuple(self.translate(item, place.within(f"{place.code}[{k}]", k)) for k, item in enumerate(items))

    def cell(self, name: str, cell: types.CellType, function: Place, k: int) -> Variable:
        place = function.within(self.guards.let(f"{function.code}.__closure__[{k}]"), name)._replace(label=name)
        if id(cell) in self._translated:
            return self.translate(cell, place)
        variable = Variable(name, None, OUTSIDE)
        self.adopt(cell, place, variable)
        try:
            contents = cell.cell_contents
        except ValueError:
            self.guards.require(f"{place.code} == {self.guards.name(types.CellType())}")
        else:
            variable.value = self.translate(contents, place._replace(code=f"{place.code}.cell_contents"))
        self.write_back(variable, place, name="cell_contents")
        return variable

    def namespace(self, owner: Any) -> Namespace:
        """The variables of a module, given its dict, or of a class."""
        if id(owner) not in self._namespaces:
            hidden = isinstance(owner, dict) and owner.get("__name__") in origins.PRELUDES
            self._namespaces[id(owner)] = Namespace(owner, functools.partial(self._global, owner, hidden), hidden)
        return self._namespaces[id(owner)]

    def _global(self, owner: Any, hidden: bool, name: str) -> Variable:
        is_class, guards = isinstance(owner, type), self.guards
        entries, variable = vars(owner) if is_class else owner, Variable(name, None, OUTSIDE)
        if hidden:
            variable.value = entries.get(name, UNBOUND)
            return variable
        scope = origins.qualified_name(owner) if is_class else owner.get("__name__")
        place = Place(f"{guards.name(entries)}[{guards.name(name)}]", f"{scope}:{name}", name, True)
        if name in entries:
            variable.value = self.translate(entries[name], place)
        else:
            guards.require(f"{guards.name(name)} not in {guards.name(entries)}")
        self.write_back(variable, place, NAMED, self._position(owner, place._replace(code=guards.name(owner))), name)
        return variable
