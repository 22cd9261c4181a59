"""Wrappers that do not change what a function computes, and so give way to the function inside."""

from __future__ import annotations

import functools
import types
from typing import Any

from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.models import Model, model, model_finder

_DISPATCH = functools.singledispatch(abs).dispatch.__code__


@model_finder
def _find_dispatch(function: Any) -> Any:
    """Which implementation a `singledispatch` function has for a class is read like a cache."""
    is_it = type(function) is types.FunctionType and function.__code__ is _DISPATCH
    return Model(lambda cx, kind: cx.read(function, kind)) if is_it else None


@model(functools.update_wrapper)
def _update_wrapper(cx: Context, wrapper: Any, wrapped: Any, **copied: Any) -> Any:
    """A function takes its name and its attributes from the one that it wraps when they are asked for."""
    operations.set_attribute(cx, wrapper, "__wrapped__", wrapped)
    return wrapper
