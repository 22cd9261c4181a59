"""`isinstance`, as a class's metaclass may define it."""

from __future__ import annotations

import abc
import types
import typing
from typing import Any

from loopgrad.staging import origins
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
    # A class may yet be registered with an abstract one.
    if isinstance(class_, abc.ABCMeta) and not kind.is_numeric and not origins.is_standard(class_of(value)):
        return class_ in class_of(value).__mro__ or cx.read(issubclass, class_of(value), class_)
    return kind.instance_of(value, class_)
