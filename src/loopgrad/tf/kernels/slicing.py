"""Ops that cut, reverse, roll and pad tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.arrays.arranging import coordinate
from loopgrad.ir import Dim, Value
from loopgrad.ops import Span
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.arrays import along, choose, equal, larger, smaller
from loopgrad.tf.kernels.registry import KernelError, kernel, require, require_least_rank
from loopgrad.tf.kernels.sizes import axis_of, dims, length, lengths, static


class Masks(NamedTuple):
    """Bit `k` of each says how to take entry `k` of a strided slice."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0


def _strided(shape: Sequence[Dim], bounds: Sequence[Value], masks: Masks) -> tuple[list[Dim | Span], list[Dim]]:
    """The index that a strided slice stands for, and the shape of its result."""
    entries = list(zip(*map(dims, bounds), strict=True))
    if masks.ellipsis_mask.bit_count() > 1:
        raise KernelError("a slice has more than one ellipsis")
    named = sum(not (masks.ellipsis_mask | masks.new_axis_mask) >> k & 1 for k in range(len(entries)))
    if named > len(shape):
        raise KernelError(f"a slice has {named} indices for a tensor of rank {len(shape)}")
    index: list[Dim | Span] = []
    result: list[Dim] = []

    def take_whole(count: int) -> None:
        skipped = shape[len(index) : len(index) + count]
        index.extend(Span(0, 1, n) for n in skipped)
        result.extend(skipped)

    for k, (begin, end, step) in enumerate(entries):
        bit = 1 << k
        if masks.ellipsis_mask & bit:
            take_whole(len(shape) - named)
        elif masks.new_axis_mask & bit:
            result.append(1)
        elif masks.shrink_axis_mask & bit:
            index.append(_position(shape[len(index)], begin))
        else:
            span = _span(
                shape[len(index)],
                None if masks.begin_mask & bit else begin,
                None if masks.end_mask & bit else end,
                step,
            )
            index.append(span)
            result.append(span.length)
    take_whole(len(shape))
    return index, result


def _position(n: Dim, given: Dim) -> Dim:
    position = choose(given < 0, given + n, given)
    require(ops.and_(position >= 0, position < n), "the index {} is out of range for a length of {}", given, n)
    return position


