"""`itertools`, and NumPy's `ndindex` and `ndenumerate`, in the Python that staging understands."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from loopgrad.staging.origins import register_prelude
from loopgrad.staging.protocol.models import model_finder, register_model

register_prelude(__name__)


def _indexable(iterable: Iterable[Any]) -> Any:
    return iterable if isinstance(iterable, (list, tuple, np.ndarray, range)) else list(iterable)


def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


def repeat(item: Any, times: int | None = None) -> Iterator[Any]:
    return _forever(item) if times is None else (item for _ in range(times))


def _forever(item: Any) -> Iterator[Any]:
    while True:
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
    items = _indexable(iterable)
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
    return _combinations(iterable if isinstance(iterable, range) else list(iterable), 0, r, 1)


def combinations_with_replacement(iterable: Iterable[Any], r: int) -> Iterator[tuple[Any, ...]]:
    return _combinations(iterable if isinstance(iterable, range) else list(iterable), 0, r, 0)


def _combinations(pool: Any, start: int, size: int, gap: int) -> Iterator[tuple[Any, ...]]:
    if size == 0:
        yield ()
        return
    for position in range(start, len(pool)):
        for rest in _combinations(pool, position + gap, size - 1, gap):
            yield (pool[position], *rest)


def ndindex(*shape: Any) -> Iterator[tuple[int, ...]]:
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(tuple(range(length) for length in lengths))


def ndenumerate(arr: Any) -> Iterator[tuple[Any, Any]]:
    array = np.asarray(arr)
    return ((position, array[position]) for position in ndindex(array.shape))


def permutations(iterable: Iterable[Any], r: int | None = None) -> Iterator[tuple[Any, ...]]:
    pool = iterable if isinstance(iterable, (range, tuple)) else list(iterable)
    return _permutations(pool, (), len(pool) if r is None else r)


def _permutations(pool: Any, taken: tuple[int, ...], size: int) -> Iterator[tuple[Any, ...]]:
    if len(taken) == size:
        yield tuple([pool[position] for position in taken])
        return
    for position in range(len(pool)):
        if position not in taken:
            for whole in _permutations(pool, (*taken, position), size):  # noqa: UP028
                yield whole


def cycle(iterable: Iterable[Any], /) -> Iterator[Any]:
    items = list(iterable)
    return _cycle(items) if items else iter(items)


def _cycle(items: list[Any]) -> Iterator[Any]:
    while True:
        yield from items


def starmap(function: Callable[..., Any], iterable: Iterable[Any], /) -> Iterator[Any]:
    return (function(*items) for items in iterable)


def compress(data: Iterable[Any], selectors: Iterable[Any]) -> Iterator[Any]:
    return (item for item, is_wanted in zip(data, selectors) if is_wanted)  # noqa: B905


def filterfalse(function: Any, iterable: Iterable[Any], /) -> Iterator[Any]:
    return (item for item in iterable if not (item if function is None else function(item)))


def dropwhile(predicate: Callable[[Any], Any], iterable: Iterable[Any], /) -> Iterator[Any]:
    has_begun = False
    for item in iterable:
        has_begun = has_begun or not predicate(item)
        if has_begun:
            yield item


def zip_longest(*iterables: Iterable[Any], fillvalue: Any = None) -> Iterator[tuple[Any, ...]]:
    columns = tuple([_indexable(each) for each in iterables])
    rows = range(max([len(each) for each in columns], default=0))
    return (tuple([each[row] if row < len(each) else fillvalue for each in columns]) for row in rows)


def tee(iterable: Iterable[Any], n: int = 2, /) -> tuple[Iterator[Any], ...]:
    items = _indexable(iterable)
    return tuple([iter(items) for _ in range(n)])


def groupby(iterable: Iterable[Any], key: Any = None) -> Iterator[tuple[Any, Iterator[Any]]]:
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    start = 0
    for stop in range(1, len(items) + 1):
        if stop == len(items) or keys[stop] != keys[start]:
            yield keys[start], (item for item in items[start:stop])
            start = stop


# For `zip`, which cannot let two generators take turns: the item at any position of those that never end.
ENDLESS: dict[Any, Callable[..., Any]] = {
    count: lambda position, start, step: start + position * step,
    _cycle: lambda position, items: items[position % len(items)],
    _forever: lambda position, item: item,
}


@model_finder
def _find_chain_from_iterable(function: Any) -> Any:
    """The method is bound anew each time that it is looked up."""
    is_it = type(function) is type(len) and function == itertools.chain.from_iterable
    return chain_from_iterable if is_it else None


for _name, _function in list(globals().items()):
    if _name[0] != "_" and (_original := vars(np if _name.startswith("nd") else itertools).get(_name)):
        register_model(_original, _function)
