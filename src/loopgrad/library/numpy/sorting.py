"""Sorting, searching in sorted arrays, sets, and statistics of order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.arrays.arranging import coordinate, flatten, move_axis, take_along
from loopgrad.arrays.mapping import map_elements
from loopgrad.arrays.ordering import Runs, bisect, in_order, order_of
from loopgrad.ir import Value
from loopgrad.library.numpy import indexing, kernels, operands, recipes, reductions, ufuncs
from loopgrad.library.numpy.joining import flat_or_along
from loopgrad.library.numpy.operands import as_axes, as_axis, promoted, value_of
from loopgrad.library.numpy.registry import NotHonoured, implements
from loopgrad.ops import Span
from loopgrad.staging.values import dims, host, releases, scalars
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import insist, refuse, require
from loopgrad.staging.values.scalars import known_flag

SORT_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


def _to_sort(a: Any, axis: Any, kind: Any, descending: Any) -> tuple[Value, Value, int]:
    """The array with that axis last, its order, and the axis. NaN comes last in either direction."""
    require(descending is None or not releases.SORTS_ONLY_UPWARDS, TypeError, "unexpected keyword 'descending'")
    require(kind in SORT_KINDS, ValueError, f"sort kind must be one of 'quick', 'heap', or 'stable' (got {kind!r})")
    x, axis = flat_or_along(a, axis)
    x = key = move_axis(x, axis, -1)
    if descending is not None and known_flag(descending, "`descending`"):
        key = -x if x.dtype.kind in "fc" else ~x
    return x, order_of(key), axis


@implements("argsort", method="argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = None) -> Array:
    _, order, axis = _to_sort(a, axis, kind, descending)
    return Array.new(move_axis(order, -1, axis))


@implements("sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = None) -> Value:
    x, order, axis = _to_sort(a, axis, kind, descending)
    return move_axis(take_along(x, order), -1, axis)


@implements(method="sort")
def _sort(self: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = None) -> None:
    array = operands.array_of(self)
    array.require_writable("sort array")
    array.write(sort(array, as_axis(axis, array.ndim), kind, descending=descending))


def _register_partition(name: str, whole_sort: Callable[..., Any], method: str | None = None) -> Any:
    """NumPy leaves the order on either side of the pivots open, so a whole sort is one of its answers."""

    @implements(name, method=method)
    def partition(a: Any, kth: Any, axis: Any = -1, *, descending: Any = None) -> Any:
        (x, place), pivots = flat_or_along(a, axis), value_of(kth)
        require(pivots.dtype.kind in "iu", TypeError, "Partition index must be integer")
        pivots, length = ops.convert(pivots, ir.INDEX), x.shape[place]
        inside = kernels.every((pivots >= -length) & (pivots < length))
        require(dims.any_of(inside, dims.equal(ops.size(x.shape), 0)), ValueError, "kth out of bounds (", length, ")")
        return whole_sort(a, axis, descending=descending)

    return partition


partition = _register_partition("partition", sort)
_register_partition("argpartition", argsort, method="argpartition")


@implements(method="partition")
def _partition(self: Array, kth: Any, axis: Any = -1, *, descending: Any = None) -> None:
    self.require_writable("partition array")
    self.write(partition(self, kth, as_axis(axis, self.ndim), descending=descending))


@implements("lexsort")
def lexsort(keys: Any, axis: Any = -1) -> Value:
    parts = [value_of(key) for key in operands.items_of(keys)]
    require(len(parts) > 0, TypeError, "need sequence of keys with len > 0 in lexsort")
    alike = dims.all_of(*(dims.same_shape(parts[0].shape, part.shape) for part in parts))
    require(alike, ValueError, "all keys need to be the same shape")
    axis = as_axis(axis, parts[0].ndim)
    return move_axis(order_of(*(move_axis(part, axis, -1) for part in parts)), -1, axis)


def _precedes(a: Value, b: Value) -> Value:
    """The order of a sort, in which NaN comes last."""
    return kernels.less(a, b) | (kernels.isnan(b) & ~kernels.isnan(a))


def searched(table: Value, keys: Value, right: bool) -> Value:
    """`np.searchsorted`, for arrays of one dtype."""

    def place_of(key: Value) -> Value:
        def is_before(position: Value) -> Value:
            entry = ops.read(table, [position])
            return ~_precedes(key, entry) if right else _precedes(entry, key)

        return bisect(is_before, table.shape[0])

    return map_elements(place_of, ir.INDEX, keys)


def vector(a: Any) -> Value:
    x = value_of(a)
    require(x.ndim == 1, ValueError, f"object {'too deep' if x.ndim else 'of too small depth'} for desired array")
    return x


@implements("searchsorted", method="searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Value:
    require(side in ("left", "right"), ValueError, f"search side must be 'left' or 'right' (got {side!r})")
    table, keys = promoted(vector(a), value_of(v))
    if sorter is not None:
        table = ops.gather(table, (indexing.checked_positions(vector(sorter), table.shape[0]),))
    return searched(table, keys, side == "right")


def neighbours(x: Value, axis: int = 0) -> tuple[Value, Value]:
    """`x[:-1]` and `x[1:]` along an axis."""
    count = dims.greatest(x.shape[axis] - 1, 0)
    return arranging.part(x, axis, 0, count), arranging.part(x, axis, 1, count)


@implements("digitize")
def digitize(x: Any, bins: Any, right: Any = False) -> Value:
    edges, keys = promoted(vector(bins), value_of(x))
    before, after = neighbours(edges)
    rising, length = kernels.every(before <= after), edges.shape[0]
    require(rising | kernels.every(before >= after), ValueError, "bins must be monotonically increasing or decreasing")
    table = ops.select(rising, edges, ops.read(edges, [Span(length - 1, -1, length)]))
    found = searched(table, keys, not known_flag(right, "`right`"))
    return ops.select(rising, found, length - found)


def _complex_nan_refused(x: Value) -> Value:
    if x.dtype.kind == "c":
        insist(~kernels.some(kernels.isnan(x)), "Complex NaNs cannot be sorted here.", "Remove them first.")
    return x


@implements("unique")
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    """Sorted is one of the orders that `sorted=False` allows."""
    whole = _complex_nan_refused(value_of(ar))
    if axis is not None and whole.ndim > 1:
        return host.current().call(recipes.unique_rows, ar, axis, (return_index, return_inverse, return_counts))
    are_nans_apart = not known_flag(equal_nan, "`equal_nan`")
    runs = Runs.of(flatten(whole), lambda a, b: _precedes(a, b) | (kernels.isnan(b) & are_nans_apart))
    results = [take_along(flatten(whole), runs.leaders())]
    if known_flag(return_index, "`return_index`"):
        results.append(runs.leaders())
    if known_flag(return_inverse, "`return_inverse`"):
        results.append(ops.reshape(runs.labels(), whole.shape))
    if known_flag(return_counts, "`return_counts`"):
        results.append(runs.lengths())
    return tuple(results) if len(results) > 1 else results[0]


@implements("isin")
def isin(
    element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False, *, kind: Any = None
) -> Array:
    keys, members = promoted(value_of(element), flatten(value_of(test_elements)))
    table = in_order(_complex_nan_refused(members))
    present = (searched(table, keys, right=True) > searched(table, keys, right=False)) & ~kernels.isnan(keys)
    return Array.new(~present if known_flag(invert, "`invert`") else present)


def _ranked_sample(a: Any, axis: Any, skip_nan: bool) -> tuple[Value, Value, Value]:
    """The sample in order along the last axis; how many of it count; and where there is no statistic."""
    x = value_of(a)
    if x.dtype.kind == "c":
        refuse("A median or a quantile of complex numbers is not supported.")
    ranked = in_order(reductions.last_axis_of(x, as_axes(axis, x.ndim)))
    *stack, length = ranked.shape
    missing = ops.reduce(ops.convert(kernels.isnan(ranked), ir.INDEX), "sum", [len(stack)])
    undefined = ops.eq(missing, length) if skip_nan else (missing > 0) | ops.eq(length, 0)
    if dims.flag(length > 0) is not True:
        ranked = ops.concatenate([ranked, ops.zeros((*stack, 1), x.dtype)], len(stack))
    return ranked, ops.maximum(length - missing, 1), undefined


def _ranks(ranked: Value, index: Value) -> Value:
    """The elements of these ranks. The index may have more axes in front."""
    stack = range(index.ndim - ranked.ndim + 1, index.ndim)
    return ops.gather(ranked, (*(coordinate(index.shape, axis) for axis in stack), index))


def _with_kept_dims(value: Value, a: Any, axis: Any, keepdims: Any, leading: int = 0) -> Value:
    shape = value_of(a).shape
    axes = tuple(leading + k for k in as_axes(axis, len(shape)))
    return reductions.kept_dims(value, (*value.shape[:leading], *shape), axes, keepdims)


def _interpolated(low: Value, high: Value, fraction: Value) -> Value:
    weight = ops.convert(fraction, low.dtype)
    return ops.select(fraction >= 0.5, high - (high - low) * (1 - weight), low + (high - low) * weight)


ROUNDED_RANKS = {"lower": ops.floor, "higher": ops.ceil, "nearest": ops.rint}


def _quantile(a: Any, q: Any, axis: Any, method: Any, keepdims: Any, skip_nan: bool) -> Value:
    ranked, count, undefined = _ranked_sample(a, axis, skip_nan)
    require(
        ops.size([value_of(a).shape[k] for k in as_axes(axis, value_of(a).ndim)]) > 0, IndexError, "the sample is empty"
    )
    fractions = value_of(q, ir.FLOAT)
    shape = (*fractions.shape, *count.shape)
    rank = ops.broadcast(fractions, shape, range(fractions.ndim)) * ops.broadcast(
        ops.convert(count - 1, ir.FLOAT), shape
    )
    if method in ROUNDED_RANKS:
        found = _ranks(ranked, ops.convert(ROUNDED_RANKS[method](rank), ir.INDEX))
    else:
        sample = promoted(operands.inexact(ranked), q)[0]
        below = ops.convert(ops.floor(rank), ir.INDEX)
        above = ops.minimum(below + 1, ops.broadcast(count - 1, shape))
        fraction = rank - ops.floor(rank)
        found = _interpolated(
            _ranks(sample, below), _ranks(sample, above), fraction if method == "linear" else ops.ceil(fraction) / 2
        )
    if found.dtype.kind == "f":
        found = ops.select(ops.broadcast(undefined, shape), np.nan, found)
    return _with_kept_dims(found, a, axis, keepdims, fractions.ndim)


def _register_order_statistics(prefix: str) -> None:
    @implements(f"{prefix}median")
    def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
        ranked, count, undefined = _ranked_sample(a, axis, bool(prefix))
        low, high = (operands.inexact(_ranks(ranked, rank // 2)) for rank in (count - 1, count))
        middle = ops.select(ops.eq(count % 2, 1), low, (low + high) / 2)
        return _with_kept_dims(ops.select(undefined, np.nan, middle), a, axis, keepdims)

    def register(name: str, whole: int) -> None:
        @implements(f"{prefix}{name}")
        def quantile(a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False) -> Value:
            if method not in ("linear", "midpoint", *ROUNDED_RANKS):
                raise NotHonoured("that method")
            given = value_of(q)
            inside = kernels.every(ufuncs.apply(np.greater_equal, given, 0) & ufuncs.apply(np.less_equal, given, whole))
            require(inside, ValueError, f"{name.capitalize()}s must be in the range [0, {whole}]")
            fraction = ufuncs.apply(np.divide, q, whole)
            is_weak = scalars.is_number(q) and scalars.as_scalar(q).python is True
            return _quantile(a, scalars.number(fraction) if is_weak else fraction, axis, method, keepdims, bool(prefix))

    register("quantile", 1)
    register("percentile", 100)


_register_order_statistics("")
_register_order_statistics("nan")
