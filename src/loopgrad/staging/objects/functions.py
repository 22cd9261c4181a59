"""Functions with Python source, bound methods and partial applications."""

from __future__ import annotations

import functools
import operator
import types
from typing import Any

from loopgrad import cfg
from loopgrad.staging import origins
from loopgrad.staging.boundary.border import Boundary, Passable
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects.bases import RecordKind, cannot_leave
from loopgrad.staging.objects.instances import OutsideInstance
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, kind_of, serves
from loopgrad.staging.protocol.models import find_model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Known, Structure
from loopgrad.staging.values import dims
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.frames import Closure, code_of
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Partial

_BUILTIN_ATTRIBUTES = frozenset(dir(types.FunctionType))


@serves(Closure)
class ClosureKind(RecordKind, Passable):
    is_complete = True

    def attribute(self, cx: Context, owner: Closure, name: str) -> Any:
        if name == "__call__":
            return owner
        is_builtin = name in _BUILTIN_ATTRIBUTES
        if owner.real:
            return cx.read(getattr, owner, name) if is_builtin else cx.variable(owner.real, name).value
        own, wrapped = (owner.attributes.field(each).value for each in (name, "__wrapped__"))
        if own is UNBOUND and wrapped is not UNBOUND and (name in functools.WRAPPER_ASSIGNMENTS or not is_builtin):
            return cx.for_each_option(lambda each: operations.find_attribute(cx, each, name), wrapped)
        if own is not UNBOUND or not is_builtin:
            return own
        return owner.code.name if name == "__name__" else super().attribute(cx, owner, name)

    def has_attribute(self, cx: Context, owner: Closure, name: str) -> Flag:
        if name in _BUILTIN_ATTRIBUTES:
            return True
        return dims.negated(operations.identical(cx, self.attribute(cx, owner, name), UNBOUND))

    def set_attribute(self, cx: Context, owner: Closure, name: str, value: Any) -> None:
        if name in _BUILTIN_ATTRIBUTES and (owner.real or name not in functools.WRAPPER_ASSIGNMENTS):
            super().set_attribute(cx, owner, name, value)
        elif owner.real:
            cx.store(cx.variable(owner.real, name), value)
        else:
            cx.set_field(owner.attributes, name, value)

    def is_same(self, cx: Context, value: Closure, other: Any) -> Flag:
        """A function from outside may also be met as itself, and a join may rebuild one that was made here."""
        if value.real:
            return (
                callable(kind_of(other).real_function(other))
                and cx.can_read(other)
                and cx.read(operator.is_, value, other)
            )
        return type(other) is Closure and operations.identical(cx, value.attributes, other.attributes)

    def is_callable(self, cx: Context, value: Closure) -> bool:
        return True

    def real_function(self, value: Closure) -> Any:
        return value.real

    def flatten(self, snapshot: Snapshot, value: Closure) -> Structure:
        return cannot_leave(snapshot, value) if value.real is None or snapshot.for_copy else Known(value.real)

    def accepts(self, thing: Any) -> bool:
        return type(thing) is types.FunctionType and find_model(thing) is None

    def load(self, boundary: Boundary, function: types.FunctionType, place: Place) -> Any:
        """A function is guarded by its code, so a lambda that is made anew for each call is compiled once."""
        try:
            node, file = cfg.find_source(function)
        except cfg.SourceNotFound:
            return boundary.known(function, place)
        guards, code = boundary.guards, place.code
        if function.__module__ not in origins.PRELUDES:
            guards.require(f"{code}.__code__ is {guards.name(function.__code__)}")
        if code != guards.name(function):
            guards.require(f"{code}.__globals__ is {guards.name(function.__globals__)}")
        names, place = function.__code__.co_freevars, place._replace(is_constant=True)
        cells = tuple(
            boundary.cell(name, cell, place, k)
            for k, (name, cell) in enumerate(zip(names, function.__closure__ or (), strict=True))
        )
        defaults = function.__defaults__ and boundary.translate(
            function.__defaults__, place.within(f"{code}.__defaults__", "defaults")
        )
        keywords = function.__kwdefaults__ or {}
        if keywords:
            keywords = boundary.translate(keywords, place.within(f"{code}.__kwdefaults__", "defaults")).value
        namespace = boundary.namespace(function.__globals__)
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
        boundary.remember(function, place, closure)
        return closure


@serves(Partial)
class PartialKind(RecordKind, Passable):
    def is_callable(self, cx: Context, value: Partial) -> bool:
        return True

    def attribute(self, cx: Context, owner: Partial, name: str) -> Any:
        if name == "__call__":
            return owner
        if owner.python_type is types.MethodType:
            own = {"__func__": owner.function, "__self__": owner.args[0]}
            return own[name] if name in own else operations.find_attribute(cx, owner.function, name)
        if owner.python_type is functools.partial and name in ("func", "args"):
            return owner.function if name == "func" else owner.args
        return super().attribute(cx, owner, name)

    def has_attribute(self, cx: Context, owner: Partial, name: str) -> Flag:
        if owner.python_type is types.MethodType and name not in ("__func__", "__self__", "__call__"):
            return kind_of(owner.function).has_attribute(cx, owner.function, name)
        return name == "__call__" or super().has_attribute(cx, owner, name)

    def real_function(self, value: Partial) -> Any:
        """A method of an object from outside may have a model of its own."""
        match value:
            case Partial(Closure(real=types.FunctionType() as function), (OutsideInstance() as owner,), ()):
                return types.MethodType(function, owner.real)
        return None

    def forward(self, cx: Context, call: Call) -> Call:
        partial = call.function
        keywords = dict(zip(partial.names, partial.keywords, strict=True))
        return Call(partial.function, partial.args + call.args, keywords | call.kwargs)

    def accepts(self, thing: Any) -> bool:
        if type(thing) is types.MethodType:
            is_ours = origins.is_plain_class(type(thing.__self__)) or isinstance(thing.__self__, type)
            return is_ours and find_model(thing) is None
        return type(thing) is functools.partial

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Partial:
        def part(name: str, label: str) -> Any:
            return boundary.translate(getattr(thing, name), place.within(f"{place.code}.{name}", label))

        if type(thing) is types.MethodType:
            return Partial.method(part("__func__", "function"), part("__self__", "self"))
        function, args, keywords = part("func", "function"), part("args", "args"), part("keywords", "keywords").value
        return Partial(function, args, tuple(keywords), tuple(keywords.values()), functools.partial)
