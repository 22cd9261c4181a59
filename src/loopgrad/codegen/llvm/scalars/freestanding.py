"""The C library's functions, for a machine that has none. They are good to a few units in the last place.

The common ones are asked only about arguments that `elementary` leaves: the huge, the tiny and the not finite.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.codegen.llvm.complex_terms import Complex, make_complex
from loopgrad.codegen.llvm.scalars.elementary import (
    EXP_RANGE,
    METHODS,
    SMALLEST_NORMAL,
    add_log_curve,
    evaluate,
    fma,
    polynomial,
    reduce_logarithm,
)
from loopgrad.codegen.llvm.scalars.tables import LN2, LOG_GRID, ONE, PI, log_of, split
from loopgrad.codegen.llvm.symbols import F64, I64, PURE_APART, pair
from loopgrad.codegen.llvm.terms import Code, Term, routine

# Beyond this, a square could overflow, and 1 is nothing beside the number.
LARGE = 2.0**500
# Stirling's series is used from here on.
STIRLING_FROM = 12
ROUTINES: dict[str, str] = {}


class MissingError(Exception):
    """Its argument is the name of a function that only the host has."""


def call(name: str, *args: Any) -> Any:
    if name not in ROUTINES:
        raise MissingError(name)
    first = args[0]
    if isinstance(first, Complex):
        return first.code.call(ROUTINES[name], *(arg.with_parts(F64) for arg in args)).with_parts(first.part)
    return first.code.call(ROUTINES[name], *(arg.to(F64) for arg in args)).to(first.type)


def _own(body: Callable[..., Any]) -> None:
    name, (_, *params) = body.__name__.lstrip("_"), inspect.signature(body).parameters.values()
    type_ = pair(F64) if params[0].annotation == "Complex" else F64
    ROUTINES[name] = routine(type_, *[type_] * len(params), name=f"lg_own.{name}", attributes=PURE_APART)(body)


def _signed(size: Term, sign: Any) -> Any:
    return size.intrinsic("copysign", sign)


def _root(x: Term) -> Any:
    return x.intrinsic("sqrt")


def _clamped(x: Term, bound: float) -> Any:
    return (abs(x) > bound).select(_signed(x.like(bound), x), x)


def _is_ordinary(x: Term) -> Any:
    return (x > 0) & (x < math.inf)


@_own
def _exp(c: Code, x: Term) -> Any:
    half, _ = METHODS["exp"](_clamped(x, 2 * EXP_RANGE - 2) * 0.5)
    return half * half


@_own
def _expm1(c: Code, x: Term) -> Any:
    return call("exp", x) - 1


@_own
def _exp2(c: Code, x: Term) -> Any:
    c.return_if(x != x, x)
    x = _clamped(x, 1100)
    whole = x.intrinsic("rint")
    first = whole.to(I64) >> 1
    factors = ((each + 1023 << 52).cast("bitcast", F64) for each in (first, whole.to(I64) - first))
    return math.prod(factors, start=evaluate("exp", (x - whole) * math.log(2)))


def _log_in_parts(x: Term) -> tuple[Any, Any]:
    """Of a positive number that is finite."""
    is_tiny = x < SMALLEST_NORMAL
    high, low, r = reduce_logarithm(is_tiny.select(x * 2.0**64, x))
    shift_high, shift_low = (is_tiny.select(x.like(-64 * part), 0) for part in split(LN2, grid=LOG_GRID))
    shifted = high + shift_high
    low = add_log_curve(r, low) + ((high - shifted + shift_high) + shift_low)
    total = shifted + low
    return total, shifted - total + low


def _logarithm(c: Code, x: Term, of_base: int) -> Any:
    c.return_if(~_is_ordinary(x), (x == 0).select(-math.inf, (x < 0).select(math.nan, x)))
    (high, low), (scale, scale_low) = _log_in_parts(x), split(ONE * ONE // of_base)
    return fma(high, scale, fma(high, scale_low, low * scale))


@_own
def _log(c: Code, x: Term) -> Any:
    return _logarithm(c, x, ONE)


@_own
def _log2(c: Code, x: Term) -> Any:
    return _logarithm(c, x, LN2)


@_own
def _log10(c: Code, x: Term) -> Any:
    return _logarithm(c, x, log_of(10, 1))


@_own
def _log1p(c: Code, x: Term) -> Any:
    return call("log", x + 1)


@_own
def _pow(c: Code, x: Term, y: Term) -> Any:
    size, is_whole = abs(x), y == y.intrinsic("trunc")
    c.return_if((y == 0) | (x == 1) | ((size == 1) & (abs(y) == math.inf)), 1)
    c.return_if((x != x) | (y != y) | ((x < 0) & (x > -math.inf) & ~is_whole), math.nan)
    sign = (is_whole & (y * 0.5 != (y * 0.5).intrinsic("trunc"))).select(x, 1)
    c.return_if(~_is_ordinary(size), _signed(((size == 0) ^ (y < 0)).select(x.like(0), math.inf), sign))
    high, low = _log_in_parts(size)
    exponent = y * high
    rough = evaluate("exp", exponent)
    return _signed(_is_ordinary(rough).select(fma(rough, fma(y, low, fma(y, high, -exponent)), rough), rough), sign)


@_own
def _cbrt(c: Code, x: Term) -> Any:
    c.return_if(~_is_ordinary(abs(x)), x)
    rough = _signed(evaluate("exp", call("log", abs(x)) / 3), x)
    return rough - (rough - x / (rough * rough)) / 3


@_own
def _hypot(c: Code, x: Term, y: Term) -> Any:
    c.return_if((abs(x) == math.inf) | (abs(y) == math.inf), math.inf)
    scale = (abs(x) + abs(y) > 1).select(x.like(2.0**-600), 2.0**600)
    scale = ((abs(x) + abs(y) > 1 / LARGE) & (abs(x) + abs(y) < LARGE)).select(1, scale)
    x, y = x * scale, y * scale
    return _root(fma(x, x, y * y)) / scale


@_own
def _fmod(c: Code, x: Term, y: Term) -> Any:
    """Long division, forty bits at a time. Each remainder is exact."""
    c.return_if(~((abs(x) < math.inf) & (abs(y) > 0)), math.nan)
    left = c.variable(abs(x))
    with c.loop():
        c.break_if(left.value < abs(y))
        divisor = c.variable(abs(y))
        with c.loop():
            c.break_if(divisor.value * 2.0**40 > left.value)
            divisor.value *= 2.0**40
        rest = fma(-(left.value / divisor.value).intrinsic("trunc"), divisor.value, left.value)
        left.value = (rest < 0).select(rest + divisor.value, rest)
    return _signed(left.value, x)


def _turns_per_radian(bits: int) -> int:
    """2**bits / (2 pi), by Machin's formula."""
    one = 1 << bits + 64

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(bits // 4))

    return (one << bits) // (32 * arccot(5) - 8 * arccot(239))


def _sine_of_huge(c: Code, x: Term, quarter_turns: int) -> Any:
    """Payne and Hanek's reduction: of 1 / (2 pi), only a window of bits gives the fraction of a turn."""
    c.return_if(~(abs(x) < math.inf), math.nan)
    words, bits = 21, abs(x).bits()
    table = np.frombuffer(_turns_per_radian(64 * (words - 1)).to_bytes(8 * words, "little"), np.int64)
    lowest = (64 * (words - 1) - 128 + 1075) - (bits >> 52)
    start = c.table(table, I64) + (lowest >> 6)
    window = sum(start[k].cast("zext", "i192") << 64 * k for k in range(3))
    window = window.apply("lshr", (lowest & 63).to("i192")).to("i128")  # type: ignore[union-attr]
    turn = window * (bits & (1 << 52) - 1 | 1 << 52).to("i128") + (quarter_turns << 126)
    # Half turns change only the sign, and what is left is near zero wherever the sine is.
    is_flipped, turn = turn + (1 << 126) < 0, turn << 1
    high, low = (turn >> 88).to(I64).to(F64) * 2.0**-40, (turn << 40).apply("lshr", 65).to(I64).to(F64) * 2.0**-103
    pi_high, pi_low = split(PI)
    angle = (high + low) * pi_high
    rest = fma(high, pi_high, -angle) + fma(low, pi_high, high * pi_low)
    sine = fma(rest, METHODS["cos"](angle)[0], METHODS["sin"](angle)[0])
    return is_flipped.select(-sine, sine)


@_own
def _sin(c: Code, x: Term) -> Any:
    return _sine_of_huge(c, x, 0) * _signed(x.like(1), x)


@_own
def _cos(c: Code, x: Term) -> Any:
    return _sine_of_huge(c, x, 1)


@_own
def _tan(c: Code, x: Term) -> Any:
    return evaluate("sin", x) / evaluate("cos", x)


@_own
def _atan2(c: Code, y: Term, x: Term) -> Any:
    """The tangent of the least angle to an axis, less the nearest eighth, is small enough for Taylor's series."""
    c.return_if((x != x) | (y != y), math.nan)
    a, b = abs(y), abs(x)
    ratio = (a == b).select((a == 0).select(0, a.like(1)), a.min(b) / a.max(b))
    eighths = (ratio * 8).intrinsic("rint")
    rest = (ratio - eighths / 8) / fma(ratio, eighths / 8, 1)
    series = polynomial(rest * rest, [(-1) ** n / (2 * n + 1) for n in range(1, 8)])
    angle = c.table(np.arctan(np.arange(9) / 8), F64)[eighths.to(I64)] + fma(rest * rest * rest, series, rest)
    angle = (a > b).select(math.pi / 2 - angle, angle)
    return _signed((x.bits() < 0).select(math.pi - angle, angle), y)


@_own
def _atan(c: Code, x: Term) -> Any:
    return call("atan2", x, x.like(1))


@_own
def _asin(c: Code, x: Term) -> Any:
    return call("atan2", x, _root((1 - x) * (1 + x)))


@_own
def _acos(c: Code, x: Term) -> Any:
    return call("atan2", _root((1 - x) * (1 + x)), x)


def _half_exp(x: Term) -> Any:
    root = evaluate("exp", x * 0.5)
    return root * 0.5 * root


@_own
def _sinh(c: Code, x: Term) -> Any:
    grown = evaluate("expm1", abs(x))
    return _signed((abs(x) < EXP_RANGE).select((grown + grown / (grown + 1)) * 0.5, _half_exp(abs(x))), x)


@_own
def _cosh(c: Code, x: Term) -> Any:
    grown = evaluate("exp", abs(x))
    return (abs(x) < EXP_RANGE).select((grown + 1 / grown) * 0.5, _half_exp(abs(x)))


@_own
def _asinh(c: Code, x: Term) -> Any:
    near = evaluate("log1p", abs(x) + x * x / (1 + _root(fma(x, x, 1))))
    return _signed((abs(x) < LARGE).select(near, evaluate("log", abs(x)) + math.log(2)), x)


@_own
def _acosh(c: Code, x: Term) -> Any:
    c.return_if(x < 1, math.nan)
    near = evaluate("log1p", (x - 1) + _root((x - 1) * (x + 1)))
    return (x < LARGE).select(near, evaluate("log", x) + math.log(2))


@_own
def _atanh(c: Code, x: Term) -> Any:
    return _signed(evaluate("log1p", 2 * abs(x) / (1 - abs(x))), x) * 0.5 + (abs(x) > 1).select(math.nan, x * 0)


@_own
def _erfc(c: Code, x: Term) -> Any:
    """The tail is Laplace's continued fraction, from its far end."""
    with c.when(~(x > 1)):
        c.ret(1 - evaluate("erf", x))
    c.return_if(x > 28, 0)
    square, tail = x * x, c.variable(x)
    for k in c.range((220 / square).to(I64) + 16, 0, -1, plain=True):
        tail.value = x + k.to(F64) * 0.5 / tail.value
    return evaluate("exp", -square) * ((1 - fma(x, x, -square)) / (math.sqrt(math.pi) * tail.value))


@_own
def _lgamma(c: Code, x: Term) -> Any:
    """Near its zeros, the error is small beside 1 and not beside the result."""
    c.return_if((x == 1) | (x == 2), 0)
    c.return_if((x == math.inf) | ((x <= 0) & (x == x.intrinsic("trunc"))), math.inf)
    shifted, product = c.variable(abs(x)), c.variable(x.like(1))
    with c.loop(plain=True):
        c.break_unless(shifted.value < STIRLING_FROM)
        product.value *= shifted.value
        shifted.value += 1
    z = shifted.value
    series = polynomial(1 / (z * z), [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360]) / z
    stirling = (z - 0.5) * (evaluate("log", z) - 1) + (series + (math.log(2 * math.pi) - 1) / 2)
    positive = stirling - evaluate("log", product.value)
    c.return_if(~(x < 0), positive)
    sine = evaluate("sin", math.pi * abs(x - x.intrinsic("rint")))
    return math.log(math.pi) - evaluate("log", sine) - evaluate("log", -x) - positive


@_own
def _cexp(c: Code, z: Complex) -> Any:
    c.return_if(z.real == -math.inf, 0)
    root = evaluate("exp", z.real * 0.5)
    real, imag = (evaluate(name, z.imag) * root * root for name in ("cos", "sin"))
    return make_complex(real, (z.imag == 0).select(z.imag, imag))


@_own
def _clog(c: Code, z: Complex) -> Any:
    x, y = abs(z.real).max(abs(z.imag)), abs(z.imag).min(abs(z.real))
    near_one = evaluate("log1p", fma(y, y, (x - 1) * (x + 1))) * 0.5
    size = ((x > 0.5) & (x < 2)).select(near_one, evaluate("log", evaluate("hypot", z.real, z.imag)))
    return make_complex(size, call("atan2", z.imag, z.real))


@_own
def _csqrt(c: Code, z: Complex) -> Any:
    x, y = z.real, z.imag
    c.return_if((z == 0) | (abs(y) == math.inf), make_complex(abs(y), y))
    scale = (abs(x) + abs(y) > 1).select(x.like(0.25), 2.0**100)
    larger = _root((abs(x) * scale + evaluate("hypot", x * scale, y * scale)) * 0.5) / _root(scale)
    smaller = abs(y) / larger * 0.5
    return make_complex((x < 0).select(smaller, larger), _signed((x < 0).select(larger, smaller), y))


@_own
def _cpow(c: Code, z: Complex, w: Complex) -> Any:
    return call("cexp", w * call("clog", z))
