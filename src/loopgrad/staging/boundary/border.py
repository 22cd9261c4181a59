"""The call boundary: translates the arguments and the globals, and guards all that staging learns of them."""

from __future__ import annotations

import functools
import types
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir
from loopgrad.ops.sessions import Session
from loopgrad.staging import origins
from loopgrad.staging.boundary.changes import Change, PackedItems, RealArrays, set_name
from loopgrad.staging.boundary.guards import Guards, Place, are_same
from loopgrad.staging.boundary.inputs import Inputs, number_dtype
from loopgrad.staging.hints import Hints
from loopgrad.staging.policy import Policy
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Kind, all_kinds
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.values.frames import Namespace, Variable
from loopgrad.staging.values.heap import OUTSIDE, UNBOUND, Box, Location, tick
from loopgrad.staging.values.objects import Conflict


class WriteBackTarget(NamedTuple):
    """Where a location's value goes after the call: into the object at `position`, as its contents or under `name`.

    `before()` has the guards keep what it held when the call began, and gives the position of that.
    """

    kind: Passable
    location: Any
    first: Any
    position: int
    name: Any
    key: str
    before: Callable[[], int]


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
        value = snapshot.of(target.location.value)
        return Change(target.position, value, functools.partial(set_name, target.name), target.before())

    def arrays(self, boundary: Boundary, target: WriteBackTarget) -> RealArrays | None:
        """The caller's arrays that the location stands for, which must not overlap others if they are written."""
        return None

    def packed(self, boundary: Boundary, target: WriteBackTarget) -> PackedItems | None:
        """What a container came as, if not item by item. Its items must be no other objects if they are written."""
        return None


NAMED = Passable()
FEW_CONSTANTS = 8


def _is_table(items: tuple[Any, ...]) -> bool:
    return all(_is_table(item) if type(item) is tuple else type(item) in (float, int, str) for item in items)


