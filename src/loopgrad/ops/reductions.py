"""Ops that combine or order the elements along axes. Sums and products may be taken in any order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Type, Value
from loopgrad.ir.primitive import Kind
from loopgrad.ops.derivatives import Accumulator, Differentiable, Tangents, or_zeros
from loopgrad.ops.elementwise import Elementwise, add, and_, convert, eq, maximum, minimum, mul, or_, select, times
from loopgrad.ops.indexing import along, read, update
from loopgrad.ops.shapes import broadcast, full, inverse_order, reshape, size, transpose

UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def reduction_identity(kind: str, dtype: np.dtype) -> Any:
    """What a reduction of no elements gives."""
    if kind in ("sum", "prod"):
        return dtype.type(kind == "prod")
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else ir.builder.dtype_bounds(dtype)
    return dtype.type(low if kind == "max" else high)


def combiner(kind: str, dtype: np.dtype) -> Elementwise:
    """The op by which a reduction of this kind takes in one more element."""
    if dtype == ir.BOOL:
        return or_ if kind == "max" else and_
    return next(each for each in (add, mul, maximum, minimum) if each.reduction == kind)


def reduction_kind(op: ir.Op) -> Kind | None:
    """The kind of reduction of which an op can be one step."""
    if op.primitive in (or_, and_) and op.result.dtype == ir.BOOL:
        return "max" if op.primitive is or_ else "min"
    return op.primitive.reduction


def _require_axes(x: Value, axes: Sequence[int]) -> None:
    if len(set(axes) & set(range(x.ndim))) != len(axes):
        raise TypeError(f"{axes} are not axes of {x!r}")


def _without(x: Value, axes: Sequence[int]) -> ir.Shape:
    _require_axes(x, axes)
    return tuple(length for axis, length in enumerate(x.shape) if axis not in axes)


class Reduce(Differentiable):
    """Combines along `axes`, by default all, in the array's own dtype. Of bools, "max" is any and "min" is all."""

    total = True

    def prepare(self, x: Value, kind: Kind, axes: Sequence[int] | None = None) -> tuple[Any, ...]:
        return x, kind, tuple(range(x.ndim) if axes is None else sorted(map(int, axes)))

    def result_type(self, x: Value, kind: Kind, axes: tuple[int, ...]) -> Type:
        if kind not in UFUNCS or x.dtype.kind == ("b" if kind in ("sum", "prod") else "c"):
            raise TypeError(f"there is no {kind} of {x!r}")
        return Type(x.dtype, _without(x, axes))

    def evaluate(self, x: np.ndarray, kind: Kind, axes: tuple[int, ...]) -> Any:
        return UFUNCS[kind].reduce(x, axes, x.dtype, initial=reduction_identity(kind, x.dtype))

    def simplify(self, x: Value, kind: Kind, axes: tuple[int, ...]) -> Value | None:
        return None if axes else x

    def jvp(self, d: Tangents, result: Value, x: Value, kind: Kind, axes: tuple[int, ...]) -> Value:
        dx = or_zeros(d(x), x)
        if kind == "sum":
            return self(dx, kind, axes)
        if kind == "prod":
            return self(times(dx, _product_of_others(x, axes)), "sum", axes)
        extreme = eq(x, _spread(result, x.shape, axes))
        ties = self(convert(extreme, x.dtype), "sum", axes)
        return times(self(select(extreme, dx, 0), "sum", axes), 1 / ties)

    def transpose(self, cotangent: Value, x: Accumulator, kind: Kind, axes: tuple[int, ...]) -> None:
        x.add(_spread(cotangent, x.shape, axes))


def _spread(reduced: Value, shape: ir.Shape, axes: Sequence[int]) -> Value:
    return broadcast(reduced, shape, [axis for axis in range(len(shape)) if axis not in axes])


def _product_of_others(x: Value, axes: Sequence[int]) -> Value:
    """For each element, the product of the others along `axes`. It divides by nothing, so a factor may be zero."""
    order = (*axes, *(axis for axis in range(x.ndim) if axis not in axes))
    moved, count, rest = transpose(x, order), size([x.shape[axis] for axis in axes]), _without(x, axes)
    factors = reshape(moved, (count, *rest))

    def running(position_of: Callable[[Value], Value]) -> Value:
        def body(index: Value, carry: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            (products, product), at = carry, (position_of(index),)
            return True, (update(products, at, product), product * read(factors, at))

        init = full(factors.shape, 1, x.dtype), full(rest, 1, x.dtype)
        return ir.loop(body, init, count=count, varying=[(), ()]).final[0]

    others = running(lambda index: index) * running(lambda index: count - index - 1)
    return transpose(reshape(others, moved.shape), inverse_order(order))


class ArgExtreme(ir.Primitive):
    """`np.argmax` or `np.argmin`, by `kind`, along an axis that is not empty: the first extreme, or the first NaN."""

    def result_type(self, x: Value, kind: Kind, axis: int) -> Type:
        return Type(ir.INDEX, _without(x, (axis,)))

    def evaluate(self, x: np.ndarray, kind: Kind, axis: int) -> Any:
        return x.argmax(axis) if kind == "max" else x.argmin(axis)

    def result_bounds(self, result: Value, x: Value, kind: Kind, axis: int) -> tuple[int, int]:
        return 0, max(ir.bounds(x.shape[axis])[1] - 1, 0)


class Cumsum(Differentiable):
    """Running sums along an axis, in order and in the array's own dtype."""

    total = True
    linear_in = (0,)

    def result_type(self, x: Value, axis: int) -> Type:
        _require_axes(x, (axis,))
        return x.type

    def evaluate(self, x: np.ndarray, axis: int) -> np.ndarray:
        return np.cumsum(x, axis, x.dtype)

    def transpose(self, cotangent: Value, x: Accumulator, axis: int) -> None:
        backwards = along(cotangent, axis, ir.dim(cotangent, axis) - 1, cotangent.shape[axis], step=-1)
        x.add(read(self(read(cotangent, backwards), axis), backwards))


class Argsort(ir.Primitive):
    """The stable order of real numbers along the last axis, with NaN last."""

    total = True

    def result_type(self, x: Value) -> Type:
        return Type(ir.INDEX, x.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.argsort(x, kind="stable")


class Nonzero(ir.Primitive):
    """The positions at which a vector of bools is true."""

    total = True

    def result_type(self, mask: Value) -> Type:
        if mask.dtype != ir.BOOL or mask.ndim != 1:
            raise TypeError(f"nonzero takes a vector of bools, not {mask!r}")
        return Type(ir.INDEX, (None,))

    def evaluate(self, mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(mask)


reduce, arg_extreme, cumsum = Reduce("reduce"), ArgExtreme("arg_extreme"), Cumsum("cumsum")
argsort, nonzero = Argsort("argsort"), Nonzero("nonzero")
