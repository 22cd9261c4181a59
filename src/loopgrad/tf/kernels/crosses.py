"""Ops that put categorical features into buckets, singly or in all their combinations."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.ir import Value
from loopgrad.tf.kernels import arrays, hashes, ragged
from loopgrad.tf.kernels.python import in_python, on_each, rows_of, sparse_rows, sparse_types
from loopgrad.tf.kernels.registry import kernel, require_rank
from loopgrad.tf.kernels.sizes import dims
from loopgrad.tf.kernels.sparse import PARTS
from loopgrad.tf.strings import IDS

# A feature's values, and how many of them are in each row.
Feature = tuple[Value, Value]


def _bucket(hash_: Callable[[bytes], int], count: int, text: bytes) -> int:
    return hash_(text) % count


@kernel("StringToHashBucketFast")
def fast_bucket(x: Value, *, num_buckets: int) -> Value:
    return on_each(functools.partial(_bucket, hashes.fingerprint, num_buckets), ir.INDEX, x)


@kernel("StringToHashBucket")
def early_bucket(x: Value, *, num_buckets: int) -> Value:
    return on_each(functools.partial(_bucket, hashes.murmur, num_buckets), ir.INDEX, x)


@kernel("StringToHashBucketStrong")
def keyed_bucket(x: Value, *, num_buckets: int, key: list[int]) -> Value:
    return on_each(functools.partial(_bucket, functools.partial(hashes.siphash, key), num_buckets), ir.INDEX, x)


def _of_dense(x: Value) -> Feature:
    require_rank(x, 2)
    return arranging.flatten(x), ops.full(x.shape[:1], x.shape[1], ir.INDEX)


def _of_sparse(indices: Value, values: Value, shape: Value) -> Feature:
    count = dims(shape)[0]
    rows = arrays.checked_positions(ops.read(indices, arranging.on_axis(indices, 1, 0)), count)
    return values, ops.scatter_add(ops.zeros([count], ir.INDEX), [rows], 1)


def _features(inputs: Sequence[Value], sparse: int) -> list[Feature]:
    """From the indices, the values and the shapes of so many sparse tensors, and then the dense ones."""
    return [_of_sparse(*inputs[k : 3 * sparse : sparse]) for k in range(sparse)] + list(
        map(_of_dense, inputs[3 * sparse :])
    )


def _spelt(combination: Sequence[Any], separator: bytes = b"_X_") -> bytes:
    return separator.join(each if isinstance(each, bytes) else b"%d" % each for each in combination)


def _hashed(key: int, count: int, combination: Sequence[Any]) -> int:
    numbers = [hashes.fingerprint(each) if isinstance(each, bytes) else each for each in combination]
    return functools.reduce(hashes.chained, numbers, key) % (count if count > 0 else 2**63 - 1)


def _cross_all(combine: Callable[..., Any], count: int, *inputs: np.ndarray) -> Sequence[Any]:
    features = map(rows_of, inputs[:count], inputs[count : 2 * count])
    settings = [each.tolist() for each in inputs[2 * count :]]
    rows = zip(*features, strict=True)
    return sparse_rows([[combine(each, *settings) for each in itertools.product(*row)] for row in rows])


def _crossed(
    combine: Callable[..., Any], dtype: np.dtype, features: Sequence[Feature], *settings: Value
) -> list[Value]:
    values, lengths = zip(*features, strict=True)
    inputs = [*values, *arrays.alike(lengths), *settings]
    return in_python(functools.partial(_cross_all, combine, len(features)), inputs, *sparse_types(dtype))


def _by_attributes(features: Sequence[Feature], hashed_output: bool, num_buckets: int, hash_key: int) -> list[Value]:
    if not hashed_output:
        return _crossed(_spelt, IDS, features)
    return _crossed(functools.partial(_hashed, hash_key, num_buckets), ir.INDEX, features)


_HASHING = ("hashed_output", "num_buckets", "hash_key")


@kernel("SparseCross", settings=_HASHING, outputs=PARTS)
def cross(*inputs: Value, N: int, **settings: Any) -> list[Value]:
    return _by_attributes(_features(inputs, N), **settings)


@kernel("SparseCrossV2", outputs=PARTS)
def cross_with_separator(*inputs: Value, N: int) -> list[Value]:
    return _crossed(_spelt, IDS, _features(inputs[:-1], N), inputs[-1])


@kernel("RaggedCross", settings=_HASHING, outputs=("output_values", "output_row_splits"))
def cross_ragged(*inputs: Value, input_order: str, out_row_splits_type: np.dtype, **settings: Any) -> list[Value]:
    rows, sparse = input_order.count("R"), input_order.count("S")
    others = _features(inputs[2 * rows :], sparse)
    kinds = {"S": others[:sparse], "D": others[sparse:]}
    kinds["R"] = [(inputs[k], ragged.row_lengths(inputs[rows + k])) for k in range(rows)]
    values, lengths = _of_sparse(*_by_attributes([kinds[kind].pop(0) for kind in input_order], **settings))
    return [values, ops.convert(ragged.row_splits(lengths), out_row_splits_type)]