def loader_of(thing: Any) -> Passable | None:
    loaders = (each for each in all_kinds() if isinstance(each, Passable) and each.accepts(thing))
    return max(loaders, key=lambda each: each.priority, default=None)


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
        # What adds the guards that can be written only once the whole function has been staged.
        self.last_steps: list[Callable[[], None]] = []
        self._translated: dict[int, tuple[Any, str, Any]] = {}
        self._namespaces: dict[int, Namespace] = {}
        self._places: dict[int, tuple[Any, Place]] = {}
        self._loaded: dict[int, tuple[Any, Any, str]] = {}
        self.keeps_identities = False
        self._owners: dict[int, int] = {}

    def held(self, thing: Any) -> Any:
        """Translate an object that needs no finding, such as the function that is being compiled."""
        label = getattr(thing, "__name__", type(thing).__name__)
        return self.translate(thing, Place(self.code_of(thing), self.key_of(thing), label, True))

    def code_of(self, thing: Any) -> str:
        """An expression by which the guards find, on each call, what stands where this object stood."""
        return self._places[id(thing)][1].code if id(thing) in self._places else self.guards.name(thing)

    def key_of(self, thing: Any) -> str:
        if id(thing) in self._places:
            return self._places[id(thing)][1].key
        if callable(thing):
            return origins.qualified_name(thing)
        return repr(thing) if thing is None or isinstance(thing, (str, int, float)) else str(id(thing))

    def translate(self, thing: Any, place: Place) -> Any:
        kind = type(thing)
        if number_dtype(kind) is not None:
            return self.inputs.number(thing, place)
        place = place._replace(code=self.guards.let(place.code))
        if id(thing) in self._translated:
            _, code, staged = self._translated[id(thing)]
            if code != place.code:
                self.guards.require(f"{place.code} is {code}")
                self.cx.heap.found_again[id(staged)] = tick()
            return staged
        if (loader := loader_of(thing)) is None:
            return self.known(thing, place)
        if place.code not in self.guards.namespace:
            self.guards.require(f"type({place.code}) is {self.guards.name(kind)}")
        # It may first be met in a branch or a loop, but it is there on every path.
        with ir.inside(self.graph.body), ir.placed(ir.Placement()):
            staged = loader.load(self, thing, place)
        self._loaded[id(staged)] = staged, thing, place.code
        return staged

    def is_one_object(self, first: Any, second: Any) -> bool | None:
        """Whether two staged values stand for one real object. None unless both came from outside."""
        if not (id(first) in self._loaded and id(second) in self._loaded):
            return None
        (_, one, code), (_, other, other_code) = self._loaded[id(first)], self._loaded[id(second)]
        self.guards.require(f"({code} is {other_code}) is {one is other}")
        return one is other

    def known(self, thing: Any, place: Place) -> Any:
        """An object that stays itself."""
        guards, own = self.guards, self.guards.name(thing)
        if id(thing) in self.cx.heap.transient:
            guards.require(f"type({place.code}) is {guards.name(type(thing))}")
            self._places.setdefault(id(thing), (thing, place))
        elif place.code != own:
            by_value = origins.is_value(thing)
            guards.require(f"({place.code} is {own}{f' or {guards.name(are_same)}({place.code}, {own})' * by_value})")
        if isinstance(thing, np.ndarray) and not (type(thing) is np.ndarray and origins.holds_objects(thing)):
            what = f"an array of the dtype {thing.dtype}" if type(thing) is np.ndarray else f"a {type(thing).__name__}"
            return Conflict(f"`{place.label}` is {what}, which is not supported.", "Pass a plain array of numbers.")
        return thing

    def constants(self, things: tuple[Any, ...], place: Place) -> None:
        """Guard, all at once, a tuple of immutable objects that stay themselves, such as the keys of a dict."""
        own = self.guards.name(things)
        is_text = all(type(each) is str for each in things)
        self.guards.require(
            f"{place.code} == {own}" if is_text else f"{self.guards.name(are_same)}({place.code}, {own})"
        )

    @functools.cached_property
    def session(self) -> tuple[ir.Value, str]:
        """The number of a session that each call opens and holds, and an expression for that session."""
        code = self.guards.let(f"{self.guards.name(Session)}()")
        self.position_of(None, code)
        return self.inputs.opaque(f"{code}.number", "session"), code

    def handle(self, place: Place) -> ir.Value:
        """The handle of an object that only calls out use, so that another will do in its place."""
        return self.inputs.opaque(self.guards.let(f"{self.session[1]}.keep({place.code})"), place.label)

    def remember(self, thing: Any, place: Place, staged: Any) -> None:
        self._translated[id(thing)] = thing, place.code, staged
        self._places[id(thing)] = thing, place

    def position_of(self, thing: Any, code: str) -> int:
        self.objects.append(thing)
        self.guards.objects.append(code)
        return len(self.objects) - 1

    def adopt(self, thing: Any, place: Place, staged: Any, location: Any = None) -> None:
        """Note that a staged object stands for a real one."""
        self.remember(thing, place, staged)
        identity = staged if location is None else location
        self.positions[identity] = self.position_of(thing, place.code)
        if self.keeps_identities:
            self.cx.heap.origins[identity] = Box(self.positions[identity])

    def write_back(
        self, location: Location, place: Place, kind: Passable = NAMED, position: int | None = None, name: Any = None
    ) -> None:
        """What the location holds now is what it came with, from `place`. If that changes, so does the real object."""
        position = self.positions[location] if position is None else position
        code = self.guards.name(UNBOUND) if location.value is UNBOUND else place.code
        before = functools.cache(lambda: self.keep(code))
        self.targets[location] = WriteBackTarget(kind, location, location.value, position, name, place.key, before)

    def keep(self, code: str) -> int:
        """The position of something that the guards work out for the writing back."""
        return self.position_of(None, self.guards.let(code))

    def items(self, items: Any, place: Place) -> tuple[Any, ...]:
        if table := self.table(tuple(items), place):
            return table
        self.guards.require(f"len({place.code}) == {len(items)}")
        return tuple(self.translate(item, place.within(f"{place.code}[{k}]", k)) for k, item in enumerate(items))

    def table(self, items: tuple[Any, ...], place: Place) -> tuple[Any, ...] | None:
        """Many numbers and strings among the globals stay themselves, under one guard, until they are seen to vary."""
        if len(items) <= FEW_CONSTANTS or not (place.is_constant and _is_table(items)):
            return None
        if not (self.cx.bake or place.is_static or self.inputs.stays(repr(items), place.within(place.code, "items"))):
            return None
        self.constants(items, place._replace(code=f"tuple({place.code})"))
        return items

    def cell(self, name: str, cell: types.CellType, function: Place, k: int) -> Variable:
        place = function.within(self.guards.let(f"{function.code}.__closure__[{k}]"), name)._replace(label=name)
        if id(cell) in self._translated:
            return self.translate(cell, place)
        variable = Variable(name, None, OUTSIDE)
        self.adopt(cell, place, variable)
        inside = place._replace(code=f"{place.code}.cell_contents")
        try:
            contents = cell.cell_contents
        except ValueError:
            self.guards.require(f"{place.code} == {self.guards.name(types.CellType())}")
        else:
            variable.value = self.translate(contents, inside)
        self.write_back(variable, inside, name="cell_contents")
        return variable

    def namespace(self, owner: Any) -> Namespace:
        """The variables of a module, given its dict, of a class, or of a real object that keeps attributes."""
        if id(owner) not in self._namespaces:
            if isinstance(owner, type):
                self.guards.require(f"{self.guards.name(owner)}.__bases__ is {self.guards.name(owner.__bases__)}")
            hidden = type(owner) is dict and owner.get("__name__") in origins.PRELUDES
            self._namespaces[id(owner)] = Namespace(owner, functools.partial(self._variable, owner, hidden), hidden)
        return self._namespaces[id(owner)]

    def has_variables(self, owner: Any) -> bool:
        return id(owner) in self._namespaces

    def _variable(self, owner: Any, hidden: bool, name: str) -> Variable:
        guards, variable, is_module = self.guards, Variable(name, None, OUTSIDE), type(owner) is dict
        if hidden:
            variable.value = owner.get(name, UNBOUND)
            return variable
        if is_module or isinstance(owner, type):
            entries = owner if is_module else vars(owner)
            value, code = entries.get(name, UNBOUND), f"{guards.name(entries)}[{guards.name(name)}]"
            absence = f"{guards.name(name)} not in {guards.name(entries)}"
        else:
            value = getattr(owner, name, UNBOUND)
            code = f"getattr({self.code_of(owner)}, {guards.name(name)}, {guards.name(UNBOUND)})"
            absence = f"{code} is {guards.name(UNBOUND)}"
        place = Place(code, f"{owner.get('__name__') if is_module else self.key_of(owner)}:{name}", name, True)
        if value is UNBOUND:
            guards.require(absence)
        else:
            variable.value = self.translate(value, place)
        if id(owner) not in self._owners:
            self._owners[id(owner)] = self.position_of(owner, self.code_of(owner))
        self.write_back(variable, place, NAMED, self._owners[id(owner)], name)
        return variable
