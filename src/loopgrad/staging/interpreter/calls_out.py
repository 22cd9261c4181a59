"""Calls that only CPython can make."""

from __future__ import annotations

import sys
import types
from typing import Any

from loopgrad import cfg
from loopgrad.staging import origins
from loopgrad.staging.calls_out import handles
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import are_constants, is_known
from loopgrad.staging.values.requests import NeedsConstant

# These look at their caller's frame or at where an object lies, neither of which compiled code has.
_INTROSPECTIVE = (locals, globals, vars, dir, eval, exec, breakpoint, id, sys._getframe, sys.exc_info, sys.exception)


def call_out(cx: Context, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a real object that has neither a model nor source to stage."""
    if isinstance(function, types.FunctionType):
        try:
            cfg.find_source(function)
        except cfg.SourceNotFound as error:
            why, way_out = str(error).rsplit(". ", 1)
        cx.refuse(f"{why}.", way_out)
    name, owner = origins.qualified_name(function), getattr(function, "__self__", None)
    if "numpy.random" in f"{name} {type(owner)}":
        cx.refuse(f"`{name}` is not supported for this generator.", "Use one of NumPy's own, or draw outside.")
    if any(function is each for each in _INTROSPECTIVE) or origins.is_python_class(_class_of(function)):
        cx.refuse(f"`{name}` is not supported.", "Call it through `lg.external`, or outside the compiled function.")
    given, is_pure = (*args, *kwargs.values()), origins.is_pure(function)
    if is_pure:
        cx.need(NeedsConstant(given, has_fallback=handles.obstacle(cx, *given) is None))
    else:
        for each in (owner, *given):
            if is_known(each) and not (are_constants(each) or isinstance(each, types.ModuleType)):
                cx.expose(each)
    return handles.run(cx, name, is_pure, function, *args, **kwargs)


def _class_of(function: Any) -> type:
    """An instance of a class that was written in Python would take its methods with it, out of compiled code."""
    return function if isinstance(function, type) else object
