"""Instances of classes that derive from `float`, `int`, `list` or NumPy's array.

Each is an instance that keeps the builtin's value in one more field. The methods that it inherits work on that value.
"""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from loopgrad.staging import origins
from loopgrad.staging.objects import lookup
from loopgrad.staging.objects.classes import made_by_new
from loopgrad.staging.objects.instances import Instance, InstanceDef, InstanceKind
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Members, Operator, class_of, kind_of, serves
from loopgrad.staging.protocol.models import Model, model_finder, register_model
from loopgrad.staging.protocol.snapshot import TreeMap
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.scalars import boolean, is_known_number

BASES = (float, int, list, np.ndarray)
# The name of the field, which no attribute can have.
VALUE = ""
_BINARY = {op.__name__.rstrip("_"): op for op in (*operations.ARITHMETIC, *operations.COMPARISONS)}
# What the other special methods do. Each takes the context and the plain value.
_SPECIAL: dict[str, Any] = {
    "__getitem__": operations.getitem,
    "__setitem__": operations.setitem,
    "__delitem__": lambda cx, value, key: operations.setitem(cx, value, key, UNBOUND),
    "__contains__": lambda cx, value, item: boolean(operations.contains(cx, value, item)),
    "__iter__": lambda cx, value: cx.call(iter, value),
}
_BUILTINS: dict[str, Any] = {
    **{f"__{each.__name__}__": each for each in (len, bool, float, int, complex, abs, round, repr, format, reversed)},
    **{f"__{each.__name__}__": each for each in (operator.neg, operator.pos, operator.invert, operator.index)},
}


class Derived(Instance):
    @staticmethod
    def blank(python_type: type) -> Derived:
        return (DerivedArray if issubclass(python_type, np.ndarray) else Derived)(python_type)

    @staticmethod
    def of(python_type: type, value: Any) -> Derived:
        made = Derived.blank(python_type)
        made.value.value = value
        return made

    @property
    def value(self) -> Any:
        return self.field(VALUE)


class DerivedArray(Derived):
    """Its kind is the NumPy library's."""


def base_of(kind: Any) -> Any:
    """The builtin that a class adds to, if that is one of the `BASES`."""
    if not isinstance(kind, type) or issubclass(kind, origins.IMMUTABLE) or not origins.is_python_class(kind):
        return None
    others = [each for each in kind.__mro__[:-1] if not origins.is_python_class(each)]
    return others[0] if len(others) == 1 and others[0] in BASES else None


def plain(cx: Context, value: Any) -> Any:
    """The builtin's own value."""
    value = cx.usable(value)
    if isinstance(value, Derived):
        return cx.contents(value.value)
    return cx.read(base.__pos__, value) if (base := base_of(type(value))) in (float, int) else value


@dataclass(frozen=True)
class _DerivedDef(InstanceDef):
    def staged(self, parts: Sequence[Any]) -> Derived:
        made = Derived.blank(self.python_type)
        for name, part in zip(self.names, parts, strict=True):
            made.field(name).value = part
        return made

    def real(self, parts: Sequence[Any]) -> Any:
        fields, base = dict(zip(self.names, parts, strict=True)), base_of(self.python_type)
        value = fields.pop(VALUE)
        made = value.view(self.python_type) if base is np.ndarray else base.__new__(self.python_type, value)
        if base is list:
            list.extend(made, value)
        for name, part in fields.items():
            if part is not UNBOUND:
                object.__setattr__(made, name, part)
        return made


@serves(Derived)
class DerivedKind(InstanceKind):
    is_complete: ClassVar = False  # type: ignore[misc]

    def special(self, cx: Context, owner: Derived, name: str) -> Any:
        return lookup.special(cx, owner, name, owner.python_type.__mro__[:-1])

    def blank(self, value: Instance) -> Derived:
        return Derived.blank(value.python_type)

    def members(self, value: Instance) -> Members:
        tree, parts = super().members(value)
        return Members(_DerivedDef(value.python_type, tree.names or ()), parts)

    def copy(self, cx: Context, value: Instance) -> Any:
        made: Any = super().copy(cx, value)
        made.value.value = kind_of(made.value.value).copy(cx, made.value.value)
        return made

    def mapped(self, change: TreeMap, value: Any) -> Any:
        """A derivative is of the builtin's own class."""
        made = super().mapped(change, value)
        return made.value.value if change.is_derivative else made

    def adopted(self, cx: Context, value: Derived) -> Any:
        return cx.adopt(plain(cx, value))

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        """Its own methods have had their turn."""
        return operations.binary(cx, op, plain(cx, left), plain(cx, right))

    def accepts(self, thing: Any) -> bool:
        """A number from outside is read as any real object is."""
        return False


def operator_of(name: str) -> tuple[Operator, str] | None:
    """What a special method stands for, and "r" if it is reflected or "i" if it works in place."""
    core = name[2:-2] if name.startswith("__") else ""
    if core in _BINARY:
        return _BINARY[core], ""
    return (_BINARY[core[1:]], core[0]) if core[:1] in ("r", "i") and core[1:] in _BINARY else None


def call_inherited(name: str, cx: Context, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """One of the builtin's own methods."""
    value = plain(cx, owner)
    if found := operator_of(name):
        return cx.for_each_option(functools.partial(_operate, cx, *found, owner), args[0])
    if name in _SPECIAL:
        return _SPECIAL[name](cx, value, *args)
    if name in _BUILTINS:
        return cx.call(_BUILTINS[name], value, *args)
    if name == "__init__":
        cx.call(operations.attribute(cx, value, "clear"))
        return cx.call(operations.attribute(cx, value, "extend"), *args or [()])
    if is_known_number(value) and cx.can_read(*args, *kwargs.values()):
        return operations.fold(cx, getattr(value, name), *args, **kwargs)
    return cx.call(operations.attribute(cx, value, name), *args, **kwargs)


def _operate(cx: Context, op: Operator, how: str, owner: Any, other: Any) -> Any:
    value, operand = plain(cx, owner), plain(cx, other)
    if how == "i":
        operations.inplace(cx, op, value, operand)
        return owner
    if not (kind_of(operand).is_numeric or class_of(operand) is class_of(value)):
        return NotImplemented
    return operations.binary(cx, op, *((operand, value) if how else (value, operand)))


def _new(base: Any, cx: Context, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    value = List(()) if base is list else cx.call(base, *args, **kwargs)
    return value if kind is base else Derived.of(kind, value)


for _base in BASES[:3]:
    register_model(_base.__new__, Model(functools.partial(_new, _base)))


@model_finder
def _find(function: Any) -> Model | None:
    if base_of(function) and not (inspect.isfunction(type(function).__call__) or hasattr(function, "__del__")):
        return Model(lambda cx, /, *args, **kwargs: made_by_new(cx, function, *args, **kwargs))
    if getattr(function, "__objclass__", None) not in BASES[:3]:
        return None
    if isinstance(function, types.GetSetDescriptorType):
        return Model(lambda cx, owner: operations.attribute(cx, plain(cx, owner), function.__name__))
    return Model(functools.partial(call_inherited, function.__name__)) if inspect.ismethoddescriptor(function) else None
