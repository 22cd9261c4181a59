"""Lists and dicts that tell their graph when they change, so that what was compiled from it can be dropped."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class WatchedList(list[Item]):
    __slots__ = ("graph",)
    graph: Any


class WatchedDict(dict[Key, Item]):
    __slots__ = ("graph",)
    graph: Any


def watched(items: Any, graph: Any) -> Any:
    """A copy of a plain list or dict that counts its changes in `graph.revision`. Anything else stays as it is."""
    kind = _WATCHED.get(type(items))
    if kind is None:
        return items
    copy = kind(items)
    copy.graph = graph
    return copy


def _counting(method: Callable[..., Any]) -> Callable[..., Any]:
    def change(self: Any, *args: Any, **named: Any) -> Any:
        if (graph := getattr(self, "graph", None)) is not None:
            graph.revision += 1
        return method(self, *args, **named)

    return change


_WATCHED: dict[type, Any] = {list: WatchedList, tuple: WatchedList, dict: WatchedDict}
_CHANGES = {
    WatchedList: ("__iadd__", "__imul__", "append", "extend", "insert", "remove", "reverse", "sort"),
    WatchedDict: ("__ior__", "popitem", "setdefault", "update"),
}
for _kind, _own in _CHANGES.items():
    for _name in ("__setitem__", "__delitem__", "pop", "clear", *_own):
        setattr(_kind, _name, _counting(getattr(_kind, _name)))
