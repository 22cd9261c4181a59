"""Convolution and pooling in any number of dimensions, and the ops that their stored gradients use."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.arrays.arranging import flatten, move_axis, spread_over
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels import arithmetic, arrays
from loopgrad.tf.kernels.arrays import conform, equal
from loopgrad.tf.kernels.registry import kernel, require
from loopgrad.tf.kernels.sizes import dims, lengths
from loopgrad.tf.kernels.windows import Layout, Windows

LAYOUT = Layout._fields
# A window of up to so many taps is combined slice by slice, which fuses into one pass over the array.
FEW_TAPS = 9


def _shape_with_channels_last(given: Value, layout: Layout) -> ir.Shape:
    shape = lengths(given)
    return (shape[0], *shape[2:], shape[1]) if layout.channels_first else tuple(shape)


def _groups(channels: Dim, filter_shape: Sequence[Dim]) -> Dim:
    """Each group of input channels feeds its own share of the output channels."""
    *_, inputs, outputs = filter_shape
    groups = 1 if channels == inputs else arrays.larger(channels // arrays.larger(inputs, 1), 1)
    fits = equal(groups * inputs, channels) & equal(outputs % groups, 0)
    require(fits, "a filter of the shape {} does not fit {} channels", tuple(filter_shape), channels)
    return groups


def _grouped(x: Value, groups: Dim) -> Value:
    """`(rows, taps, channels)` as a matrix for each group, or as one matrix if there is one group."""
    rows, taps, channels = x.shape
    if groups == 1:
        return flatten(x, 1)
    return flatten(move_axis(ops.reshape(x, (rows, taps, groups, channels // groups)), 2, 0), 2)


def _ungrouped(x: Value, taps: Dim) -> Value:
    """The inverse of `_grouped`, up to a reshape."""
    return x if x.ndim == 2 else move_axis(ops.reshape(x, (*x.shape[:2], taps, x.shape[2] // taps)), 0, 2)


def _as_columns(x: Value, groups: Dim) -> Value:
    """A matrix for each group, whose columns are that group's share of the last axis."""
    return _grouped(ops.reshape(x, (ops.size(x.shape[:-1]), 1, x.shape[-1])), groups)


def _patch_matrix(x: Value, filter_shape: Sequence[Dim], layout: Layout) -> tuple[Value, Windows, Dim]:
    x = layout.channels_last(x)
    groups = _groups(x.shape[-1], filter_shape)
    x = conform(x, (*x.shape[:-1], groups * filter_shape[-2]))
    windows = Windows.over(x.shape, filter_shape[:-2], layout)
    return _grouped(flatten(windows.of(x), 0, x.ndim - 1), groups), windows, groups


@kernel("Conv2D", "Conv3D", settings=LAYOUT)
def convolve(x: Value, weights: Value, **settings: Any) -> Value:
    layout = Layout(**settings)
    patches, windows, groups = _patch_matrix(x, weights.shape, layout)
    y = _ungrouped(patches @ _as_columns(weights, groups), 1)
    return layout.restored(ops.reshape(y, (*windows.grid, weights.shape[-1])))


@kernel("Conv2DBackpropInput", "Conv3DBackpropInputV2", settings=LAYOUT)
def convolve_transposed(input_shape: Value, weights: Value, dy: Value, **settings: Any) -> Value:
    layout = Layout(**settings)
    shape = _shape_with_channels_last(input_shape, layout)
    groups, windows = _groups(shape[-1], weights.shape), Windows.over(shape, weights.shape[:-2], layout)
    dy = conform(layout.channels_last(dy), (*windows.grid, weights.shape[-1]))
    patches = _as_columns(dy, groups) @ move_axis(_as_columns(weights, groups), -1, -2)
    return layout.restored(windows.summed(_ungrouped(patches, windows.taps)))


@kernel("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", settings=LAYOUT)
def convolve_grad_filter(x: Value, filter_shape: Value, dy: Value, **settings: Any) -> Value:
    layout, shape = Layout(**settings), lengths(filter_shape)
    patches, windows, groups = _patch_matrix(x, shape, layout)
    dy = conform(layout.channels_last(dy), (*windows.grid, shape[-1]))
    return ops.reshape(_ungrouped(move_axis(patches, -1, -2) @ _as_columns(dy, groups), 1), shape)


