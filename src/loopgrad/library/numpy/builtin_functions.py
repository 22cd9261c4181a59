"""Python's numeric builtins, and the methods that only Python's numbers have."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Value
from loopgrad.library.numpy import kernels, operands, operators, reductions, selection
from loopgrad.library.numpy.registry import METHODS, Implementation, implements
from loopgrad.staging.values import dims, host, releases, scalars
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.host import insist, refuse, require, throw
from loopgrad.staging.values.scalars import COMPLEX, as_index, as_scalar, is_number, number, truth, type_name


def is_known(*objects: Any) -> bool:
    return not any(isinstance(x, Scalar | Array) for x in objects)


def scalar_of(x: Any, *complaint: str) -> Scalar:
    """A number, or an array of rank 0 as one."""
    if isinstance(x, Array):
        not_one = "only 0-dimensional arrays can be converted to Python scalars"
        return Scalar(scalars.as_one_number(x.read(), TypeError, not_one), False)
    if not is_number(x):
        throw(TypeError, *(complaint or (f"must be real number, not {type_name(x)}",)))
    return as_scalar(x)


def real_of(x: Any) -> Value:
    """A real number in its own dtype. NumPy's complex numbers lose their imaginary part, and Python's are an error."""
    scalar = scalar_of(x)
    if scalar.dtype.kind == "c":
        require(dims.negated(scalar.python), TypeError, "must be real number, not complex")
    return kernels.real(scalar.value)


def float_of(x: Any) -> Value:
    return ir.constant(host.evaluated(float, x)) if isinstance(x, int) else ops.convert(real_of(x), ir.FLOAT)


def int_of(x: Value) -> Any:
    """`int(x)`."""
    if x.dtype.kind == "f":
        return number(operands.truncated(x))
    return scalars.as_pythons(ops.convert(x, ir.INDEX) if x.dtype == ir.BOOL else x)


@implements("builtins.float")
def to_float(x: Any = 0.0, /) -> Any:
    return host.evaluated(float, x) if is_known(x) else number(float_of(x))


@implements("builtins.int")
def to_int(x: Any = 0, /, *base: Any) -> Any:
    if is_known(x, *base):
        return host.evaluated(int, x, *base)
    require(not base, TypeError, "int() can't convert non-string with explicit base")
    return int_of(real_of(x))


@implements("builtins.bool")
def to_bool(x: Any = False, /) -> Any:
    return number(truth(x))


@implements("builtins.complex")
def to_complex(real: Any = 0.0, imag: Any = None) -> Any:
    if is_known(real, imag):
        return host.evaluated(complex, *((real,) if imag is None else (real, imag)))
    first, second = (scalar_of(x).value for x in (real, 0.0 if imag is None else imag))
    if "c" in (first.dtype.kind, second.dtype.kind):
        first, second = ops.convert(first, COMPLEX), ops.convert(second, COMPLEX)
        parts = ops.real(first) - ops.imag(second), ops.imag(first) + ops.real(second)
        return number(first if imag is None else ops.make_complex(*parts))
    return number(ops.make_complex(ops.convert(first, ir.FLOAT), ops.convert(second, ir.FLOAT)))


def _arithmetic(outcome: Any, name: str, *given: Any) -> Any:
    if outcome is NotImplemented:
        throw(TypeError, f"bad operand type for {name}(): ", " and ".join(f"'{type_name(x)}'" for x in given))
    return outcome


@implements("builtins.abs")
def absolute(x: Any, /) -> Any:
    return _arithmetic(operators.unary(operator.abs, x), "abs", x)


@implements("builtins.divmod")
def quotient_and_remainder(x: Any, y: Any, /) -> Any:
    return _arithmetic(operators.binary(divmod, x, y), "divmod", x, y)


@implements("builtins.pow")
def power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return _arithmetic(operators.binary(operator.pow, base, exp), "pow", base, exp)
    if is_known(base, exp, mod):
        return host.evaluated(pow, base, exp, mod)
    x, times, modulus = (ir.as_value(as_index(each), ir.INDEX) for each in (base, exp, mod))
    require(ops.ne(modulus, 0), ValueError, "pow() 3rd argument cannot be 0")
    insist(times >= 0, "A modular inverse is not supported.", "Use an exponent that is not negative.")
    insist((modulus < 2**31) & (modulus > -(2**31)), *scalars.TOO_LARGE)

    def step(_: Value, carry: tuple[Value, ...]) -> tuple[Value, list[Value]]:
        total, square, left = carry
        total = ops.select(ops.eq(left & 1, 1), total * square % modulus, total)
        return left > 1, [total, square * square % modulus, ops.shift_right(left, 1)]

    return number(ir.loop(step, [1 % modulus, x % modulus, times], go=times > 0).final[0])


@implements("builtins.round")
def rounded(number: Any, ndigits: Any = None) -> Any:
    if is_known(number, ndigits):
        return host.evaluated(round, number, ndigits)
    if not is_number(number) or as_scalar(number).dtype.kind == "c":
        throw(TypeError, f"type {type_name(number)} doesn't define __round__ method")
    x = as_scalar(number)
    if ndigits is None:
        return int_of(ops.rint(x.value) if x.dtype.kind == "f" else x.value)
    digits = scalars.known_index(ndigits, "The number of digits")
    value = selection.around(ops.convert(x.value, ir.INDEX) if x.dtype == ir.BOOL else x.value, digits)
    if x.dtype == ir.FLOAT and x.python is not False:
        value = ops.select(x.python, _rounded_exactly(x.value, digits), value)
    return scalars.number(value, x.python, x.widened)


def _halves(x: Value) -> tuple[Value, Value]:
    """Two floats of 26 bits each whose sum is `x` (Dekker, 1971)."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _product_error(a: Value, b: Value) -> Value:
    """What the rounded product `a * b` is short of."""
    (p, q), (r, s) = _halves(a), _halves(b)
    return ((p * r - a * b) + p * s + q * r) + q * s


