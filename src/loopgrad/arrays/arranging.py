"""Moving, joining, indexing and padding axes, written in the primitives. Nothing here checks its arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from loopgrad import ops
from loopgrad.ir import Dim, Value
from loopgrad.ops import Span


def coordinate(shape: Sequence[Dim], axis: int) -> Value:
    """Each element's position along an axis."""
    return ops.broadcast(ops.iota(shape[axis]), shape, [axis % len(shape)])


def spread_over(x: Value, shape: Sequence[Dim], axes: Sequence[int]) -> Value:
    """What was reduced along `axes`, repeated along them again."""
    return ops.broadcast(x, shape, without(range(len(shape)), axes))


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:axis], *new, *items[axis + 1 :])


def without(items: Sequence[Any], axes: Iterable[int]) -> tuple[Any, ...]:
    dropped = set(axes)
    return tuple(item for axis, item in enumerate(items) if axis not in dropped)


def move_axis(x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(target % x.ndim, source % x.ndim)
    return ops.transpose(x, order)


def flatten(x: Value, start: int = 0, stop: int | None = None) -> Value:
    """Make one axis of those from `start` up to `stop`."""
    stop = x.ndim if stop is None else stop
    return ops.reshape(x, (*x.shape[:start], ops.size(x.shape[start:stop]), *x.shape[stop:]))


def on_axis(x: Value, axis: int, entry: Dim | Span) -> list[Dim | Span]:
    """The index that is `entry` on one axis and takes the whole of the others."""
    return [*(Span(0, 1, n) for n in x.shape[: axis % x.ndim]), entry]


def part(x: Value, axis: int, start: Dim, length: Dim) -> Value:
    return ops.read(x, on_axis(x, axis, Span(start, 1, length)))


def flip(x: Value, axes: Sequence[int]) -> Value:
    return ops.read(x, [Span(n - 1, -1, n) if axis in axes else Span(0, 1, n) for axis, n in enumerate(x.shape)])


def take(x: Value, positions: Value, axis: int) -> Value:
    """`np.take`, for positions that are in range."""
    if not positions.shape:
        return ops.read(x, on_axis(x, axis, positions))
    taken = ops.gather(move_axis(x, axis, 0), [positions])
    rank = positions.ndim
    return ops.transpose(taken, [*range(rank, rank + axis), *range(rank), *range(rank + axis, taken.ndim)])


def take_along(x: Value, positions: Value, axis: int = -1) -> Value:
    """`np.take_along_axis`, for positions that are in range. They leave out any axes of `x` after their own."""
    shape = positions.shape
    return ops.gather(x, [positions if k == axis % x.ndim else coordinate(shape, k) for k in range(len(shape))])


def pad(x: Value, widths: Sequence[Sequence[Dim]], fill: Any = 0) -> Value:
    if not any(width != 0 for pair in widths for width in pair):
        return x
    shape = [before + n + after for n, (before, after) in zip(x.shape, widths, strict=True)]
    middle = [Span(before, 1, n) for n, (before, _) in zip(x.shape, widths, strict=True)]
    return ops.update(ops.full(shape, fill, x.dtype), middle, x)
