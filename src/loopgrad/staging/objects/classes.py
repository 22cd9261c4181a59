"""Classes as values: their variables, making their instances and exceptions, and `super`."""

from __future__ import annotations

import functools
import inspect
import math
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loopgrad import ir
from loopgrad.staging import origins
from loopgrad.staging.objects import dict_subclasses, lookup, sequences, tuples
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.objects.constants import RealKind
from loopgrad.staging.objects.exceptions import Raised
from loopgrad.staging.objects.instances import Instance, InstanceDef
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, Kind, class_of, kind_of, serves
from loopgrad.staging.protocol.models import Model, model, model_finder
from loopgrad.staging.values import dims
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Partial, Record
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

    def getitem(self, cx: Context, owner: type, key: Any) -> Any:
        is_own = origins.is_python_class(owner) and not cx.can_read(key) and hasattr(owner, "__class_getitem__")
        return (
            cx.call(self.attribute(cx, owner, "__class_getitem__"), key) if is_own else super().getitem(cx, owner, key)
        )

    def forward(self, cx: Context, call: Call) -> Call | None:
        kind = call.function
        if not origins.is_standard(type(kind)) and inspect.isfunction(type(kind).__call__):
            return Call(self.attribute(cx, type(kind), "__call__"), (kind, *call.args), call.kwargs)
        for name in ("__new__", "__init__"):
            lookup.declared_in(cx, kind.__mro__, name)
        make = _maker(kind)
        return Call(Model(make), (kind, *call.args), call.kwargs) if make else None


def _maker(kind: type) -> Callable[..., Any] | None:
    """What makes an instance, if the class is of a sort that is made in compiled code."""
    if issubclass(kind, BaseException):
        return lambda cx, kind, /, *args, **kwargs: Raised(kind, args, tuple(kwargs), tuple(kwargs.values()))
    if kind is types.SimpleNamespace:
        return lambda cx, kind, /, **fields: InstanceDef(kind, tuple(fields)).staged(tuple(fields.values()))
    if dict_subclasses.is_subclass(kind):
        return dict_subclasses.make
    if origins.is_plain_class(kind):
        return _instance if kind.__new__ is object.__new__ else made_by_new
    return made_by_new if issubclass(kind, tuple) and origins.is_python_class(kind) else None


@model(type.__call__)
def _call_class(cx: Context, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What a metaclass's `__call__` comes down to."""
    make = _maker(kind) or cx.refuse(f"A `{kind.__name__}` cannot be made in compiled code.", "Make it outside.")
    return make(cx, kind, *args, **kwargs)


def made_by_new(cx: Context, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    def initialised(made: Any) -> Any:
        if kind_of(made).instance_of(made, kind) is True and (start := operations.special(cx, made, "__init__")):
            cx.call(start, *args, **kwargs)
        cx.heap.unfinished.pop(id(made), None)
        return made

    return cx.split(cx.call(operations.attribute(cx, kind, "__new__"), kind, *args, **kwargs), initialised)


@model(object.__new__)
def _blank(cx: Context, kind: Any, /) -> Instance:
    if not origins.is_plain_class(kind) or hasattr(kind, "__del__"):
        why = "has a `__del__`, and compiled code does not tell when an object goes" if hasattr(kind, "__del__") else ""
        cx.refuse(f"A `{kind.__name__}` {why or 'cannot be made in compiled code'}.", "Make it outside and pass it in.")
    return Instance(kind)


@model(tuple.__new__)
def _tuple(cx: Context, kind: Any, items: Any = (), /) -> Any:
    if not tuples.is_plain(kind):
        cx.refuse(f"A `{kind.__name__}` cannot be made in compiled code.", "Use a named tuple, or a class of its own.")
    made = tuple.__new__(kind, sequences.items_of(cx, items))
    if kind.__dictoffset__:
        cx.heap.unfinished[id(made)] = made, ir.current_region()
    return made


def _named_tuple(new: Any, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
    signature = origins.signature(new)
    given = cx.evaluated(signature.bind, *args, **kwargs).arguments
    if new.__name__ == "__init__":
        return vars(args[0]).update(given.get("extra_fields", {}))
    kind, *items = (lookup.argument(cx, new, given, name) for name in signature.parameters if name != "extra_fields")
    return _tuple(cx, kind, tuple(items))


@model_finder
def _find_named_tuple(function: Any) -> Model | None:
    """The `__new__` that `namedtuple` wrote for a class has no source. SciPy's results have `extra_fields` besides."""
    is_it = inspect.isfunction(function) and str(function.__globals__.get("__name__")).startswith("namedtuple_")
    return Model(functools.partial(_named_tuple, function)) if is_it and function.__name__ != "__setattr__" else None


def _instance(cx: Context, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if inspect.isabstract(kind) or (kind.__init__ is object.__init__ and (args or kwargs)):
        cx.throw(TypeError, (f"{kind.__name__}() cannot be made in this way",))
    # It moves to its pool once it has its attributes, unless `__init__` hands it to another object.
    lines = near(ir.current_source())
    instance = cx.placed(_blank(cx, kind), Site(kind, ("__new__", lines)))
    cx.call(operations.attribute(cx, instance, "__init__"), *args, **kwargs)
    return cx.placed(instance, Site(kind, lines)) if type(instance) is Instance else instance


@serves(Raised)
class RaisedKind(RecordKind):
    # Each place that raises gives an option of its own, but there are only so many.
    most_options = math.inf

    def attribute(self, cx: Context, owner: Raised, name: str) -> Any:
        is_plain = not isinstance(owner.python_type.__init__, types.FunctionType)
        if is_plain:
            return owner.args if name == "args" else super().attribute(cx, owner, name)
        made = Instance(owner.python_type)
        made.field("args").value = owner.args
        keywords = dict(zip(owner.names, owner.keywords, strict=True))
        cx.call(operations.attribute(cx, made, "__init__"), *owner.args, **keywords)
        return operations.find_attribute(cx, made, name)

    def has_attribute(self, cx: Context, owner: Raised, name: str) -> Flag:
        if super().has_attribute(cx, owner, name) or not isinstance(owner.python_type.__init__, types.FunctionType):
            return super().has_attribute(cx, owner, name)
        return dims.negated(operations.identical(cx, self.attribute(cx, owner, name), UNBOUND))


@model_finder
def _find_initialiser(function: Any) -> Model | None:
    """What a class of the user's reaches through `super().__init__`."""
    is_it = type(function) is types.WrapperDescriptorType and issubclass(function.__objclass__, BaseException)
    return Model(_set_args) if is_it and function.__name__ == "__init__" else None


def _set_args(cx: Context, error: Instance, /, *args: Any) -> None:
    cx.set_field(error, "args", args)


@dataclass(frozen=True, eq=False)
class Super(Record):
    static = ("after",)
    after: type
    instance: Any


@serves(Super)
class SuperKind(RecordKind):
    def attribute(self, cx: Context, owner: Super, name: str) -> Any:
        instance = owner.instance
        is_subclass = isinstance(instance, type) and issubclass(instance, owner.after)
        order = (instance if is_subclass else class_of(instance)).__mro__
        found = lookup.from_class(cx, order[order.index(owner.after) + 1 :], instance, name)
        is_of_metaclass = isinstance(instance, type) and not is_subclass and name != "__new__"
        return Partial(found, (instance,)) if is_of_metaclass and found is not UNBOUND else found
