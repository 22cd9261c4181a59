"""Loops that apply a function to each row, element or matrix of arrays, or run one along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numpy.typing import DTypeLike

from loopgrad import ir, ops
from loopgrad.arrays.arranging import flatten
from loopgrad.ir import Value


def map_rows(function: Callable[..., Sequence[Value]], *arrays: Value) -> tuple[Value, ...]:
    """Stack the results of a function of one row of each array. Their shapes must not depend on the row."""
    count = arrays[0].shape[0]
    sample = ir.trace(function, [ir.Type(x.dtype, x.shape[1:]) for x in arrays]).results

    def step(row: Value, stacks: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        results = function(*(ops.read(x, [row]) for x in arrays))
        return True, [ops.update(stack, [row], result) for stack, result in zip(stacks, results, strict=True)]

    return ir.loop(step, [ops.zeros((count, *x.shape), x.dtype) for x in sample], count=count).final


def map_matrices(function: Callable[..., Sequence[Value]], *stacks: Value) -> tuple[Value, ...]:
    """The results of a function of matrices, for stacks of them that agree in their leading axes."""
    batch = stacks[0].shape[:-2]
    if not batch:
        return tuple(function(*stacks))
    results = map_rows(function, *(flatten(x, 0, len(batch)) for x in stacks))
    return tuple(ops.reshape(x, (*batch, *x.shape[1:])) for x in results)


def map_elements(function: Callable[..., Value], dtype: DTypeLike, *arrays: Value) -> Value:
    """A function of scalars, which may branch and loop, for each element. An operand is a scalar or has the shape."""
    shape = next((x.shape for x in arrays if x.ndim), None)
    if shape is None:
        return function(*arrays)
    count = ops.size(shape)
    vectors = [ops.reshape(x, (count,)) if x.ndim else x for x in arrays]

    def step(i: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        return True, [ops.update(carry[0], [i], function(*(ops.read(x, [i]) if x.ndim else x for x in vectors)))]

    return ops.reshape(ir.loop(step, [ops.zeros((count,), dtype)], count=count).final[0], shape)


def scan(combine: Callable[[Value, Value], Value], rows: Value) -> Value:
    """Each row combined with all those before it, in order."""

    def step(k: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        return True, [ops.update(carry[0], [k + 1], combine(ops.read(carry[0], [k]), ops.read(rows, [k + 1])))]

    return ir.loop(step, [rows], count=rows.shape[0] - 1).final[0]
