"""Which of Python's and loopgrad's own functions staging does itself, and with what. They are found by identity."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from loopgrad.staging.values.objects import Native

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

_STAND_INS: dict[int, tuple[Any, Any]] = {}


def lookup(function: Any) -> Any:
    """What to call in place of a function, or None."""
    found = _STAND_INS.get(id(function))
    return found and found[1]


def stand_in(function: Any, replacement: Any) -> None:
    _STAND_INS[id(function)] = function, replacement


def native(*functions: Any, settles: bool = True) -> Callable[[Any], Any]:
    """Register what stages these functions. Unless it `settles`, it may be given a choice as an argument."""

    def register(stage: Any) -> Any:
        def settled(stager: Stager, /, *args: Any, **kwargs: Any) -> Any:
            return stager.for_each_option(lambda *each: stage(stager, *each, **kwargs), *args)

        for function in functions:
            stand_in(function, Native(settled if settles else stage, stage))
        return stage

    return register
