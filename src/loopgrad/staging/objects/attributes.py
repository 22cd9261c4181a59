"""An instance's `__dict__`: a mapping whose entries are the instance's own fields."""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass
from typing import Any

from loopgrad.staging.objects import dicts
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.objects.keyed import entries
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Operator, class_of, kind_of, serves
from loopgrad.staging.protocol.models import Model, bound_method, model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Structure
from loopgrad.staging.values import dims
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Record
from loopgrad.staging.values.scalars import boolean


@dataclass(frozen=True, eq=False)
class Attributes(Record):
    python_type = dict
    instance: Any


@model(vars)
def _vars(cx: Context, owner: Any, /) -> Any:
    return operations.attribute(cx, owner, "__dict__")


def _is_slot(instance: Any, name: str) -> bool:
    return inspect.ismemberdescriptor(getattr(class_of(instance), name, None))


def _name(cx: Context, key: Any) -> Any:
    return operations.known(cx, key, "An attribute's name has to be known at compile time.", "Use a constant string.")


def _entry(cx: Context, view: Attributes, key: Any) -> Any:
    """The value, which may be `UNBOUND` on some paths or on all."""
    name, instance = _name(cx, key), cx.usable(view.instance)
    if not isinstance(name, str) or _is_slot(instance, name):
        return UNBOUND
    return cx.usable(kind_of(instance).own(instance, name))  # type: ignore[attr-defined]


def _as_dict(cx: Context, view: Attributes) -> Dict:
    """A copy."""
    made = Dict({})
    for name in filter(None, kind_of(view.instance).copy(cx, view.instance).fields):
        cx.split(_entry(cx, view, name), functools.partial(_put_if_bound, cx, made, name))
    return made


def _put_if_bound(cx: Context, holder: Dict, name: str, value: Any) -> None:
    if value is not UNBOUND:
        entries.put(cx, holder, name, value)


def _get(cx: Context, view: Attributes, key: Any, default: Any = None, /) -> Any:
    return cx.split(_entry(cx, view, key), lambda found: default if found is UNBOUND else found)


def _on_a_copy(method: str, cx: Context, view: Attributes, /, *args: Any, **kwargs: Any) -> Any:
    """Any other method of a dict. What it changes in the copy is then changed in the instance."""

    def call(before: dict[str, Any]) -> Any:
        def put_back(_: Any) -> None:
            after = dicts.entries_of(cx, copy)
            for name in before | after:
                if before.get(name, UNBOUND) is not after.get(name, UNBOUND):
                    cx.set_field(view.instance, name, after.get(name, UNBOUND))

        result = cx.call(operations.attribute(cx, copy, method), *args, **kwargs)
        entries.opened(cx, copy, put_back)
        return result

    copy = _as_dict(cx, view)
    return entries.opened(cx, copy, lambda _: call(dicts.entries_of(cx, copy)))


@serves(Attributes)
class AttributesKind(RecordKind):
    def attribute(self, cx: Context, owner: Attributes, name: str) -> Any:
        if not hasattr(dict, name):
            return UNBOUND
        return bound_method(Model(_get if name == "get" else functools.partial(_on_a_copy, name)), owner)

    def length(self, cx: Context, value: Attributes) -> Any:
        return operations.length(cx, _as_dict(cx, value))

    def truth(self, cx: Context, value: Attributes) -> Flag:
        return cx.truth(_as_dict(cx, value))

    def getitem(self, cx: Context, owner: Attributes, key: Any) -> Any:
        return cx.split(_entry(cx, owner, key), lambda x: entries.raise_key_error(cx, key) if x is UNBOUND else x)

    def setitem(self, cx: Context, owner: Attributes, key: Any, value: Any) -> None:
        if value is UNBOUND:
            self.getitem(cx, owner, key)
        if not isinstance(_name(cx, key), str) or _is_slot(owner.instance, key):
            cx.refuse("This key cannot be put in a `__dict__` by compiled code.", "Use a dict of its own.")
        cx.set_field(owner.instance, key, value)

    def contains(self, cx: Context, container: Attributes, item: Any) -> Any:
        def holds(key: Any) -> Any:
            return boolean(dims.negated(operations.identical(cx, _entry(cx, container, key), UNBOUND)))

        return cx.for_each_option(holds, item)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        return operations.binary(cx, op, *(_as_dict(cx, x) if type(x) is Attributes else x for x in (left, right)))

    def inplace(self, cx: Context, op: Operator, left: Attributes, right: Any) -> Any:
        _on_a_copy("update", cx, left, right)
        return left

    def copy(self, cx: Context, value: Attributes) -> Dict:
        return _as_dict(cx, value)

    iterated = copy

    def flatten(self, snapshot: Snapshot, value: Attributes) -> Structure:
        return snapshot.of(_as_dict(snapshot.cx, value))
