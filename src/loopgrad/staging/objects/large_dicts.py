"""A large dict from outside, such as a registry, of which the guards look only at the keys that the program asks for.

Any other use of it has the function staged again, with the dict loaded whole.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from loopgrad.staging.boundary.border import Boundary
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects.dicts import Dict, DictKind
from loopgrad.staging.objects.keyed.entries import FEW_KEYS
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import is_known, kind_of, serves
from loopgrad.staging.protocol.models import Model, bound_method
from loopgrad.staging.values.heap import OUTSIDE, UNBOUND
from loopgrad.staging.values.objects import TaggedUnion
from loopgrad.staging.values.requests import Decision


@dataclass(frozen=True)
class LoadedWhole(Decision):
    key: str


class UnreadDict(Dict):
    __slots__ = ("cx", "key", "real")

    def __init__(self, cx: Context, real: dict[Any, Any], key: str) -> None:
        self.cx, self.real, self.key = cx, real, key
        self.born, self.python_type, self.factory = OUTSIDE, dict, None

    def _load(self, *_: Any) -> NoReturn:
        self.cx.need(LoadedWhole(self.key))
        raise AssertionError("a dict that is loaded whole is not left unread")

    value = property(_load, _load)


def _is_one_of_few(key: Any) -> bool:
    options = key.options if type(key) is TaggedUnion else (key,)
    return len(options) <= FEW_KEYS and is_known(options)


def _get(cx: Context, owner: UnreadDict, key: Any, default: Any = None, /) -> Any:
    if not is_known(key):
        return cx.call(DictKind.methods["get"], owner, key, default)
    found = cx.read(dict.get, owner.real, key, UNBOUND)
    return default if found is UNBOUND else found


@serves(UnreadDict)
class UnreadDictKind(DictKind):
    priority = DictKind.priority + 1

    def attribute(self, cx: Context, owner: Any, name: str) -> Any:
        return bound_method(Model(_get), owner) if name == "get" else super().attribute(cx, owner, name)

    def length(self, cx: Context, value: Any) -> Any:
        return cx.read(len, value.real)

    def getitem(self, cx: Context, owner: Any, key: Any) -> Any:
        if not _is_one_of_few(key):
            return super().getitem(cx, owner, key)
        return cx.split(key, lambda known: cx.read(operator.getitem, owner.real, known))

    def contains(self, cx: Context, container: Any, item: Any) -> Any:
        if is_known(item):
            return cx.read(operator.contains, container.real, item)
        return super().contains(cx, container, item)

    def children(self, value: Any) -> Iterable[tuple[Hashable, Any]]:
        return ()

    def accepts(self, thing: Any) -> bool:
        return type(thing) is dict and len(thing) > FEW_KEYS

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Any:
        if boundary.cx.granted(LoadedWhole(place.key)) or boundary.cx.bake:
            whole: Any = kind_of(Dict({}))
            return whole.load(boundary, thing, place) if whole.accepts(thing) else boundary.known(thing, place)
        staged = UnreadDict(boundary.cx, thing, place.key)
        boundary.adopt(thing, place, staged)
        return staged
