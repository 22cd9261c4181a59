"""Arithmetic that other systems lack, or round in another way."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import flatten
from loopgrad.export.legalization.rewriting import Rules
from loopgrad.ir import Value
from loopgrad.system import ADDRESS_SPACE


def is_negative(x: Value) -> Value:
    """The sign bit of a float that is not NaN."""
    return (x < 0) | (1 / ops.stop_gradient(x) < 0)


def _overflows(
    exact: Callable[[Value, Value], Value], of_int64: Callable[[Value, Value], Value], a: Value, b: Value
) -> Value:
    if a.dtype == ir.INDEX:
        return of_int64(a, b)
    return ops.ne(exact(ops.convert(a, ir.INDEX), ops.convert(b, ir.INDEX)), ops.convert(exact(a, b), ir.INDEX))


def _product_overflows(a: Value, b: Value) -> Value:
    """A product that has wrapped is wrong by at least 2**64, which a float's rounding cannot hide."""
    return abs(ops.convert(a, ir.FLOAT) * ops.convert(b, ir.FLOAT) - ops.convert(a * b, ir.FLOAT)) > 2.0**62


def _sum_overflows(a: Value, b: Value) -> Value:
    # No `a + b < a` here: an optimiser that assumes integers never wrap would fold it.
    low, high = ir.builder.dtype_bounds(a.dtype)
    return (a > high - ops.maximum(b, 0)) | (a < low - ops.minimum(b, 0))


def _difference_overflows(a: Value, b: Value) -> Value:
    low, high = ir.builder.dtype_bounds(a.dtype)
    return (a > high + ops.minimum(b, 0)) | (a < low + ops.maximum(b, 0))


def _floordiv(a: Value, b: Value) -> Value | None:
    """Not `floor(a / b)`, which gives 10 for `1 // 0.1`."""
    if a.dtype.kind != "f":
        return None
    remainder = ops.fmod(a, b)
    quotient = ops.rint((a - remainder) / b) - ops.convert(_signs_differ(remainder, b), a.dtype)
    return ops.select(ops.eq(b, 0), a / b, quotient)


def _signs_differ(remainder: Value, other: Value) -> Value:
    return ops.ne(remainder, 0) & ((remainder < 0) ^ (other < 0))


def integer_fmod(a: Value, b: Value) -> Value | None:
    return None if a.dtype.kind == "f" else ops.select(_signs_differ(a % b, a), a % b - b, a % b)


def fmod_from_mod(a: Value, b: Value) -> Value | None:
    return ops.copysign(abs(a) % abs(b), a) if a.dtype.kind == "f" else integer_fmod(a, b)


def float_mod_from_fmod(a: Value, b: Value) -> Value | None:
    if a.dtype.kind != "f":
        return None
    remainder = ops.fmod(a, b)
    return ops.select(_signs_differ(remainder, b), remainder + b, remainder)


