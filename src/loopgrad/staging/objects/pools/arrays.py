"""The arrays that pooled objects hold. Each is a run of rows in one growing buffer, and so a view like any other."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.staging.objects.layouts import Views
from loopgrad.staging.objects.pools.storage import Stored
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.values import dims, views
from loopgrad.staging.values.arrays import Array, Buffer
from loopgrad.staging.values.heap import OUTSIDE, Heap
from loopgrad.staging.values.objects import read_if

# An array of no more elements than this is copied into a pool, for as long as that cannot show.
SMALL = 16


class ArrayPool:
    """Its first row is unused, so that no array is the whole of the buffer."""

    def __init__(self, heap: Heap, first: ir.Value, born: int) -> None:
        self.buffer, self.first, self.is_written = Buffer(first), first, False
        # What describes it in a snapshot, if its arrays stand for the caller's.
        self.given: Any = None
        heap.register(self.buffer, born)
        heap.pool_of[self.buffer] = self

    @property
    def is_unused(self) -> bool:
        return self.buffer.value is self.first and self.first.is_const


def row_shape(shape: Sequence[Any]) -> tuple[int, ...]:
    """Arrays whose other lengths are not known lie flat."""
    return tuple(shape[1:]) if all(isinstance(length, int) for length in shape[1:]) else ()


def key_of(dtype: np.dtype, shape: Sequence[Any]) -> Hashable:
    return np.ndarray, dtype, row_shape(shape)


def view_at(start: ir.Dim, shape: ir.Shape) -> views.View:
    row = row_shape(shape)
    is_flat = len(shape) != 1 + len(row)
    spans = (ops.Span(start, 1, ops.size(shape) if is_flat else shape[0]), *(ops.Span(0, 1, n) for n in row))
    window = views.Window(spans, tuple(range(len(spans))), is_item=True)
    return (window, views.Reshaped(shape)) if is_flat else (window,)


def buffer_for(cx: Context, dtype: np.dtype, shape: ir.Shape) -> Buffer:
    pools, key = cx.heap.pools, key_of(dtype, shape)
    if key not in pools:
        pools[key] = ArrayPool(cx.heap, ir.constant(np.zeros((1, *row_shape(shape)), dtype)), pools.born)
    return pools[key].buffer


def allocate(cx: Context, value: ir.Value) -> Array:
    buffer, row = buffer_for(cx, value.dtype, value.shape), row_shape(value.shape)
    before = Array(buffer).read()
    cx.grow(buffer, ops.append(before, value if row else ops.reshape(value, (ops.size(value.shape),))))
    return Array(buffer, view_at(before.shape[0], value.shape))


def stored(cx: Context, array: Array, is_chosen: dims.Flag) -> Stored:
    """An array stays put if it is in a pool or is the caller's. Any other is copied, and may alias its copy."""
    heap, size = cx.heap, ir.static_size(array.shape)
    requests, is_large = heap.pooling([array.buffer], arrays=True), not array.view and (size is None or size > SMALL)
    is_pinned = heap.born(array.buffer) == OUTSIDE and (is_large or (requests and all(map(cx.granted, requests))))
    if views.skeleton(array.view) is None or not (is_pinned or array.buffer in heap.pool_of):
        cx.need(*(requests if is_large else ()))
        array = _copied(cx, array, is_chosen)
    return Stored(array, Views.of(array.buffer, array.view))


def _copied(cx: Context, array: Array, is_chosen: dims.Flag) -> Array:
    heap, copy = cx.heap, allocate(cx, read_if(is_chosen, array))
    pool, sources = copy.buffer, [array.memory, *heap.aliases(array.memory)]
    for source in sources:
        heap.link(pool, source)
    # It has been stored before, so two of the pool's arrays may be one.
    if pool in sources and heap.pool_of[pool].is_written:
        cx.tell_apart(pool, pool)
    return copy
