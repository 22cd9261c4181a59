"""Ops that make arrays and rearrange them. No length is negative."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from loopgrad import ir
from loopgrad.ir import Dim, Shape, Type, Value
from loopgrad.ops.derivatives import Accumulator, Differentiable


def size(shape: Sequence[Dim]) -> Dim:
    lengths: Any = shape
    return ir.as_dim(math.prod(lengths))


class Transpose(Differentiable):
    """`x.transpose(order)`; with no order, the axes are reversed."""

    total = True
    view = moves = repeatable = True
    cycles = 0
    linear_in = (0,)

    def prepare(self, x: Value, order: Sequence[int] | None = None) -> tuple[Any, ...]:
        return x, tuple(reversed(range(x.ndim)) if order is None else map(int, order))

    def result_type(self, x: Value, order: tuple[int, ...]) -> Type:
        if sorted(order) != list(range(x.ndim)):
            raise TypeError(f"{order} is not an order of the axes of {x!r}")
        return Type(x.dtype, tuple(x.shape[axis] for axis in order))

    def evaluate(self, x: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
        return x.transpose(order)

    def simplify(self, x: Value, order: tuple[int, ...]) -> Value | None:
        if inner := x.made_by(self):
            return self(inner[0], [inner[1][axis] for axis in order])
        return x if order == tuple(range(x.ndim)) else None

    def transpose(self, cotangent: Value, x: Accumulator, order: tuple[int, ...]) -> None:
        x.add(self(cotangent, inverse_order(order)))


def inverse_order(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Reshape(Differentiable):
    """The same elements in C order, in a shape of the same size."""

    view = moves = repeatable = True
    cycles = 0
    linear_in = (0,)

    def prepare(self, x: Value, shape: Sequence[Dim]) -> tuple[Any, ...]:
        return x, tuple(map(ir.as_dim, shape))

    def result_type(self, x: Value, shape: Shape) -> Type:
        sizes = {ir.static_size(x.shape), ir.static_size(shape)} - {None}
        if len(sizes) > 1:
            raise TypeError(f"{x!r} cannot take the shape {shape}")
        return Type(x.dtype, shape)

    def evaluate(self, x: np.ndarray, shape: tuple[int, ...]) -> Any:
        return np.reshape(x, shape)[()]

    def simplify(self, x: Value, shape: Shape) -> Value | None:
        if x.shape == shape:
            return x
        inner = x.made_by(self)
        return self(inner[0], shape) if inner else None

    def transpose(self, cotangent: Value, x: Accumulator, shape: Shape) -> None:
        x.add(self(cotangent, x.shape))


class Broadcast(Differentiable):
    """`x` repeated along new axes. Its own axes, which keep their lengths, go to `axes`: by default the last ones."""

    view = moves = repeatable = True
    cycles = 0
    linear_in = (0,)

    def prepare(self, x: Any, shape: Sequence[Dim], axes: Sequence[int] | None = None) -> tuple[Any, ...]:
        x = ir.as_value(x)
        kept = range(len(shape) - x.ndim, len(shape)) if axes is None else map(int, axes)
        return x, tuple(map(ir.as_dim, shape)), tuple(kept)

    def result_type(self, x: Value, shape: Shape, axes: tuple[int, ...]) -> Type:
        in_order = len(axes) == x.ndim and list(axes) == sorted(set(axes) & set(range(len(shape))))
        pairs = zip(x.shape, (shape[axis] for axis in axes), strict=True)
        if not in_order or any(type(m) is int and type(n) is int and m != n for m, n in pairs):
            raise TypeError(f"{x!r} cannot be the axes {axes} of the shape {shape}")
        return Type(x.dtype, shape)

    def evaluate(self, x: np.ndarray, shape: tuple[int, ...], axes: tuple[int, ...]) -> np.ndarray:
        return np.broadcast_to(np.reshape(x, [n if axis in axes else 1 for axis, n in enumerate(shape)]), shape)

    def simplify(self, x: Value, shape: Shape, axes: tuple[int, ...]) -> Value | None:
        if x.shape == shape:
            return x
        inner = x.made_by(self)
        return self(inner[0], shape, [axes[axis] for axis in inner[2]]) if inner else None

    def transpose(self, cotangent: Value, x: Accumulator, shape: Shape, axes: tuple[int, ...]) -> None:
        x.add_summed(cotangent, [axis for axis in range(len(shape)) if axis not in axes])


class Iota(ir.Primitive):
    """`np.arange(length)`, as int64."""

    repeatable = True

    def prepare(self, length: Dim) -> tuple[Any, ...]:
        return (ir.as_dim(length),)

    def result_type(self, length: Dim) -> Type:
        return Type(ir.INDEX, (length,))

    def evaluate(self, length: int) -> np.ndarray:
        return np.arange(length, dtype=ir.INDEX)


transpose, reshape, broadcast = Transpose("transpose"), Reshape("reshape"), Broadcast("broadcast")
iota = Iota("iota")


def full(shape: Sequence[Dim], fill: Any, dtype: DTypeLike | None = None) -> Value:
    return broadcast(ir.as_value(fill, dtype), shape)


def zeros(shape: Sequence[Dim], dtype: DTypeLike = ir.FLOAT) -> Value:
    return full(shape, 0, dtype)