def _integer_power(base: Value, exponent: Value) -> Value | None:
    """By squaring, which is exact and wraps."""
    if base.dtype.kind not in "iu":
        return None
    shape = base.shape or exponent.shape

    def step(_: Value, carry: tuple[Value, ...]) -> tuple[Value, list[Value]]:
        result, square, left = carry
        result = ops.select(ops.eq(left % 2, 1), result * square, result)
        return ops.reduce(left > 1, "max"), [result, square * square, left // 2]

    return ir.loop(step, [ops.full(shape, 1, base.dtype), base, ops.maximum(exponent, 0)]).final[0]


def _hypot(a: Value, b: Value) -> Value:
    largest = ops.stop_gradient(ops.maximum(abs(a), abs(b)))
    unit = ops.select(ops.eq(largest, 0), 1, largest)
    result = unit * ops.sqrt((a / unit) * (a / unit) + (b / unit) * (b / unit))
    return ops.select(ops.isinf(a) | ops.isinf(b), np.inf, result)


def _matmul(a: Value, b: Value) -> Value | None:
    if a.dtype == np.uint64:
        return ops.convert(ops.convert(a, ir.INDEX) @ ops.convert(b, ir.INDEX), a.dtype)
    if a.ndim > 1 and b.ndim > 1:
        return None
    rows = a if a.ndim == 2 else ops.reshape(a, (1, *a.shape))
    columns = b if b.ndim == 2 else ops.reshape(b, (*b.shape, 1))
    return ops.reshape(rows @ columns, a.shape[:-1] + b.shape[1:])


def _signed(x: Value) -> Value:
    """uint64 as int64, in the same order."""
    return ops.convert(x ^ 2**63, ir.INDEX)


def _of_uint64(rule: Callable[..., Value]) -> Callable[..., Value | None]:
    return lambda x, *rest: rule(x, *rest) if x.dtype == np.uint64 else None


def _wrapping(primitive: ir.Primitive, a: Value, b: Value) -> Value:
    return ops.convert(primitive(ops.convert(a, ir.INDEX), ops.convert(b, ir.INDEX)), a.dtype)


def _comparing(primitive: ir.Primitive, a: Value, b: Value) -> Value:
    return primitive(_signed(a), _signed(b))


def _floordiv_through_int64(a: Value, b: Value) -> Value | None:
    """Half of a uint64 fits an int64, and twice its quotient is at most one short."""
    if a.dtype != np.uint64:
        return _floordiv(a, b)
    half, divisor = ops.convert(ops.shift_right(a, 1), ir.INDEX), ops.convert(b, ir.INDEX)
    nearly = ops.convert(ops.select(divisor < 0, 0, half // divisor), a.dtype) * 2
    return nearly + ops.convert(a - nearly * b >= b, a.dtype)


def _integer_reduction(x: Value, kind: str, axes: tuple[int, ...]) -> Value | None:
    if x.dtype == np.uint64 and kind in ("max", "min"):
        return ops.convert(ops.reduce(_signed(x), kind, axes), x.dtype) ^ 2**63
    if x.dtype.kind not in "iu" or kind in ("max", "min"):
        return None
    others = [axis for axis in range(x.ndim) if axis not in axes]
    rows = flatten(ops.transpose(x, [*axes, *others]), 0, len(axes))
    count, shape = rows.shape[0], rows.shape[1:]
    if kind == "sum":
        return ops.reshape(ops.full([count], 1, x.dtype) @ flatten(rows, 1), shape)
    start = ops.full(shape, 1, x.dtype)
    return ir.loop(lambda k, carry: (True, [carry[0] * ops.read(rows, [k])]), [start], count=count).final[0]


def _convert(x: Value, dtype: np.dtype) -> Value | None:
    return ops.ne(x, 0) if dtype == ir.BOOL and x.dtype.kind == "c" else None


COMMON: Rules = {
    ops.add_overflows: functools.partial(_overflows, ops.add, _sum_overflows),
    ops.sub_overflows: functools.partial(_overflows, ops.sub, _difference_overflows),
    ops.mul_overflows: functools.partial(_overflows, ops.mul, _product_overflows),
    # Which machine will run the file is not known.
    ops.fits_in_memory: lambda size: size <= ADDRESS_SPACE,
    ops.scale: lambda a, b: ops.select(ops.eq(a, 0) | ops.eq(b, 0), 0, a * b),
    ops.floordiv: _floordiv,
    ops.power: _integer_power,
    ops.neg: lambda x: 0 - x if x.dtype.kind == "u" else None,
    ops.absolute: lambda x: x if x.dtype.kind == "u" else None,
    ops.sign: lambda x: ops.minimum(x, 1) if x.dtype.kind == "u" else None,
    ops.ne: lambda a, b: ~ops.eq(a, b),
    ops.copysign: lambda a, b: ops.select(is_negative(b), -abs(a), abs(a)),
    ops.trunc: lambda x: ops.select(x < 0, ops.ceil(x), ops.floor(x)),
    ops.hypot: _hypot,
    ops.matmul: _matmul,
    ops.convert: _convert,
}

# For a system that takes the sums and products of integers in floating point, and reduces no uint64.
INTEGER_REDUCTIONS: Rules = {
    ops.reduce: _integer_reduction,
    ops.cumsum: _of_uint64(lambda x, axis: ops.convert(ops.cumsum(ops.convert(x, ir.INDEX), axis), x.dtype)),
    ops.arg_extreme: _of_uint64(lambda x, kind, axis: ops.arg_extreme(_signed(x), kind, axis)),
    ops.argsort: _of_uint64(lambda x: ops.argsort(_signed(x))),
}

# For a system with no arithmetic on uint64, such as ONNX Runtime 1.20.
THROUGH_INT64: Rules = {
    **{each: _of_uint64(functools.partial(_wrapping, each)) for each in (ops.add, ops.sub, ops.mul)},
    **{each: _of_uint64(functools.partial(_comparing, each)) for each in (ops.eq, ops.lt, ops.le, ops.gt, ops.ge)},
    ops.floordiv: _floordiv_through_int64,
}
