"""Builtins and library functions written in the Python that staging understands.

A refusal or an error in one of them names the line of the user's call.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from loopgrad.staging.origins import register_prelude
from loopgrad.staging.prelude import has_next
from loopgrad.staging.values.releases import NOTHING_TO_CHOOSE

register_prelude(__name__)

MISSING: Any = NotImplemented


def sum_(iterable: Iterable[Any], /, start: Any = 0) -> Any:
    total = start
    for item in iterable:
        total = total + item
    return total


def compensated_sum(iterable: Iterable[Any], start: Any, lost_in_adding: Callable[[Any, Any], float]) -> Any:
    total, lost = start, 0.0
    for item in iterable:
        total, lost = total + item, lost + lost_in_adding(total, item)
    return total + lost if lost else total


def prod(iterable: Iterable[Any], /, *, start: Any = 1) -> Any:
    product = start
    for item in iterable:
        product = product * item
    return product


def any_(iterable: Iterable[Any], /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


def all_(iterable: Iterable[Any], /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def extreme(name: str, beats: Callable[[Any, Any], Any], iterable: Any, key: Any = None, default: Any = MISSING) -> Any:
    items = iterable if isinstance(iterable, (list, tuple, np.ndarray, range)) else list(iterable)
    if len(items) == 0:
        if default is MISSING:
            raise ValueError(NOTHING_TO_CHOOSE[name])
        return default
    best = items[0]
    best_key = best if key is None else key(best)
    for item in items[1:]:
        item_key = item if key is None else key(item)
        if beats(item_key, best_key):
            best, best_key = item, item_key
    return best


def reduce(function: Callable[[Any, Any], Any], iterable: Iterable[Any], initial: Any = MISSING, /) -> Any:
    result = initial
    for item in iterable:
        result = item if result is MISSING else function(result, item)
    if result is MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def merge_order(keys: list[Any], descending: bool) -> np.ndarray:
    """The positions that sort keys which can only be compared, by a stable merge sort."""
    length = len(keys)
    order, width = np.arange(length), 1
    while width < length:
        merged = np.empty(length, np.int64)
        for low in range(0, length, 2 * width):
            middle, high = min(low + width, length), min(low + 2 * width, length)
            left, right = low, middle
            for position in range(low, high):
                if left < middle and (
                    right == high or not _precedes(keys[order[right]], keys[order[left]], descending)
                ):
                    merged[position] = order[left]
                    left += 1
                else:
                    merged[position] = order[right]
                    right += 1
        order, width = merged, 2 * width
    return order


def _precedes(first: Any, second: Any, descending: bool) -> Any:
    return second < first if descending else first < second


def map_(function: Callable[..., Any], *iterables: Iterable[Any]) -> Iterator[Any]:
    return (function(*items) for items in zip(*iterables))  # noqa: B905


def filter_(function: Any, iterable: Iterable[Any], /) -> Iterator[Any]:
    return (item for item in iterable if (item if function is None else function(item)))


def enumerate_(iterable: Iterable[Any], start: int) -> Iterator[tuple[int, Any]]:
    for item in iterable:
        yield start, item
        start += 1


def zip_around(before: list[Any], driver: Iterable[Any], after: list[Any]) -> Iterator[tuple[Any, ...]]:
    """`zip(*before, driver, *after)`, where the others have been gathered into lists of tuples, or are None."""
    position = 0
    if before is not None and len(before) == 0:
        return
    for item in driver:
        if after is not None and position == len(after):
            return
        yield (*(() if before is None else before[position]), item, *(() if after is None else after[position]))
        position += 1  # noqa: SIM113
        if before is not None and position == len(before):
            return


def zip_in_turn(iterators: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    while True:
        try:
            row = tuple([each.__next__() for each in iterators])
        except StopIteration:
            return
        yield row


def zip_mapped(rows: Iterable[Any], at: int, function: Callable[[Any], Any]) -> Iterator[tuple[Any, ...]]:
    return ((*row[:at], function(row[at]), *row[at + 1 :]) for row in rows)


def zip_endless(rows: Iterable[Any], at: int, item_at: Callable[[int], Any]) -> Iterator[tuple[Any, ...]]:
    return ((*row[:at], item_at(position), *row[at:]) for position, row in enumerate(rows))


class Cursor:
    """What `iter` gives for something with positions."""

    def __init__(self, items: Any) -> None:
        self.items, self.position = items, 0

    def __iter__(self) -> "Cursor":
        return self

    def __next__(self) -> Any:
        if self.position >= len(self.items):
            raise StopIteration
        self.position += 1
        return self.items[self.position - 1]


def attribute_or(owner: Any, name: str, default: Any) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        return default


def has_attribute(owner: Any, name: str) -> bool:
    try:
        getattr(owner, name)
    except AttributeError:
        return False
    return True


def backwards(sequence: Any) -> Iterator[Any]:
    return (sequence[position] for position in range(len(sequence) - 1, -1, -1))


def next_(iterator: Any, default: Any = MISSING, /) -> Any:
    if not has_next(iterator):
        for item in iterator:
            return item
        if default is MISSING:
            raise StopIteration
        return default
    if default is MISSING:
        return iterator.__next__()
    try:
        return iterator.__next__()
    except StopIteration:
        return default


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    high = len(a) if hi is None else hi
    while lo < high:
        middle = (lo + high) // 2
        lo, high = (middle + 1, high) if (a[middle] if key is None else key(a[middle])) < x else (lo, middle)
    return lo


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    high = len(a) if hi is None else hi
    while lo < high:
        middle = (lo + high) // 2
        lo, high = (lo, middle) if x < (a[middle] if key is None else key(a[middle])) else (middle + 1, high)
    return lo


def insort_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    a.insert(bisect_left(a, x if key is None else key(x), lo, hi, key=key), x)


def insort_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), lo, hi, key=key), x)


def itemgetter(key: Any, /, *others: Any) -> Callable[[Any], Any]:
    return lambda owner: tuple([owner[each] for each in (key, *others)]) if others else owner[key]


def attrgetter(name: str, /, *others: str) -> Callable[[Any], Any]:
    if others:
        return lambda owner: tuple([attrgetter(each)(owner) for each in (name, *others)])
    first, _, rest = name.partition(".")
    return (lambda owner: attrgetter(rest)(getattr(owner, first))) if rest else lambda owner: getattr(owner, name)


def methodcaller(name: str, /, *args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    return lambda owner: getattr(owner, name)(*args, **kwargs)


def ulp(x: Any, /) -> float:
    size = abs(float(x))
    above = math.nextafter(size, math.inf)
    return size if size == math.inf else above - size if above < math.inf else size - math.nextafter(size, 0.0)


def cmp_to_key(mycmp: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    return lambda item: _Compared(mycmp, item)


class _Compared:
    def __init__(self, compare: Callable[[Any, Any], Any], obj: Any) -> None:
        self.compare, self.obj = compare, obj

    def __lt__(self, other: Any) -> Any:
        return self.compare(self.obj, other.obj) < 0

    def __gt__(self, other: Any) -> Any:
        return self.compare(self.obj, other.obj) > 0


def within(manager: Any, function: Callable[..., Any], /) -> Callable[..., Any]:
    """A context manager as a decorator."""

    def managed(*args: Any, **kwargs: Any) -> Any:
        with manager:
            return function(*args, **kwargs)

    return managed


def remembered(known: dict[Any, Any], key: Any, make: Callable[[], Any]) -> Any:
    if key not in known:
        known[key] = make()
    return known[key]


def drain(pending: list[Any], use: Callable[[Any], None]) -> None:
    while pending:
        use(pending.pop())


def replace_each(items: list[Any], new: Callable[[Any], Any]) -> None:
    for position, item in enumerate(items):
        items[position] = new(item)


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    return true_fn() if pred else false_fn()
