"""The cheapest way to supply a set of items, when each can be either stored or remade from others.

Takes the items that are needed and, for any item, its `Options`. Gives the items to store; every other item that
is needed, directly or to remake another, is to be remade. The choice is a minimum cut, as in Moses et al.,
"Reverse-Mode Automatic Differentiation and Optimization of GPU Kernels via Enzyme" (SC 2021), with the cost of
remaking added. Where two choices cost the same, it stores.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item", bound=Hashable)


class Options(NamedTuple, Generic[Item]):
    """At least one of the two costs is finite, or all the ingredients can be supplied at a finite cost."""

    store_cost: float
    remake_cost: float
    ingredients: Sequence[Item] = ()
    """What remaking it takes."""
    companions: Sequence[Item] = ()
    """What has to be supplied along with it, either way."""


class _Node:
    """Demand for an item, or for remaking it. `room` and `drain` are the capacities left, to nodes and to the sink."""

    __slots__ = ("drain", "room", "saturated")

    def __init__(self, drain: float = 0.0) -> None:
        self.room: dict[_Node, float] = {}
        self.drain = drain
        self.saturated = False

    def connect(self, other: _Node, capacity: float) -> None:
        self.room[other] = capacity
        other.room.setdefault(self, 0.0)


def cheapest_to_store(needed: Iterable[Item], options: Callable[[Item], Options[Item]]) -> list[Item]:
    """The items to store, so that the cost of storing them and remaking the rest is least."""
    supplied = {item: _Node() for item in needed}
    sources = list(supplied.values())
    remade: dict[Item, _Node] = {}
    waiting = list(supplied)

    def demand(item: Item) -> _Node:
        if item not in supplied:
            supplied[item] = _Node()
            waiting.append(item)
        return supplied[item]

    for item in waiting:
        choice = options(item)
        remade[item] = _Node(choice.remake_cost)
        supplied[item].connect(remade[item], choice.store_cost)
        for ingredient in choice.ingredients:
            remade[item].connect(demand(ingredient), math.inf)
        for companion in choice.companions:
            supplied[item].connect(demand(companion), math.inf)

    for source in sources:
        while not source.saturated:
            _augment(source)
    return [item for item, node in supplied.items() if node.saturated and not remade[item].saturated]


def _augment(source: _Node) -> None:
    """Push flow along a shortest path to the sink. If there is none, there never will be from any node it reached."""
    came_from = {source: source}
    frontier = deque([source])
    while frontier:
        node = frontier.popleft()
        if node.drain > 0:
            _push(node, came_from)
            return
        for other, room in node.room.items():
            if room > 0 and not other.saturated and other not in came_from:
                came_from[other] = node
                frontier.append(other)
    for node in came_from:
        node.saturated = True


def _push(end: _Node, came_from: dict[_Node, _Node]) -> None:
    edges, node = [], end
    while came_from[node] is not node:
        edges.append((came_from[node], node))
        node = came_from[node]
    flow = min([end.drain, *(tail.room[head] for tail, head in edges)])
    assert flow < math.inf, "an item can be neither stored nor remade"
    end.drain -= flow
    for tail, head in edges:
        tail.room[head] -= flow
        head.room[tail] += flow
