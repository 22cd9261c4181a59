"""Ops that read and write at positions which a tensor holds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate, flatten, move_axis, on_axis, take
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels import arithmetic
from loopgrad.tf.kernels.arrays import as_positions, checked_positions, conform, larger
from loopgrad.tf.kernels.registry import (
    KernelError,
    UnsupportedKernel,
    kernel,
    require,
    require_few,
    require_least_rank,
)
from loopgrad.tf.kernels.sizes import axis_of, lengths

Combine = Callable[[Value, Value], Value]


@kernel("Gather", "GatherV2")
def gather(x: Value, indices: Value, which: Value | int = 0, *, batch_dims: int = 0) -> Value:
    axis, batch = axis_of(which, x.ndim), batch_dims + indices.ndim * (batch_dims < 0)
    positions = checked_positions(indices, x.shape[axis])
    if not batch:
        return take(x, positions, axis)
    if not 0 <= batch <= min(axis, indices.ndim):
        raise KernelError(f"{batch_dims} batch axes do not fit the axis {axis} and indices of rank {indices.ndim}")
    positions = conform(positions, (*x.shape[:batch], *positions.shape[batch:]))
    taken = ops.gather(move_axis(x, axis, batch), [*(coordinate(positions.shape, k) for k in range(batch)), positions])
    between = range(positions.ndim, positions.ndim + axis - batch)
    return ops.transpose(
        taken, [*range(batch), *between, *range(batch, positions.ndim), *range(between.stop, taken.ndim)]
    )


def columns_of(indices: Value, shape: Sequence[Dim]) -> list[Value]:
    """The positions along each leading axis of `shape`, from indices whose last axis lists them."""
    require_least_rank(indices, 1)
    depth = indices.shape[-1]
    if not isinstance(depth, int):
        raise UnsupportedKernel("the last axis of its indices must have a constant length")
    if depth > len(shape):
        raise KernelError(f"it has {depth} indices for a tensor of rank {len(shape)}")
    return [checked_positions(ops.read(indices, on_axis(indices, -1, k)), shape[k]) for k in range(depth)]


@kernel("GatherNd")
def gather_nd(x: Value, indices: Value) -> Value:
    positions = columns_of(indices, x.shape)
    return ops.gather(x, positions) if positions else ops.broadcast(x, (*indices.shape[:-1], *x.shape))


def _scatter_nd(write: Callable[..., Value], x: Value, indices: Value, updates: Value) -> Value:
    positions = columns_of(indices, x.shape)
    return write(x, positions, conform(updates, (*indices.shape[:-1], *x.shape[len(positions) :])))


def _scatter_rows(write: Callable[..., Value], x: Value, rows: Value, updates: Value) -> Value:
    return _scatter_nd(write, x, ops.reshape(rows, (*rows.shape, 1)), updates)


def scatter_with(combine: Combine, x: Value, positions: Sequence[Value], updates: Value) -> Value:
    """`x` with each update in turn combined into its place."""
    flat, rows = [flatten(each) for each in positions], flatten(updates, 0, positions[0].ndim)

    def step(k: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        place = [ops.read(each, [k]) for each in flat]
        return True, [ops.update(carry[0], place, combine(ops.read(carry[0], place), ops.read(rows, [k])))]

    return ir.loop(step, [x], count=flat[0].shape[0]).final[0]


_WRITES: dict[str, Callable[..., Value]] = {
    "Update": ops.scatter,
    "Add": ops.scatter_add,
    "Sub": lambda x, positions, updates: ops.scatter_add(x, positions, -updates),
    "Max": functools.partial(scatter_with, arithmetic.maximum),
    "Min": functools.partial(scatter_with, arithmetic.minimum),
}
for _name, _write in _WRITES.items():
    kernel(f"TensorScatter{_name}")(functools.partial(_scatter_nd, _write))
for _name in ("Update", "Add", "Sub"):
    kernel(f"Inplace{_name}")(functools.partial(_scatter_rows, _WRITES[_name]))


@kernel("ScatterNd")
def scatter_nd(indices: Value, updates: Value, shape: Value) -> Value:
    return _scatter_nd(ops.scatter_add, ops.zeros(lengths(shape), updates.dtype), indices, updates)


@kernel("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(*inputs: Value) -> Value:
    indices, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    row = parts[0].shape[indices[0].ndim :]
    positions = ops.concatenate([flatten(as_positions(each)) for each in indices])
    rows = ops.concatenate(
        [flatten(conform(x, (*at.shape, *row)), 0, at.ndim) for at, x in zip(indices, parts, strict=True)]
    )
    require(positions >= 0, "an index is negative")
    count = larger(ops.reduce(positions, "max"), -1) + 1
    if positions.is_const and len(set(positions.const.tolist())) == count:
        # Gradients compute shapes in this way, and those have to stay known.
        return ops.gather(rows, [ops.scatter(ops.zeros([count], ir.INDEX), [positions], ops.iota(positions.shape[0]))])
    return ops.scatter(ops.zeros((count, *row), rows.dtype), [positions], rows)


@kernel("DynamicPartition")
def dynamic_partition(x: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    require_few(num_partitions, "outputs")
    rank = partitions.ndim
    which = flatten(conform(checked_positions(partitions, num_partitions), x.shape[:rank]))
    return [ops.gather(flatten(x, 0, rank), [ops.nonzero(ops.eq(which, k))]) for k in range(num_partitions)]


@kernel("Where")
def where(x: Value) -> Value:
    found = ops.nonzero(flatten(ops.convert(x, np.bool_)))
    return move_axis(unravelled(found, x.shape), 0, 1)


@kernel("UnravelIndex")
def unravel_index(indices: Value, shape: Value) -> Value:
    sizes = lengths(shape)
    return ops.convert(unravelled(checked_positions(indices, ops.size(sizes)), sizes), indices.dtype)


def unravelled(flat: Value, shape: Sequence[Dim]) -> Value:
    if len(shape) < 2:
        return ops.broadcast(flat, (len(shape), *flat.shape))
    return ops.pack([flat // ops.size(shape[axis + 1 :]) % n for axis, n in enumerate(shape)])
