"""Weighted averages, covariances, counts and histograms."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import flatten
from loopgrad.ir import Value
from loopgrad.library.numpy import creation, kernels, operands, reductions, sorting, ufuncs
from loopgrad.library.numpy.operands import adopted, as_axes, inexact, items_of, promoted, value_of
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.values import dims
from loopgrad.staging.values.host import refuse, require
from loopgrad.staging.values.scalars import as_index, is_number, known_flag, number


@implements("average")
def average(a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False) -> Any:
    x = value_of(a)
    x, scales = promoted(inexact(x), 1.0 if weights is None else value_of(weights))
    axes = as_axes(axis, x.ndim)
    if weights is not None and scales.ndim == x.ndim:
        require(
            dims.same_shape(x.shape, scales.shape),
            TypeError if axis is None else ValueError,
            "Shapes of a and weights differ.",
        )
    elif weights is not None:
        require(axis is not None, TypeError, "Axis must be specified when shapes of a and weights differ.")
        consistent = dims.same_shape(scales.shape, [x.shape[k] for k in axes])
        require(consistent, ValueError, "Shape of weights must be consistent with shape of a along specified axis.")
        scales = ops.broadcast(ops.transpose(scales, np.argsort(axes)), x.shape, sorted(axes))
    total = reductions.reduce(np.add, ops.broadcast(scales, x.shape), axes, keepdims=keepdims)
    if weights is not None:
        require(kernels.every(ops.ne(total, 0)), ZeroDivisionError, "Weights sum to zero, can't be normalized")
    mean = reductions.reduce(np.add, x * scales, axes, keepdims=keepdims) / total
    return (mean, total) if known_flag(returned, "`returned`") else mean


@implements("bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Value:
    labels = sorting.vector(x)
    require(labels.dtype.kind in "biu", TypeError, f"Cannot cast array data from {labels.dtype!r} to dtype('int64')")
    labels, least = (
        ops.convert(labels, ir.INDEX),
        dims.not_negative(as_index(minlength), "'minlength' must not be negative"),
    )
    require(kernels.every(labels >= 0), ValueError, "'list' argument must have no negative elements")
    amounts = ir.constant(1) if weights is None else ops.convert(sorting.vector(weights), ir.FLOAT)
    require(
        not amounts.ndim or dims.same_shape(amounts.shape, labels.shape),
        ValueError,
        "The weights and list don't have the same length.",
    )
    length = dims.greatest(ops.reduce(labels, "max") + 1, least)
    return ops.scatter_add(ops.zeros((length,), amounts.dtype), (labels,), amounts)


def _outer_edges(x: Value, limits: Any) -> tuple[Any, Any]:
    if limits is None:
        empty = dims.equal(x.shape[0], 0)
        low, high = ops.select(empty, 0, ops.reduce(x, "min")), ops.select(empty, 1, ops.reduce(x, "max"))
    else:
        low, high = promoted(*items_of(limits))
        require(~(low > high), ValueError, "max must be larger than min in range parameter.")
    require(
        kernels.isfinite(low) & kernels.isfinite(high), ValueError, "range of [", low, ", ", high, "] is not finite"
    )
    low, high = inexact(low), inexact(high)
    margin = ops.convert(ops.eq(low, high), low.dtype) / 2
    return low - margin, high + margin


@implements("histogram_bin_edges")
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Value:
    x, bins = flatten(value_of(a)), adopted(bins)
    if isinstance(bins, str):
        refuse("Estimating the number of bins is not supported.", "Give their number, or their edges.")
    if not is_number(bins):
        edges = sorting.vector(bins)
        require(
            ~kernels.some(ops.gt(*sorting.neighbours(edges))),
            ValueError,
            "`bins` must increase monotonically, when an array",
        )
        return edges
    count = as_index(bins)
    require(count > 0, ValueError, "`bins` must be positive, when an integer")
    dtype = inexact(promoted(x, *([] if range is None else items_of(range)))[0]).dtype
    edges = creation.linspace(*_outer_edges(x, range), number(count + 1), dtype=dtype).read()
    crowded = "Too many bins for data range. Cannot create finite-sized bins."
    require(~kernels.some(ops.ge(*sorting.neighbours(edges))), ValueError, crowded)
    return edges


def _bins_of(x: Value, edges: Value, even: bool) -> tuple[Value, Value]:
    """The bin of each element, and whether it is in one. The last bin includes its right edge."""
    x, edges = promoted(x, edges)
    last = edges.shape[0] - 2
    require(last >= 0, ValueError, "`bins` must have at least two edges")
    low, high = ops.read(edges, [0]), ops.read(edges, [last + 1])
    inside = (x >= low) & (x <= high)
    if not even:
        return ops.minimum(ops.maximum(sorting.searched(edges, x, right=True) - 1, 0), last), inside
    scaled = (ops.select(inside, x, low) - low) / (high - low) * ops.convert(last + 1, x.dtype)
    guess = ops.minimum(ops.convert(scaled, ir.INDEX), last)
    # Rounding may put an element that is next to an edge on the wrong side of it.
    below, above = x < ops.gather(edges, (guess,)), x >= ops.gather(edges, (guess + 1,))
    return ops.minimum(
        ops.maximum(guess - ops.convert(below, ir.INDEX) + ops.convert(above, ir.INDEX), 0), last
    ), inside


def _counted(
    samples: list[Value], bins: list[Any], limits: list[Any], amounts: Value, density: Any
) -> tuple[Value, ...]:
    """The histogram with an axis for each of the samples, and then its edges."""
    alike = (dims.same_shape(samples[0].shape, x.shape) for x in (*samples, amounts) if x.ndim)
    require(dims.all_of(*alike), ValueError, "the samples and the weights should have the same length.")
    edges = [histogram_bin_edges(*each) for each in zip(samples, bins, limits, strict=True)]
    places, inside = zip(
        *(_bins_of(x, e, is_number(n)) for x, e, n in zip(samples, edges, bins, strict=True)), strict=True
    )
    widths = [inexact(ops.sub(*sorting.neighbours(each)[::-1])) for each in edges]
    kept = ops.select(inside[0] & inside[-1], amounts, 0)
    counts = ops.scatter_add(ops.zeros([each.shape[0] for each in widths], amounts.dtype), places, kept)
    if known_flag(density, "`density`"):
        total = ops.reduce(counts, "sum")
        for axis, width in enumerate(widths):
            counts = ufuncs.apply(np.divide, counts, ops.broadcast(ops.convert(width, ir.FLOAT), counts.shape, (axis,)))
        counts = ufuncs.apply(np.divide, counts, total)
    return counts, *edges


@implements("histogram")
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> tuple[Value, ...]:
    x, amounts = value_of(a), value_of(1 if weights is None else weights)
    if weights is not None:
        require(dims.same_shape(x.shape, amounts.shape), ValueError, "weights should have the same shape as a.")
        amounts = flatten(amounts)
    if "b" in (x.dtype.kind, amounts.dtype.kind) or x.dtype.kind == "c":
        refuse("A histogram of bools or of complex numbers is not supported.", "Convert them with `astype`.")
    return _counted([flatten(x)], [bins], [range], amounts, density)


@implements("histogram2d")
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    given = adopted(bins)
    for_each = not is_number(given) and (len(given) if isinstance(given, operands.SEQUENCES) else given.shape[0]) == 2
    samples = [ops.convert(sorting.vector(each), ir.FLOAT) for each in (x, y)]
    limits, amounts = (
        [None, None] if range is None else items_of(range),
        value_of(1 if weights is None else weights, ir.FLOAT),
    )
    return _counted(samples, items_of(given) if for_each else [given, given], limits, amounts, density)
