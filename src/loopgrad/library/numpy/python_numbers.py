"""Arithmetic on Python's own numbers, which raises where NumPy's gives an infinity or a NaN, or wraps around.

A number may be Python's only on some paths. Each check then applies only on those.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from loopgrad import ir, ops
from loopgrad.ir import Value
from loopgrad.library.numpy import kernels
from loopgrad.staging.values import dims, scalars
from loopgrad.staging.values.arrays import Scalar
from loopgrad.staging.values.dims import Flag, all_of, any_of, negated
from loopgrad.staging.values.host import insist, require, throw
from loopgrad.staging.values.releases import wording
from loopgrad.staging.values.scalars import KIND_RANKS, LARGEST_EXACT_INT, TOO_LARGE, narrowed, number, type_name

Operator = Callable[..., Any]
SYMBOLS: dict[Operator, str] = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.pow: "** or pow()",
    operator.and_: "&",
    operator.or_: "|",
    operator.xor: "^",
    operator.lshift: "<<",
    operator.rshift: ">>",
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}
COMPARISONS: dict[Operator, Operator] = {
    operator.lt: kernels.less,
    operator.le: kernels.less_equal,
    operator.gt: kernels.greater,
    operator.ge: kernels.greater_equal,
    operator.eq: ops.eq,
    operator.ne: ops.ne,
}
LOGIC = (operator.and_, operator.or_, operator.xor)
SHIFTS = (operator.lshift, operator.rshift)
OVERFLOWS = {operator.add: ops.add_overflows, operator.sub: ops.sub_overflows, operator.mul: ops.mul_overflows}
DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
ZEROS = {"i": 0, "f": 0.0, "c": 0j}
SMALLEST_INT = -(2**63)


def binary(op: Operator, a: Scalar, b: Scalar) -> Any:
    """`op(a, b)` for two numbers that are both Python's on some path."""
    python = all_of(a.python, b.python)
    if op in LOGIC or op in SHIFTS:
        a, b = (narrowed(x, TypeError, _unsupported(op, a, b)) for x in (a, b))
    kind = max(a.dtype.kind, b.dtype.kind, key=KIND_RANKS.__getitem__)
    if op in COMPARISONS:
        return number(_compare(op, a, b, kind, python), python)
    if kind == "b" and op in LOGIC:
        return number(op(a.value, b.value), python)
    if kind == "b":
        insist(python, "These bools may be Python's or NumPy's, which add differently.", "Convert them with `int()`.")
        kind = "i"
    if kind == "c" and op in (operator.floordiv, operator.mod):
        throw(TypeError, _unsupported(op, a, b))
    x, y = (ops.convert(each.value, scalars.PYTHON_DTYPES[kind]) for each in (a, b))
    if op in DIVISIONS:
        require(any_of(negated(python), ops.ne(y, 0)), ZeroDivisionError, wording(op, 1, ZEROS[kind]))
    if kind == "i":
        return _of_integers(op, x, y, python)
    widened = all_of(*(each.dtype.kind in "bi" or each.widened for each in (a, b)))
    value = _inexact_power(x, y, python) if op is operator.pow else op(x, y)
    if widened is not False and op in (operator.truediv, operator.pow):
        widened = op is operator.pow and all_of(widened, y >= 0)
    return widened_result(value, python, widened)


def _unsupported(op: Operator, a: Scalar, b: Scalar) -> str:
    return f"unsupported operand type(s) for {SYMBOLS[op]}: '{type_name(a)}' and '{type_name(b)}'"


def widened_result(value: Value, python: Flag, widened: Flag) -> Any:
    """The result of arithmetic that was on integers, held as floats, if `widened`."""
    if widened is not False:
        insist(
            any_of(negated(widened), abs(value) < LARGEST_EXACT_INT),
            "An int that is a float on other paths has grown too large to be held as a float.",
            "Give it one type on every path, as by starting from `0.0`.",
        )
        # An integer has no negative zero.
        value = ops.select(widened, value + 0.0, value)
    return number(value, python, widened)


def _compare(op: Operator, a: Scalar, b: Scalar, kind: str, python: Flag) -> Value:
    if kind == "c" and op not in (operator.eq, operator.ne):
        between = f"'{SYMBOLS[op]}' not supported between instances of '{type_name(a)}' and '{type_name(b)}'"
        require(negated(python), TypeError, between)
    x, y = (ops.convert(each.value, scalars.PYTHON_DTYPES[kind]) for each in (a, b))
    outcome = COMPARISONS[op](x, y)
    whole = next((each.value for each in (a, b) if each.dtype.kind == "i"), None)
    if kind != "f" or whole is None or max(map(abs, ir.bounds(whole))) <= LARGEST_EXACT_INT:
        return outcome
    # Python compares an int with a float exactly. If they are equal as floats, the float is whole.
    other = y if whole is a.value else x
    if other.is_const and not abs(other.const) >= LARGEST_EXACT_INT:
        return outcome
    exact = COMPARISONS[op](ops.convert(a.value, ir.INDEX), ops.convert(b.value, ir.INDEX))
    beyond = op(0, 1) if whole is a.value else op(1, 0)
    return ops.select(all_of(python, ops.eq(x, y)), ops.select(other < 2.0**63, exact, beyond), outcome)


