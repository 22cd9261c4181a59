"""Making, rearranging, reading and writing arrays. Static lengths become slices, and others gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from loopgrad import ir, ops
from loopgrad.codegen.xla.tracing import MODEST_ROOM, Tracer, fit, is_static, rule
from loopgrad.ir import Dim, Op, Value
from loopgrad.ops import Span
from loopgrad.ops.indexing import Index, full_index, gathered_shape, index_shape


@rule(ops.transpose)
def _transpose(t: Tracer, op: Op, x: Value, order: tuple[int, ...]) -> Any:
    return jnp.transpose(t.get(x), order)


@rule(ops.reshape)
def _reshape(t: Tracer, op: Op, x: Value, shape: ir.Shape) -> Any:
    array, rooms, before, after = jnp.asarray(t.get(x)), t.shape(op.result), t.lengths(x), t.lengths(op.result)
    if not array.size or all(map(is_static, (*before[1:], *after[1:]))):
        return fit(array.ravel(), (math.prod(rooms),)).reshape(rooms)
    flat = jnp.zeros(rooms, np.int64)
    positions: list[Any] = []
    for axis, length in enumerate(after):
        flat = flat * length + lax.broadcasted_iota(np.int64, rooms, axis)
    for length in reversed(before):
        flat, position = jnp.divmod(flat, jnp.maximum(length, 1))
        positions.insert(0, position)
    return array.at[tuple(positions)].get(mode="clip") if positions else jnp.broadcast_to(array, rooms)


@rule(ops.broadcast)
def _broadcast(t: Tracer, op: Op, x: Value, shape: ir.Shape, axes: tuple[int, ...]) -> Any:
    rooms = t.shape(op.result)
    return lax.broadcast_in_dim(fit(t.get(x), [rooms[axis] for axis in axes]), rooms, axes)


@rule(ops.iota)
def _iota(t: Tracer, op: Op, length: Dim) -> Any:
    return lax.iota(np.int64, t.room(length))


@rule(ops.pack)
def _pack(t: Tracer, op: Op, parts: tuple[Value, ...]) -> Any:
    return jnp.stack([fit(t.get(part), t.shape(op.result)[1:]) for part in parts])


@rule(ops.concatenate)
def _concatenate(t: Tracer, op: Op, parts: tuple[Value, ...], axis: int) -> Any:
    room = t.room(op.result.shape[axis], sum(t.room(part.shape[axis]) for part in parts))
    rooms = t.shape(op.result)
    arrays = [fit(t.get(part), (*rooms[:axis], t.room(part.shape[axis]), *rooms[axis + 1 :])) for part in parts]
    lengths = [t.length(part.shape[axis]) for part in parts]
    if all(map(is_static, lengths[:-1])):
        return jnp.concatenate(arrays, axis)
    # Each part covers the padding of the one before, and there is space for the last one's.
    spacious = room + max(array.shape[axis] for array in arrays)
    joined, start = jnp.zeros((*rooms[:axis], spacious, *rooms[axis + 1 :]), op.result.dtype), np.int64(0)
    for array, length in zip(arrays, lengths, strict=True):
        joined, start = lax.dynamic_update_slice_in_dim(joined, array, start, axis), start + length
    return joined


def _spans(t: Tracer, index: Index) -> list[Span]:
    """A span for every axis, of ints and tracers."""
    return [Span(*map(t.length, entry if isinstance(entry, Span) else (entry, 1, 1))) for entry in index]


def _window(array: Any, spans: list[Span]) -> tuple[list[Any], list[int]] | None:
    """The start and the size of the box that holds the part, if the size is static."""
    if not all(is_static(span.step) and span.step and is_static(span.length) for span in spans):
        return None
    reaches: list[Any] = [span.step * (span.length - 1) for span in spans]
    if any(abs(reach) >= room for reach, room in zip(reaches, array.shape, strict=True)):
        return None
    starts = [span.start + min(reach, 0) for span, reach in zip(spans, reaches, strict=True)]
    return starts, [abs(reach) + 1 for reach in reaches]


def _is_fixed(array: Any, starts: Sequence[Any], sizes: Sequence[int]) -> bool:
    """Whether a box has a static place within the array. One in code that a check guards may lie outside."""
    places = zip(starts, sizes, array.shape, strict=True)
    return all(is_static(start) and 0 <= start <= room - size for start, size, room in places)


def _box(array: Any, starts: Sequence[Any], sizes: Sequence[int]) -> Any:
    if _is_fixed(array, starts, sizes):
        return lax.slice(array, starts, [start + size for start, size in zip(starts, sizes, strict=True)])
    return lax.dynamic_slice(array, [jnp.asarray(x, np.int64) for x in starts], sizes, allow_negative_indices=False)


def _with_box(array: Any, starts: Sequence[Any], box: Any) -> Any:
    """A box that is most of the array gets the borders put around it, which XLA fuses with what comes next."""
    if 2 * box.size <= array.size or not _is_fixed(array, starts, box.shape):
        places = [jnp.asarray(start, np.int64) for start in starts]
        return lax.dynamic_update_slice(array, box, places, allow_negative_indices=False)
    for axis in reversed(range(array.ndim)):
        slab = array[tuple(slice(start, start + size) for start, size in zip(starts[:axis], box.shape, strict=False))]
        before, _, after = jnp.split(slab, [starts[axis], starts[axis] + box.shape[axis]], axis)
        box = jnp.concatenate([before, box, after], axis)
    return box


def _grids(t: Tracer, array: Any, index: Index) -> tuple[Any, ...]:
    """The part's positions along each axis, ready to broadcast. Those of padding are out of range."""
    grids, trailing = [], len(index_shape(index))
    for entry, span, beyond in zip(index, _spans(t, index), array.shape, strict=True):
        if isinstance(entry, Span):
            trailing -= 1
            counts = lax.iota(np.int64, t.room(entry.length)).reshape(-1, *[1] * trailing)
            grids.append(jnp.where(counts < span.length, span.start + span.step * counts, beyond))
        else:
            grids.append(jnp.asarray(span.start))
    return tuple(grids)