def _one_channel_a_group(shape: Sequence[Dim]) -> ir.Shape:
    """The shape of a depthwise filter, as that of a grouped one."""
    return *shape[:-2], 1, ops.size(shape[-2:])


@kernel("DepthwiseConv2dNative", settings=LAYOUT)
def depthwise(x: Value, weights: Value, **settings: Any) -> Value:
    layout = Layout(**settings)
    x = layout.channels_last(x)
    x = conform(x, (*x.shape[:-1], weights.shape[-2]))
    windows = Windows.over(x.shape, weights.shape[:-2], layout)
    shape = (*windows.grid, windows.taps, *weights.shape[-2:])
    products = arrays.leading(windows.of(x), shape) * ops.broadcast(flatten(weights, 0, 2), shape)
    return layout.restored(flatten(ops.reduce(products, "sum", [3]), 3))


@kernel("DepthwiseConv2dNativeBackpropInput", settings=LAYOUT)
def depthwise_transposed(input_shape: Value, weights: Value, dy: Value, **settings: Any) -> Value:
    return convolve_transposed(input_shape, ops.reshape(weights, _one_channel_a_group(weights.shape)), dy, **settings)


@kernel("DepthwiseConv2dNativeBackpropFilter", settings=LAYOUT)
def depthwise_grad_filter(x: Value, filter_shape: Value, dy: Value, **settings: Any) -> Value:
    shape = lengths(filter_shape)
    return ops.reshape(convolve_grad_filter(x, ops.pack(_one_channel_a_group(shape)), dy, **settings), shape)


@kernel("ExtractImagePatches", "ExtractVolumePatches")
def patches(x: Value, *, ksizes: list[int], strides: list[int], padding: str, rates: Sequence[int] = ()) -> Value:
    windows = _pool_windows(x.shape, ksizes, Layout(strides, padding, dilations=rates))
    return flatten(windows.of(x), x.ndim - 1)


def _pool_windows(shape: ir.Shape, ksize: Sequence[Dim], layout: Layout) -> Windows:
    layout.require_only_spatial(ksize)
    return Windows.over(shape, layout.spatial(ksize), layout)


def _peaks(x: Value, ksize: Sequence[Dim], layout: Layout) -> tuple[Windows, Value, Value]:
    """The windows, their contents, and the first tap at which each is greatest: only that one has a slope."""
    x = layout.channels_last(x)
    windows = _pool_windows(x.shape, ksize, layout)
    contents = windows.of(x, ops.reduction_identity("max", x.dtype))
    return windows, contents, ops.arg_extreme(contents, "max", x.ndim - 1)


def _at_taps(contents: Value, taps: Value) -> Value:
    aligned = ops.reshape(taps, (*taps.shape[:-1], 1, taps.shape[-1]))
    return ops.reshape(arranging.take_along(contents, aligned, -2), taps.shape)


@kernel("MaxPool", "MaxPool3D", settings=LAYOUT)
def max_pool(x: Value, *, ksize: Sequence[Dim], **settings: Any) -> Value:
    layout = Layout(**settings)
    windows, contents, first = _peaks(x, ksize, layout)
    if isinstance(windows.taps, int) and windows.taps <= FEW_TAPS:
        taps = windows.each_tap(layout.channels_last(x), ops.reduction_identity("max", x.dtype))
        return layout.restored(functools.reduce(arithmetic.maximum, taps))
    return layout.restored(_at_taps(contents, first))


@kernel("MaxPoolGrad", "MaxPool3DGrad", settings=LAYOUT)
def max_pool_grad(x: Value, y: Value, dy: Value, *, ksize: Sequence[Dim], **settings: Any) -> Value:
    layout, tap_axis = Layout(**settings), x.ndim - 1
    windows, contents, first = _peaks(x, ksize, layout)
    is_peak = ops.eq(arranging.coordinate(contents.shape, tap_axis), spread_over(first, contents.shape, [tap_axis]))
    shares = spread_over(conform(layout.channels_last(dy), first.shape), contents.shape, [tap_axis])
    return layout.restored(windows.summed(ops.select(is_peak, shares, 0)))


