"""Instances of classes that derive from `dict`, such as the results of SciPy's solvers."""

from __future__ import annotations

import types
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad.staging import origins
from loopgrad.staging.boundary.border import Boundary
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects import dicts, lookup
from loopgrad.staging.objects.dicts import Dict, DictKind
from loopgrad.staging.objects.keyed import bases, entries, prelude
from loopgrad.staging.objects.keyed.entries import Entry
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Members, kind_of, members, serves
from loopgrad.staging.protocol.models import Model, register_model
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Group, Structure, TreeDef
from loopgrad.staging.values import dims
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import OUTSIDE, UNBOUND, Box


class DictInstance(Dict):
    """`attributes` holds its `__dict__`, or None if that is the instance itself."""

    __slots__ = ("attributes",)

    def __init__(self, value: Any, attributes: Any, python_type: type, born: int | None = None) -> None:
        super().__init__(value, born, python_type)
        self.attributes = Box(attributes, self.born)

    def like(self, contents: Any) -> Dict:
        return Dict(contents)


def is_subclass(kind: Any) -> bool:
    if not (isinstance(kind, type) and issubclass(kind, dict)) or issubclass(kind, dicts.CLASSES[1:]) or kind is dict:
        return False
    return kind.__new__ is dict.__new__ and all(
        each in (dict, object) or origins.is_python_class(each) for each in kind.__mro__
    )


def make(cx: Context, kind: type, /, *args: Any, **kwargs: Any) -> DictInstance:
    made = DictInstance({}, Dict({}), kind)
    cx.call(lookup.from_class(cx, kind.__mro__, made, "__init__"), *args, **kwargs)
    return made


# What such a class reaches through `super()`, or by name.
for _name, _method in {
    **{name: method for name, method in DictKind.methods.items() if name[0] != "_"},
    "__init__": DictKind.methods["update"],
    "__getitem__": Model(lambda cx, owner, key: kind_of(owner).getitem(cx, owner, key)),
    "__setitem__": Model(lambda cx, owner, key, value: kind_of(owner).setitem(cx, owner, key, value)),
    "__delitem__": Model(lambda cx, owner, key: kind_of(owner).setitem(cx, owner, key, UNBOUND)),
    "__contains__": DictKind.methods["__contains__"],
    "__len__": Model(entries.length_of),
}.items():
    register_model(vars(dict)[_name], _method)


@dataclass(frozen=True)
class _InstanceDef(TreeDef):
    """Its parts are a plain dict of its entries, and its `__dict__`. No code of the class's runs."""

    is_mutable = True

    def staged(self, parts: Sequence[Any]) -> DictInstance:
        return DictInstance(parts[0].value, parts[1], self.python_type)

    def real(self, parts: Sequence[Any]) -> Any:
        made: Any = dict.__new__(self.python_type)
        dict.update(made, parts[0])
        if parts[1] is None or parts[1]:
            object.__setattr__(made, "__dict__", made if parts[1] is None else parts[1])
        return made


@dataclass(frozen=True)
class _EntriesDef(TreeDef):
    """The same for one that has no attributes of its own, whose parts are the values of its keys."""

    names: tuple[Any, ...] = ()
    is_own_dict: bool = False
    is_mutable = True

    def staged(self, parts: Sequence[Any]) -> DictInstance:
        own = dict(zip(self.names, parts, strict=True))
        return DictInstance(own, None if self.is_own_dict else Dict({}), self.python_type)

    def real(self, parts: Sequence[Any]) -> Any:
        return _InstanceDef(self.python_type).real(
            [zip(self.names, parts, strict=True), None if self.is_own_dict else {}]
        )


def _own_attributes(cx: Context, owner: DictInstance) -> Dict:
    return cx.contents(owner.attributes) or owner


