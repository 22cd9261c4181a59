"""Instances of classes written in Python, whose state is their attributes."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad.staging import origins, prelude
from loopgrad.staging.boundary.border import Boundary, Passable
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects import lookup, sequences
from loopgrad.staging.objects.attributes import Attributes
from loopgrad.staging.objects.bases import ContainerKind, MutableKind
from loopgrad.staging.objects.pools import storing
from loopgrad.staging.objects.pools.intake import Intake
from loopgrad.staging.objects.pools.references import ReferenceKind
from loopgrad.staging.objects.pools.storage import PooledInstance
from loopgrad.staging.origins import own_attribute
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Kind, Members, kind_of, serves
from loopgrad.staging.protocol.models import Intrinsic, Model, find_model, model, register_model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Structure, TreeDef
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import OUTSIDE, UNBOUND, Box, Unbound, tick
from loopgrad.staging.values.objects import TaggedUnion
from loopgrad.staging.values.requests import Decision, Site, StagedMappings

_OWN_STORAGE = (types.MemberDescriptorType, functools.cached_property)


class Instance:
    """Those from outside load their attributes when first asked."""

    def __init__(self, python_type: type, born: int | None = None) -> None:
        self.python_type = python_type
        self.born = tick() if born is None else born
        self.fields: dict[str, Box] = {}
        self._remedies: Sequence[Decision] | None = None

    def leave(self, remedies: Sequence[Decision]) -> None:
        """It has moved to a pool. If something still holds it, one of the remedies has to move it earlier."""
        self._remedies = remedies

    def present(self) -> Instance:
        if self._remedies is not None:
            host.current().need(*self._remedies)
            host.refuse("This object is held by a library's object, and by a linked one.", "Give one of them a copy.")
        return self

    def field(self, name: str) -> Box:
        self.present()
        if name not in self.fields:
            self.fields[name] = Box(UNBOUND, self.born)
        return self.fields[name]

    def all_fields(self) -> dict[str, Box]:
        return self.present().fields


@dataclass(frozen=True)
class InstanceDef(TreeDef):
    """No code of the class's runs."""

    names: tuple[str, ...] = ()
    is_mutable = True

    def staged(self, parts: Sequence[Any]) -> Instance:
        made = Instance(self.python_type)
        for name, part in zip(self.names, parts, strict=True):
            made.field(name).value = part
        return made

    def real(self, parts: Sequence[Any]) -> Any:
        made = origins.blank_instance(self.python_type)
        for name, part in zip(self.names, parts, strict=True):
            if part is not UNBOUND:
                object.__setattr__(made, name, part)
        return made.realized() if self.python_type.__module__ in origins.PRELUDES else made


def _is_ours(instance: Instance) -> bool:
    """Whether it stands for one of the standard library's objects, such as a deque."""
    return instance.python_type.__module__ in origins.PRELUDES


def _real_class(instance: Instance) -> type:
    kind = instance.python_type
    return getattr(kind, "stands_for", kind) if _is_ours(instance) else kind


