"""Powers and the transcendental functions, each with its slopes in terms of its result and its operands."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Value
from loopgrad.ops.elementwise import FLOAT, INEXACT, NUMBER, Elementwise, isfinite, ne, rint, scale, select

LN2, LN10, ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
# B(2k) / 2k, for the asymptotic series of digamma, which is exact to rounding from `DIGAMMA_SHIFT` on.
DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
DIGAMMA_SHIFT = 10


def _function(
    name: str, meaning: Callable[..., Any], *slopes: Callable[..., Any], kinds: str = FLOAT, cycles: int = 50
) -> Elementwise:
    """The default cost is that of a call to the C library."""
    return Elementwise(name, meaning, kinds, slopes=slopes, cycles=cycles, repeatable=False)


def _special(name: str) -> Callable[[Any], Any]:
    """SciPy's function of this name, which is imported only once it is called."""
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


def _gamma(x: Any) -> Any:
    """At the poles it is C's, whatever the release of SciPy."""
    at_poles = np.where(x == 0, np.copysign(np.inf, x), np.nan)
    values = _special("gamma")(x)
    return np.where((x <= 0) & (x == np.floor(x)), at_poles, values).astype(values.dtype)


def _power(x: Any, y: Any) -> Any:
    return np.power(x, np.maximum(y, 0) if x.dtype.kind == "i" else y)


def _slope_in_base(result: Value, x: Value, y: Value) -> Value:
    def by_power() -> Value:
        return scale(y, x ** (y - 1))

    if y.is_const and not y.shape and y.const == 2:
        return x + x
    if result.shape or x.dtype.kind == "c" or (y.is_const and (2 * y.const).is_integer()):
        return by_power()
    # A quotient saves a second power, unless the first has vanished or overflowed.
    ratio = result / x
    return ir.cond(isfinite(ratio) & ne(ratio, 0), lambda: [y * ratio], lambda: [by_power()])[0]


def _over_squared_length(numerator: Value, x: Value, y: Value) -> Value:
    length = hypot(x, y)
    return numerator / length / length


def digamma(x: Value) -> Value:
    """The slope of `lgamma`, in primitives, so that it has slopes of its own."""
    reflected = x < 0.5
    z = select(reflected, 1 - x, x)
    shifted = z + DIGAMMA_SHIFT
    inverse_square = 1 / (shifted * shifted)
    series: Any = 0
    for coefficient in reversed(DIGAMMA_SERIES):
        series = (series + coefficient) * inverse_square
    result = log(shifted) - 0.5 / shifted - series
    for step in range(DIGAMMA_SHIFT):
        result = result - 1 / (z + step)
    return select(reflected, result - math.pi / tan(math.pi * (x - rint(x))), result)


# A negative integer exponent counts as zero.
power = _function("power", _power, _slope_in_base, lambda r, x, y: scale(r, log(x)), kinds=NUMBER, cycles=25)
sqrt = Elementwise("sqrt", np.sqrt, INEXACT, slopes=[lambda y, x: 0.5 / y], cycles=8)
cbrt = _function("cbrt", np.cbrt, lambda y, x: (1 / 3) / (y * y))
hypot = _function("hypot", np.hypot, lambda r, x, y: scale(x, 1 / r), lambda r, x, y: scale(y, 1 / r), cycles=10)
exp = _function("exp", np.exp, lambda y, x: y, kinds=INEXACT, cycles=10)
exp2 = _function("exp2", np.exp2, lambda y, x: LN2 * y)
expm1 = _function("expm1", np.expm1, lambda y, x: exp(x), cycles=18)
log: Elementwise = _function("log", np.log, lambda y, x: 1 / x, kinds=INEXACT, cycles=12)
log2 = _function("log2", np.log2, lambda y, x: (1 / LN2) / x)
log10 = _function("log10", np.log10, lambda y, x: (1 / LN10) / x)
log1p = _function("log1p", np.log1p, lambda y, x: 1 / (1 + x), cycles=18)
sin = _function("sin", np.sin, lambda y, x: cos(x), cycles=18)
cos: Elementwise = _function("cos", np.cos, lambda y, x: -sin(x), cycles=18)
tan = _function("tan", np.tan, lambda y, x: 1 + y * y)
arcsin = _function("arcsin", np.arcsin, lambda y, x: 1 / sqrt((1 - x) * (1 + x)))
arccos = _function("arccos", np.arccos, lambda y, x: -1 / sqrt((1 - x) * (1 + x)))
arctan = _function("arctan", np.arctan, lambda y, x: 1 / (1 + x * x))
arctan2 = _function(
    "arctan2", np.arctan2, lambda r, y, x: _over_squared_length(x, x, y), lambda r, y, x: _over_squared_length(-y, x, y)
)
sinh = _function("sinh", np.sinh, lambda y, x: cosh(x))
cosh: Elementwise = _function("cosh", np.cosh, lambda y, x: sinh(x))
tanh = _function("tanh", np.tanh, lambda y, x: 1 - y * y, cycles=18)
arcsinh = _function("arcsinh", np.arcsinh, lambda y, x: 1 / hypot(x, 1))
arccosh = _function("arccosh", np.arccosh, lambda y, x: 1 / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = _function("arctanh", np.arctanh, lambda y, x: 1 / ((1 - x) * (1 + x)))
erf = _function("erf", _special("erf"), lambda y, x: ERF_SLOPE * exp(-(x * x)), cycles=18)
erfc = _function("erfc", _special("erfc"), lambda y, x: -ERF_SLOPE * exp(-(x * x)))
gamma = _function("gamma", _gamma, lambda y, x: y * digamma(x))
lgamma = _function("lgamma", _special("gammaln"), lambda y, x: digamma(x))
