"""Makes arrays of lists, and lists of arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.staging import prelude
from loopgrad.staging.objects.columns import Layout, Unions, row_view
from loopgrad.staging.objects.layouts import Arrays, Groups, List, Lists, Numbers, Stack, Views
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import kind_of
from loopgrad.staging.values import dims, host, scalars
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.requests import Pooled, Site, near
from loopgrad.staging.values.scalars import number

UNEVEN = "setting an array element with a sequence. The requested array has an inhomogeneous shape."
# A list of known length is made item by item if it is no longer than this.
SHORT = 16


def by_value(cx: Context, stack: Stack) -> Stack:
    """Items that refer to arrays or to lists, as copies of those."""
    options = [stack.layout, *getattr(stack.layout, "others", ())]
    holds_lists = any(getattr(each, "python_type", None) is list for each in stack.layout.referents())
    if holds_lists or any(isinstance(each, Views) for each in options):
        return cx.contents(cx.call(prelude.copies_of, np.array, List(stack)))
    return stack


def as_array(cx: Context, stack: Stack) -> Array:
    stack = by_value(cx, stack)
    if not isinstance(stack, Stack):
        return cx.call(np.array, List(stack))
    return Array.new(_as_array(cx, stack.layout, [each.read() for each in stack.columns]))


def _as_array(cx: Context, layout: Layout, columns: list[ir.Value]) -> ir.Value:
    """`np.array` of a stack. The columns may have more leading axes, if they are those of inner lists."""
    if isinstance(layout, Numbers):
        return _numbers(layout, columns)
    if isinstance(layout, Arrays):
        return _evened(cx, layout, columns) if layout.ragged else columns[0]
    if isinstance(layout, Unions) and len(layout.others) == 1 and not layout.pools:
        is_filled = ops.reduce(columns[0] >= len(layout.constants), "min")
        host.insist(is_filled, "NumPy is given a list that still holds a None.", "Fill it first.")
        return _as_array(cx, layout.others[0], columns[1:])
    if isinstance(layout, Lists):
        return _as_array(cx, layout.inner, _parts(cx, layout.columns, columns))
    if not isinstance(layout, Groups) or layout.tree.is_mutable:
        cx.refuse("NumPy is given a list here whose items are not numbers or arrays.", "Pick out the numbers first.")
    parts = _parts(cx, layout, columns)
    host.require(dims.all_of(*(dims.same_shape(parts[0].shape, part.shape) for part in parts)), ValueError, UNEVEN)
    axis = columns[0].ndim if isinstance(layout.parts[0], Numbers) else 1
    return cx.call(np.stack, tuple(Array.new(ops.reshape(part, parts[0].shape)) for part in parts), axis).read()


def _parts(cx: Context, layout: Groups, columns: list[ir.Value]) -> list[ir.Value]:
    remaining = iter(columns)
    return [_as_array(cx, part, [next(remaining) for _ in part.types()]) for part in layout.parts]


def _numbers(layout: Numbers, columns: list[ir.Value]) -> ir.Value:
    """The ints among floats are floats in an array. So is an array of nothing, which is let pass for ints."""
    if layout.widened is None:
        some_float = ops.reduce(~columns[-1], "max")
        host.insist(
            dims.any_of(some_float, dims.equal(ops.size(columns[0].shape), 0)),
            "This list holds ints on some paths and floats on others, so the dtype of its array depends on the data.",
            "Give the items one type, as with `float(x)`.",
        )
    return columns[0]


def _evened(cx: Context, layout: Arrays, columns: list[ir.Value]) -> ir.Value:
    """Ragged arrays that turn out to have one shape."""
    if columns[0].ndim > 1:
        cx.refuse("NumPy is given a list of lists of arrays with varying shapes.", "Stack the inner lists first.")
    starts, data, *sizes = columns
    lengths = iter(_common_length(each) for each in sizes)
    shape = [next(lengths) if length is None else length for length in layout.lengths]
    grid = (starts.shape[0], ops.size(shape))
    positions = ops.broadcast(starts, grid, (0,)) + ops.broadcast(ops.iota(grid[1]), grid, (1,))
    return ops.reshape(ops.gather(data, [positions]), (starts.shape[0], *shape))


def _common_length(lengths: ir.Value) -> ir.Dim:
    longest = dims.greatest(ops.reduce(lengths, "max"), 0)
    host.require(ops.reduce(lengths, "min") >= longest, ValueError, UNEVEN)
    return longest


def concatenated(cx: Context, items: Any) -> Array | None:
    items = kind_of(items).listed(cx, items) or items
    stack = cx.contents(items) if type(items) is List else None
    stack = by_value(cx, stack) if isinstance(stack, Stack) else None
    if not (isinstance(stack, Stack) and isinstance(stack.layout, Arrays) and stack.layout.lengths):
        return None
    host.require(stack.length > 0, ValueError, "need at least one array to concatenate")
    first = stack.item(0)
    if not stack.layout.ragged:
        return Array.new(ops.reshape(stack.columns[0].read(), (stack.length * first.shape[0], *first.shape[1:])))

    def add(position: ir.Value, carry: tuple[ir.Value, ...]) -> tuple[bool, list[ir.Value]]:
        part = stack.item(position).read()
        mismatch = "all the input array dimensions except for the concatenation axis must match exactly"
        host.require(dims.same_shape(part.shape[1:], first.shape[1:]), ValueError, mismatch)
        return True, [ops.append(carry[0], ops.reshape(part, (part.shape[0], *first.shape[1:])))]

    empty = ops.zeros((0, *first.shape[1:]), first.dtype)
    return Array.new(ir.loop(add, [empty], count=stack.length, varying=[(0,)]).final[0])


def listed(cx: Context, array: Array) -> List:
    length, value = array.shape[0], array.read()
    dtype = scalars.PYTHON_DTYPES[array.dtype.kind]
    if isinstance(length, int) and length <= SHORT:
        if array.ndim == 1:
            return List(tuple(number(ops.convert(ops.read(value, [k]), dtype)) for k in range(length)))
        return List(tuple(listed(cx, row_view(array, k)) for k in range(length)))
    if array.ndim == 1:
        return List(Stack(Numbers(dtype, True), (Array.new(ops.convert(value, dtype)),)))
    site = Site(list, near(ir.current_source()))
    if cx.granted(Pooled(site)):
        return cx.call(prelude.rows_of, array)
    layout: Layout = Numbers(dtype, None)
    for _ in range(array.ndim - 1):
        layout = Lists.of(layout, ragged=False)
    columns = Array.new(ops.convert(value, dtype)), Array.new(ops.full(array.shape, True))
    cx.heap.sites.update((column.buffer, {site: None}) for column in columns)
    return List(Stack(layout, columns))
