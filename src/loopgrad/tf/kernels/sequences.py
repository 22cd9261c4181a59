"""Ops that compare the rows of two tensors, as sets or as sequences. A row runs along the last axis."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.arrays import arranging
from loopgrad.ir import Type, Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.python import in_python, sparse_types
from loopgrad.tf.kernels.registry import kernel, require_least_rank
from loopgrad.tf.kernels.sizes import INT32, from_dims
from loopgrad.tf.kernels.sparse import Sparse

_OPERATIONS = {"a-b": operator.sub, "b-a": lambda a, b: b - a, "intersection": operator.and_, "union": operator.or_}


def _rows(indices: np.ndarray, values: np.ndarray) -> dict[tuple[int, ...], list[Any]]:
    rows = defaultdict(list)
    for index, value in zip(indices.tolist(), values.tolist(), strict=True):
        rows[tuple(index[:-1])].append(value)
    return rows


def _as_sparse(x: Value, *rest: Value) -> Sparse:
    if rest:
        return Sparse.of(x, *rest)
    require_least_rank(x, 2)
    columns = [arranging.flatten(arranging.coordinate(x.shape, axis)) for axis in range(x.ndim)]
    return Sparse(columns, arranging.flatten(x), x.shape)


def _combined(operation: str, *inputs: np.ndarray) -> list[Any]:
    first, second = _rows(*inputs[:2]), _rows(*inputs[2:])
    rows = {key: sorted(_OPERATIONS[operation](set(first[key]), set(second[key]))) for key in sorted(first | second)}
    indices = [(*key, place) for key, row in rows.items() for place in range(len(row))]
    values = [value for row in rows.values() for value in row]
    return [np.reshape(indices, (-1, inputs[0].shape[1])), values, max(map(len, rows.values()), default=0)]


def _set_operation(first: int, *inputs: Value, set_operation: str) -> list[Value]:
    a, b = _as_sparse(*inputs[:first]), _as_sparse(*inputs[first:])
    b.require_shape([*a.shape[:-1], b.shape[-1]])
    types = [*sparse_types(a.values.dtype, len(a.shape))[:2], Type(ir.INDEX)]
    combine = functools.partial(_combined, set_operation.lower())
    indices, values, longest = in_python(combine, [*a.parts()[:2], *b.parts()[:2]], *types)
    return [indices, values, from_dims([*a.shape[:-1], longest], ir.INDEX)]


for _name, _first in {"DenseToDense": 1, "DenseToSparse": 1, "SparseToSparse": 3}.items():
    kernel(f"{_name}SetOperation", outputs=("result_indices", "result_values", "result_shape"))(
        functools.partial(_set_operation, _first)
    )


def _set_sizes(indices: np.ndarray, values: np.ndarray, shape: np.ndarray) -> list[Any]:
    sizes = np.zeros(shape[:-1])
    for key, row in _rows(indices, values).items():
        sizes[key] = len(set(row))
    return [sizes]


@kernel("SetSize")
def set_size(*inputs: Value) -> Value:
    x = Sparse.of(*inputs)
    return in_python(_set_sizes, x.parts(), Type(INT32, tuple(x.shape[:-1])))[0]


def _levenshtein(first: list[Any], second: list[Any]) -> int:
    costs = steps = np.arange(len(second) + 1)
    for item in first:
        changed = costs[:-1] + [item != other for other in second]
        costs = np.minimum.accumulate(np.r_[costs[0] + 1, np.minimum(changed, costs[1:] + 1)] - steps) + steps
    return costs[-1]


def _distances(normalize: bool, shape: np.ndarray, *inputs: np.ndarray) -> list[Any]:
    guesses, truths, distances = _rows(*inputs[:2]), _rows(*inputs[2:]), np.zeros(shape)
    for key in list(guesses | truths):
        distance, size = _levenshtein(guesses[key], truths[key]), len(truths[key])
        distances[key] = distance if not normalize else distance / size if size else np.inf
    return [distances]


@kernel("EditDistance")
def edit_distance(*inputs: Value, normalize: bool = True) -> Value:
    guesses, truths = Sparse.of(*inputs[:3]), Sparse.of(*inputs[3:])
    shape = tuple(arrays.larger(m, n) for m, n in zip(guesses.shape[:-1], truths.shape[:-1], strict=True))
    given = [from_dims(shape, ir.INDEX), *guesses.parts()[:2], *truths.parts()[:2]]
    return in_python(functools.partial(_distances, normalize), given, Type(np.dtype("f4"), shape))[0]
