"""The ways in which a class of the user's takes over from NumPy and `math`, such as `__array_ufunc__`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from loopgrad.staging import origins
from loopgrad.staging.objects import dicts
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, class_of, kind_of, parts_of, type_name
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.objects import TaggedUnion

# The `__array_priority__` of NumPy's scalars, which is also that of an object with none.
_LOWEST_PRIORITY = -1e6
_DISPATCHER = type(np.sum)


def is_numpys(value: Any) -> bool:
    return isinstance(value, Array | np.generic) or (type(value) is Scalar and value.python is False)


def _class_in_python(value: Any) -> Any:
    is_plain = kind_of(value).is_numeric or type(value) is TaggedUnion or not origins.is_python_class(class_of(value))
    return None if is_plain else class_of(value)


def _has_own_ufuncs(value: Any) -> bool:
    return hasattr(_class_in_python(value), "__array_ufunc__")


def is_taken_over(left: Any, right: Any) -> bool:
    """Whether an operator comes down to the `__array_ufunc__` of one operand."""
    return (is_numpys(left) and _has_own_ufuncs(right)) or (is_numpys(right) and _has_own_ufuncs(left))


def gives_way(cx: Context, value: Any, other: Any) -> bool:
    """Whether an operator on one of NumPy's objects is left to the reflected method of the other operand."""
    kind = class_of(other)
    if issubclass(kind, (np.ndarray, float, int, list)):
        return True
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None
    if getattr(kind, "__array_priority__", _LOWEST_PRIORITY) > (0 if type(value) is Array else _LOWEST_PRIORITY):
        return True
    if hasattr(kind, "__array__") or (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
        return False
    if type(value) is Array and value.ndim:
        cx.refuse(
            f"NumPy would apply this to each element and the `{type_name(other)}`, and give an array of objects.",
            "Put the object on the left, or give its class `__array_ufunc__ = None`.",
        )
    return True


def _instances(args: tuple[Any, ...]) -> Iterator[Any]:
    """NumPy also looks into a sequence of arrays."""
    for each in args:
        if _class_in_python(each) and not isinstance(each, tuple):
            yield each
        elif not kind_of(each).is_numeric and kind_of(each).is_sequence:
            yield from (part for part in parts_of(each) if _class_in_python(part) and not isinstance(part, tuple))


def overridden(cx: Context, call: Call) -> Any:
    """The result of a call that an argument's class decides, or NotImplemented."""
    function, args, kwargs = call
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    for each in _instances((*args, *kwargs.values())):
        if owner is math:
            if method := name in ("floor", "ceil", "trunc") and operations.special(cx, each, f"__{name}__"):
                return cx.call(method)
            if any(arg is each for arg in args) and operations.special(cx, each, "__float__"):
                return cx.call(function, *(cx.call(float, arg) if arg is each else arg for arg in args), **kwargs)
        elif isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
            if _has_own_ufuncs(each):
                method = operations.special(cx, each, "__array_ufunc__")
                how = (owner, name) if isinstance(owner, np.ufunc) else (function, "__call__")
                return _implemented(cx, call, cx.call(method, *how, *args, **kwargs) if method else NotImplemented)
            if hasattr(class_of(each), "__array_wrap__"):
                cx.refuse("`__array_wrap__` is not supported.", "Use `np.asarray` on the object first.")
        elif type(function) is _DISPATCHER:
            if method := operations.special(cx, each, "__array_function__"):
                keywords = dicts.from_pairs(cx, kwargs.items())
                return _implemented(cx, call, cx.call(method, function, (class_of(each),), args, keywords))
            if args and each is args[0] and hasattr(class_of(each), name) and not origins.is_standard(class_of(each)):
                # NumPy's own code decides whether to call the method of that name.
                return cx.call(call.function.__wrapped__, *args, **kwargs)
    return NotImplemented


def _implemented(cx: Context, call: Call, result: Any) -> Any:
    if result is NotImplemented:
        cx.throw(TypeError, (f"no implementation of `{call.function.__name__}` was found for these operands",))
    return result
