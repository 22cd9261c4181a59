"""Ops that combine elements: along axes, running along one, or by segments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging, special
from loopgrad.arrays.arranging import move_axis
from loopgrad.arrays.mapping import scan
from loopgrad.arrays.matrices import conjugate
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels import arithmetic, arrays
from loopgrad.tf.kernels.arrays import conform, larger, leading
from loopgrad.tf.kernels.gathering import gather, scatter_with
from loopgrad.tf.kernels.registry import kernel, require, require_rank
from loopgrad.tf.kernels.sizes import INT32, axis_of, dim, elements, has_varying_size, length, static


def _mean(x: Value, axes: Sequence[int]) -> Value:
    if not arithmetic.is_integer(x):
        return arrays.mean(x, axes)
    count = ir.as_value(larger(ops.size([x.shape[axis] for axis in axes]), 1), ir.INDEX)
    return ops.convert(arithmetic.divide(ops.reduce(ops.convert(x, ir.INDEX), "sum", axes), count), x.dtype)


def _euclidean_norm(x: Value, axes: Sequence[int]) -> Value:
    return ops.sqrt(ops.reduce(x * conjugate(x), "sum", axes))


def _by(kind: str) -> Callable[[Value, Sequence[int]], Value]:
    return lambda x, axes: ops.reduce(x, kind, axes)


def _along_some_axes(combine: Callable[..., Value], x: Value, which: Value) -> Value:
    """Along the axes that the data choose, as those along which an operand was broadcast."""
    chosen = (which.made_by(ops.convert) or [which])[0].made_by(ops.nonzero)
    flags = elements(chosen[0]) if chosen and chosen[0].shape == (x.ndim,) else None
    axes = arrays.checked_positions(ops.select(which < 0, which + x.ndim, which), x.ndim) if flags is None else which
    for axis in range(x.ndim):

        def reduced(x: Value = x, axis: int = axis) -> list[Value]:
            return [ops.reshape(combine(x, [axis]), arranging.replaced(x.shape, axis, 1))]

        [x] = ir.cond(flags[axis] if flags else ops.reduce(ops.eq(axes, axis), "max"), reduced, lambda x=x: [x])  # type: ignore[misc]
    return x


def _reduction(combine: Callable[..., Value], x: Value, which: Value, *, keep_dims: bool = False) -> Value:
    if keep_dims and has_varying_size(which):
        return _along_some_axes(combine, x, which)
    axes = sorted({axis_of(axis, x.ndim) for axis in static(which, "axes")})
    result = combine(x, axes)
    return ops.reshape(result, [1 if axis in axes else n for axis, n in enumerate(x.shape)]) if keep_dims else result


for _name, _combine in {
    "Sum": _by("sum"),
    "Prod": _by("prod"),
    "Max": _by("max"),
    "Min": _by("min"),
    "Any": _by("max"),
    "All": _by("min"),
    "Mean": _mean,
    "EuclideanNorm": _euclidean_norm,
}.items():
    kernel(_name)(functools.partial(_reduction, _combine))


def _arg_extreme(kind: str, x: Value, which: Value, *, output_type: np.dtype = ir.INDEX) -> Value:
    axis = axis_of(which, x.ndim)
    require(x.shape[axis] > 0, "the axis is empty")
    if x.dtype.kind == "f":  # TensorFlow passes over NaN.
        x = ops.select(ops.isnan(x), ops.reduction_identity(kind, x.dtype), x)
    return ops.convert(ops.arg_extreme(x, kind, axis), output_type)


kernel("ArgMax")(functools.partial(_arg_extreme, "max"))
kernel("ArgMin")(functools.partial(_arg_extreme, "min"))


def _running(
    accumulate: Callable[[Value], Value],
    first: float,
    x: Value,
    which: Value,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    axis, flipped = axis_of(which, x.ndim), [0] if reverse else []
    rows = arranging.flip(move_axis(x, axis, 0), flipped)
    if exclusive:
        rows = arranging.part(arranging.pad(rows, [(1, 0), *[(0, 0)] * (x.ndim - 1)], first), 0, 0, rows.shape[0])
    return move_axis(arranging.flip(accumulate(rows), flipped), 0, axis)


kernel("Cumsum")(functools.partial(_running, lambda rows: ops.cumsum(rows, 0), 0))
kernel("Cumprod")(functools.partial(_running, functools.partial(scan, ops.mul), 1))
kernel("CumulativeLogsumexp")(functools.partial(_running, functools.partial(scan, special.logaddexp), -np.inf))


def segments(kind: str, x: Value, ids: Value, count: Dim) -> Value:
    """Combine the rows that have the same id. A row whose id is negative is left out."""
    ids = conform(arrays.as_positions(ids), x.shape[: ids.ndim])
    require(ids < count, "a segment's id is not below {}", count)
    # Rows that are left out go to one more segment, which is then cut off.
    places = [ops.select(ids < 0, count, ids)]
    start = ops.full((count + 1, *x.shape[ids.ndim :]), _of_no_rows(kind, x.dtype))
    combined = (
        ops.scatter_add(start, places, x)
        if kind == "sum"
        else scatter_with(ops.combiner(kind, x.dtype), start, places, x)
    )
    return arranging.part(combined, 0, 0, count)


def _of_no_rows(kind: str, dtype: np.dtype) -> np.generic:
    """Unlike a reduction's, an empty segment's extreme is finite."""
    return np.nan_to_num(ops.reduction_identity(kind, dtype))


def _unsorted_segments(kind: str, x: Value, ids: Value, count: Value) -> Value:
    return segments(kind, x, ids, length(dim(count)))


def _sorted_segments(kind: str, x: Value, ids: Value, given: Value | None = None) -> Value:
    require_rank(ids, 1)
    ids, steps = arrays.as_positions(ids), larger(ids.shape[0] - 1, 0)
    require(ids >= 0, "a segment's id is negative")
    require(arranging.part(ids, 0, 0, steps) <= arranging.part(ids, 0, 1, steps), "the segments' ids are not in order")
    count = larger(ops.reduce(ids, "max"), -1) + 1 if given is None else length(dim(given))
    if kind in ("sum", "prod"):
        return segments(kind, x, ids, count)
    sizes = segments("sum", ops.full(ids.shape, 1, ir.INDEX), ids, count)
    if kind in ("max", "min"):
        combined = segments(kind, x, ids, count)
        return ops.select(leading(sizes > 0, combined.shape), combined, 0)
    totals, divisors = segments("sum", x, ids, count), ops.convert(ops.maximum(sizes, 1), x.dtype)
    return arithmetic.divide(totals, leading(divisors if kind == "mean" else ops.sqrt(divisors), totals.shape))


def _sparse_segments(kind: str, x: Value, indices: Value, ids: Value, given: Value | None = None) -> Value:
    return _sorted_segments(kind, gather(x, indices), ids, given)


def _sparse_segments_grad(kind: str, dy: Value, indices: Value, ids: Value, rows: Value) -> Value:
    shares = gather(dy, ids)
    if kind != "sum":
        sizes = gather(segments("sum", ops.full(ids.shape, 1, dy.dtype), ids, dy.shape[0]), ids)
        shares = shares / leading(sizes if kind == "mean" else ops.sqrt(sizes), shares.shape)
    return _unsorted_segments("sum", shares, indices, rows)


def _touched_segments_grad(kind: str, dy: Value, indices: Value, ids: Value, rows: Value) -> list[Value]:
    """Only the rows that were read, and which those are."""
    dense = _sparse_segments_grad(kind, dy, indices, ids, rows)
    touched = ops.nonzero(ops.scatter(ops.zeros(dense.shape[:1], ir.BOOL), [arrays.as_positions(indices)], True))
    return [ops.gather(dense, [touched]), ops.convert(touched, indices.dtype)]


for _name in ("Sum", "Prod", "Max", "Min"):
    kernel(f"UnsortedSegment{_name}")(functools.partial(_unsorted_segments, _name.lower()))
    kernel(f"Segment{_name}")(functools.partial(_sorted_segments, _name.lower()))
kernel("SegmentMean")(functools.partial(_sorted_segments, "mean"))
for _name in ("Sum", "Mean", "SqrtN"):
    _names = f"SparseSegment{_name}", f"SparseSegment{_name}WithNumSegments"
    kernel(*_names)(functools.partial(_sparse_segments, _name.lower()))
    kernel(f"SparseSegment{_name}Grad")(functools.partial(_sparse_segments_grad, _name.lower()))
    kernel(f"SparseSegment{_name}GradV2", outputs=("output", "sorted_unique_indices"))(
        functools.partial(_touched_segments_grad, _name.lower())
    )


def counted(
    x: Value, size: Value, weights: Value, is_binary: bool, rows: Value | int = 0, batch: Sequence[Dim] = ()
) -> Value:
    """How often each value below `size` is in each row of a batch. `rows` has every value's."""
    bins, ids = length(dim(size)), arrays.as_positions(x)
    require(ids >= 0, "a value to count is negative")
    ones = ops.full(x.shape, 1, weights.dtype)
    is_weighted = ops.and_(ops.size(weights.shape) > 0, not is_binary)
    [weights] = ir.cond(is_weighted, lambda: [arrays.reshaped(weights, x.shape)], lambda: [ones])
    counts = segments("sum", weights, ops.select(ids < bins, ids + rows * bins, -1), ops.size([*batch, bins]))
    return ops.reshape(ops.convert(ops.ne(counts, 0), counts.dtype) if is_binary else counts, [*batch, bins])


@kernel("Bincount")
def bincount(x: Value, size: Value, weights: Value) -> Value:
    return counted(x, size, weights, False)


@kernel("DenseBincount")
def bincount_by_row(x: Value, size: Value, weights: Value, *, binary_output: bool = False) -> Value:
    by_row = (arranging.coordinate(x.shape, 0), x.shape[:1]) if x.ndim == 2 else ()
    return counted(x, size, weights, binary_output, *by_row)


@kernel("HistogramFixedWidth")
def histogram(x: Value, limits: Value, count: Value, *, dtype: np.dtype = INT32) -> Value:
    (low, high), bins = elements(ops.convert(conform(limits, [2]), ir.FLOAT)), length(dim(count))
    require((low < high) & (bins > 0), "it needs a range and at least one bin")
    require(ops.eq(x, x), "a value to count is NaN")
    places = ops.maximum(ops.convert(x, ir.FLOAT) - low, 0) / ((high - low) / ops.convert(bins, ir.FLOAT))
    ids = ops.convert(ops.minimum(places, ops.convert(bins - 1, ir.FLOAT)), ir.INDEX)
    return ops.scatter_add(ops.zeros([bins], dtype), [ids], 1)
