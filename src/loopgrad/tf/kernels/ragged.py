"""Ragged tensors: flat values, and for each ragged axis, the places at which its rows begin."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.ir import Dim, Value
from loopgrad.ops import Span
from loopgrad.tf.kernels import arrays, sparse
from loopgrad.tf.kernels.arrays import as_positions, choose, larger, smaller
from loopgrad.tf.kernels.reductions import counted
from loopgrad.tf.kernels.registry import UnsupportedKernel, kernel, require, require_rank
from loopgrad.tf.kernels.sizes import dim, dims, from_dims, length


def row_lengths(splits: Value) -> Value:
    require_rank(splits, 1)
    splits, count = as_positions(splits), length(splits.shape[0] - 1)
    lengths = arranging.part(splits, 0, 1, count) - arranging.part(splits, 0, 0, count)
    require(lengths >= 0, "the rows' splits are not in order")
    return lengths


def row_splits(lengths: Value) -> Value:
    return ops.concatenate([ops.zeros([1], ir.INDEX), ops.cumsum(as_positions(lengths), 0)])


def owners(lengths: Value, size: Dim | None = None) -> tuple[Value, Value]:
    """For each of the `size` values in rows of these lengths, its row and its place in that row."""
    ends, total = ops.cumsum(lengths, 0), ops.reduce(lengths, "sum")
    size = length(ir.as_dim(total)) if size is None else size
    require(ops.eq(total, size), "rows of {} values in all are given {}", total, size)
    rows = arranging.part(ops.cumsum(ops.scatter_add(ops.zeros([size + 1], ir.INDEX), [ends], 1), 0), 0, 0, size)
    return rows, ops.iota(size) - ops.gather(ends - lengths, [rows])


def _coordinates(levels: Sequence[Value], size: Dim) -> list[Value]:
    """Where each value is along every axis, from the rows' lengths at each level."""
    rows = ops.iota(size)
    columns: list[Value] = []
    for lengths in reversed(levels):
        parents, places = owners(lengths, size)
        columns.insert(0, ops.gather(places, [rows]))
        rows, size = ops.gather(parents, [rows]), lengths.shape[0]
    return [rows, *columns]


def _extent(levels: Sequence[Value]) -> list[Dim]:
    return [levels[0].shape[0], *(larger(ops.reduce(lengths, "max"), 0) for lengths in levels)]


def _levels(partitions: Sequence[Value], kinds: Sequence[str]) -> list[Value]:
    count: Dim = 0
    levels = []
    for partition, kind in zip(partitions, kinds, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = length(dim(partition))
            continue
        if kind == "VALUE_ROWIDS":
            ids, steps = arrays.checked_positions(partition, count), larger(partition.shape[0] - 1, 0)
            require(arranging.part(ids, 0, 0, steps) <= arranging.part(ids, 0, 1, steps), "row ids are not in order")
            levels.append(ops.scatter_add(ops.zeros([count], ir.INDEX), [ids], 1))
            count = ids.shape[0]
        elif kind == "ROW_SPLITS":
            levels.append(row_lengths(partition))
            count = length(ir.as_dim(ops.reduce(levels[-1], "sum")))
        else:
            raise UnsupportedKernel(f"loopgrad does not read rows that are given as {kind}")
    return levels


@kernel("RaggedTensorToTensor")
def to_dense(shape: Value, values: Value, default: Value, *partitions: Value, row_partition_types: list[str]) -> Value:
    """`shape` cuts or pads each axis for which it is not negative."""
    levels = _levels(partitions, row_partition_types)
    natural = [*_extent(levels), *values.shape[1:]]
    wanted = dims(shape) if shape.shape else [-1] * len(natural)
    sizes = [choose(n < 0, least, n) for n, least in zip(wanted, natural, strict=True)]
    places, inner = _coordinates(levels, values.shape[0]), sizes[len(levels) + 1 :]
    kept = [ops.nonzero(arrays.every([place < n for place, n in zip(places, sizes, strict=False)]))]
    shared = [Span(0, 1, kept[0].shape[0]), *(Span(0, 1, n) for n in map(smaller, inner, values.shape[1:]))]
    rows = ops.read(ops.gather(values, kept), shared)
    rows = ops.update(arrays.broadcast_to(default, (*kept[0].shape, *inner)), shared, rows)
    return ops.scatter(arrays.broadcast_to(default, sizes), [ops.gather(place, kept) for place in places], rows)


@kernel("RaggedTensorToSparse", outputs=("sparse_indices", "sparse_values", "sparse_dense_shape"))
def to_sparse(*inputs: Value) -> list[Value]:
    levels, values = list(map(row_lengths, inputs[:-1])), inputs[-1]
    columns = [arrays.leading(place, values.shape) for place in _coordinates(levels, values.shape[0])]
    columns += [arranging.coordinate(values.shape, axis) for axis in range(1, values.ndim)]
    indices = ops.transpose(ops.pack(list(map(arranging.flatten, columns))))
    return [indices, arranging.flatten(values), from_dims([*_extent(levels), *values.shape[1:]], ir.INDEX)]


@kernel("RaggedGather", outputs=("output_nested_splits*OUTPUT_RAGGED_RANK", "output_dense_values"))
def gather(*inputs: Value) -> list[Value]:
    *splits, values, indices = inputs
    made = [ops.iota(ops.size(indices.shape[:axis]) + 1) * indices.shape[axis] for axis in range(1, indices.ndim)]
    positions = arranging.flatten(indices)
    for each in splits:
        lengths = row_lengths(each)
        positions = arrays.checked_positions(positions, lengths.shape[0])
        starts, lengths = ops.gather(as_positions(each), [positions]), ops.gather(lengths, [positions])
        rows, places = owners(lengths)
        made.append(row_splits(lengths))
        positions = ops.gather(starts, [rows]) + places
    made = made[not indices.shape :]
    taken = ops.gather(values, [arrays.checked_positions(positions, values.shape[0])])
    return [*(ops.convert(each, splits[0].dtype) for each in made), taken]


@kernel("RaggedRange", outputs=("rt_nested_splits", "rt_dense_values"))
def ranges(*inputs: Value, Tsplits: np.dtype = ir.INDEX) -> list[Value]:
    shape = arrays.broadcast_shape(*(x.shape for x in inputs), [1])
    starts, limits, steps = (arrays.broadcast_to(x, shape) for x in inputs)
    require(ops.ne(steps, 0), "the step must not be zero")
    if starts.dtype.kind == "f":
        counts = ops.convert(ops.ceil((limits - starts) / steps), ir.INDEX)
    else:
        counts = -((as_positions(starts) - as_positions(limits)) // as_positions(steps))
    lengths = ops.maximum(counts, 0)
    rows, places = owners(lengths)
    values = ops.gather(starts, [rows]) + ops.convert(places, steps.dtype) * ops.gather(steps, [rows])
    return [ops.convert(row_splits(lengths), Tsplits), values]


@kernel("RaggedBincount")
def bincount(splits: Value, values: Value, size: Value, weights: Value, *, binary_output: bool = False) -> Value:
    lengths = row_lengths(splits)
    return counted(values, size, weights, binary_output, owners(lengths, values.shape[0])[0], lengths.shape)


@kernel("RaggedFillEmptyRows", outputs=("output_value_rowids", "output_values", *sparse.FILLING))
def fill_empty_rows(rows: Value, values: Value, count: Value, default: Value) -> list[Value]:
    indices, *rest = sparse.fill_empty_rows(ops.reshape(rows, (*rows.shape, 1)), values, ops.pack([count]), default)
    return [arranging.flatten(indices), *rest]