class _ClassBehaviour(Kind):
    """What follows from an instance's class, wherever its attributes are kept."""

    is_complete = True

    def own(self, owner: Any, name: str) -> Any:
        """An attribute that the instance holds itself, or `UNBOUND`."""
        raise NotImplementedError

    def attribute(self, cx: Context, owner: Any, name: str) -> Any:
        if not isinstance(owner.python_type.__getattribute__, types.FunctionType):
            return self.found(cx, owner, name, lambda: self.special(cx, owner, "__getattr__"))
        get, hook = (self.special(cx, owner, each) for each in ("__getattribute__", "__getattr__"))
        return cx.call(prelude.with_fallback, get, name, hook, name) if hook else cx.call(get, name)

    def found(self, cx: Context, owner: Any, name: str, find_hook: Callable[[], Any]) -> Any:
        """What `object.__getattribute__` finds, or else what the hook gives, if there is one."""
        classes = owner.python_type.__mro__
        if name == "__dict__" and owner.python_type.__dictoffset__:
            return Attributes(owner)
        if lookup.overrides_instances(lookup.declared_in(cx, classes, name)[1]):
            return lookup.described(cx, owner, name, find_hook())

        def or_inherited(own: Any) -> Any:
            found = lookup.from_class(cx, classes, owner, name) if own is UNBOUND else own
            if found is UNBOUND and _is_ours(owner):
                if (real := getattr(owner.python_type, "stands_for", None)) and not hasattr(real, name):
                    return UNBOUND
                shown = real.__name__ if real else self.type_name(owner).lower()
                cx.refuse(f"`{shown}.{name}` is not supported.", "Use it outside the compiled function.")
            hook = found is UNBOUND and find_hook()
            return cx.call(hook, name) if hook else found

        own = cx.usable(self.own(owner, name))
        may_be_absent = type(own) is TaggedUnion and any(option is UNBOUND for option in own.options)
        return cx.split(own, or_inherited) if may_be_absent else or_inherited(own)

    def seen_class(self, cx: Context, value: Any) -> Any:
        return _real_class(value)

    def instance_of(self, value: Any, classes: Any) -> Any:
        return issubclass(_real_class(value), classes)

    def has_attribute(self, cx: Context, owner: Any, name: str) -> Flag:
        return dims.negated(operations.identical(cx, operations.find_attribute(cx, owner, name), UNBOUND))

    def set_attribute(self, cx: Context, owner: Any, name: str, value: Any) -> None:
        kind: type = owner.python_type
        if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
            cx.throw(dataclasses.FrozenInstanceError, (f"cannot assign to field {name!r}",))
        if hook := self.special(cx, owner, "__delattr__" if value is UNBOUND else "__setattr__"):
            cx.call(hook, name, *(() if value is UNBOUND else (value,)))
        else:
            _set_plainly(cx, owner, name, value)

    def special(self, cx: Context, owner: Any, name: str) -> Any:
        return lookup.special(cx, owner, name)

    def iterated(self, cx: Context, value: Any) -> Any:
        return cx.call(prelude.items_of_instance, value)

    def adopted(self, cx: Context, value: Any) -> Any:
        if as_array := self.special(cx, value, "__array__"):
            return cx.call(as_array)
        is_sequence = self.special(cx, value, "__getitem__") and not hasattr(value.python_type, "keys")
        is_collection = (is_sequence or _is_ours(value)) and self.special(cx, value, "__len__")
        return cx.adopt(sequences.as_list(cx, value)) if is_collection else value


@serves(PooledInstance)
class PooledInstanceKind(ReferenceKind, _ClassBehaviour):
    def own(self, owner: PooledInstance, name: str) -> Any:
        return owner.pool.field(name).read(owner.address)

    def set_field(self, cx: Context, owner: PooledInstance, name: str, value: Any) -> bool:
        field = storing.alone(cx, owner.pool).field(name)
        field.write(cx, owner.address, storing.stored(cx, value, field.value.layout))
        return True

    def truth(self, cx: Context, value: PooledInstance) -> Flag:
        return True

    def copy(self, cx: Context, value: PooledInstance) -> Instance:
        names = tuple(value.pool.all_fields())
        return InstanceDef(value.python_type, names).staged([self.own(value, name) for name in names])


