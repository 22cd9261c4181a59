"""`heapq` and `collections.deque`, in the Python that staging understands."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

from loopgrad.staging.origins import register_prelude

register_prelude(__name__)

# A deque keeps at least so many items that have left it before it drops them.
LEAST_DROPPED = 1024


def heappush(heap: list[Any], item: Any, /) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


def _rise(heap: list[Any], top: int, position: int, item: Any) -> None:
    """Put an item into the hole at a position, or into one of its parents, as far up as `top`."""
    while position > top and item < heap[(position - 1) // 2]:
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = item


def _sink(heap: list[Any], top: int, item: Any) -> None:
    """The hole at `top` goes down to a leaf first, as in CPython, so that the heap ends up in the same order."""
    position = top
    while (child := 2 * position + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[position] = heap[child]
        position = child
    _rise(heap, top, position, item)


def heappop(heap: list[Any], /) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heapreplace(heap: list[Any], item: Any, /) -> Any:
    least = heap[0]
    _sink(heap, 0, item)
    return least


def heappushpop(heap: list[Any], item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: list[Any], /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top, heap[top])


def nsmallest(n: int, iterable: Iterable[Any], key: Any = None) -> list[Any]:
    return sorted(iterable, key=key)[: max(n, 0)]


def nlargest(n: int, iterable: Iterable[Any], key: Any = None) -> list[Any]:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


class Deque:
    """The items are those of a list from `first` on, so that a step at either end takes amortised constant time."""

    stands_for = collections.deque

    def __init__(self, iterable: Iterable[Any] = (), maxlen: int | None = None) -> None:
        if maxlen is not None and maxlen < 0:
            raise ValueError("maxlen must be non-negative")
        self.items: list[Any] = []
        self.first, self.maxlen = 0, maxlen
        self.extend(iterable)

    def realized(self) -> Any:
        """CPython calls this on the instance that leaves compiled code."""
        return collections.deque(self.items[self.first :], self.maxlen)

    def __len__(self) -> int:
        return len(self.items) - self.first

    def __iter__(self) -> Iterator[Any]:
        return (item for item in self.items[self.first :])

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, collections.deque) and list(self) == list(other)

    def _place(self, position: int) -> int:
        if not -len(self) <= position < len(self):
            raise IndexError("deque index out of range")
        return position if position < 0 else self.first + position

    def __getitem__(self, position: int) -> Any:
        return self.items[self._place(position)]

    def __setitem__(self, position: int, item: Any) -> None:
        self.items[self._place(position)] = item

    def __delitem__(self, position: int) -> None:
        del self.items[self._place(position)]

    def _drop_first(self) -> None:
        self.first += 1
        if self.first > LEAST_DROPPED and self.first > len(self):
            self._compact()

    def _compact(self) -> None:
        self.items[:] = self.items[self.first :]
        self.first = 0

    def append(self, item: Any) -> None:
        self.items.append(item)
        if self.maxlen is not None and len(self) > self.maxlen:
            self._drop_first()

    def appendleft(self, item: Any) -> None:
        if self.first == 0:
            self.first = len(self.items) + 1
            self.items[:] = [item] * self.first + self.items
        self.first -= 1
        self.items[self.first] = item
        if self.maxlen is not None and len(self) > self.maxlen:
            self.items.pop()

    def extend(self, iterable: Iterable[Any]) -> None:
        for item in iterable:
            self.append(item)

    def extendleft(self, iterable: Iterable[Any]) -> None:
        for item in iterable:
            self.appendleft(item)

    def pop(self) -> Any:
        if not self:
            raise IndexError("pop from an empty deque")
        return self.items.pop()

    def popleft(self) -> Any:
        if not self:
            raise IndexError("pop from an empty deque")
        item = self.items[self.first]
        self._drop_first()
        return item

    def rotate(self, n: int = 1, /) -> None:
        turns = n % max(len(self), 1)
        is_forward = 2 * turns <= len(self)
        for _ in range(turns if is_forward else len(self) - turns):
            self.appendleft(self.pop()) if is_forward else self.append(self.popleft())

    def clear(self) -> None:
        self.items.clear()
        self.first = 0

    def reverse(self) -> None:
        self._compact()
        self.items.reverse()

    def insert(self, position: int, item: Any, /) -> None:
        if len(self) == self.maxlen:
            raise IndexError("deque already at its maximum size")
        self._compact()
        self.items.insert(position, item)

    def remove(self, item: Any, /) -> None:
        del self[self.index(item)]

    def index(self, item: Any, /) -> int:
        return list(self).index(item)

    def count(self, item: Any, /) -> int:
        return list(self).count(item)

    def copy(self) -> "Deque":
        return Deque(self, self.maxlen)

    __copy__ = copy
