"""Ops that make arrays, rearrange them and join them. No length is negative."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from loopgrad import ir
from loopgrad.ir import Dim, Shape, Type, Value
from loopgrad.ops.elementwise import common_shape, of_one_dtype


def size(shape: Sequence[Dim]) -> Dim:
    lengths: Any = shape
    return ir.as_dim(math.prod(lengths))


class Transpose(ir.Primitive):
    """`x.transpose(order)`; with no order, the axes are reversed."""

    total = True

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


class Reshape(ir.Primitive):
    """The same elements in C order, in a shape of the same size."""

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


class Broadcast(ir.Primitive):
    """`x` repeated along new axes. Its own axes, which keep their lengths, go to `axes`: by default the last ones."""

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


class Iota(ir.Primitive):
    """`np.arange(length)`, as int64."""

    def prepare(self, length: Dim) -> tuple[Any, ...]:
        return (ir.as_dim(length),)

    def result_type(self, length: Dim) -> Type:
        return Type(ir.INDEX, (length,))

    def evaluate(self, length: int) -> np.ndarray:
        return np.arange(length, dtype=ir.INDEX)


class Pack(ir.Primitive):
    """`np.stack(parts)`: one or more values of one dtype and shape, along a new first axis."""

    def prepare(self, parts: Sequence[Any]) -> tuple[Any, ...]:
        return (of_one_dtype(parts),)

    def result_type(self, parts: tuple[Value, ...]) -> Type:
        _require_alike(self.name, parts)
        return Type(parts[0].dtype, (len(parts), *common_shape(self.name, parts)))

    def evaluate(self, parts: tuple[np.ndarray, ...]) -> np.ndarray:
        return np.array(parts)


class Concatenate(ir.Primitive):
    """`np.concatenate(parts, axis)`, for one or more arrays of one dtype whose other axes agree."""

    def prepare(self, parts: Sequence[Any], axis: int = 0) -> tuple[Any, ...]:
        return of_one_dtype(parts), int(axis)

    def result_type(self, parts: tuple[Value, ...], axis: int) -> Type:
        _require_alike(self.name, parts)
        shape = list(parts[0].shape)
        shape[axis] = ir.as_dim(sum(part.shape[axis] for part in parts))
        return Type(parts[0].dtype, tuple(shape))

    def evaluate(self, parts: tuple[np.ndarray, ...], axis: int) -> np.ndarray:
        return np.concatenate(parts, axis)

    def simplify(self, parts: tuple[Value, ...], axis: int) -> Value | None:
        if not 0 <= axis < parts[0].ndim:
            raise TypeError(f"{parts[0]!r} has no axis {axis}")
        return parts[0] if len(parts) == 1 else None


def _require_alike(name: str, parts: tuple[Value, ...]) -> None:
    if any(part.dtype != parts[0].dtype or part.ndim != parts[0].ndim for part in parts):
        raise TypeError(f"{name} takes parts of one dtype and rank, not {parts}")


transpose, reshape, broadcast = Transpose("transpose"), Reshape("reshape"), Broadcast("broadcast")
iota, pack, concatenate = Iota("iota"), Pack("pack"), Concatenate("concatenate")


def full(shape: Sequence[Dim], fill: Any, dtype: DTypeLike | None = None) -> Value:
    return broadcast(ir.as_value(fill, dtype), shape)


def zeros(shape: Sequence[Dim], dtype: DTypeLike = ir.FLOAT) -> Value:
    return full(shape, 0, dtype)