def _rounded_exactly(x: Value, digits: int) -> Value:
    """Python rounds the decimal value that a float really has, so scaling must not make a tie of it."""
    if abs(digits) > 22:
        refuse("Rounding to more than 22 digits is not supported.", "Leave the number as it is.")
    scale = ir.constant(10.0 ** abs(digits))
    scaled = x * scale if digits >= 0 else x / scale
    excess = _product_error(x, scale) if digits >= 0 else (x - scaled * scale) - _product_error(scaled, scale)
    tied = ops.eq(scaled - ops.floor(scaled), 0.5) & ops.ne(excess, 0)
    whole = ops.select(tied, ops.select(excess > 0, ops.ceil(scaled), ops.floor(scaled)), ops.rint(scaled))
    return ops.select(abs(scaled) < 2.0**52, whole / scale if digits >= 0 else whole * scale, x)


def _register_extreme(name: str, beats: Any, ufunc: np.ufunc) -> None:
    @implements(f"builtins.{name}")
    def extreme(first: Any, /, *others: Any) -> Any:
        """Of one vector, or of numbers that `choose` takes. The host iterates over anything else."""
        if not others:
            return _extreme_of(name, ufunc, first)
        for other in others:
            first = _lean_choice(ufunc, truth(operators.binary(beats, other, first)), other, first)
        return first


def _lean_choice(ufunc: np.ufunc, wins: dims.Flag, other: Any, first: Any) -> Any:
    """For integers, the primitive tells more of the result's range than a select does."""
    chosen = scalars.choose(wins, other, first)
    if isinstance(wins, Value) and all(as_scalar(x).dtype == ir.INDEX for x in (other, first)):
        value = kernels.KERNELS[ufunc.__name__](as_scalar(first).value, as_scalar(other).value)
        return number(value, as_scalar(chosen).python, as_scalar(chosen).widened)
    return chosen


def _extreme_of(name: str, ufunc: np.ufunc, array: Any) -> Value:
    """No comparison with NaN holds, so a NaN wins if it comes first and otherwise never."""
    x = operands.value_of(array)
    require(x.shape[0] > 0, ValueError, releases.NOTHING_TO_CHOOSE[name])
    if x.dtype.kind != "f":
        return reductions.combined(ufunc, x, (0,))
    first, others = ops.read(x, [0]), reductions.without_nan(x, ops.reduction_identity(name, x.dtype))
    return ops.select(ops.isnan(first), first, ops.read(x, [ops.arg_extreme(others, name, 0)]))


_register_extreme("max", operator.gt, np.maximum)
_register_extreme("min", operator.lt, np.minimum)


def _is_integer(self: Any) -> Any:
    x = real_of(self)
    return number(ops.isfinite(x) & ops.eq(x, ops.floor(x))) if x.dtype.kind == "f" else True


def _bit_length(self: Any) -> Any:
    bits = ops.convert(abs(real_of(self)), np.uint64)
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | ops.shift_right(bits, shift)
    return _bit_count(Scalar(bits, False))


def _bit_count(self: Any) -> Any:
    return int_of(kernels.KERNELS["bitwise_count"](real_of(self)))


for _kind, _method in ((float, _is_integer), (int, _bit_length), (int, _bit_count)):
    _name = _method.__name__.removeprefix("_")
    METHODS[_name] = Implementation(f"{_kind.__name__}.{_name}", _method, getattr(_kind, _name))
