"""Fits the arguments of a call to an implementation that declares fewer than the library's function does."""

from __future__ import annotations

import functools
import inspect
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from loopgrad.staging.values.arrays import Array

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
NO_VALUE: Any = np._NoValue
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
PLAIN = (type(None), bool, int, float, str)


@functools.cache
def signature_of(function: Any) -> Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def mismatch(function: Any, args: tuple[Any, ...], named: dict[str, Any]) -> str | None:
    signature = signature_of(function)
    try:
        if signature is not None:
            signature.bind(*args, **named)
    except TypeError as error:
        return str(error)
    return None


def _asks_nothing(name: str, value: Any, theirs: Signature | None) -> bool:
    """There are no subclasses or devices here, and leave to overwrite an argument need not be taken."""
    default = theirs.parameters[name].default if theirs and name in theirs.parameters else Parameter.empty
    is_default = value is default or (type(value) in PLAIN and type(default) in PLAIN and value == default)
    is_here = (name == "device" and value == "cpu") or (name == "like" and isinstance(value, Array))
    return is_default or is_here or name in ("subok", "workers") or name.startswith("overwrite_")


def narrowed(ours: Any, original: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Arguments:
    """Without the arguments that `ours` lacks and that ask for nothing. Its parameters begin as the original's do."""
    signature, theirs = signature_of(ours), signature_of(original)
    assert signature is not None
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    if theirs is not None and Parameter.VAR_POSITIONAL not in kinds:
        names = [name for name, parameter in theirs.parameters.items() if parameter.kind in POSITIONAL]
        count = min([sum(kind in POSITIONAL for kind in kinds), *(k for k, x in enumerate(args) if x is NO_VALUE)])
        if len(args) <= len(names):
            args, named = args[:count], dict(zip(names[count:], args[count:], strict=False)) | named
    return args, {
        name: value
        for name, value in named.items()
        if value is not NO_VALUE and (name in signature.parameters or not _asks_nothing(name, value, theirs))
    }