@serves(DictInstance)
class DictInstanceKind(DictKind):
    def special(self, cx: Context, owner: DictInstance, name: str) -> Any:
        classes = owner.python_type.__mro__
        return lookup.special(cx, owner, name, classes[: classes.index(dict)])

    def attribute(self, cx: Context, owner: Any, name: str) -> Any:
        def inherited() -> Any:
            found = lookup.from_class(cx, classes, owner, name)
            if found is not UNBOUND or not (hook := self.special(cx, owner, "__getattr__")):
                return found
            found = cx.call(prelude.attribute_if_any, hook, name)
            return cx.split(found, lambda each: UNBOUND if each is NotImplemented else each)

        classes = owner.python_type.__mro__
        if isinstance(owner.python_type.__getattribute__, types.FunctionType):
            cx.refuse("`__getattribute__` is not supported.", "Use `__getattr__`.")
        if name == "__dict__":
            return _own_attributes(cx, owner)
        if isinstance(lookup.declared_in(cx, classes, name)[1], property):
            return inherited()
        return entries.look_up(cx, _own_attributes(cx, owner), name, Entry.get, inherited)

    def has_attribute(self, cx: Context, owner: DictInstance, name: str) -> Flag:
        return dims.negated(operations.identical(cx, self.attribute(cx, owner, name), UNBOUND))

    def set_attribute(self, cx: Context, owner: DictInstance, name: str, value: Any) -> None:
        declared = lookup.declared_in(cx, owner.python_type.__mro__, name)[1]
        if hook := self.special(cx, owner, "__delattr__" if value is UNBOUND else "__setattr__"):
            cx.call(hook, name, *(() if value is UNBOUND else (value,)))
        elif name == "__dict__" and value is owner and owner.born != OUTSIDE:
            cx.set_field(owner, "attributes", None)
        elif isinstance(declared, property) and declared.fset and value is not UNBOUND:
            cx.call(declared.fset, owner, value)
        elif value is UNBOUND or hasattr(declared, "__set__") or not owner.python_type.__dictoffset__:
            super().set_attribute(cx, owner, name, value)
        else:
            entries.put(cx, _own_attributes(cx, owner), name, value)

    def missing(self, cx: Context, owner: Any, key: Any) -> Any:
        hook = self.special(cx, owner, "__missing__")
        return cx.call(hook, key) if hook else super().missing(cx, owner, key)

    def has_positions(self, value: Dict) -> bool:
        return value.python_type.__iter__ is dict.__iter__ and super().has_positions(value)  # type: ignore[attr-defined]

    def iterated(self, cx: Context, value: Any) -> Any:
        method = self.special(cx, value, "__iter__")
        return cx.call(method) if method else super().iterated(cx, value)

    def copy(self, cx: Context, value: DictInstance) -> DictInstance:
        attributes = cx.contents(value.attributes)
        return DictInstance(bases.copied(cx, value), attributes and Dict(attributes.value), value.python_type)

    def blank(self, value: Dict) -> DictInstance:
        return DictInstance(UNBOUND, UNBOUND, value.python_type)

    def fields(self, value: DictInstance) -> Mapping[Any, Any]:
        return {None: value, "attributes": value.attributes}

    def field(self, value: DictInstance, name: Any) -> Any:
        return self.fields(value)[name]

    def children(self, value: DictInstance) -> Iterable[tuple[Hashable, Any]]:
        return [("value", value.value), ("attributes", value.attributes)]

    def members(self, value: Any) -> Members | None:
        attributes = value.attributes.value
        if type(value.value) is not dict or (attributes is not None and attributes.value != {}):
            return None
        return Members(_EntriesDef(value.python_type, tuple(value.value), attributes is None), [*value.value.values()])

    def flatten_contents(self, snapshot: Snapshot, value: Any) -> Structure:
        if found := members(value):
            return snapshot.group(found)
        own = super().flatten_contents(snapshot, Dict(snapshot.cx.contents(value)))
        return Group(_InstanceDef(value.python_type), (own, snapshot.of(value.attributes.value)))

    def mapped(self, change: TreeMap, value: Any) -> Any:
        own = super().mapped(change, Dict(change.cx.contents(value)))
        return DictInstance(own.value, change(value.attributes.value), value.python_type)

    def accepts(self, thing: Any) -> bool:
        """What is read from the caller's instance is read by the methods of its class."""
        readers = ("__iter__", "__getitem__", "__len__", "keys", "values", "items")
        is_plain = is_subclass(type(thing)) and all(getattr(type(thing), name) is vars(dict)[name] for name in readers)
        return is_plain and bases.are_plain_keys(thing)

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Dict:
        staged = self.filled(boundary, thing, place, DictInstance(UNBOUND, Dict({}, OUTSIDE), type(thing), OUTSIDE))
        if type(thing).__dictoffset__:
            attributes = boundary.translate(vars(thing), place.within(f"vars({place.code})", "__dict__"))
            staged.attributes.value = None if attributes is staged else attributes
        return staged
