"""Translates what exists before the call, the arguments and the globals, and guards all that staging learns of it."""

from __future__ import annotations

import builtins
import enum
import functools
import types
from collections import OrderedDict, defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from loopgrad import cfg
from loopgrad.library.numpy import Array
from loopgrad.library.pandas import series
from loopgrad.staging import library
from loopgrad.staging.boundary import packing
from loopgrad.staging.boundary.guards import Guards, Place
from loopgrad.staging.boundary.inputs import Inputs
from loopgrad.staging.frames import Closure, Namespace, Variable, code_of
from loopgrad.staging.heap import OUTSIDE, UNBOUND, Box, Location
from loopgrad.staging.objects.layouts import Stack
from loopgrad.staging.values.objects import Conflict, Dict, Instance, List, Partial, tuple_like

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

# A list of up to so many arrays is taken for a few named things, and a constant list of so many numbers for a table.
FEW_ARRAYS, FEW_NUMBERS = 4, 16


class Home(NamedTuple):
    """Where a location's value goes after the call: into the object at `position`, as its contents or under `name`."""

    position: int
    name: Any
    first: Any
    key: str


class Outside:
    def __init__(self, stager: Stager, bake: bool, constant_integers: bool) -> None:
        self.stager, self.hints, self.guards = stager, stager.hints, Guards()
        self.bake, self.inputs = bake, Inputs(stager, self.guards, bake, constant_integers)
        # The real objects, and the position among them of each mutable staged one.
        self.objects: list[Any] = []
        self.positions: dict[Any, int] = {}
        self.homes: dict[Location, Home] = {}
        self._translated: dict[int, tuple[Any, str, Any]] = {}
        self._namespaces: dict[int, Namespace] = {}
        self._labels: list[series.Labels] = []

    def held(self, thing: Any) -> Any:
        """Translate an object that needs no finding, such as the function that is being compiled."""
        label = getattr(thing, "__name__", type(thing).__name__)
        key = library.qualified_name(thing) if callable(thing) else str(id(thing))
        return self.translate(thing, Place(self.guards.name(thing), key, label, True))

    def translate(self, thing: Any, place: Place) -> Any:
        kind = type(thing)
        if packing.number_dtype(kind) is not None:
            return self.inputs.number(thing, place)
        place = place._replace(code=self.guards.let(place.code))
        if id(thing) in self._translated:
            _, code, staged = self._translated[id(thing)]
            if code != place.code:
                self.guards.require(f"{place.code} is {code}")
            return staged
        translator = self._translator(thing)
        if translator is None:
            return self._known(thing, place)
        if place.code not in self.guards.namespace:
            self.guards.require(f"type({place.code}) is {self.guards.name(kind)}")
        return translator(thing, place)

    def _translator(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is np.ndarray:
            return self._array if packing.is_supported(thing.dtype) else None
        if series.is_series(thing):
            return self._series
        if isinstance(thing, library.IMMUTABLE):
            return None
        if isinstance(thing, tuple):
            return self._tuple
        if kind is types.FunctionType:
            return None if library.is_library(thing.__globals__.get("__name__")) else self._function
        if kind is types.MethodType:
            return (
                self._method
                if library.is_plain_class(type(thing.__self__)) or isinstance(thing.__self__, type)
                else None
            )
        by_type = {list: self._list, slice: self._slice, set: self._set, functools.partial: self._partial}
        if kind in (dict, OrderedDict, defaultdict):
            return self._dict if all(isinstance(key, (str, int, tuple, enum.Enum, float)) for key in thing) else None
        return by_type.get(kind) or (self._instance if library.is_plain_class(kind) else None)

    def _known(self, thing: Any, place: Place) -> Any:
        own = self.guards.name(thing)
        if type(thing) in (str, bytes, range, frozenset):
            self.guards.require(f"type({place.code}) is type({own})", f"{place.code} == {own}")
        elif place.code != own:
            self.guards.require(f"{place.code} is {own}")
        if isinstance(thing, np.ndarray):
            what = f"an array of the dtype {thing.dtype}" if type(thing) is np.ndarray else f"a {type(thing).__name__}"
            return Conflict(f"`{place.label}` is {what}, which is not supported.", "Pass a plain array of numbers.")
        return thing

    def _remember(self, thing: Any, place: Place, staged: Any) -> None:
        self._translated[id(thing)] = thing, place.code, staged

    def _position(self, thing: Any, place: Place) -> int:
        self.objects.append(thing)
        self.guards.objects.append(place.code)
        return len(self.objects) - 1

    def _adopt(self, thing: Any, place: Place, staged: Any, location: Any = None) -> None:
        """Note that a staged object stands for a real one."""
        self._remember(thing, place, staged)
        self.positions[staged if location is None else location] = self._position(thing, place)

    def _settle(self, location: Location, place: Place, position: int | None = None, name: Any = None) -> None:
        self.homes[location] = Home(
            self.positions[location] if position is None else position, name, location.value, place.key
        )

    def _array(self, array: np.ndarray, place: Place) -> Array:
        staged = Array(self.inputs.buffer(array, place))
        self._adopt(array, place, staged, staged.buffer)
        self._settle(staged.buffer, place)
        return staged

    def _series(self, real: Any, place: Place) -> Any:
        guards, by_position = self.guards, series.has_positions_for_labels(real)
        guards.require(f"{guards.name(series.has_positions_for_labels)}({place.code}) is {by_position}")
        labels = series.POSITIONS
        if not by_position:
            labels = next((each for each in self._labels if each.index.equals(real.index)), series.Labels(real.index))
            self._labels.append(labels)
            guards.require(f"{place.code}.index.equals({guards.name(labels.index)})")
        values = self.translate(real.to_numpy(), place._replace(code=f"{place.code}.to_numpy()"))
        return series.Series(values, labels) if type(values) is Array else values

    def _items(self, items: Any, place: Place) -> tuple[Any, ...]:
        self.guards.require(f"len({place.code}) == {len(items)}")
        return tuple(self.translate(item, place.within(f"{place.code}[{k}]", k)) for k, item in enumerate(items))

    def _tuple(self, items: tuple[Any, ...], place: Place) -> tuple[Any, ...]:
        return tuple_like(items, self._items(items, place))

    def _slice(self, bounds: slice, place: Place) -> slice:
        names = ("start", "stop", "step")
        return slice(
            *(self.translate(getattr(bounds, each), place.within(f"{place.code}.{each}", each)) for each in names)
        )

    def _set(self, items: set[Any], place: Place) -> frozenset[Any]:
        self.guards.require(f"{place.code} == {self.guards.name(frozenset(items))}")
        return frozenset(items)

    def _list(self, items: list[Any], place: Place) -> List:
        staged = List(UNBOUND, OUTSIDE)
        self._adopt(items, place, staged)
        staged.value = self._stack(items, place) or self._items(items, place)
        self._settle(staged, place)
        return staged

    def _stack(self, items: list[Any], place: Place) -> Stack | None:
        widens = self.hints.floats_in_inner_lists
        packed = None if place.key in self.hints.fixed_lists else packing.pack(items, widens)
        if packed is None or (
            type(items[0]) is np.ndarray and len(items) <= FEW_ARRAYS and self.inputs.stays(len(items), place)
        ):
            return None
        if place.is_constant and (self.bake or (len(items) <= FEW_NUMBERS and self.inputs.stays(repr(items), place))):
            return None
        layout, guards = packed[0], self.guards
        code = guards.let(f"{guards.name(packing.columns_in)}({guards.name(layout)}, {place.code}, {widens})")
        guards.require(code)
        columns = [self.inputs.column(each, place.within(f"{code}[{k}]", k)) for k, each in enumerate(packed[1])]
        return Stack(layout, tuple(columns), is_filled=True)

    def fix_length(self, items: Any) -> None:
        """Stage again with a list from outside taken item by item, if this is one."""
        if isinstance(items, List) and items in self.homes:
            self.hints.add(self.hints.fixed_lists, self.homes[items].key)

    def _dict(self, entries: dict[Any, Any], place: Place) -> Dict:
        staged = Dict(UNBOUND, OUTSIDE, type(entries), getattr(entries, "default_factory", None))
        self._adopt(entries, place, staged)
        self.guards.require(f"list({place.code}) == {self.guards.name(list(entries))}")
        places = {key: place.within(f"{place.code}[{self.guards.name(key)}]", key) for key in entries}
        staged.value = {key: self.translate(value, places[key]) for key, value in entries.items()}
        self._settle(staged, place)
        return staged

    def _instance(self, thing: Any, place: Place) -> Instance:
        staged = _OutsideInstance(self, thing, place)
        self._adopt(thing, place, staged)
        return staged

    def attribute_of(self, instance: _OutsideInstance, name: str) -> Box:
        code = f"{self.guards.name(own_attribute)}({instance.place.code}, {self.guards.name(name)})"
        box, place = Box(UNBOUND, OUTSIDE), instance.place.within(code, name)
        instance.fields[name] = box
        box.value = self.translate(own_attribute(instance.real, name), place)
        self._settle(box, place, self.positions[instance], name)
        return box

    def _method(self, method: types.MethodType, place: Place) -> Partial:
        function = self.translate(method.__func__, place.within(f"{place.code}.__func__", "function"))
        return Partial(function, (self.translate(method.__self__, place.within(f"{place.code}.__self__", "self")),))

    def _partial(self, partial: functools.partial[Any], place: Place) -> Partial:
        function = self.translate(partial.func, place.within(f"{place.code}.func", "function"))
        args = self.translate(partial.args, place.within(f"{place.code}.args", "args"))
        keywords = self.translate(partial.keywords, place.within(f"{place.code}.keywords", "keywords")).value
        return Partial(function, args, tuple(keywords), tuple(keywords.values()))

    def _function(self, function: types.FunctionType, place: Place) -> Any:
        """A function is guarded by its code, so a lambda that is made anew for each call is compiled once."""
        try:
            node, file = cfg.find_source(function)
        except cfg.SourceNotFound:
            return self._known(function, place)
        guards, code = self.guards, place.code
        if function.__module__ not in library.PRELUDES:
            guards.require(f"{code}.__code__ is {guards.name(function.__code__)}")
        if code != guards.name(function):
            guards.require(f"{code}.__globals__ is {guards.name(function.__globals__)}")
        names, place = function.__code__.co_freevars, place._replace(is_constant=True)
        cells = tuple(
            self._cell(name, cell, place, k)
            for k, (name, cell) in enumerate(zip(names, function.__closure__ or (), strict=True))
        )
        defaults = function.__defaults__ and self.translate(
            function.__defaults__, place.within(f"{code}.__defaults__", "defaults")
        )
        keywords = function.__kwdefaults__ or {}
        if keywords:
            keywords = self.translate(keywords, place.within(f"{code}.__kwdefaults__", "defaults")).value
        namespace = self.namespace(function.__globals__)
        closure = Closure(
            code_of(node, file),
            namespace,
            names,
            cells,
            defaults or (),
            tuple(keywords),
            tuple(keywords.values()),
            function,
        )
        self._remember(function, place, closure)
        return closure

    def _cell(self, name: str, cell: types.CellType, function: Place, k: int) -> Variable:
        place = function.within(self.guards.let(f"{function.code}.__closure__[{k}]"), name)._replace(label=name)
        if id(cell) in self._translated:
            return self.translate(cell, place)
        variable = Variable(name, None, OUTSIDE)
        self._adopt(cell, place, variable)
        try:
            contents = cell.cell_contents
        except ValueError:
            self.guards.require(f"{place.code} == {self.guards.name(types.CellType())}")
        else:
            variable.value = self.translate(contents, place._replace(code=f"{place.code}.cell_contents"))
        self._settle(variable, place, name="cell_contents")
        return variable

    def namespace(self, owner: Any) -> Namespace:
        """The variables of a module, given its dict, or of a class."""
        if id(owner) not in self._namespaces:
            hidden = isinstance(owner, dict) and owner.get("__name__") in library.PRELUDES
            self._namespaces[id(owner)] = Namespace(owner, functools.partial(self._global, owner, hidden), hidden)
        return self._namespaces[id(owner)]

    def _global(self, owner: Any, hidden: bool, name: str) -> Variable:
        is_class, guards = isinstance(owner, type), self.guards
        entries, variable = vars(owner) if is_class else owner, Variable(name, None, OUTSIDE)
        if hidden:
            variable.value = entries.get(name, UNBOUND)
            return variable
        scope = library.qualified_name(owner) if is_class else owner.get("__name__")
        place = Place(f"{guards.name(entries)}[{guards.name(name)}]", f"{scope}:{name}", name, True)
        if name in entries:
            variable.value = self.translate(entries[name], place)
        else:
            guards.require(f"{guards.name(name)} not in {guards.name(entries)}")
        self._settle(variable, place, self._position(owner, place._replace(code=guards.name(owner))), name)
        return variable


def builtin(name: str) -> Any:
    return vars(builtins).get(name, UNBOUND)


def own_attribute(instance: Any, name: str) -> Any:
    """An attribute that the instance holds itself. No code of the user's runs."""
    slot = getattr(type(instance), name, None)
    if type(slot) is not types.MemberDescriptorType:
        return getattr(instance, "__dict__", {}).get(name, UNBOUND)
    try:
        return slot.__get__(instance)
    except AttributeError:
        return UNBOUND


class _OutsideInstance(Instance):
    def __init__(self, outside: Outside, real: Any, place: Place) -> None:
        super().__init__(type(real), OUTSIDE)
        self.outside, self.real, self.place = outside, real, place
        self._complete = False

    def field(self, name: str) -> Box:
        return self.fields.get(name) or self.outside.attribute_of(self, name)

    def all_fields(self) -> dict[str, Box]:
        if not self._complete:
            self._complete, guards = True, self.outside.guards
            names = list(getattr(self.real, "__dict__", ()))
            guards.require(f"list(getattr({self.place.code}, '__dict__', ())) == {guards.name(names)}")
            slots = [
                name
                for base in self.python_type.__mro__
                for name, each in vars(base).items()
                if type(each) is types.MemberDescriptorType and name != "__dict__"
            ]
            self.fields = {name: self.field(name) for name in (*slots, *names)} | self.fields
        return self.fields
