"""`isinstance`, as a class's metaclass may define it."""

from __future__ import annotations

import abc
import types
import typing
from typing import Any

from loopgrad.staging import origins
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import are_constants, class_of, is_known, kind_of
from loopgrad.staging.protocol.models import model
from loopgrad.staging.values import dims
from loopgrad.staging.values.scalars import boolean


def _each_class(classes: Any) -> list[Any]:
    if isinstance(classes, types.UnionType) or typing.get_origin(classes) is typing.Union:
        classes = typing.get_args(classes)
    return [each for part in classes for each in _each_class(part)] if isinstance(classes, tuple) else [classes]


@model(isinstance)
def _isinstance(cx: Context, value: Any, classes: Any, /) -> Any:
    if is_known(value) and not are_constants(value) and not isinstance(value, tuple):
        return cx.read(isinstance, value, classes)
    found: dims.Flag = False
    for each in _each_class(classes):
        if (found := dims.any_of(found, cx.truth(_is_instance(cx, value, each)))) is True:
            break
    return boolean(found)


def _is_instance(cx: Context, value: Any, class_: Any) -> Any:
    kind, metaclass = kind_of(value), type(class_)
    if isinstance(class_, type) and not origins.is_standard(metaclass):
        check = metaclass.__instancecheck__
        if isinstance(check, types.FunctionType) and check is not abc.ABCMeta.__instancecheck__:
            return (not kind.is_numeric and class_of(value) is class_) or cx.call(check, class_, value)
    cx.evaluated(isinstance, None, class_)
    if getattr(class_, "_is_runtime_protocol", False) and class_._is_protocol:
        names = getattr(class_, "__protocol_attrs__", None) or typing._get_protocol_attrs(class_)  # type: ignore[attr-defined]
        return boolean(dims.all_of(*(cx.truth(cx.call(hasattr, value, name)) for name in sorted(names))))
    if _may_gain_subclasses(class_) and (not kind.is_numeric or not origins.is_standard(class_)):
        own = class_of(value)
        if not (origins.is_standard(own) and origins.is_standard(class_)) and own.__module__ not in origins.PRELUDES:
            return _issubclass(cx, own, class_)
    return kind.instance_of(value, class_)


def _may_gain_subclasses(class_: Any) -> bool:
    """A class can be registered with an abstract one at any time."""
    return isinstance(class_, abc.ABCMeta) or not origins.is_standard(type(class_))


@model(issubclass)
def _issubclass(cx: Context, class_: Any, classes: Any, /) -> Any:
    is_open = any(map(_may_gain_subclasses, _each_class(classes))) and classes not in getattr(class_, "__mro__", ())
    return cx.read(issubclass, class_, classes) if is_open else operations.fold(cx, issubclass, class_, classes)
