"""`substitute`: what compiled code calls in place of a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad.staging import Intrinsic
from loopgrad.staging.protocol import substitutes


def substitute(original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
    """From now on, compiled code calls `replacement` wherever it meets `original`. Plain Python is not affected.

    Within `replacement`, `original` is itself. `substitute(f, f)` undoes it.
    """
    for role, function in (("original", original), ("replacement", replacement)):
        if not (callable(function) or isinstance(function, Intrinsic)):
            raise TypeError(f"the {role} has to be a function, not {type(function).__name__} {function!r}")
    substitutes.register(original, replacement)
