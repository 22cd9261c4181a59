"""Builtins and library functions written in the Python that staging understands.

A refusal or an error in one of them names the line of the user's call.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from loopgrad.staging.origins import register_prelude

register_prelude(__name__)

MISSING: Any = NotImplemented


def sum_(iterable: Iterable[Any], /, start: Any = 0) -> Any:
    total = start
    for item in iterable:
        total = total + item
    return total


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
            raise ValueError(f"{name}() arg is an empty sequence")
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
    if not hasattr(type(iterator), "__next__"):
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


def count_from(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


def repeat(item: Any, times: int | None = None) -> Iterator[Any]:
    for _ in count_from() if times is None else range(times):
        yield item


def chain(*iterables: Iterable[Any]) -> Iterator[Any]:
    return chain_from_iterable(iterables)


def chain_from_iterable(iterables: Iterable[Iterable[Any]], /) -> Iterator[Any]:
    return (item for iterable in iterables for item in iterable)


def islice(iterable: Iterable[Any], *bounds: Any) -> Iterator[Any]:
    wanted = slice(*bounds)
    start, step = wanted.start or 0, wanted.step or 1
    if wanted.stop is not None and wanted.stop <= 0:
        return
    for position, item in enumerate(iterable):
        if position >= start and (position - start) % step == 0:
            yield item
        if wanted.stop is not None and position + 1 >= wanted.stop:
            return


def takewhile(predicate: Callable[[Any], Any], iterable: Iterable[Any], /) -> Iterator[Any]:
    for item in iterable:
        if not predicate(item):
            return
        yield item


def accumulate(iterable: Iterable[Any], func: Any = operator.add, *, initial: Any = None) -> Iterator[Any]:
    total = initial
    if total is not None:
        yield total
    for item in iterable:
        total = item if total is None else func(total, item)
        yield total


def pairwise(iterable: Iterable[Any], /) -> Iterator[Any]:
    items = iterable if isinstance(iterable, (list, tuple, np.ndarray, range)) else list(iterable)
    return zip(items, items[1:])  # noqa: B905, RUF007


def product(*iterables: Iterable[Any], repeat: int = 1) -> Iterator[tuple[Any, ...]]:
    pools = tuple(each if isinstance(each, (tuple, range)) else list(each) for each in iterables)
    return _product(pools * repeat)


def _product(pools: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    if not pools:
        yield ()
        return
    for first in pools[0]:
        for rest in _product(pools[1:]):
            yield (first, *rest)


def combinations(iterable: Iterable[Any], r: int) -> Iterator[tuple[Any, ...]]:
    return _combinations(iterable if isinstance(iterable, range) else list(iterable), 0, r)


def _combinations(pool: Any, start: int, size: int) -> Iterator[tuple[Any, ...]]:
    if size == 0:
        yield ()
        return
    for position in range(start, len(pool)):
        for rest in _combinations(pool, position + 1, size - 1):
            yield (pool[position], *rest)


def ndindex(*shape: Any) -> Iterator[tuple[int, ...]]:
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(tuple(range(length) for length in lengths))


def ndenumerate(arr: Any) -> Iterator[tuple[Any, Any]]:
    array = np.asarray(arr)
    return ((position, array[position]) for position in ndindex(array.shape))


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None) -> int:
    high = len(a) if hi is None else hi
    while lo < high:
        middle = (lo + high) // 2
        lo, high = (middle + 1, high) if a[middle] < x else (lo, middle)
    return lo


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None) -> int:
    high = len(a) if hi is None else hi
    while lo < high:
        middle = (lo + high) // 2
        lo, high = (lo, middle) if x < a[middle] else (middle + 1, high)
    return lo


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
