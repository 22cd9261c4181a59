"""Ops that rank, search and compare the elements of a tensor."""

from __future__ import annotations

import functools

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging, ordering
from loopgrad.arrays.arranging import take_along
from loopgrad.ir import Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.arrays import leading
from loopgrad.tf.kernels.registry import UnsupportedKernel, kernel, require, require_least_rank, require_rank
from loopgrad.tf.kernels.sizes import INT32, dim, length

# Up to so many of the greatest elements are found sooner by a pass for each than by sorting.
MOST_PASSES = 32


@kernel("TopKV2", outputs=("values", "indices"))
def top_k(x: Value, k: Value, *, index_type: np.dtype = INT32) -> list[Value]:
    """Of equal elements, the earlier comes first."""
    require_least_rank(x, 1)
    count = length(dim(k))
    require(count <= x.shape[-1], "a length of {} has no {} greatest elements", x.shape[-1], count)
    if isinstance(count, int) and count <= MOST_PASSES:
        order = _greatest_in_turn(x, count)
    else:
        order = arranging.part(ops.argsort(-x if x.dtype.kind == "f" else ~x), -1, 0, count)
    return [take_along(x, order, -1), ops.convert(order, index_type)]


def _greatest_in_turn(x: Value, count: int) -> Value:
    last, least = x.ndim - 1, ops.reduction_identity("max", x.dtype)
    keys = ops.select(ops.isnan(x), least, ops.stop_gradient(x)) if x.dtype.kind == "f" else x
    steps, n = arranging.coordinate(x.shape, last), x.shape[last]

    def find_next(k: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        order, is_left = carry
        peak = ops.reduce(ops.select(is_left, keys, least), "max", [last])
        found = ops.reduce(ops.select(is_left & ops.eq(keys, leading(peak, x.shape)), steps, n), "min", [last])
        return True, [ops.update(order, [k], found), is_left & ops.ne(steps, leading(found, x.shape))]

    start = [ops.zeros((count, *x.shape[:last]), ir.INDEX), ops.full(x.shape, True)]
    return arranging.move_axis(ir.loop(find_next, start, count=count).final[0], 0, last)


@kernel("NthElement")
def nth_element(x: Value, n: Value, *, reverse: bool = False) -> Value:
    require_least_rank(x, 1)
    rank = arrays.checked_positions(n, x.shape[-1])
    where = arranging.part(ops.argsort(x), -1, x.shape[-1] - 1 - rank if reverse else rank, 1)
    return ops.reshape(take_along(x, where, -1), x.shape[:-1])


@kernel("InTopK", "InTopKV2")
def in_top_k(predictions: Value, targets: Value, given: Value | None = None, *, k: int = 0) -> Value:
    require_rank(predictions, 2)
    shape = predictions.shape
    is_target = ops.eq(arranging.coordinate(shape, 1), leading(arrays.as_positions(targets), shape))
    score = ops.reduce(ops.select(is_target, predictions, 0), "sum", [1])
    better = ops.reduce(ops.convert(predictions > leading(score, shape), ir.INDEX), "sum", [1])
    valid = ops.reduce(is_target, "max", [1]) & ops.reduce(ops.isfinite(predictions), "min", [1])
    return valid & (better < (k if given is None else dim(given)))


@kernel("Unique", "UniqueWithCounts", outputs=("y", "idx", "count"))
def unique(x: Value, *, out_idx: np.dtype = INT32) -> list[Value]:
    """The distinct elements, in the order in which they first appear."""
    require_rank(x, 1)
    runs, steps = ordering.Runs.of(x, ops.ne), ops.iota(x.shape[0])
    first = ops.gather(runs.leaders(), [runs.labels()])
    is_first = ops.eq(first, steps)
    ids = ops.gather(ops.cumsum(ops.convert(is_first, ir.INDEX), 0) - 1, [first])
    distinct = ops.gather(x, [ops.nonzero(is_first)])
    return [distinct, ops.convert(ids, out_idx), ops.scatter_add(ops.zeros(distinct.shape, out_idx), [ids], 1)]


@kernel("UniqueV2", "UniqueWithCountsV2", outputs=("y", "idx", "count"))
def unique_along(x: Value, axis: Value, *, out_idx: np.dtype = INT32) -> list[Value]:
    if x.ndim != 1:
        raise UnsupportedKernel("it finds the distinct elements of a vector, but not the distinct rows of a matrix")
    return unique(x, out_idx=out_idx)


@kernel("ListDiff", outputs=("out", "idx"))
def list_diff(x: Value, y: Value, *, out_idx: np.dtype = INT32) -> list[Value]:
    require_rank(x, 1)
    require_rank(y, 1)
    if x.is_const and y.is_const:
        # Gradients find the axes that a reduction keeps in this way, and those have to stay known.
        kept = ir.constant(np.flatnonzero(~np.isin(x.const, y.const)))
    else:
        pairs = x.shape + y.shape
        kept = ops.nonzero(ops.reduce(ops.ne(leading(x, pairs), ops.broadcast(y, pairs)), "min", [1]))
    return [ops.gather(x, [kept]), ops.convert(kept, out_idx)]


def _search_sorted(is_before: ops.Elementwise, rows: Value, values: Value, *, out_type: np.dtype = INT32) -> Value:
    """For each value, how many elements of its row come before it."""
    require_rank(rows, 2)
    values, n = arrays.conform(values, (rows.shape[0], values.shape[-1])), rows.shape[1]
    found = ordering.bisect(lambda at: is_before(take_along(rows, at), values), n, values.shape)
    return ops.convert(found, out_type)


kernel("LowerBound")(functools.partial(_search_sorted, ops.lt))
kernel("UpperBound")(functools.partial(_search_sorted, ops.le))