def _suggest_rooms(t: Tracer, array: Any, index: Index) -> None:
    for entry, room in zip(index, array.shape, strict=True):
        if isinstance(entry, Span) and room <= MODEST_ROOM:
            t.room(entry.length, room)


@rule(ops.read)
def _read(t: Tracer, op: Op, x: Value, index: Index) -> Any:
    array, spans = jnp.asarray(t.get(x)), _spans(t, index)
    _suggest_rooms(t, array, index)
    rooms = t.shape(op.result)
    if not array.size or not math.prod(rooms):
        return jnp.zeros(rooms, x.dtype)
    window = _window(array, spans)
    if window is None:
        return array.at[_grids(t, array, index)].get(mode="clip")
    box = _box(array, *window)
    return box[tuple(slice(None, None, span.step) for span in spans)].reshape(rooms)


def _write(t: Tracer, array: Any, index: Index, values: Value, add: bool) -> Any:
    rooms, spans = tuple(map(t.room, index_shape(index))), _spans(t, index)
    if not array.size or not math.prod(rooms):
        return array
    part, window = jnp.broadcast_to(fit(t.get(values), rooms), rooms), _window(array, spans)
    if window is None:
        place = array.at[_grids(t, array, index)]
        return (place.add if add else place.set)(part, mode="drop")
    box = part.reshape([span.length for span in spans])
    if any(span.step != 1 for span in spans):
        place = _box(array, *window).at[tuple(slice(None, None, span.step) for span in spans)]
        box = (place.add if add else place.set)(box)
    elif add:
        box += _box(array, *window)
    return _with_box(array, window[0], box)


@rule(ops.update, ops.accumulate)
def _update(t: Tracer, op: Op, x: Value, index: Index, values: Value) -> Any:
    _suggest_rooms(t, t.get(x), index)
    t.note(index_shape(index))
    return _write(t, jnp.asarray(t.get(x)), index, values, add=op.primitive is ops.accumulate)


@rule(ops.append)
def _append(t: Tracer, op: Op, stack: Value, rows: Value) -> Any:
    where = Span(stack.shape[0], 1, rows.shape[0]) if rows.ndim == stack.ndim else stack.shape[0]
    return _write(t, jnp.asarray(t.like(stack, op.result)), full_index(stack, (where,)), rows, add=False)


@rule(ops.truncate)
def _truncate(t: Tracer, op: Op, stack: Value, length: Dim) -> Any:
    return t.get(stack)


@rule(ops.gather)
def _gather(t: Tracer, op: Op, x: Value, positions: tuple[Value, ...]) -> Any:
    array = jnp.asarray(t.get(x))
    if not array.size:
        return jnp.zeros(t.shape(op.result), x.dtype)
    return array.at[tuple(t.like(each, positions[0]) for each in positions)].get(mode="clip")


def _is_overwritten(flat: Any) -> Any:
    """Whether the same position comes again later. XLA does not say which of two such writes stays."""
    order = jnp.argsort(flat, stable=True)
    repeated = jnp.append(flat[order][1:] == flat[order][:-1], False)
    return jnp.zeros(len(flat), bool).at[order].set(repeated)


@rule(ops.scatter, ops.scatter_add)
def _scatter(t: Tracer, op: Op, x: Value, positions: tuple[Value, ...], values: Value) -> Any:
    array, leading = jnp.asarray(t.get(x)), len(positions)
    rooms = tuple(map(t.room, gathered_shape(x, positions)))
    if not array.size or not math.prod(rooms):
        return array
    rows = array.reshape(-1, *array.shape[leading:])
    flat = jnp.ravel_multi_index([t.like(each, positions[0]) for each in positions], array.shape[:leading], "clip")
    if (mask := t.within(positions[0])) is not None:
        flat = jnp.where(mask, flat, len(rows))
    if op.primitive is ops.scatter and values.shape:
        flat = jnp.where(_is_overwritten(flat.ravel()).reshape(flat.shape), len(rows), flat)
    write = rows.at[flat].set if op.primitive is ops.scatter else rows.at[flat].add
    return write(fit(t.get(values), rooms), mode="drop").reshape(array.shape)
