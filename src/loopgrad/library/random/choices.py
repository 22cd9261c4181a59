"""Choosing and shuffling, in plain Python that is staged. Each uses up the numbers that NumPy's does."""

import operator
from typing import Any, ClassVar

import numpy as np

from loopgrad.library.random.streams import LONG, drawn, shape_of
from loopgrad.staging.origins import register_prelude

register_prelude(__name__)

# So few items are compared one by one.
FEW = 16
NUMERIC = (int, float, complex, np.number, np.bool_, np.ndarray, list, tuple)


def _exchange(rng: Any, items: Any, routine: str, first: int = 1) -> None:
    """Fisher and Yates's shuffle, from the end down to `first`."""
    last = len(items) - 1
    partners = drawn(rng, routine, None, np.arange(last, first - 1, -1))
    for k in range(len(partners)):
        items[last - k], items[partners[k]] = items[partners[k]], items[last - k]


def _order(rng: Any, count: int) -> Any:
    order = np.arange(count)
    _exchange(rng, order, "masked")
    return order


def shuffle(rng: Any, x: Any, axis: int = 0) -> None:
    if isinstance(x, np.ndarray):
        if x.ndim == 0:
            raise TypeError("len() of unsized object")
        if x.size > 0:
            x[...] = np.take(x, _order(rng, x.shape[axis]), axis)
    elif axis != 0:
        raise NotImplementedError("Axis argument is only supported on ndarray objects")
    else:
        _exchange(rng, x, "masked")


def permutation(rng: Any, x: Any, axis: int = 0) -> Any:
    if isinstance(x, (int, np.integer)):
        return _order(rng, int(x)).astype(LONG if rng.is_legacy else np.int64)
    items = np.asarray(x)
    return np.take(items, _order(rng, items.shape[axis]), axis)


def permuted(rng: Any, x: Any, *, axis: Any = None, out: Any = None) -> Any:
    items = np.asarray(x)
    if axis is None:
        result = permutation(rng, items.ravel()).reshape(items.shape)
    else:
        lanes = np.moveaxis(items, axis, -1)
        orders = np.empty(lanes.shape, np.int64)
        for order in orders.reshape(-1, lanes.shape[-1]):
            order[:] = _order(rng, len(order))
        result = np.moveaxis(np.take_along_axis(lanes, orders, -1), -1, axis).copy()
    if out is None:
        return result
    out[...] = result
    return out


def _chances(p: Any, count: int) -> Any:
    is_single = isinstance(p, np.ndarray) and p.dtype == np.float32
    chances = np.asarray(p, float)
    if chances.ndim != 1:
        raise ValueError("p must be 1-dimensional")
    if len(chances) != count:
        raise ValueError("a and p must have same size")
    total = chances.sum()
    if np.isnan(total):
        raise ValueError("Probabilities contain NaN")
    if np.any(chances < 0):
        raise ValueError("Probabilities are not non-negative")
    if abs(total - 1) > (2**-11.5 if is_single else 2**-26):
        raise ValueError("Probabilities do not sum to 1. See Notes section of docstring for more information.")
    return chances


def _guided(edges: Any, u: Any) -> Any:
    """`searchsorted` for many uniform numbers, each from where its cell of the unit interval starts (Chen and Asau)."""
    cells, starts = 1, np.zeros(2 * len(edges) + 1, np.int64)
    # A power of two, so that no product is rounded.
    while cells <= len(edges):
        cells *= 2
    for edge in edges:
        starts[np.int64(np.ceil(edge * cells))] += 1
    starts, chosen = np.cumsum(starts), np.empty(len(u), np.int64)
    for k in range(len(u)):
        at = starts[np.int64(u[k] * cells)]
        at += edges[at] <= u[k]
        while edges[at] <= u[k]:
            at += 1
        chosen[k] = at
    return chosen


def _weighted(rng: Any, chances: Any, size: Any) -> Any:
    totals = np.cumsum(chances)
    edges, u = totals / totals[-1], rng.random(size)
    if size is None and len(edges) <= FEW:
        return np.sum(edges[:-1] <= u)
    if size is not None and 4 * u.size >= len(edges):
        return _guided(edges, u.ravel()).reshape(u.shape)
    return np.searchsorted(edges, u, side="right")


