"""`functools.cache` and `lru_cache`, which give way to the function inside.

One that calls itself keeps a table while it runs, or its work could grow exponentially.
"""

from __future__ import annotations

import functools
from typing import Any

from loopgrad import autodiff
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.objects import stacks
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.origins import register_prelude
from loopgrad.staging.protocol.models import Model, model, model_finder
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.values.objects import Partial
from loopgrad.staging.values.requests import NeedsConstant, Outlined

register_prelude(__name__)

_CACHE = type(functools.cache(abs))


@model_finder
def _inside_cache(function: Any) -> Any:
    return Partial(Model(_call_cache_from_outside), (function,)) if type(function) is _CACHE else None


def _call_cache_from_outside(stager: Stager, cache: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What a cache holds may be an object that has been changed since, so the cache is asked where it can be."""
    if stager.can_read(*args, *kwargs.values()):
        return stager.read(cache, *args, **kwargs)
    function, outer = stager.held(cache.__wrapped__), (stager.memos, stager.recursion)
    if cache not in stager.memos and _needs_table(stager, function, args, kwargs):
        # The table has to be older than the recursion, so that all its functions carry it.
        stager.memos, stager.recursion = stager.memos | {cache: Dict({})}, None
    try:
        return _call_cached(stager, stager.memos.get(cache), function, *args, **kwargs)
    finally:
        stager.memos, stager.recursion = outer


@model(functools.cache, functools.lru_cache)
def _cache(stager: Stager, maxsize: Any = None, typed: Any = False) -> Any:
    is_function = stager.call(callable, maxsize)
    return Partial(_CALL_CACHED, (Dict({}), maxsize)) if is_function else Model(_cache)


def _call_cached(stager: Stager, table: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if table is not None and _needs_table(stager, function, args, kwargs):
        return stager.call(_remembered, table, function, args, Dict(kwargs))
    result = stager.call(function, *args, **kwargs)
    if any(stacks.mutable_parts(result)):
        stager.need(NeedsConstant((*args, *kwargs.values())))
    return result


_CALL_CACHED = Model(_call_cached)


def _needs_table(stager: Stager, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Two floats that are equal may have different slopes, so one's result cannot stand for the other's."""
    if not stager.granted(Outlined(getattr(function, "code", None))):
        return False
    snapshot = Snapshot(stager, for_copy=True)
    snapshot.of((*args, *kwargs.values()))
    return not (autodiff.is_pending() and any(x.dtype.kind in "fc" and not x.is_const for x in snapshot.leaves))


def _remembered(table: Any, function: Any, args: Any, kwargs: Any) -> Any:
    key = (*args, *kwargs.items())
    if key not in table:
        table[key] = function(*args, **kwargs)
    return table[key]