def _span(n: Dim, begin: Dim | None, end: Dim | None, step: Dim) -> Span:
    require(~equal(step, 0), "a slice's step must not be zero")
    step = step if step != 0 else 1
    forwards = step > 0
    low, high = choose(forwards, 0, -1), choose(forwards, n, n - 1)

    def clamped(bound: Dim) -> Dim:
        return choose(bound < 0, larger(bound + n, low), smaller(bound, high))

    start = choose(forwards, low, high) if begin is None else clamped(begin)
    stop = choose(forwards, high, low) if end is None else clamped(end)
    distance = choose(forwards, stop - start, start - stop)
    stride = choose(forwards, step, -step)
    return Span(start, step, larger((distance + stride - 1) // stride, 0))


@kernel("StridedSlice", settings=Masks._fields)
def strided_slice(x: Value, *bounds: Value, **masks: int) -> Value:
    index, shape = _strided(x.shape, bounds, Masks(**masks))
    return ops.reshape(ops.read(x, index), shape)


@kernel("TensorStridedSliceUpdate", settings=Masks._fields)
def strided_slice_update(x: Value, *inputs: Value, **masks: int) -> Value:
    *bounds, values = inputs
    index, shape = _strided(x.shape, bounds, Masks(**masks))
    return ops.update(x, index, ops.reshape(arrays.broadcast_to(values, shape), ops.index_shape(tuple(index))))


@kernel("StridedSliceGrad", settings=Masks._fields)
def strided_slice_grad(shape: Value, *inputs: Value, **masks: int) -> Value:
    return strided_slice_update(ops.zeros(lengths(shape), inputs[-1].dtype), *inputs, **masks)


@kernel("Slice")
def slice_(x: Value, begin: Value, size: Value) -> Value:
    index = []
    for n, start, given in zip(x.shape, dims(begin), dims(size), strict=True):
        width = length(choose(equal(given, -1), n - start, given))
        require(ops.and_(start >= 0, start + width <= n), "{} elements from {} do not fit in {}", width, start, n)
        index.append(Span(start, 1, width))
    return ops.read(x, index)


@kernel("ReverseV2")
def reverse(x: Value, axes: Value) -> Value:
    return arranging.flip(x, [axis_of(axis, x.ndim) for axis in static(axes, "axes")])


@kernel("Reverse")
def reverse_by_flags(x: Value, flags: Value) -> Value:
    return arranging.flip(x, [axis for axis, flag in enumerate(static(ops.convert(flags, ir.INDEX), "axes")) if flag])


@kernel("ReverseSequence")
def reverse_sequence(x: Value, counts: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    require_least_rank(x, max(seq_dim, batch_dim) + 1)
    shape = x.shape[: max(seq_dim, batch_dim) + 1]
    ends = along(arrays.checked_positions(counts, shape[seq_dim] + 1), shape, batch_dim)
    steps = coordinate(shape, seq_dim)
    return arranging.take_along(x, ops.select(steps < ends, ends - 1 - steps, steps), seq_dim)


@kernel("Roll")
def roll(x: Value, shifts: Value, axes: Value) -> Value:
    for shift, given in zip(dims(shifts), static(axes, "axes"), strict=True):
        axis = axis_of(given, x.ndim)
        moved = shift % larger(x.shape[axis], 1)
        stay = x.shape[axis] - moved
        x = ops.reshape(
            ops.concatenate([arranging.part(x, axis, stay, moved), arranging.part(x, axis, 0, stay)], axis), x.shape
        )
    return x


def pairs(paddings: Value) -> list[tuple[Dim, Dim]]:
    """The widths before and after each axis."""
    widths = lengths(paddings)
    return list(zip(widths[::2], widths[1::2], strict=True))


@kernel("Pad", "PadV2")
def pad(x: Value, paddings: Value, fill: Value | int = 0) -> Value:
    return arranging.pad(x, pairs(paddings), fill)


def _mirrored(n: Dim, before: Dim, after: Dim, mode: str) -> Value:
    """Where each position of a padded axis comes from."""
    edge = int(mode == "SYMMETRIC")
    require(larger(before, after) < larger(n + edge, 1), "a length of {} is too short to mirror so far", n)
    positions = ops.iota(before + n + after) - before
    return ops.select(
        positions < 0, -positions - edge, ops.select(positions < n, positions, 2 * n - 2 + edge - positions)
    )


@kernel("MirrorPad")
def mirror_pad(x: Value, paddings: Value, *, mode: str) -> Value:
    for axis, (n, widths) in enumerate(zip(x.shape, pairs(paddings), strict=True)):
        if widths != (0, 0):
            x = arranging.take(x, _mirrored(n, *widths, mode), axis)
    return x


@kernel("MirrorPadGrad")
def mirror_pad_grad(dy: Value, paddings: Value, *, mode: str) -> Value:
    for axis, (before, after) in enumerate(pairs(paddings)):
        rows = arranging.move_axis(dy, axis, 0)
        n = length(rows.shape[0] - before - after)
        summed = ops.scatter_add(ops.zeros((n, *rows.shape[1:]), dy.dtype), [_mirrored(n, before, after, mode)], rows)
        dy = arranging.move_axis(summed, 0, axis)
    return dy


def _clamped(x: Value, starts: Value, sizes: Sequence[Dim]) -> list[Span]:
    """XLA moves a slice that would stick out back inside."""
    index = []
    for n, start, size in zip(x.shape, dims(starts), sizes, strict=True):
        require(size <= n, "{} elements do not fit in {}", size, n)
        index.append(Span(larger(smaller(start, n - size), 0), 1, size))
    return index


@kernel("XlaDynamicSlice")
def dynamic_slice(x: Value, starts: Value, sizes: Value) -> Value:
    return ops.read(x, _clamped(x, starts, lengths(sizes)))


@kernel("XlaDynamicUpdateSlice")
def dynamic_update_slice(x: Value, values: Value, starts: Value) -> Value:
    return ops.update(x, _clamped(x, starts, values.shape), values)


@kernel("XlaPad")
def pad_and_spread(x: Value, fill: Value, before: Value, after: Value, between: Value) -> Value:
    """A negative width cuts elements off."""
    shape, placed, kept = [], [], []
    for n, low, high, gap in zip(x.shape, dims(before), dims(after), lengths(between), strict=True):
        spread = n + larger(n - 1, 0) * gap
        shape.append(larger(low, 0) + spread + larger(high, 0))
        placed.append(Span(larger(low, 0), gap + 1, n))
        kept.append(Span(larger(-low, 0), 1, length(low + spread + high)))
    return ops.read(ops.update(ops.full(shape, fill), placed, x), kept)
