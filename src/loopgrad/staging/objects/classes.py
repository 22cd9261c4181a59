"""Classes as values: their variables, making their instances, and `super`."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loopgrad import ir
from loopgrad.staging import origins
from loopgrad.staging.objects import lookup
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.objects.constants import RealKind
from loopgrad.staging.objects.exceptions import Raised
from loopgrad.staging.objects.instances import Instance, InstanceDef
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, Kind, class_of, serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Record
from loopgrad.staging.values.requests import Site, near


@serves(type)
class ClassKind(RealKind):
    def attribute(self, cx: Context, owner: type, name: str) -> Any:
        if not origins.is_python_class(owner) or name in getattr(owner, "__members__", ()):
            return cx.own(getattr(owner, name, UNBOUND))
        is_metaclass_data = hasattr(type(inspect.getattr_static(type(owner), name, None)), "__set__")
        found = UNBOUND if is_metaclass_data else lookup.from_class(cx, owner.__mro__, owner, name)
        return cx.read(getattr, owner, name, UNBOUND) if found is UNBOUND else found

    def set_attribute(self, cx: Context, owner: type, name: str, value: Any) -> None:
        if not origins.is_python_class(owner) or isinstance(type(owner).__setattr__, types.FunctionType):
            return Kind.set_attribute(self, cx, owner, name, value)
        cx.store(cx.variable(owner, name), value)

    def special(self, cx: Context, owner: type, name: str) -> Any:
        return None

    def forward(self, cx: Context, call: Call) -> Call | None:
        make = _maker(call.function)
        return Call(Model(make), (call.function, *call.args), call.kwargs) if make else None


def _maker(kind: type) -> Callable[..., Any] | None:
    """What makes an instance, if the class is of a sort that is made in compiled code."""
    if issubclass(kind, BaseException):
        return lambda cx, kind, /, *args, **kwargs: Raised(kind, args, tuple(kwargs), tuple(kwargs.values()))
    if issubclass(kind, tuple) and (kind.__new__.__module__ or "").startswith("namedtuple_"):
        return _named_tuple
    if kind is types.SimpleNamespace:
        return lambda cx, kind, /, **fields: InstanceDef(kind, tuple(fields)).staged(tuple(fields.values()))
    return _instance if origins.is_plain_class(kind) else None


def _named_tuple(cx: Context, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    signature = inspect.signature(kind)
    given = cx.evaluated(signature.bind, *args, **kwargs).arguments
    parameters = signature.parameters.items()
    return tuple.__new__(kind, [given[name] if name in given else cx.held(each.default) for name, each in parameters])


def _instance(cx: Context, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if inspect.isabstract(kind) or (kind.__init__ is object.__init__ and (args or kwargs)):
        cx.throw(TypeError, (f"{kind.__name__}() cannot be made in this way",))
    # It moves to its pool once it has its attributes, unless `__init__` hands it to another object.
    lines = near(ir.current_source())
    instance = cx.placed(Instance(kind), Site(kind, ("__new__", lines)))
    cx.call(operations.attribute(cx, instance, "__init__"), *args, **kwargs)
    return cx.placed(instance, Site(kind, lines)) if type(instance) is Instance else instance


@dataclass(frozen=True, eq=False)
class Super(Record):
    static = ("after",)
    after: type
    instance: Any


@serves(Super)
class SuperKind(RecordKind):
    def attribute(self, cx: Context, owner: Super, name: str) -> Any:
        order = (owner.instance if isinstance(owner.instance, type) else class_of(owner.instance)).__mro__
        return lookup.from_class(cx, order[order.index(owner.after) + 1 :], owner.instance, name)
