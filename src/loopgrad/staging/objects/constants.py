"""Real objects, which stay themselves: `None`, enums, dtypes, modules, and all else that has no other kind.

What is done with one is done by CPython while staging, through the recorder, unless the object cannot change. The
user's own methods are staged, and so is any other with Python source once the data comes into it.
"""

from __future__ import annotations

import contextvars
import decimal
import enum
import operator
import sys
import types
from collections import abc
from collections.abc import Hashable
from typing import Any

import numpy as np

from loopgrad.staging import origins
from loopgrad.staging.boundary.recorder import SHALLOW
from loopgrad.staging.objects import lookup, sequences
from loopgrad.staging.objects.columns import Unions
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.joiner import Joiner
from loopgrad.staging.protocol.kinds import Call, Kind, Operator, kind_of, serves
from loopgrad.staging.protocol.models import Intrinsic, Model, find_model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Known, Structure
from loopgrad.staging.values import dims
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Partial
from loopgrad.staging.values.requests import NeedsConstant, StagedMappings

# The methods that only read, by the protocol that has them.
READING_METHODS: dict[type, tuple[str, ...]] = {
    abc.Mapping: ("get", "keys", "items", "values", "copy"),
    abc.Sequence: ("index", "count", "tolist"),
    abc.Set: ("isdisjoint", "issubset", "issuperset"),
    np.ndarray: ("item", "tolist", "astype", "copy", "reshape", "ravel", "flatten"),
    contextvars.ContextVar: ("get",),
}
_COLLECTIONS = (abc.Mapping, abc.Sequence, abc.Set, abc.ValuesView)


