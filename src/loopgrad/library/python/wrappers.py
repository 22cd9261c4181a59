"""Wrappers that do not change what a function computes, and so give way to the function inside."""

from __future__ import annotations

import functools
import types
from typing import Any

from loopgrad.staging.objects import stacks
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.models import Model, model, model_finder
from loopgrad.staging.values.objects import Partial
from loopgrad.staging.values.requests import NeedsConstant

_DISPATCH = functools.singledispatch(abs).dispatch.__code__
_CACHE = type(functools.cache(abs))


@model_finder
def _inside_cache(function: Any) -> Any:
    return Partial(Model(_call_cached), (function,)) if type(function) is _CACHE else None


def _call_cached(cx: Context, cache: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What a cache holds may be an object that has been changed since, so the cache is asked where it can be."""
    given = (*args, *kwargs.values())
    if cx.can_read(*given):
        return cx.read(cache, *args, **kwargs)
    result = cx.call(cache.__wrapped__, *args, **kwargs)
    if any(stacks.mutable_parts(result)):
        cx.need(NeedsConstant(given))
    return result


@model_finder
def _find_dispatch(function: Any) -> Any:
    """Which implementation a `singledispatch` function has for a class is read like a cache."""
    is_it = type(function) is types.FunctionType and function.__code__ is _DISPATCH
    return Model(lambda cx, kind: cx.read(function, kind)) if is_it else None


def _unchanged(cx: Context, function: Any, /) -> Any:
    return function


def _decorator(cx: Context, /, *args: Any, **options: Any) -> Any:
    """`@wrapper` or `@wrapper(...)`, in compiled code."""
    return args[0] if args and cx.call(callable, args[0]) else Model(_unchanged)


DECORATOR = Model(_decorator)
model(functools.cache, functools.lru_cache)(_decorator)


@model(functools.update_wrapper)
def _update_wrapper(cx: Context, wrapper: Any, wrapped: Any, **copied: Any) -> Any:
    """A function takes its name and its attributes from the one that it wraps when they are asked for."""
    operations.set_attribute(cx, wrapper, "__wrapped__", wrapped)
    return wrapper
