"""Calls that only CPython can make. A pure one on constants is made while staging, and the rest are refused."""

from __future__ import annotations

import types
from typing import Any

from loopgrad import cfg
from loopgrad.staging import origins
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context


def call_out(cx: Context, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a real object that has neither a model nor source to stage."""
    if origins.is_pure(function):
        return operations.fold(cx, function, *args, **kwargs)
    if isinstance(function, types.FunctionType) and not origins.is_library(function.__module__):
        try:
            cfg.find_source(function)
        except cfg.SourceNotFound as error:
            why, way_out = str(error).rsplit(". ", 1)
        cx.refuse(f"{why}.", way_out)
    name = origins.qualified_name(function)
    if "random" in name or "random" in str(type(getattr(function, "__self__", None))):
        cx.refuse(f"`{name}` draws random numbers, which compiled code does not.", "Draw them first and pass them in.")
    cx.refuse(f"`{name}` is not supported.", "Call it outside the compiled function and pass the result in.")
