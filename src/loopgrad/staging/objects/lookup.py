"""Finds what a class has, by Python's rules for descriptors, as seen through an instance, a named tuple or itself."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
import types
from collections.abc import Mapping
from typing import Any

from loopgrad.staging import origins, prelude
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import class_of
from loopgrad.staging.protocol.models import Intrinsic, Model, find_model
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Partial

_TUPLE_FIELD = type(collections.namedtuple("Model", "field").field)  # type: ignore[attr-defined]


# What instances get from `object`, and tuples from `tuple` and `namedtuple`.
INHERITED_METHODS: dict[str, Any] = {
    "__init__": Model(lambda cx, instance: None),
    "__getattribute__": object.__getattribute__,
    "__setattr__": object.__setattr__,
    "index": prelude.index,
    "count": prelude.count,
    "_replace": prelude.replace_fields,
    "_asdict": prelude.fields_as_dict,
    "_make": prelude.make_record,
}


def is_method(declared: Any) -> bool:
    """Whether what a class has is bound to an instance, or to the class, and called."""
    return isinstance(declared, (classmethod, staticmethod)) or (callable(declared) and hasattr(declared, "__get__"))


def declared_in(cx: Context, classes: tuple[type, ...], name: str) -> tuple[type | None, Any]:
    """The first of the classes that has the name, and the real object that it has. Each look is guarded."""
    for kind in classes:
        if origins.is_python_class(kind):
            cx.variable(kind, name)
        if name in vars(kind):
            return kind, vars(kind)[name]
    return None, UNBOUND


def from_class(cx: Context, classes: tuple[type, ...], owner: Any, name: str) -> Any:
    """What a class has, as seen through an instance, or through a class if `owner` is one."""
    kind, declared = declared_in(cx, classes, name)
    is_class = isinstance(owner, type)
    if kind is None or isinstance(declared, types.MemberDescriptorType):
        return UNBOUND
    if (builtin := _builtin_method(kind, name, declared)) is not None:
        return builtin if is_class and name != "_make" else Partial(builtin, (owner,))
    if isinstance(declared, functools.partialmethod) and not is_class:
        given = cx.variable(kind, name).value
        method, args, keywords = (operations.attribute(cx, given, part) for part in ("func", "args", "keywords"))
        return Partial(method, (owner, *args), tuple(keywords.value), tuple(keywords.value.values()))
    if isinstance(declared, staticmethod):
        return declared.__func__
    if isinstance(declared, classmethod):
        return Partial.method(declared.__func__, owner if is_class else class_of(owner))
    if not is_class and isinstance(declared, (property, functools.cached_property, _TUPLE_FIELD)):
        return _described(cx, declared, owner, name)
    if not is_class and isinstance(declared, types.GetSetDescriptorType) and (getter := find_model(declared)):
        return cx.call(getter, owner)
    value = cx.variable(kind, name).value if origins.is_python_class(kind) else declared
    getter = getattr(type(declared), "__get__", None)
    if isinstance(getter, types.FunctionType) and not isinstance(declared, (Intrinsic, functools.cached_property)):
        return cx.call(getter, value, *((None, owner) if is_class else (owner, class_of(owner))))
    if is_class or getter is None:
        return value
    if not callable(declared):
        cx.refuse(f"The descriptor `{kind.__name__}.{name}` is not supported.", "Use a `property`.")
    return Partial.method(value, owner) if isinstance(declared, types.FunctionType) else Partial(value, (owner,))


def _described(cx: Context, descriptor: Any, owner: Any, name: str) -> Any:
    if isinstance(descriptor, property):
        return cx.call(descriptor.fget, owner)
    if isinstance(descriptor, _TUPLE_FIELD):
        return owner[owner._fields.index(name)]
    value = cx.call(descriptor.func, owner)
    cx.set_field(owner, name, value)
    return value


def overrides_instances(declared: Any) -> bool:
    """Whether what a class has is a descriptor written in Python that comes before an instance's own attribute."""
    return isinstance(declared, property) or isinstance(getattr(type(declared), "__set__", None), types.FunctionType)


