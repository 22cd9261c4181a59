"""Functions with Python source, bound methods and partial applications."""

from __future__ import annotations

import functools
import types
from typing import Any

from loopgrad import cfg
from loopgrad.staging import origins
from loopgrad.staging.boundary.border import Boundary, Passable
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects.bases import RecordKind, cannot_leave
from loopgrad.staging.objects.instances import OutsideInstance
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, serves
from loopgrad.staging.protocol.models import find_model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Known, Structure
from loopgrad.staging.values.frames import Closure, code_of
from loopgrad.staging.values.objects import Partial


@serves(Closure)
class ClosureKind(RecordKind, Passable):
    def attribute(self, cx: Context, owner: Closure, name: str) -> Any:
        if name == "__name__":
            return owner.real.__name__ if owner.real else owner.code.name
        return super().attribute(cx, owner, name)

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
            return Partial(part("__func__", "function"), (part("__self__", "self"),))
        function, args, keywords = part("func", "function"), part("args", "args"), part("keywords", "keywords").value
        return Partial(function, args, tuple(keywords), tuple(keywords.values()))
