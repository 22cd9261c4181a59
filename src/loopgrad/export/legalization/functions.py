"""Elementary and special functions in terms of those that other systems have, with nearly all their digits."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ops
from loopgrad.arrays.special import STIRLING_FROM, polynomial, stirling_remainder
from loopgrad.export.legalization.arithmetic import is_negative
from loopgrad.export.legalization.rewriting import Rules
from loopgrad.ir import Value

# Beyond this, adding 1 to a float64's square changes nothing, and the square is still far from overflow in float32.
HUGE = 1e15


def _gamma(x: Value) -> Value:
    size = ops.exp(ops.lgamma(x))
    signed = ops.select(is_negative(x) & (ops.ne(ops.floor(x) % 2, 0) | ops.eq(x, 0)), -size, size)
    return ops.select((x < 0) & ops.eq(x, ops.floor(x)), np.nan, signed)


COMMON: Rules = {
    ops.exp2: lambda x: 2**x,
    ops.log2: lambda x: _exact_at_powers(ops.log(x) / math.log(2), 2, x),
    ops.log10: lambda x: _exact_at_powers(ops.log(x) / math.log(10), 10, x),
    ops.cbrt: lambda x: ops.copysign(abs(x) ** (1 / 3), x),
    ops.gamma: _gamma,
}


def _exact_at_powers(logarithm: Value, base: int, x: Value) -> Value:
    """Programs take the floor of such a logarithm, so at a power of the base it must not fall just short."""
    whole = ops.rint(ops.stop_gradient(logarithm))
    is_power = ops.eq(base**whole, x) & ops.isfinite(whole)
    return ops.select(is_power, whole + (logarithm - ops.stop_gradient(logarithm)), logarithm)


def _log1p(x: Value) -> Value:
    """Goldberg, "What Every Computer Scientist Should Know About Floating-Point Arithmetic", theorem 4."""
    rounded = 1 + x
    return ops.select(ops.eq(rounded, 1) | (x > np.finfo(x.dtype).max), x, ops.log(rounded) * (x / (rounded - 1)))


def _expm1(x: Value) -> Value:
    rounded = ops.exp(x)
    return ops.select(abs(x) > 1, rounded - 1, ops.select(ops.eq(rounded, 1), x, (rounded - 1) * x / ops.log(rounded)))


def _sinh(x: Value) -> Value:
    less_one = ops.expm1(x)
    return ops.select(abs(x) < 1, (less_one + less_one / (less_one + 1)) / 2, _half_exp(x) - _half_exp(-x))


def _half_exp(x: Value) -> Value:
    return ops.exp(x / 2) / 2 * ops.exp(x / 2)


def _cos(x: Value) -> Value | None:
    """By the double-angle formulas. The quotient keeps all its digits near the cosine's zeros."""
    if x.dtype == np.float32:
        return None
    sine, of_half, twice = ops.sin(x), ops.sin(x / 2), x + x
    return ops.select(
        (abs(sine) > 0.5) & ops.isfinite(twice), ops.sin(twice) / (sine + sine), 1 - 2 * of_half * of_half
    )


def _arctan(x: Value) -> Value | None:
    """The float32 angle, and the tangent of what it misses."""
    if x.dtype == np.float32:
        return None
    x = ops.select(abs(x) > HUGE**2, ops.sign(x) * HUGE**2, x)
    rough = ops.convert(ops.arctan(ops.convert(x, np.float32)), x.dtype)
    sine, cosine = ops.sin(rough), ops.cos(rough)
    return rough + (x * cosine - sine) / (cosine + x * sine)


def _arctan2(y: Value, x: Value) -> Value:
    ratio = ops.select(ops.eq(abs(y), abs(x)), ops.convert(ops.ne(y, 0), y.dtype), abs(y / x))
    acute = ops.arctan(ratio)
    return ops.copysign(ops.select(is_negative(x), math.pi - acute, acute), y)


def _other_side(x: Value) -> Value:
    return ops.sqrt((1 - x) * (1 + x))


def _arcsinh(x: Value) -> Value:
    size = abs(x)
    moderate = ops.log1p(size + size * size / (1 + ops.sqrt(1 + size * size)))
    return ops.copysign(ops.select(size > HUGE, ops.log(size) + math.log(2), moderate), x)


def _arccosh(x: Value) -> Value:
    return ops.select(x > HUGE, ops.log(x) + math.log(2), ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1)))


# Shepherd and Laframboise (1981): `(1 + 2x) exp(x**2) erfc(x)` is nearly flat in `(x - CENTRE) / (x + CENTRE)`.
CENTRE, ERFC_DEGREE, ERFC_VANISHES = 3.75, 24, 30.0
ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]


@functools.cache
def _erfc_coefficients() -> Sequence[float]:
    import scipy.special

    def flattened(t: Any) -> Any:
        x = CENTRE * (1 + t) / (1 - t)
        return (1 + 2 * x) * scipy.special.erfcx(x)

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(flattened, ERFC_DEGREE)).tolist()


def _upper_tail(x: Value) -> Value:
    """`erfc(abs(x))`."""
    size = ops.select(abs(x) > ERFC_VANISHES, ERFC_VANISHES, abs(x))
    flattened = polynomial(_erfc_coefficients(), (size - CENTRE) / (size + CENTRE))
    return ops.exp(-size * size) * flattened / (1 + 2 * size)


def _erf(x: Value) -> Value | None:
    if x.dtype == np.float32:
        return None
    return ops.select(abs(x) < 0.5, x * polynomial(ERF_SERIES, x * x), ops.sign(x) * (1 - _upper_tail(x)))


def _lgamma(x: Value) -> Value:
    """Stirling's series, after the recurrence has moved the argument up, and the reflection formula below zero."""
    if x.dtype != np.float64:
        return ops.convert(ops.lgamma(ops.convert(x, np.float64)), x.dtype)
    positive = ops.select(x < 0, 1 - x, x)
    is_small = positive < STIRLING_FROM
    rising = functools.reduce(ops.mul, [positive + k for k in range(STIRLING_FROM)])
    z = ops.select(is_small, positive + STIRLING_FROM, positive)
    stirling = (z - 0.5) * ops.log(z) - z + math.log(math.tau) / 2 + stirling_remainder(z)
    result = stirling - ops.log(ops.select(is_small, rising, 1))
    reflected = math.log(math.pi) - ops.log(abs(ops.sin(math.pi * (x - ops.rint(x))))) - result
    return ops.select(ops.isinf(x), np.inf, ops.select(x < 0, reflected, result))


# For a system that has only exp, log, sin and tanh in float64.
FROM_EXP_AND_LOG: Rules = {
    ops.log1p: _log1p,
    ops.expm1: _expm1,
    ops.cos: _cos,
    ops.tan: lambda x: ops.sin(x) / ops.cos(x),
    ops.sinh: _sinh,
    ops.cosh: lambda x: _half_exp(x) + _half_exp(-x),
    ops.arctan: _arctan,
    ops.arctan2: _arctan2,
    ops.arcsin: lambda x: ops.arctan(x / _other_side(x)),
    ops.arccos: lambda x: ops.arctan2(_other_side(x), x),
    ops.arcsinh: _arcsinh,
    ops.arccosh: _arccosh,
    ops.arctanh: lambda x: (ops.log1p(x) - ops.log1p(-x)) / 2,
    ops.erf: _erf,
    ops.erfc: lambda x: ops.select(x < 0, 2 - _upper_tail(x), _upper_tail(x)),
    ops.lgamma: _lgamma,
    ops.isfinite: lambda x: abs(x) < np.inf,
}