def _weighted_distinct(rng: Any, chances: Any, count: int) -> Any:
    """Each round draws as many as are still missing, and keeps those that are new."""
    if np.sum(chances > 0) < count:
        raise ValueError("Fewer non-zero entries in p than size")
    left, chosen, found = chances.copy(), np.empty(count, np.int64), 0
    while found < count:
        for k in _weighted(rng, left, count - found):
            if left[k] > 0:
                chosen[found], left[k], found = k, 0.0, found + 1
    return chosen


def _distinct(rng: Any, population: int, count: int, is_shuffled: bool) -> Any:
    """By Floyd's method, unless so many are wanted of so many that the end of a shuffle is quicker."""
    rest = population - count
    if population > 10_000 and count > population // (50 if is_shuffled else 20):
        everyone = np.arange(population)
        _exchange(rng, everyone, "bounded", max(rest, 1))
        return everyone[rest:].reshape(count).copy()
    chosen = drawn(rng, "bounded", count, rest + np.arange(count))
    if count <= FEW:
        for k in range(1, count):
            if np.any(chosen[:k] == chosen[k]):
                chosen[k] = rest + k
    else:
        taken = set()
        for k in range(count):
            if int(chosen[k]) in taken:
                chosen[k] = rest + k
            taken.add(int(chosen[k]))
    if is_shuffled:
        _exchange(rng, chosen, "bounded")
    return chosen


def _positions(rng: Any, population: int, size: Any, replace: bool, p: Any, shuffle: bool) -> Any:
    count = 1
    for length in shape_of(size):
        count *= length
    if population <= 0 and count != 0:
        raise ValueError("a must be a positive integer, or not empty, unless no samples are taken")
    chances = None if p is None else _chances(p, population)
    if replace:
        if chances is not None:
            return _weighted(rng, chances, size)
        return drawn(rng, "masked" if rng.is_legacy else "bounded", size, max(population - 1, 0))
    if count > population:
        raise ValueError("Cannot take a larger sample than population when replace is False")
    if chances is not None:
        chosen = _weighted_distinct(rng, chances, count)
    else:
        chosen = _order(rng, population)[:count] if rng.is_legacy else _distinct(rng, population, count, shuffle)
    return chosen[0] if size is None else chosen.reshape(size).copy()


class Chosen:
    """An array of strings or of objects, as positions in a list."""

    stands_for: ClassVar[type] = np.ndarray

    def __init__(self, items: list[Any], positions: Any) -> None:
        self.items, self.positions = items, positions

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, key: Any) -> Any:
        found = self.positions[key]
        return Chosen(self.items, found) if found.ndim else self.items[found]

    def __iter__(self) -> Any:
        return iter(self.tolist())

    def __eq__(self, other: object) -> Any:
        return np.array([item == other for item in self.items])[self.positions]

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def tolist(self) -> list[Any]:
        return [self[k] for k in range(len(self))]

    def realized(self) -> Any:
        return np.array(self.items)[self.positions]


def choice(
    rng: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
) -> Any:
    is_text = isinstance(a, np.ndarray) and a.dtype.kind == "U" and a.ndim == 1
    if is_text or (isinstance(a, (list, tuple)) and len(a) > 0 and not isinstance(a[0], NUMERIC)):
        chosen = _positions(rng, len(a), size, replace, p, shuffle)
        return a[chosen] if size is None else Chosen(list(a), chosen)
    items = np.asarray(a)
    if items.ndim == 0:
        if items.dtype.kind not in "iu":
            raise ValueError("a must be a sequence or an integer")
        chosen = _positions(rng, operator.index(a), size, replace, p, shuffle)
        return int(chosen) if size is None else chosen.astype(LONG if rng.is_legacy else np.int64)
    if rng.is_legacy and items.ndim != 1:
        raise ValueError("a must be 1-dimensional")
    chosen = _positions(rng, items.shape[axis], size, replace, p, shuffle)
    return items[chosen] if items.ndim == 1 else np.take(items, chosen, axis)
