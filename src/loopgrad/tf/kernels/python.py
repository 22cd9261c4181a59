"""Lets a kernel do its work in a function of ours that Python runs, as those on strings do."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from loopgrad import ir, ops
from loopgrad.ir import Type, Value
from loopgrad.tf import strings
from loopgrad.tf.kernels.registry import KernelError, UnsupportedKernel, current_node
from loopgrad.tf.strings import IDS, OBJECTS


def in_python(function: Callable[..., Sequence[Any]], inputs: Sequence[Value], *types: Type) -> list[Value]:
    """The results of a function of NumPy arrays. It is given, and gives, arrays of `bytes` in place of ids."""
    call = _Call(function, tuple(each.dtype for each in types), current_node.get())
    if all(x.is_const for x in inputs):
        return [ir.constant(result) for result in call(tuple(x.const for x in inputs))]
    return list(ops.call_host(call, inputs, types))


def on_each(function: Callable[..., Any], dtype: DTypeLike, *inputs: Value) -> Value:
    """A function of single elements, applied to inputs that are scalars or have one shape."""
    shape = next((x.shape for x in inputs if x.shape), ())
    return in_python(functools.partial(_on_each, function), inputs, Type(np.dtype(dtype), shape))[0]


def vector(dtype: DTypeLike) -> Type:
    return Type(np.dtype(dtype), (None,))


def sparse_types(dtype: DTypeLike, rank: int = 2) -> list[Type]:
    return [Type(ir.INDEX, (None, rank)), vector(dtype), Type(ir.INDEX, (rank,))]


def sparse_rows(rows: Sequence[Sequence[Any]]) -> tuple[np.ndarray, list[Any], list[int]]:
    """The indices, the values and the shape of a sparse matrix that has each row's values at its left."""
    lengths = np.array(list(map(len, rows)), ir.INDEX)
    indices = np.argwhere(np.arange(lengths.max(initial=0)) < lengths[:, None])
    return indices, [value for row in rows for value in row], [len(rows), lengths.max(initial=0)]


def rows_of(values: np.ndarray, lengths: np.ndarray) -> list[list[Any]]:
    if lengths.sum() != len(values):
        raise KernelError(f"rows of {lengths.sum()} values in all are given {len(values)}")
    remaining = iter(values.tolist())
    return [list(itertools.islice(remaining, count)) for count in lengths]


def _on_each(function: Callable[..., Any], *arrays: np.ndarray) -> list[Any]:
    return [np.frompyfunc(function, len(arrays), 1)(*arrays)]


@dataclass(frozen=True)
class _Call:
    function: Callable[..., Sequence[Any]]
    dtypes: tuple[np.dtype, ...]
    node: str

    def __call__(self, values: tuple[Any, ...]) -> list[np.ndarray]:
        try:
            results = self.function(*(strings.decode(x) if x.dtype == IDS else np.asarray(x) for x in values))
        except (KernelError, UnsupportedKernel) as error:
            raise type(error)(f"{self.node}: {error}") from None
        pairs = zip(results, self.dtypes, strict=True)
        return [strings.encode(np.array(x, OBJECTS)) if dtype == IDS else np.array(x, dtype) for x, dtype in pairs]

    def __str__(self) -> str:
        return "this op"
