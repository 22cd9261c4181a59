"""Models: what stages a call in place of the function's own code. Libraries register theirs here."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loopgrad.staging.protocol import substitutes
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.values.objects import Partial


class Intrinsic:
    """A callable that says for itself what a staged call of it records."""

    def stage(self, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Model(Intrinsic):
    """A function of ours that takes the context and staged values."""

    function: Callable[..., Any]
    # What declares the arguments that it takes, if `function` only passes them on.
    declared: Callable[..., Any] | None = None

    def stage(self, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        try:
            _signature(self.declared or self.function).bind(cx, *args, **kwargs)
        except TypeError as error:
            cx.refuse(f"This call is not supported with these arguments: {error}.", "Check them, or leave some out.")
        return self.function(cx, *args, **kwargs)


_signature = functools.lru_cache(maxsize=512)(inspect.signature)
_by_identity: dict[int, tuple[Any, Any]] = {}
_finders: list[Callable[[Any], Any]] = []
_starred: dict[int, Any] = {}


def find_model(function: Any) -> Any:
    """What to call in place of a real function: an `Intrinsic`, or a function to stage from its source. Or None."""
    if replacing := substitutes.find(function):
        return Model(replacing)
    if found := _by_identity.get(id(function)):
        return found[1]
    return next((found for find in _finders if (found := find(function)) is not None), None)


def register_model(function: Any, replacement: Any) -> None:
    _by_identity[id(function)] = function, replacement


def register_starred(builtin: Any, replacement: Any) -> None:
    """`builtin(*items)` is `replacement(items)`, where the number of items depends on the data."""
    _starred[id(builtin)] = replacement


def find_starred(function: Any) -> Any:
    return None if substitutes.find(function) else _starred.get(id(function))


def model_finder(find: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Register a way to the models of functions that cannot be listed, as their modules may not be imported yet."""
    _finders.append(find)
    return find


def model(*functions: Any, settles: bool = True) -> Callable[[Any], Any]:
    """Register what stages these functions. Unless it `settles`, it may be given a tagged union as an argument."""

    def register(stage: Any) -> Any:
        def settled(cx: Context, /, *args: Any, **kwargs: Any) -> Any:
            return cx.for_each_option(lambda *each: stage(cx, *each, **kwargs), *args)

        for function in functions:
            register_model(function, Model(settled if settles else stage, stage))
        return stage

    return register


def _call_method(cx: Context, method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return cx.split(cx.usable(owner), lambda option: cx.call(method, option, *args, **kwargs))


_METHOD = Model(_call_method)


def bound_method(method: Any, owner: Any) -> Partial:
    return Partial(_METHOD, (method, owner))
