"""Has CPython make a pure call while staging, where all its arguments are known."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from loopgrad.staging import origins
from loopgrad.staging.boundary.inputs import is_supported
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, are_constants, class_of, kind_of, members
from loopgrad.staging.values.arrays import Array

NOT_FOLDED: Any = object()


class _NotKnown(Exception):
    """An argument has no real counterpart while staging."""


def fold(cx: Context, function: Any, call: Call) -> Any:
    """The result, unless the call changes an argument, gives back a part of one, or makes an object of another sort.

    A call without arguments is not made, since it has nothing but state to go by.
    """
    is_method = not isinstance(getattr(function, "__self__", None), types.ModuleType | None)
    if not ((call.args or call.kwargs or is_method) and origins.is_pure(function)):
        return NOT_FOLDED
    given = (call.args, tuple(call.kwargs.values()))
    try:
        before, (args, keywords) = _real(cx, given), (passed := _real(cx, given))
    except _NotKnown:
        return NOT_FOLDED
    result = cx.evaluated(function, *args, **dict(zip(call.kwargs, keywords, strict=True)))
    if not _are_equal(before, passed) or not _is_new(result, list(_mutable_parts(passed))):
        return NOT_FOLDED
    # NumPy's print options have a say in the text of an array, and the user's code in what the user's class gives.
    is_text = isinstance(result, str) and any(type(each) is np.ndarray for each in _mutable_parts(passed))
    is_the_users = isinstance(function, type) and not origins.is_standard(function)
    return cx.read(function, *call.args, **call.kwargs) if is_text or is_the_users else cx.own(result)


def _real(cx: Context, value: Any) -> Any:
    """A copy of the object that CPython would have."""
    value = cx.usable(value)
    if type(value) is Array and (contents := value.read()).is_const:
        return np.array(contents.const, order=value.order or "C")
    if (function := kind_of(value).real_function(value)) is not None and callable(function):
        if isinstance(function, type) or origins.is_pure(function):
            return function
    elif are_constants(value) and not isinstance(value, tuple):
        return value
    elif (found := members(value)) and issubclass(class_of(value), (tuple, list, dict)):
        return found.tree.real([_real(cx, part) for part in found.parts])
    raise _NotKnown


def _parts(thing: Any) -> Any:
    return thing.values() if type(thing) is dict else thing if isinstance(thing, (tuple, list)) else ()


def _mutable_parts(thing: Any) -> Any:
    if isinstance(thing, (list, dict, np.ndarray)):
        yield thing
    for part in _parts(thing):
        yield from _mutable_parts(part)


def _are_equal(first: Any, second: Any) -> bool:
    if type(first) is np.ndarray:
        return first.shape == second.shape and first.tobytes() == second.tobytes()
    if not isinstance(first, (tuple, list, dict)):
        return first is second or isinstance(first, (slice, types.MethodType))
    return (
        type(first) is type(second)
        and len(first) == len(second)
        and all(map(_are_equal, *map(_parts, (first, second))))
    )


def _is_new(result: Any, given: list[Any]) -> bool:
    """Whether it is made of constants, and of containers and arrays that the arguments do not share."""
    if type(result) is np.ndarray:
        arrays = (each for each in given if type(each) is np.ndarray)
        return is_supported(result.dtype) and not any(
            each is result or np.may_share_memory(result, each) for each in arrays
        )
    if type(result) in (tuple, list, dict) or hasattr(result, "_fields"):
        return all(each is not result for each in given) and all(_is_new(part, given) for part in _parts(result))
    return are_constants(result)