def _require_fit(python: Flag, overflows: Flag) -> None:
    insist(negated(all_of(python, overflows)), *TOO_LARGE)


def _of_integers(op: Operator, x: Value, y: Value, python: Flag) -> Any:
    if op is operator.truediv:
        return number(ops.convert(x, ir.FLOAT) / ops.convert(y, ir.FLOAT), python)
    if op is operator.pow:
        return _integer_power(x, y, python)
    if op in SHIFTS:
        return number(_shift(op, x, y, python), python)
    if op in OVERFLOWS:
        _require_fit(python, OVERFLOWS[op](x, y))
    elif op is operator.floordiv:
        _require_fit(python, all_of(ops.eq(x, SMALLEST_INT), ops.eq(y, -1)))
    return number(op(x, y), python)


def _shift(op: Operator, x: Value, count: Value, python: Flag) -> Value:
    require(any_of(negated(python), count >= 0), ValueError, "negative shift count")
    if op is operator.rshift:
        return ops.shift_right(x, count)
    shifted = ops.shift_left(x, count)
    _require_fit(python, ops.ne(ops.shift_right(shifted, count), x))
    return shifted


def _integer_power(x: Value, y: Value, python: Flag) -> Any:
    negative = dims.flag(y < 0)
    require(any_of(python, negated(negative)), ValueError, "Integers to negative integer powers are not allowed.")
    if y.is_const and 0 < y.const <= kernels.LARGEST_MULTIPLIED_POWER:
        total = x
        for _ in range(int(y.const) - 1):
            _require_fit(python, ops.mul_overflows(total, x))
            total = total * x
        return number(total, python)
    base, exponent = ops.convert(x, ir.FLOAT), ops.convert(y, ir.FLOAT)
    if negative is not False:
        require(any_of(negated(negative), ops.ne(x, 0)), ZeroDivisionError, wording(pow, 0.0, -1))
    approximate = ops.power(base, exponent)
    if negative is True or y.made_by(ops.neg) or (negative is not False and ir.bounds(y)[1] == 0):
        return widened_result(approximate, python, negated(negative))
    # Any other power is nearly always meant to stay an int, which a float could not stand for above 2**53.
    insist(
        negated(negative),
        "An int to a negative int power is a float, but to other powers it is an int.",
        "Make the base a float, as in `2.0 ** n`.",
    )
    _require_fit(python, abs(approximate) >= 2.0**63)
    return number(ops.power(x, y), python)


def _is_converted_integer(x: Value) -> bool:
    source = x.made_by(ops.convert)
    return source is not None and source[0].dtype.kind in "biu"


def _inexact_power(x: Value, y: Value, python: Flag) -> Value:
    value = kernels.power(x, y)
    if x.dtype.kind == "c":
        undefined = all_of(python, ops.eq(x, 0), (ops.real(y) < 0) | ops.ne(ops.imag(y), 0))
        require(negated(undefined), ZeroDivisionError, wording(pow, 0j, -1))
        require(negated(all_of(python, kernels.isinf(value))), OverflowError, "complex exponentiation")
        return value
    finite = all_of(ops.isfinite(x), ops.isfinite(y))
    at_pole = all_of(python, y < 0, ops.eq(x, 0), ops.isfinite(y))
    require(negated(at_pole), ZeroDivisionError, wording(pow, 0.0, -1))
    if not _is_converted_integer(y):
        insist(
            negated(all_of(python, ops.ne(y, ops.floor(y)), x < 0, finite)),
            "A negative float to a fractional power is complex, but other powers are floats.",
            "Use `abs(x) ** p`, or `complex(x) ** p`.",
        )
    if not (y.is_const and 0 <= y.const <= 1):
        require(
            negated(all_of(python, ops.isinf(value), finite)), OverflowError, "(34, 'Numerical result out of range')"
        )
    return value


def unary(op: Operator, x: Scalar) -> Any:
    """`op(x)` for a number that on some path is Python's, or is an int held as a float."""
    if op is operator.invert:
        x = narrowed(x, TypeError, f"bad operand type for unary ~: '{type_name(x)}'")
    value = x.value
    if value.dtype.kind == "b":
        insist(x.python, "This bool may be Python's or NumPy's, which differ here.", "Use `not`, or `int()`.")
        value = ops.convert(value, ir.INDEX)
    if op in (operator.neg, operator.abs) and value.dtype.kind == "i":
        _require_fit(x.python, ops.eq(value, SMALLEST_INT))
    outcome = value if op is operator.pos else op(value)
    if value.dtype.kind == "c" and op is operator.abs:
        too_large = all_of(x.python, ops.isinf(outcome), kernels.isfinite(value))
        require(negated(too_large), OverflowError, "absolute value too large")
        return number(outcome, x.python)
    return widened_result(outcome, x.python, x.widened)
