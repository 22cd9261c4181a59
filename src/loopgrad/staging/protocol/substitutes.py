"""The functions that the user has told compiled code to call in place of others. They come before every model."""

from __future__ import annotations

import types
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from loopgrad.staging.protocol.context import Context

# Every substitution so far. Its length is guarded, so that a new one is seen by what has been compiled.
HISTORY: list[tuple[Any, Any]] = []
_replacements: dict[Hashable, Any] = {}
_being_replaced: ContextVar[frozenset[Hashable]] = ContextVar("being_replaced", default=frozenset())


def _key(function: Any) -> Hashable:
    """A method is bound anew each time that it is looked up."""
    is_bound = isinstance(function, (types.MethodType, types.BuiltinMethodType))
    return (id(function.__self__), function.__name__) if is_bound and function.__self__ is not None else id(function)


def register(original: Any, replacement: Any) -> None:
    _replacements[_key(original)] = None if _key(replacement) == _key(original) else replacement
    HISTORY.append((original, replacement))


@dataclass(frozen=True)
class _Replacing:
    key: Hashable

    def __call__(self, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        token = _being_replaced.set(_being_replaced.get() | {self.key})
        try:
            return cx.call(_replacements[self.key], *args, **kwargs)
        finally:
            _being_replaced.reset(token)


def find(function: Any) -> _Replacing | None:
    """What stages a call of it, given the context and the arguments."""
    key = _key(function) if _replacements else None
    return None if _replacements.get(key) is None or key in _being_replaced.get() else _Replacing(key)