@serves(object, type(sys.float_info), type(sys.version_info))
class RealKind(Kind):
    def is_known(self, value: Any) -> bool:
        return True

    def is_constant(self, value: Any) -> bool:
        return origins.is_immutable(value)

    def attribute(self, cx: Context, owner: Any, name: str) -> Any:
        if isinstance(owner, enum.Enum):
            name = {"name": "_name_", "value": "_value_"}.get(name, name) if name not in _own_names(owner) else name
        elif self.is_constant(owner):
            return _fixed_attribute(cx, owner, name)
        if name == "__dict__" and hasattr(owner, name):
            return cx.read(_attributes, owner)
        home, declared = lookup.declared_in(cx, type(owner).__mro__, name)
        if home and lookup.is_method(declared) and not (hasattr(owner, "__dict__") and _is_hidden(cx, owner, name)):
            return _method(cx, owner, home, name)
        if home and isinstance(declared, property) and not origins.is_standard(home):
            return lookup.from_class(cx, (home,), owner, name)
        if _is_stored(owner, name, declared) and not cx.is_exposed(owner):
            return cx.variable(owner, name).value
        return cx.read(getattr, owner, name, UNBOUND)

    def has_attribute(self, cx: Context, owner: Any, name: str) -> Flag:
        return dims.negated(operations.identical(cx, operations.find_attribute(cx, owner, name), UNBOUND))

    def set_attribute(self, cx: Context, owner: Any, name: str, value: Any) -> None:
        home, declared = lookup.declared_in(cx, type(owner).__mro__, name)
        has_room = origins.is_python_class(home) if home else hasattr(owner, "__dict__")
        is_plain = not isinstance(type(owner).__setattr__, types.FunctionType) and id(owner) not in cx.heap.transient
        if is_plain and isinstance(declared, property) and declared.fset and value is not UNBOUND:
            cx.call(declared.fset, owner, value)
        elif is_plain and has_room and _is_stored(owner, name, declared) and not cx.is_exposed(owner):
            cx.store(cx.variable(owner, name), value)
        else:
            super().set_attribute(cx, owner, name, value)

    def special(self, cx: Context, owner: Any, name: str) -> Any:
        classes = tuple(each for each in type(owner).__mro__ if not origins.is_standard(each))
        return lookup.special(cx, owner, name, classes) if classes else None

    def length(self, cx: Context, value: Any) -> Any:
        return operations.fold(cx, len, value)

    def truth(self, cx: Context, value: Any) -> Flag:
        if self.is_constant(value) or not any(hasattr(type(value), name) for name in ("__bool__", "__len__")):
            return bool(value)
        return cx.truth(cx.read(bool, value))

    def getitem(self, cx: Context, owner: Any, key: Any) -> Any:
        if cx.can_read(key):
            return operations.fold(cx, operator.getitem, owner, key)
        is_collection = isinstance(owner, (abc.Mapping, abc.Sequence, np.ndarray)) and not hasattr(owner, "__missing__")
        method = None if is_collection else lookup.special(cx, owner, "__getitem__")
        cx.need(NeedsConstant(key, has_fallback=bool(is_collection or method)))
        if is_collection and not (isinstance(owner, np.ndarray) and isinstance(key, (tuple, slice))):
            return operations.getitem(cx, _staged_items(cx, owner), key)
        return cx.call(method, key) if method else super().getitem(cx, owner, key)

    def setitem(self, cx: Context, owner: Any, key: Any, value: Any) -> None:
        if isinstance(owner, abc.MutableMapping):
            cx.need(StagedMappings())
        super().setitem(cx, owner, key, value)

    def contains(self, cx: Context, container: Any, item: Any) -> Any:
        if hasattr(type(container), "__next__"):
            return super().contains(cx, container, item)
        if cx.can_read(item):
            return operations.fold(cx, operator.contains, container, item)
        if isinstance(container, _COLLECTIONS) or not hasattr(type(container), "__contains__"):
            return super().contains(cx, container, item)
        method = lookup.special(cx, container, "__contains__")
        return cx.call(method, item) if method else cx.read(operator.contains, container, item)

    def unary(self, cx: Context, op: Operator, value: Any) -> Any:
        return operations.fold(cx, op, value)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if cx.can_read(left, right):
            return operations.fold(cx, op, left, right)
        return operations.by_special_methods(cx, op, left, right, _standard_special)

    def inplace(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if hasattr(type(left), f"__i{op.__name__.rstrip('_')}__"):
            cx.refuse(f"Changing a `{self.type_name(left)}` in place is not supported.", "Change it outside.")
        return NotImplemented

    def is_callable(self, cx: Context, value: Any) -> bool:
        return callable(value) or isinstance(value, Intrinsic)

    def real_function(self, value: Any) -> Any:
        return value

    def forward(self, cx: Context, call: Call) -> Call | None:
        """A function that has Python source is translated, and then staged from that."""
        function = call.function
        if not callable(function):
            return super().forward(cx, call)
        if method := self.special(cx, function, "__call__"):
            return call._replace(function=method)
        translated = cx.held(call.function.__wrapped__ if type(function) is type(np.sum) else function)
        return None if translated is function else call._replace(function=translated)

    def has_positions(self, value: Any) -> bool:
        return self.is_sequence or isinstance(value, (tuple, frozenset))

    def indexed(self, cx: Context, value: Any) -> IndexedIterator:
        return sequences.Items(cx, tuple(value))

    def iterated(self, cx: Context, value: Any) -> Any:
        if method := self.special(cx, value, "__iter__"):
            return cx.call(method)
        if hasattr(type(value), "__next__"):
            cx.refuse(
                f"This `{self.type_name(value)}` was made outside, and going through it would use it up.",
                "Pass a list of its items.",
            )
        return operations.fold(cx, tuple, value)

    def adopted(self, cx: Context, value: Any) -> Any:
        if type(value) is np.ndarray and origins.holds_objects(value):
            cx.refuse(f"NumPy is given an array of the dtype {value.dtype} here.", "Use `.astype(float)` first.")
        if type(value) is np.ndarray:
            return cx.own(value)
        is_array_like = isinstance(value, abc.Sequence) and not self.is_constant(value)
        return cx.read(np.asarray, value) if is_array_like else value

    def array_function(self, cx: Context, call: Call) -> Any:
        first, *others = call.args
        if type(first) is np.ndarray and origins.holds_objects(first) and cx.can_read(*others, *call.kwargs.values()):
            return cx.read(_without_writing, call.function, *call.args, **call.kwargs)
        return NotImplemented

    def signature(self, join: Joiner, value: Any) -> Hashable:
        is_by_value = isinstance(value, (str, bytes, range, frozenset))
        return (id(type(value)), value) if is_by_value else id(value)

    def flatten(self, snapshot: Snapshot, value: Any) -> Structure:
        if not snapshot.for_copy and id(getattr(value, "__self__", value)) in snapshot.cx.heap.transient:
            snapshot.cx.refuse(
                f"This `{self.type_name(value)}` is made anew by each call, and cannot leave compiled code.",
                "Take what is needed from it, as with `list(...)`.",
            )
        snapshot.may_change |= not (isinstance(value, origins.IMMUTABLE) or callable(value))
        return Known(value)

    def layout(self, cx: Context, value: Any) -> Any:
        return Unions((value,)) if value is not UNBOUND and (self.is_constant(value) or callable(value)) else None


def _without_writing(function: Any, array: np.ndarray, /, *args: Any, **kwargs: Any) -> Any:
    return function(np.broadcast_to(array, array.shape), *args, **kwargs)


def _standard_special(cx: Context, owner: Any, name: str) -> Any:
    """A special method of a real object, where one of the standard library's classes has it in Python."""
    return lookup.special(cx, owner, name) if isinstance(kind_of(owner), RealKind) else None


def _fixed_attribute(cx: Context, owner: Any, name: str) -> Any:
    value = getattr(owner, name, UNBOUND)
    if isinstance(value, types.MethodType) and not (origins.is_pure(value) or find_model(value)):
        return Partial.method(value.__func__, value.__self__)
    return cx.own(value)


def _own_names(member: enum.Enum) -> set[str]:
    return {name for each in type(member).__mro__ if each.__module__ != enum.__name__ for name in vars(each)}


def _attributes(owner: Any) -> abc.Mapping[str, Any]:
    return types.MappingProxyType(vars(owner))


def _has_own(owner: Any, name: str) -> bool:
    return name in vars(owner)


SHALLOW.append(_has_own)


def _is_hidden(cx: Context, owner: Any, name: str) -> bool:
    """Whether the object has an attribute of its own in place of a method."""
    if origins.is_standard(type(owner)) or cx.is_exposed(owner):
        return _has_own(owner, name)
    return cx.truth(cx.read(_has_own, owner, name)) is not False


def _is_stored(owner: Any, name: str, declared: Any) -> bool:
    """Whether an attribute is kept as it was set, with no code behind it."""
    kind = type(owner)
    is_computed = (
        owner.__class__ is not kind
        or hasattr(kind, "__getattr__")
        or isinstance(kind.__getattribute__, types.FunctionType)
    )
    is_described = hasattr(type(declared), "__get__") and not isinstance(declared, types.MemberDescriptorType)
    return not (is_computed or is_described) and getattr(owner, name, None) is getattr(owner, name, None)


def _method(cx: Context, owner: Any, home: type, name: str) -> Any:
    declared, bound = vars(home)[name], getattr(owner, name)
    is_reading = any(isinstance(owner, protocol) and name in names for protocol, names in READING_METHODS.items())
    is_compiled = not origins.is_python_class(home)
    # What is hashed by value is immutable, so its compiled methods can do nothing but read it.
    is_reading |= is_compiled and origins.is_value(owner) and getattr(bound, "__self__", None) is owner
    if is_reading and origins.is_standard(home):
        return Partial(Model(_call_reading_method), (declared, owner))
    return bound if is_compiled or find_model(bound) else lookup.from_class(cx, (home,), owner, name)


def _call_reading_method(cx: Context, method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    def settled(*given: Any) -> Any:
        if cx.can_read(*given, *kwargs.values()) or not isinstance(owner, (abc.Mapping, abc.Sequence)):
            return operations.fold(cx, method, owner, *given, **kwargs)
        return cx.call(operations.attribute(cx, _staged_items(cx, owner), method.__name__), *given, **kwargs)

    return operations.settle(cx, settled, *args)


def _staged_items(cx: Context, collection: Any) -> Any:
    """A dict or a list with the same items, for a key that depends on the data."""
    return operations.fold(cx, dict if isinstance(collection, abc.Mapping) else list, collection)


@serves(decimal.Decimal)
class DecimalKind(RealKind):
    """What is computed from one depends on the thread's decimal context."""

    def special(self, cx: Context, owner: Any, name: str) -> Any:
        cx.read(_decimal_settings)
        return super().special(cx, owner, name)

    def attribute(self, cx: Context, owner: Any, name: str) -> Any:
        cx.read(_decimal_settings)
        return super().attribute(cx, owner, name)


def _decimal_settings() -> str:
    context = decimal.getcontext()
    return f"{context.prec} {context.rounding} {context.Emin} {context.Emax} {context.clamp}"


@serves(types.ModuleType)
class ModuleKind(RealKind):
    def attribute(self, cx: Context, owner: types.ModuleType, name: str) -> Any:
        if name == "__dict__":
            return super().attribute(cx, owner, name)
        if name not in vars(owner):
            # A package may import a part of itself when that is first asked for.
            hasattr(owner, name)
        value = cx.variable(vars(owner), name).value
        is_computed = value is UNBOUND and ("__getattr__" in vars(owner) or hasattr(type(owner), name))
        return cx.read(getattr, owner, name, UNBOUND) if is_computed else value

    def set_attribute(self, cx: Context, owner: types.ModuleType, name: str, value: Any) -> None:
        cx.store(cx.variable(vars(owner), name), value)