def described(cx: Context, owner: Any, name: str, hook: Any) -> Any:
    """An attribute that `overrides_instances`. If that raises an `AttributeError`, the hook has its turn."""
    classes = class_of(owner).__mro__
    if not hasattr(type(declared_in(cx, classes, name)[1]), "__get__"):
        cx.refuse(f"The descriptor `{name}` has no `__get__`.", "Give it one, or use a `property`.")
    if hook:
        return cx.call(
            prelude.with_fallback, Model(lambda cx, owner: from_class(cx, classes, owner, name)), owner, hook, name
        )
    return from_class(cx, classes, owner, name)


def set_described(cx: Context, owner: Any, name: str, value: Any) -> None:
    """Set an attribute that `overrides_instances`, or with `UNBOUND`, delete it."""
    kind, declared = declared_in(cx, class_of(owner).__mro__, name)
    is_deleted = value is UNBOUND
    if not isinstance(getattr(type(declared), "__set__", None), types.FunctionType):
        method = declared.fdel if is_deleted else declared.fset
    else:
        method = special(cx, cx.variable(kind, name).value, "__delete__" if is_deleted else "__set__")
    if method is None:
        lacks = "deleter" if is_deleted else "setter"
        cx.throw(AttributeError, (f"property '{name}' of '{class_of(owner).__name__}' object has no {lacks}",))
    cx.call(method, owner, *(() if is_deleted else (value,)))


def _builtin_method(kind: type, name: str, declared: Any) -> Any:
    """What stands for a method that Python, `namedtuple` or `dataclass` provides."""
    if kind in (object, tuple) or "_fields" in vars(kind):
        found = INHERITED_METHODS.get(name)
        return found if found and getattr(declared, "__module__", None) in (None, "collections") else None
    is_generated = isinstance(declared, types.FunctionType) and declared.__code__.co_filename == "<string>"
    if not (is_generated and dataclasses.is_dataclass(kind)):
        return None
    if name == "__init__":
        return Partial(Model(_initialise_dataclass), (kind,))
    comparison = getattr(operator, name, None)
    return comparison and Partial(Model(_compare_dataclasses), (comparison,))


def _compare_dataclasses(cx: Context, comparison: Any, first: Any, second: Any) -> Any:
    if class_of(second) is not class_of(first):
        return NotImplemented
    names = [each.name for each in dataclasses.fields(first.python_type) if each.compare]
    return operations.binary(
        cx, comparison, *(tuple(operations.attribute(cx, each, name) for name in names) for each in (first, second))
    )


def special(cx: Context, owner: Any, name: str, classes: tuple[type, ...] | None = None) -> Any:
    """A method that the owner's class, or one of `classes`, defines in Python, bound; otherwise None."""
    classes = classes or tuple(filter(origins.is_python_class, class_of(owner).__mro__))
    found = from_class(cx, classes, owner, name)
    return None if found is UNBOUND else found


def _default_of(function: Any, name: str) -> Any:
    code, defaults = function.__code__, function.__defaults__ or ()
    by_position = dict(zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False))
    return by_position[name] if name in by_position else function.__kwdefaults__[name]


def argument(cx: Context, function: Any, given: Mapping[str, Any], name: str) -> Any:
    """What a function that has no source takes for one of its parameters."""
    return given[name] if name in given else cx.read(_default_of, function, name)


def _initialise_dataclass(cx: Context, kind: type, instance: Any, /, *args: Any, **kwargs: Any) -> None:
    """What the `__init__` does that `dataclass` wrote for a class, which has no source."""
    signature = origins.signature(kind.__init__)  # type: ignore[misc]
    given = cx.evaluated(signature.bind, instance, *args, **kwargs).arguments
    stored, passed_on = {each.name for each in dataclasses.fields(kind)}, []
    for name, declared in kind.__dataclass_fields__.items():  # type: ignore[attr-defined]
        if name not in stored and name not in signature.parameters:
            continue
        if name in given:
            value = given[name]
        elif declared.default_factory is not dataclasses.MISSING:
            value = cx.call(prelude.result_of, declared.default_factory)
        elif name in signature.parameters:
            value = argument(cx, kind.__init__, given, name)  # type: ignore[misc]
        else:
            value = UNBOUND if declared.default is dataclasses.MISSING else cx.held(declared.default)
        if name in stored:
            cx.set_field(instance, name, value)
        else:
            passed_on.append(value)
    if after := special(cx, instance, "__post_init__"):
        cx.call(after, *passed_on)
