"""What many kernels do to arrays: broadcast them, match their shapes and check their indices, as TensorFlow does."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.ir import Dim, Shape, Value
from loopgrad.ops import Span
from loopgrad.tf.kernels.registry import KernelError, require


def equal(m: Dim, n: Dim) -> Value:
    return ops.eq(ir.as_value(m, ir.INDEX), n)


def choose(condition: Any, a: Dim, b: Dim) -> Dim:
    return ir.as_dim(ops.select(condition, a, b))


def larger(a: Dim, b: Dim) -> Dim:
    return ir.as_dim(ops.maximum(a, b))


def smaller(a: Dim, b: Dim) -> Dim:
    return ir.as_dim(ops.minimum(a, b))


def every(conditions: Sequence[Any]) -> Value:
    return functools.reduce(ops.and_, conditions, ir.constant(True))


def conform(x: Value, shape: Sequence[Dim]) -> Value:
    """`x` with these dimensions, which must be its lengths."""
    if x.shape == tuple(shape):
        return x
    if x.ndim != len(shape):
        raise KernelError(f"it needs a tensor of rank {len(shape)}, and is given rank {x.ndim}")
    fits = every([equal(m, n) for m, n in zip(x.shape, shape, strict=True)])
    require(fits, "a tensor has the shape {} where {} is needed", x.shape, shape)
    return ops.zeros(shape, x.dtype) if fits.is_const and not fits.const else ops.reshape(x, shape)


def reshaped(x: Value, wanted: Sequence[Dim]) -> Value:
    """`x` in a shape that must have its size."""
    ours, theirs = cancelled(x.shape, wanted)
    fits = equal(ops.size(ours), ops.size(theirs))
    if not fits.const:
        fits = equal(ops.size(x.shape), ops.size(wanted))
    require(fits, "a tensor of the shape {} cannot take the shape {}", x.shape, wanted)
    return ops.zeros(wanted, x.dtype) if fits.is_const and not fits.const else ops.reshape(x, wanted)


def cancelled(first: Sequence[Dim], second: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
    """Two shapes without the lengths that they share."""
    rest, unmatched = list(first), []
    for n in second:
        if n in rest:
            rest.remove(n)
        else:
            unmatched.append(n)
    return rest, unmatched


def alike(values: Sequence[Value]) -> list[Value]:
    """Tensors that must have one shape, with a constant length wherever one of them has it."""
    if len({x.ndim for x in values}) > 1:
        raise KernelError("its inputs must have one shape, and differ in rank")
    shape = [
        next((n for n in each if isinstance(n, int)), each[0]) for each in zip(*(x.shape for x in values), strict=True)
    ]
    return [conform(x, shape) for x in values]


def broadcast_shape(*shapes: Sequence[Dim]) -> Shape:
    """The shape that these broadcast to, if they do."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(functools.reduce(_broadcast_length, each) for each in zip(*padded, strict=True))


def _broadcast_length(m: Dim, n: Dim) -> Dim:
    if m == n or n == 1 or (isinstance(m, int) and m != 1):
        return m
    return n if isinstance(n, int) else choose(equal(m, 1), n, m)


def broadcast_to(x: Value, shape: Sequence[Dim]) -> Value:
    if x.shape == tuple(shape):
        return x
    first = len(shape) - x.ndim
    if first < 0:
        raise KernelError(f"a tensor of rank {x.ndim} cannot be broadcast to rank {len(shape)}")
    pairs = list(zip(x.shape, shape[first:], strict=True))
    fits = every([equal(m, n) | equal(m, 1) for m, n in pairs])
    require(fits, "the shape {} cannot be broadcast to {}", x.shape, shape)
    if fits.is_const and not fits.const:
        return ops.zeros(shape, x.dtype)
    kept = [axis for axis, (m, n) in enumerate(pairs) if m != 1 or n == 1]
    x = ops.reshape(x, [x.shape[axis] for axis in kept])
    # A length that is not known may turn out to be 1, and is then read with a step of zero.
    spans = [Span(0, 1 if m == n else choose(equal(m, 1), 0, 1), n) for m, n in (pairs[axis] for axis in kept)]
    return ops.broadcast(ops.read(x, spans), shape, [first + axis for axis in kept])


def together(*values: Value) -> list[Value]:
    """The operands of an elementwise primitive: each a scalar, or of the shape that they broadcast to."""
    shape = broadcast_shape(*(x.shape for x in values))
    return [broadcast_to(x, shape) if x.shape else x for x in values]


def along(x: Value, shape: Sequence[Dim], axis: int) -> Value:
    """A vector laid along one axis of a shape."""
    return ops.broadcast(conform(x, [shape[axis]]), shape, [axis % len(shape)])


def leading(x: Value, shape: Sequence[Dim]) -> Value:
    """`x`, as the first axes of a shape."""
    return ops.broadcast(conform(x, shape[: x.ndim]), shape, range(x.ndim))


def as_positions(indices: Value) -> Value:
    if indices.dtype.kind not in "iu":
        raise KernelError(f"indices are integers, not {indices.dtype}")
    return ops.convert(indices, ir.INDEX)


def checked_positions(indices: Value, limit: Dim) -> Value:
    positions = as_positions(indices)
    inside = (positions >= 0) & (positions < limit)
    if positions.shape:
        require(inside, "an index is not in [0, {})", limit)
    else:
        require(inside, "the index {} is not in [0, {})", positions, limit)
    return positions


def mean(x: Value, axes: Sequence[int]) -> Value:
    return ops.reduce(x, "sum", axes) / ops.convert(ops.size([x.shape[axis] for axis in axes]), x.dtype)
