"""Calls that only CPython can make."""

from __future__ import annotations

import types
from typing import Any

from loopgrad import cfg
from loopgrad.staging import origins
from loopgrad.staging.protocol.context import Context


def call_out(cx: Context, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a real object that has neither a model nor source to stage."""
    if isinstance(function, types.FunctionType):
        try:
            cfg.find_source(function)
        except cfg.SourceNotFound as error:
            why, way_out = str(error).rsplit(". ", 1)
        cx.refuse(f"{why}.", way_out)
    name = origins.qualified_name(function)
    if "random" in name or "random" in str(type(getattr(function, "__self__", None))):
        cx.refuse(f"`{name}` draws random numbers, which compiled code does not.", "Draw them first and pass them in.")
    cx.refuse(f"`{name}` is not supported.", "Call it through `lg.external`, or outside the compiled function.")
