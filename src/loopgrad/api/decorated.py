"""An object that takes a function's place, and is pickled and reloaded as that function would be."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from loopgrad.staging import Intrinsic


class Decorated(Intrinsic):
    """Pickles name `_carriers`, `_own_or_blank` and `_unpack`, so those names have to stay."""

    def take_place_of(self, function: Any) -> None:
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        rules = getattr(sys.modules.get("IPython.extensions.autoreload"), "UPDATE_RULES", None)
        if rules is not None and _RELOADING not in rules:
            rules.append(_RELOADING)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)  # type: ignore[arg-type]

    def by_value(self) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
        """A function that makes its like, with its arguments, and the attributes that are then set."""
        raise NotImplementedError

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        module: Any = sys.modules.get(self.__module__)
        if functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module) is not self:
            return self.by_value()
        if self.__module__ != "__main__":
            return name
        # The contents may lead back here, so they travel apart from what makes the object.
        self._carriers.contents.load = self.by_value()
        return _own_or_blank, (type(self), self._carriers.owner), self._carriers.contents, None, None, _unpack

    @functools.cached_property
    def _carriers(self) -> Any:
        """Functions of the script. `pickle` sends those by name, and joblib and Dask with their attributes."""

        def owner() -> None: ...

        def contents() -> None: ...

        for carrier in (owner, contents):
            carrier.__module__, carrier.__qualname__ = "__main__", f"{self.__qualname__}._carriers.{carrier.__name__}"  # type: ignore[attr-defined]
        vars(owner)["load"] = _Local(self)
        return types.SimpleNamespace(owner=owner, contents=contents)


class _Local:
    """Holds something that stays behind."""

    def __init__(self, held: Decorated) -> None:
        self.held = held

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _own_or_blank(kind: type[Decorated], owner: Any) -> Decorated:
    return kind.__new__(kind) if owner.load is None else owner.load.held


def _unpack(decorated: Decorated, contents: Any) -> None:
    if not vars(decorated):
        make, args, attributes = contents.load
        vars(decorated).update(vars(make(*args)), **attributes)


def _follow(old: Any, new: Any) -> None:
    """What was compiled from the old function sees its code change, and the old object then becomes the new one."""
    if hasattr(old, "__wrapped__") and hasattr(new, "__wrapped__"):
        sys.modules["IPython.extensions.autoreload"].update_generic(old.__wrapped__, new.__wrapped__)
    old.__dict__ = dict(vars(new))


def _are_alike(old: object, new: object) -> bool:
    return isinstance(old, Decorated) and type(old) is type(new) and old is not new


# By this, IPython's `%autoreload` brings the objects of a module's earlier version up to date.
_RELOADING = _are_alike, _follow