@serves(Instance)
class InstanceKind(MutableKind, ContainerKind, Passable, _ClassBehaviour):
    priority = -1
    has_pools = True

    def __init__(self) -> None:
        # The classes whose layouts are being worked out.
        self._open: set[type] = set()

    def own(self, owner: Instance, name: str) -> Any:
        return owner.field(name).value

    def identity(self, value: Instance) -> Instance:
        return value.present()

    def copy(self, cx: Context, value: Instance) -> Instance:
        tree, parts = self.members(value)
        return tree.staged(parts)

    def layout(self, cx: Context, value: Instance) -> Any:
        """Linked instances have none."""
        if value.python_type in self._open:
            return None
        self._open.add(value.python_type)
        try:
            return super().layout(cx, value)
        finally:
            self._open.remove(value.python_type)

    def blank(self, value: Instance) -> Instance:
        return Instance(value.python_type)

    def fields(self, value: Instance) -> Mapping[str, Box]:
        return value.all_fields()

    def field(self, value: Instance, name: str) -> Box:
        return value.field(name)

    def children(self, value: Instance) -> Iterable[tuple[Hashable, Any]]:
        return value.fields.items()

    def members(self, value: Instance) -> Members:
        held = {name: box.value for name, box in value.all_fields().items() if box.value is not UNBOUND}
        return Members(InstanceDef(value.python_type, tuple(held)), tuple(held.values()))

    def flatten_contents(self, snapshot: Snapshot, value: Instance) -> Structure:
        if _is_ours(value) and not (snapshot.for_copy or hasattr(value.python_type, "realized")):
            snapshot.cx.refuse("An iterator cannot leave compiled code.", "Make a list of it.")
        return snapshot.group(self.members(value))

    def accepts(self, thing: Any) -> bool:
        if (
            not origins.is_plain_class(type(thing))
            or isinstance(thing, (Intrinsic, Unbound))
            or origins.is_immutable(thing)
        ):
            return False
        return kind_of(thing) is kind_of(None) and not (callable(thing) and find_model(thing))

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Any:
        # CPython reads one of the standard library's mappings, such as `os.environ`, sooner than the guards could.
        is_standard = isinstance(thing, Mapping) and origins.is_standard(type(thing))
        if is_standard and place.is_constant and not boundary.cx.granted(StagedMappings()):
            return boundary.known(thing, place)
        site = Site(type(thing))
        if storing.is_pooled(boundary.cx, site):
            return Intake.of(boundary).root([thing], f"({place.code},)", place).item(0)
        staged = OutsideInstance(boundary, thing, place)
        boundary.cx.heap.sites[staged] = {site: None}
        boundary.adopt(thing, place, staged)
        return staged


def _set_plainly(cx: Context, instance: Instance, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    kind = instance.python_type
    declared = lookup.declared_in(cx, kind.__mro__, name)[1]
    if lookup.overrides_instances(declared):
        lookup.set_described(cx, instance, name, value)
    elif hasattr(type(declared), "__set__") and not isinstance(declared, _OWN_STORAGE):
        cx.refuse(f"The descriptor `{kind.__name__}.{name}` is not supported.", "Use a `property`.")
    elif not kind.__dictoffset__ and not isinstance(declared, _OWN_STORAGE):
        cx.throw(AttributeError, (f"'{kind.__name__}' object has no attribute '{name}'",))
    else:
        cx.set_field(instance, name, value)


@model(object.__getattribute__)
def _get_plainly(cx: Context, owner: Any, name: Any, /) -> Any:
    kind = kind_of(owner)
    name = operations.known(cx, name, "An attribute's name has to be known at compile time.", "Use a constant string.")
    if not isinstance(kind, _ClassBehaviour) or name == "__class__":
        return operations.attribute(cx, owner, name)
    missing = f"'{kind.type_name(owner)}' object has no attribute '{name}'"
    return operations.bound(cx, kind.found(cx, owner, name, lambda: None), AttributeError, missing)


register_model(object.__setattr__, Model(_set_plainly))


class OutsideInstance(Instance):
    def __init__(self, boundary: Boundary, real: Any, place: Place) -> None:
        super().__init__(type(real), OUTSIDE)
        self.boundary, self.real, self.place = boundary, real, place
        self._complete = False

    def field(self, name: str) -> Box:
        return self.fields.get(name) or self._load(name)

    def _load(self, name: str) -> Box:
        boundary, guards = self.boundary, self.boundary.guards
        place = self.place.within(f"{guards.name(own_attribute)}({self.place.code}, {guards.name(name)})", name)
        box = self.fields[name] = Box(UNBOUND, OUTSIDE)
        box.value = boundary.translate(own_attribute(self.real, name), place)
        boundary.write_back(box, place, position=boundary.positions[self], name=name)
        return box

    def all_fields(self) -> dict[str, Box]:
        if not self._complete:
            self._complete, guards = True, self.boundary.guards
            names = list(getattr(self.real, "__dict__", ()))
            guards.require(f"list(getattr({self.place.code}, '__dict__', ())) == {guards.name(names)}")
            slots = origins.slots_of(self.python_type)
            self.fields = {name: self.field(name) for name in (*slots, *names)} | self.fields
        return self.fields
