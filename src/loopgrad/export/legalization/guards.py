"""Where another system would trap, or treat NaN in its own way, these keep the primitive's meaning."""

from __future__ import annotations

import functools

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate, take_along
from loopgrad.export.legalization.rewriting import Rules
from loopgrad.ir import Value


def integer_division(primitive: ops.Elementwise, a: Value, b: Value) -> Value | None:
    """Processors trap on a divisor of 0, and on -1 with the least dividend."""
    if a.dtype.kind == "f" or (not b.shape and ir.bounds(b)[0] > 0):
        return None
    unusual = ops.eq(b, 0) | ops.eq(b, -1) if a.dtype.kind == "i" else ops.eq(b, 0)
    result = primitive(a, ops.select(unusual, 1, b))
    return ops.select(unusual, a * b, result) if primitive is ops.floordiv else result


def shift(primitive: ops.Elementwise, a: Value, b: Value) -> Value | None:
    """A shift by the whole width or more moves every bit out."""
    last = 8 * a.dtype.itemsize - 1
    inside = (b >= 0) & (b <= last)
    if inside.is_const and inside.const.all():
        return None
    return ops.select(inside, primitive(a, ops.select(inside, b, 0)), primitive(primitive(a, last), 1))


def first_nan_wins(x: Value, kind: str, axis: int) -> Value | None:
    if x.dtype.kind != "f":
        return None
    is_nan = ops.isnan(x)
    has_nan = ops.reduce(is_nan, "max", [axis])
    return ops.select(has_nan, ops.arg_extreme(is_nan, "max", axis), ops.arg_extreme(x, kind, axis))


def nan_sorts_last(x: Value) -> Value | None:
    if x.dtype.kind != "f":
        return None
    is_nan = ops.isnan(x)
    order = ops.argsort(ops.select(is_nan, np.inf, x))
    return take_along(order, ops.argsort(take_along(is_nan, order, -1)), -1)


def extreme_keeps_nan(x: Value, kind: str, axes: tuple[int, ...]) -> Value | None:
    if x.dtype.kind != "f" or kind not in ("max", "min"):
        return None
    return ops.select(ops.reduce(ops.isnan(x), "max", axes), np.nan, ops.reduce(x, kind, axes))


def within_the_tails(primitive: ops.Elementwise, x: Value) -> Value:
    """`erf` and `erfc` are flat long before infinity, where TensorFlow gives NaN."""
    return primitive(ops.select(abs(x) > 30, 30 * ops.sign(x), x))


def solve_without_raising(a: Value, b: Value) -> tuple[Value, Value]:
    regular = ops.ne(ops.slogdet(a)[0], 0)
    return ops.solve(ops.select(regular, a, identity_like(a)), b)[0], regular


def identity_like(a: Value) -> Value:
    return ops.convert(ops.eq(coordinate(a.shape, 0), coordinate(a.shape, 1)), a.dtype)


def from_lower_triangle(a: Value) -> Value:
    mirrored = ops.reshape(ops.transpose(ops.conj(a) if a.dtype.kind == "c" else a), a.shape)
    return ops.select(coordinate(a.shape, 0) >= coordinate(a.shape, 1), a, mirrored)


COMMON: Rules = {
    **{each: functools.partial(integer_division, each) for each in (ops.floordiv, ops.mod, ops.fmod)},
    **{each: functools.partial(shift, each) for each in (ops.shift_left, ops.shift_right)},
    ops.check: lambda ok, failure, details: ops.check(ok, failure, [x for x in details if not x.shape]),
    ops.arg_extreme: first_nan_wins,
    ops.argsort: nan_sorts_last,
}
