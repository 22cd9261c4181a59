"""Reads and writes attributes, by Python's rules for classes and descriptors."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import itertools
import operator
import types
from typing import TYPE_CHECKING, Any

from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array
from loopgrad.library.pandas import series
from loopgrad.library.python import prelude
from loopgrad.staging import calls, library, operators
from loopgrad.staging.boundary.structure import Text
from loopgrad.staging.frames import Closure
from loopgrad.staging.heap import UNBOUND
from loopgrad.staging.objects import dicts, lists, strings
from loopgrad.staging.raised import Raised
from loopgrad.staging.values.objects import (
    Choice,
    Dict,
    Instance,
    Intrinsic,
    List,
    Native,
    Partial,
    Range,
    Super,
    class_of,
    is_number,
    type_name,
)

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

_TUPLE_FIELD = type(collections.namedtuple("Model", "field").field)  # type: ignore[attr-defined]
_OWN_STORAGE = (types.MemberDescriptorType, functools.cached_property)

# What instances get from `object`, and tuples from `tuple` and `namedtuple`.
INHERITED_METHODS: dict[str, Any] = {
    "__init__": Native(lambda stager, instance: None),
    "__setattr__": object.__setattr__,
    "index": prelude.index,
    "count": prelude.count,
    "_replace": prelude.replace_fields,
    "_asdict": prelude.fields_as_dict,
    "_make": prelude.make_record,
}


def get(stager: Stager, owner: Any, name: str) -> Any:
    if type(owner) is Choice:
        return stager.split(owner, lambda option: get(stager, option, name))
    missing = f"'{type_name(owner)}' object has no attribute '{name}'"
    return operators.bound(stager, find(stager, owner, name), AttributeError, missing)


def find(stager: Stager, owner: Any, name: str) -> Any:
    """The attribute, which may be `UNBOUND` on some paths or on all."""
    if isinstance(owner, types.ModuleType):
        return _of_module(stager, owner, name)
    if type(owner) is Array or is_number(owner):
        return stager.own(npa.attribute(owner, name))
    if name == "__class__":
        return class_of(owner)
    if isinstance(owner, Instance):
        return _of_instance(stager, owner, name)
    if type(owner) is series.Series:
        return series.attribute(stager, owner, name)
    if isinstance(owner, Super):
        order = (owner.instance if isinstance(owner.instance, type) else class_of(owner.instance)).__mro__
        return _from_class(stager, order[order.index(owner.after) + 1 :], owner.instance, name)
    if isinstance(owner, type) and not library.is_library(owner.__module__) and not issubclass(owner, enum.Enum):
        return (
            getattr(owner, name)
            if name in ("__name__", "__qualname__")
            else _from_class(stager, owner.__mro__, owner, name)
        )
    if isinstance(owner, tuple) and not isinstance(owner, library.IMMUTABLE):
        return _from_class(stager, type(owner).__mro__, owner, name)
    return _of_builtin(stager, owner, name)


def _of_module(stager: Stager, module: types.ModuleType, name: str) -> Any:
    if library.is_library(module.__name__) or name not in vars(module):
        value = getattr(module, name, UNBOUND)
        return stager.outside.held(value) if type(value) in (list, dict, set) else value
    return stager.outside.namespace(vars(module)).variable(name).value


def _call_method(stager: Stager, method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return stager.split(stager.usable(owner), lambda option: stager.call(method, option, *args, **kwargs))


_METHOD = Native(_call_method)


def _of_builtin(stager: Stager, owner: Any, name: str) -> Any:
    methods = {List: lists.METHODS, Dict: dicts.METHODS, str: strings.METHODS, Text: strings.METHODS}.get(
        type(owner), {}
    )
    if name in methods:
        return Partial(_METHOD, (methods[name], owner))
    if isinstance(owner, (slice, Range)) and name in ("start", "stop", "step"):
        return getattr(owner, name)
    if isinstance(owner, Raised) and name == "args" and not isinstance(owner.python_type.__init__, types.FunctionType):
        return owner.args
    if isinstance(owner, Closure) and name == "__name__":
        return owner.real.__name__ if owner.real else owner.code.name
    changes_a_set = isinstance(owner, frozenset) and not hasattr(frozenset, name)
    if (isinstance(owner, (*library.IMMUTABLE, Intrinsic)) and not changes_a_set) or library.is_constant_object(owner):
        if owner is itertools.chain and name == "from_iterable":
            return prelude.chain_from_iterable
        value = getattr(owner, name, UNBOUND)
        is_users_method = isinstance(value, types.MethodType) and not library.is_library(value.__module__)
        return Partial(value.__func__, (value.__self__,)) if is_users_method else stager.own(value)  # type: ignore[union-attr]
    if library.is_library(type(owner).__module__) and npa.lookup(method := getattr(owner, name, None)):
        return method
    if isinstance(owner, (List, Dict)) and not hasattr(owner.python_type, name):
        return UNBOUND
    stager.refuse(
        f"`{type_name(owner)}.{name}` is not supported.", "Use it outside the compiled function and pass the result in."
    )


def _declared(stager: Stager, classes: tuple[type, ...], name: str) -> tuple[type | None, Any]:
    """The first of the classes that has the name, and the real object that it has. Each look is guarded."""
    for kind in classes:
        if not library.is_library(kind.__module__):
            stager.outside.namespace(kind).variable(name)
        if name in vars(kind):
            return kind, vars(kind)[name]
    return None, UNBOUND


def _of_instance(stager: Stager, instance: Instance, name: str) -> Any:
    classes = instance.python_type.__mro__
    if name == "__dict__" or isinstance(instance.python_type.__getattribute__, types.FunctionType):
        stager.refuse("`__dict__` and `__getattribute__` are not supported.", "Use the attributes by name.")
    declared = _declared(stager, classes, name)[1]
    if isinstance(declared, property):
        return _from_class(stager, classes, instance, name)

    def or_inherited(own: Any) -> Any:
        found = _from_class(stager, classes, instance, name) if own is UNBOUND else own
        if found is UNBOUND and instance.python_type is prelude.Deque:
            stager.refuse(
                f"`deque.{name}` is not supported.", "Use `append`, `extend`, `pop` and `popleft`, or a list."
            )
        hook = found is UNBOUND and special(stager, instance, "__getattr__")
        return stager.call(hook, name) if hook else found

    own = stager.usable(instance.field(name).value)
    may_be_absent = type(own) is Choice and any(option is UNBOUND for option in own.options)
    return stager.split(own, or_inherited) if may_be_absent else or_inherited(own)


def _from_class(stager: Stager, classes: tuple[type, ...], owner: Any, name: str) -> Any:
    """What a class has, as seen through an instance, or through a class if `owner` is one."""
    kind, declared = _declared(stager, classes, name)
    is_class = isinstance(owner, type)
    if kind is None or isinstance(declared, types.MemberDescriptorType):
        return UNBOUND
    if (builtin := _builtin_method(kind, name, declared)) is not None:
        return builtin if is_class and name != "_make" else Partial(builtin, (owner,))
    if isinstance(declared, staticmethod):
        return declared.__func__
    if isinstance(declared, classmethod):
        return Partial(declared.__func__, (owner if is_class else class_of(owner),))
    if not is_class and isinstance(declared, (property, functools.cached_property, _TUPLE_FIELD)):
        return _described(stager, declared, owner, name)
    value = declared if library.is_library(kind.__module__) else stager.outside.namespace(kind).variable(name).value
    if is_class or not hasattr(type(declared), "__get__"):
        return value
    if not callable(declared):
        stager.refuse(f"The descriptor `{kind.__name__}.{name}` is not supported.", "Use a `property`.")
    return Partial(value, (owner,))


def _described(stager: Stager, descriptor: Any, owner: Any, name: str) -> Any:
    if isinstance(descriptor, property):
        return stager.call(descriptor.fget, owner)
    if isinstance(descriptor, _TUPLE_FIELD):
        return owner[owner._fields.index(name)]
    value = stager.call(descriptor.func, owner)
    stager.set_field(owner, name, value)
    return value


def _builtin_method(kind: type, name: str, declared: Any) -> Any:
    """What stands for a method that Python, `namedtuple` or `dataclass` provides."""
    if kind in (object, tuple) or "_fields" in vars(kind):
        found = INHERITED_METHODS.get(name)
        return found if found and library.is_library(getattr(declared, "__module__", None) or "builtins") else None
    is_generated = isinstance(declared, types.FunctionType) and declared.__code__.co_filename == "<string>"
    if not (is_generated and dataclasses.is_dataclass(kind)):
        return None
    if name == "__init__":
        return Partial(Native(calls.initialise_dataclass), (kind,))
    comparison = getattr(operator, name, None)
    return comparison and Partial(Native(_compare_dataclasses), (comparison,))


def _compare_dataclasses(stager: Stager, comparison: Any, first: Instance, second: Any) -> Any:
    if class_of(second) is not first.python_type:
        return NotImplemented
    names = [each.name for each in dataclasses.fields(first.python_type) if each.compare]
    return operators.binary(
        stager, comparison, *(tuple(get(stager, each, name) for name in names) for each in (first, second))
    )


def special(stager: Stager, owner: Any, name: str) -> Any:
    """A method that the class of an instance or a named tuple defines itself, bound; otherwise None."""
    if not isinstance(owner, (Instance, tuple)) or type(owner) is tuple:
        return None
    classes = tuple(kind for kind in class_of(owner).__mro__ if not library.is_library(kind.__module__))
    found = _from_class(stager, classes, owner, name)
    return None if found is UNBOUND else found


def put(stager: Stager, owner: Any, name: str, value: Any) -> None:
    """`owner.name = value`, or with `UNBOUND`, `del owner.name`."""
    owner = stager.usable(owner)
    if type(owner) is Choice:
        stager.split(owner, lambda option: put(stager, option, name, value))
    elif isinstance(owner, Instance):
        _put_on_instance(stager, owner, name, value)
    elif type(owner) is Array or is_number(owner):
        operators.settle(stager, lambda new: npa.set_attribute(owner, name, new), value)
    elif isinstance(owner, types.ModuleType) and not library.is_library(owner.__name__):
        stager.store(stager.outside.namespace(vars(owner)).variable(name), value)
    elif isinstance(owner, type) and library.is_plain_class(owner) and name in vars(owner):
        stager.store(stager.outside.namespace(owner).variable(name), value)
    elif owner is None or isinstance(owner, (tuple, str, List, Dict)):
        stager.throw(AttributeError, (f"'{type_name(owner)}' object attribute '{name}' cannot be set",))
    else:
        stager.refuse(
            f"Setting an attribute of a `{type_name(owner)}` is not supported.", "Set it outside the function."
        )


def _put_on_instance(stager: Stager, instance: Instance, name: str, value: Any) -> None:
    kind = instance.python_type
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        stager.throw(dataclasses.FrozenInstanceError, (f"cannot assign to field {name!r}",))
    if hook := special(stager, instance, "__delattr__" if value is UNBOUND else "__setattr__"):
        stager.call(hook, name, *(() if value is UNBOUND else (value,)))
    else:
        put_plainly(stager, instance, name, value)


def put_plainly(stager: Stager, instance: Instance, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    kind = instance.python_type
    declared = _declared(stager, kind.__mro__, name)[1]
    if isinstance(declared, property):
        if declared.fset is None or value is UNBOUND:
            stager.throw(AttributeError, (f"property '{name}' of '{kind.__name__}' object has no setter",))
        stager.call(declared.fset, instance, value)
    elif hasattr(type(declared), "__set__") and not isinstance(declared, _OWN_STORAGE):
        stager.refuse(f"The descriptor `{kind.__name__}.{name}` is not supported.", "Use a `property`.")
    elif not kind.__dictoffset__ and not isinstance(declared, _OWN_STORAGE):
        stager.throw(AttributeError, (f"'{kind.__name__}' object has no attribute '{name}'",))
    else:
        stager.set_field(instance, name, value)