@kernel("MaxPoolGradGrad", "MaxPool3DGradGrad", settings=LAYOUT)
def max_pool_tangent(x: Value, y: Value, dx: Value, *, ksize: list[int], **settings: Any) -> Value:
    layout = Layout(**settings)
    windows, _, first = _peaks(x, ksize, layout)
    return layout.restored(_at_taps(windows.of(layout.channels_last(conform(dx, x.shape))), first))


@kernel("MaxPoolWithArgmax", settings=LAYOUT, outputs=("output", "argmax"))
def max_pool_with_positions(
    x: Value, *, ksize: list[int], Targmax: np.dtype = ir.INDEX, include_batch_in_index: bool = False, **settings: Any
) -> list[Value]:
    windows, contents, first = _peaks(x, ksize, Layout(**settings))
    counted = x.shape if include_batch_in_index else x.shape[1:]
    positions = ops.broadcast(ops.reshape(ops.iota(ops.size(counted)), counted), x.shape)
    return [_at_taps(contents, first), ops.convert(_at_taps(windows.of(positions), first), Targmax)]


@kernel("MaxPoolGradWithArgmax")
def max_pool_grad_by_positions(x: Value, dy: Value, peaks: Value, *, include_batch_in_index: bool = False) -> Value:
    before = 0 if include_batch_in_index else arranging.coordinate(peaks.shape, 0) * ops.size(x.shape[1:])
    positions = arrays.checked_positions(arrays.as_positions(peaks) + before, ops.size(x.shape))
    return ops.reshape(
        ops.scatter_add(flatten(ops.zeros(x.shape, dy.dtype)), [positions], conform(dy, peaks.shape)), x.shape
    )


@kernel("Dilation2D")
def dilate(x: Value, heights: Value, *, strides: list[int], rates: list[int], padding: str) -> Value:
    windows = Windows.over(x.shape, heights.shape[:2], Layout(strides, padding, dilations=rates))
    contents = windows.of(x, ops.reduction_identity("max", x.dtype))
    raised = contents + ops.broadcast(conform(flatten(heights, 0, 2), contents.shape[3:]), contents.shape)
    return ops.reduce(raised, "max", [3])


@kernel("MaxPoolV2", settings=LAYOUT)
def max_pool_by_tensors(x: Value, ksize: Value, strides: Value, **settings: Any) -> Value:
    return max_pool(x, ksize=dims(ksize), strides=dims(strides), **settings)


@kernel("MaxPoolGradV2", settings=LAYOUT)
def max_pool_grad_by_tensors(x: Value, y: Value, dy: Value, ksize: Value, strides: Value, **settings: Any) -> Value:
    return max_pool_grad(x, y, dy, ksize=dims(ksize), strides=dims(strides), **settings)


def _over_counts(totals: Value, windows: Windows) -> Value:
    """Each window's total over the number of its taps that are not padding."""
    single = Windows((1, *windows.shape[1:-1], 1), windows.slides)
    counts = ops.reduce(single.of(ops.full(single.shape, 1, totals.dtype)), "sum", [0, totals.ndim - 1, totals.ndim])
    return totals / spread_over(counts, totals.shape, [0, totals.ndim - 1])


@kernel("AvgPool", "AvgPool3D", settings=LAYOUT)
def average_pool(x: Value, *, ksize: list[int], **settings: Any) -> Value:
    layout = Layout(**settings)
    x = layout.channels_last(x)
    windows = _pool_windows(x.shape, ksize, layout)
    return layout.restored(_over_counts(ops.reduce(windows.of(x), "sum", [x.ndim - 1]), windows))


@kernel("AvgPoolGrad", "AvgPool3DGrad", settings=LAYOUT)
def average_pool_grad(input_shape: Value, dy: Value, *, ksize: list[int], **settings: Any) -> Value:
    layout = Layout(**settings)
    windows = _pool_windows(_shape_with_channels_last(input_shape, layout), ksize, layout)
    shares = _over_counts(conform(layout.channels_last(dy), (*windows.grid, windows.shape[-1])), windows)
    contents = spread_over(shares, (*windows.grid, windows.taps, windows.shape[-1]), [dy.ndim - 1])
    return layout.restored(windows.summed(contents))
