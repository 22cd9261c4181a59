"""Sparse tensors: a row of indices for each value, and the shape that they lie in."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from loopgrad import ir, ops
from loopgrad.arrays import arranging, ordering
from loopgrad.arrays.arranging import replaced, without
from loopgrad.arrays.matrices import conjugate
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels import arithmetic, arrays
from loopgrad.tf.kernels.arrays import conform, larger, leading, smaller
from loopgrad.tf.kernels.gathering import columns_of, unravelled
from loopgrad.tf.kernels.reductions import counted, segments
from loopgrad.tf.kernels.registry import kernel, require, require_few, require_rank
from loopgrad.tf.kernels.shapes import reshape
from loopgrad.tf.kernels.sizes import axis_of, from_dims, lengths, static

PARTS = ("output_indices", "output_values", "output_shape")
FILLING = ("empty_row_indicator", "reverse_index_map")


class Sparse(NamedTuple):
    """`columns` has the values' positions along each axis."""

    columns: Sequence[Value]
    values: Value
    shape: Sequence[Dim]

    @staticmethod
    def of(indices: Value, values: Value, shape: Value) -> Sparse:
        require_rank(values, 1)
        sizes = lengths(shape)
        return Sparse(columns_of(conform(indices, (*values.shape, len(sizes))), sizes), values, sizes)

    def parts(self) -> list[Value]:
        indices = ops.pack(self.columns) if self.columns else ops.zeros((0, *self.values.shape), ir.INDEX)
        return [ops.transpose(indices), self.values, from_dims(self.shape, ir.INDEX)]

    def require_shape(self, shape: Sequence[Dim]) -> None:
        fits = arrays.every([arrays.equal(m, n) for m, n in zip(self.shape, shape, strict=True)])
        require(fits, "a sparse tensor has the shape {} where {} is needed", self.shape, shape)

    def taken(self, positions: Value) -> Sparse:
        *columns, values = (ops.gather(x, [positions]) for x in (*self.columns, self.values))
        return Sparse(columns, values, self.shape)

    def in_order(self) -> Sparse:
        return self.taken(ordering.order_of(*self.columns[::-1]))

    def flat_places(self) -> Value:
        places = ops.zeros(self.values.shape, ir.INDEX)
        for column, n in zip(self.columns, self.shape, strict=True):
            places = places * n + column
        return places

    def grouped(self) -> tuple[Sparse, Value]:
        """One value for each place, in order, and which of those each of its own values shares a place with."""
        runs = ordering.Runs.of(self.flat_places(), ops.ne)
        return self.taken(runs.leaders()), runs.labels()

    def combined(self, kind: str) -> Sparse:
        distinct, labels = self.grouped()
        return distinct._replace(values=segments(kind, self.values, labels, distinct.values.shape[0]))

    def collapsed(self, axes: Sequence[int]) -> Sparse:
        """With these axes of length 1."""
        columns = [x * 0 if axis in axes else x for axis, x in enumerate(self.columns)]
        return Sparse(columns, self.values, [1 if axis in axes else n for axis, n in enumerate(self.shape)])

    def window(self, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Sparse:
        shape = [larger(smaller(size, n - start), 0) for n, start, size in zip(self.shape, starts, sizes, strict=True)]
        columns = [column - start for column, start in zip(self.columns, starts, strict=True)]
        is_inside = arrays.every([(column >= 0) & (column < n) for column, n in zip(columns, shape, strict=True)])
        return Sparse(columns, self.values, shape).taken(ops.nonzero(is_inside))


def _joined(tensors: Sequence[Sparse], shape: Sequence[Dim]) -> Sparse:
    values = ops.concatenate([x.values for x in tensors])
    columns = zip(*(x.columns for x in tensors), strict=True)
    return Sparse([ops.reshape(ops.concatenate(each), values.shape) for each in columns], values, shape)


@kernel("SparseToDense")
def to_dense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    sizes, count = lengths(shape), indices.shape[:1] or (1,)
    x = Sparse.of(arrays.reshaped(indices, (*count, len(sizes))), arrays.broadcast_to(values, count), shape)
    return ops.scatter(ops.full(sizes, default), x.columns, x.values)


@kernel("SparseReshape", outputs=("output_indices", "output_shape"))
def reshape_sparse(indices: Value, old: Value, new: Value) -> list[Value]:
    x = Sparse.of(indices, ops.iota(indices.shape[0]), old)
    shape = reshape(ops.zeros(x.shape), new).shape
    return [ops.transpose(unravelled(x.flat_places(), shape)), from_dims(shape, ir.INDEX)]


@kernel("SparseReorder", outputs=PARTS)
def reorder(*inputs: Value) -> list[Value]:
    return Sparse.of(*inputs).in_order().parts()


@kernel("SparseFillEmptyRows", outputs=(*PARTS[:2], *FILLING))
def fill_empty_rows(indices: Value, values: Value, shape: Value, default: Value) -> list[Value]:
    """It also tells which rows were empty, and where each of the given values has gone."""
    rank = len(lengths(shape))
    indices = conform(indices, (*values.shape, rank))
    rows, *others = (ops.read(indices, arranging.on_axis(indices, 1, axis)) for axis in range(rank))
    x = Sparse([arrays.checked_positions(rows, lengths(shape)[0]), *others], values, lengths(shape))
    is_empty = ops.scatter(ops.full(x.shape[:1], True), x.columns[:1], False)
    empty = ops.nonzero(is_empty)
    whole = _joined([x, Sparse([empty, *[empty * 0] * len(others)], ops.full(empty.shape, default), x.shape)], x.shape)
    order = ops.argsort(whole.columns[0])
    return [*whole.taken(order).parts()[:2], is_empty, arranging.part(ops.argsort(order), 0, 0, values.shape[0])]


@kernel("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad", outputs=("d_values", "d_default_value"))
def fill_empty_rows_grad(places: Value, dy: Value) -> list[Value]:
    positions = [arrays.checked_positions(places, dy.shape[0])]
    return [ops.gather(dy, positions), ops.reduce(ops.scatter(dy, positions, 0), "sum")]


@kernel("SparseConcat", outputs=PARTS)
def concat(*inputs: Value, concat_dim: int) -> list[Value]:
    count = len(inputs) // 3
    tensors = [Sparse.of(*inputs[k::count]) for k in range(count)]
    first, moved = tensors[0], []
    axis, start = axis_of(concat_dim, len(first.shape)), ir.as_dim(0)
    for x in tensors:
        x.require_shape(replaced(first.shape, axis, x.shape[axis]))
        moved.append(x._replace(columns=replaced(x.columns, axis, x.columns[axis] + start)))
        start += x.shape[axis]
    return _joined(moved, replaced(first.shape, axis, start)).in_order().parts()


@kernel("SparseSlice", outputs=PARTS)
def slice_(indices: Value, values: Value, shape: Value, start: Value, size: Value) -> list[Value]:
    return Sparse.of(indices, values, shape).window(lengths(start), lengths(size)).parts()


@kernel("SparseSplit", outputs=tuple(f"{name}*num_split" for name in PARTS))
def split(which: Value, *inputs: Value, num_split: int) -> list[Value]:
    """The first parts take one more each, where the length does not divide."""
    require_few(num_split, "outputs")
    x = Sparse.of(*inputs)
    axis = axis_of(which, len(x.shape))
    require(x.shape[axis] >= num_split, "a length of {} does not split into {}", x.shape[axis], num_split)
    edges = [k * (x.shape[axis] // num_split) + smaller(k, x.shape[axis] % num_split) for k in range(num_split + 1)]
    parts = [
        x.window(replaced([0] * len(x.shape), axis, start), replaced(x.shape, axis, stop - start)).parts()
        for start, stop in itertools.pairwise(edges)
    ]
    return [part for same_kind in zip(*parts, strict=True) for part in same_kind]


def _merged(combine: Callable[[Value, Value], Value], *inputs: Value) -> tuple[Sparse, Value]:
    """Two tensors combined wherever either has a value, and whether both have."""
    a, b = Sparse.of(*inputs[:3]), Sparse.of(*inputs[3:])
    b.require_shape(a.shape)
    distinct, labels = _joined([a, b], a.shape).grouped()
    count, m, n = distinct.values.shape[0], a.values.shape[0], b.values.shape[0]
    sides = (a.values, arranging.part(labels, 0, 0, m)), (b.values, arranging.part(labels, 0, m, n))
    values = combine(*(segments("sum", *side, count) for side in sides))
    return distinct._replace(values=values), segments("sum", ops.full(labels.shape, 1), labels, count) > 1


@kernel("SparseAdd", outputs=("sum_indices", "sum_values", "sum_shape"))
def add(*inputs: Value) -> list[Value]:
    total, is_shared = _merged(ops.add, *inputs[:-1])
    return total.taken(ops.nonzero(~is_shared | (abs(total.values) >= inputs[-1]))).parts()


@kernel("SparseSparseMaximum", outputs=PARTS)
def maximum(*inputs: Value) -> list[Value]:
    return _merged(arithmetic.maximum, *inputs)[0].parts()


@kernel("SparseSparseMinimum", outputs=PARTS)
def minimum(*inputs: Value) -> list[Value]:
    return _merged(arithmetic.minimum, *inputs)[0].parts()


def _values_at(wanted: Value, indices: Value, values: Value) -> Value:
    """A sparse tensor's values at some rows of indices, and zero where it has none."""
    both = ops.concatenate([indices, conform(wanted, (wanted.shape[0], indices.shape[1]))])
    shape = ops.maximum(ops.reduce(both, "max", [0]), 0) + 1
    distinct, labels = Sparse.of(both, ops.iota(both.shape[0]), shape).grouped()
    totals = segments("sum", values, arranging.part(labels, 0, 0, values.shape[0]), distinct.values.shape[0])
    return ops.gather(totals, [arranging.part(labels, 0, values.shape[0], wanted.shape[0])])


@kernel("SparseAddGrad", outputs=("a_val_grad", "b_val_grad"))
def add_grad(dy: Value, first: Value, second: Value, indices: Value) -> list[Value]:
    return [_values_at(first, indices, dy), _values_at(second, indices, dy)]


@kernel("SparseSliceGrad")
def slice_grad(dy: Value, whole: Value, start: Value, indices: Value) -> Value:
    return _values_at(whole, indices + arrays.along(start, indices.shape, 1), dy)


def _reduced(kind: str, *inputs: Value, keep_dims: bool = False) -> Sparse:
    x = Sparse.of(*inputs[:3])
    axes = [axis_of(axis, len(x.shape)) for axis in static(inputs[3], "axes")]
    x = x.collapsed(axes).combined(kind)
    return x if keep_dims else Sparse(without(x.columns, axes), x.values, without(x.shape, axes))


def _reduced_to_dense(kind: str, *inputs: Value, keep_dims: bool = False) -> Value:
    x = _reduced(kind, *inputs, keep_dims=keep_dims)
    return ops.reshape(segments("sum", x.values, x.flat_places(), ops.size(x.shape)), x.shape)


def _reduced_to_sparse(kind: str, *inputs: Value, keep_dims: bool = False) -> list[Value]:
    return _reduced(kind, *inputs, keep_dims=keep_dims).parts()


for _name in ("Sum", "Max"):
    kernel(f"SparseReduce{_name}")(functools.partial(_reduced_to_dense, _name.lower()))
    kernel(f"SparseReduce{_name}Sparse", outputs=PARTS)(functools.partial(_reduced_to_sparse, _name.lower()))


@kernel("SparseSoftmax")
def softmax(*inputs: Value) -> Value:
    x = Sparse.of(*inputs).in_order()
    rows, labels = x.collapsed([len(x.shape) - 1]).grouped()

    def over_row(kind: str, values: Value) -> Value:
        return ops.gather(segments(kind, values, labels, rows.values.shape[0]), [labels])

    powers = ops.exp(x.values - over_row("max", ops.stop_gradient(x.values)))
    return powers / over_row("sum", powers)


def _with_dense(combine: Any, *inputs: Value) -> Value:
    x = Sparse.of(*inputs[:3])
    return combine(x.values, ops.gather(arrays.broadcast_to(inputs[3], x.shape), x.columns))


for _name, _combine in {"Add": ops.add, "Mul": ops.mul, "Div": arithmetic.divide}.items():
    kernel(f"SparseDenseCwise{_name}")(functools.partial(_with_dense, _combine))


@kernel("SparseTensorDenseAdd")
def add_to_dense(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    x = Sparse.of(indices, values, shape)
    return ops.scatter_add(conform(dense, x.shape), x.columns, x.values)


@kernel("SparseTensorDenseMatMul")
def matmul(*inputs: Value, adjoint_a: bool = False, adjoint_b: bool = False) -> Value:
    x, turn = Sparse.of(*inputs[:3]), -1 if adjoint_a else 1
    (rows, inner), (row, column) = x.shape[::turn], x.columns[::turn]
    dense = conjugate(ops.transpose(inputs[3])) if adjoint_b else inputs[3]
    picked = ops.gather(conform(dense, (inner, dense.shape[-1])), [column])
    weights = leading(conjugate(x.values) if adjoint_a else x.values, picked.shape)
    return ops.scatter_add(ops.zeros((rows, dense.shape[-1]), dense.dtype), [row], weights * picked)


@kernel("SparseBincount")
def bincount(
    indices: Value, values: Value, shape: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    x = Sparse.of(indices, values, shape)
    by_row = (x.columns[0], x.shape[:1]) if len(x.shape) > 1 else ()
    return counted(values, size, weights, binary_output, *by_row)
