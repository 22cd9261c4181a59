"""The elementary functions of doubles, at any width.

The common ones reduce the argument by a table and finish with a short Taylor polynomial (Tang, "Table-lookup algorithms
for elementary functions and their error analysis", 1991). Each gives its result and the lanes in which that holds; the
C library does the other lanes, out of line. It also does the rarer functions, and all of them on a CPU with no FMA.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from loopgrad.codegen.llvm.complex_terms import from_libm
from loopgrad.codegen.llvm.scalars import tables
from loopgrad.codegen.llvm.scalars.tables import CIRCLE_BITS, EXP_BITS, LN2, LOG_BITS, LOG_GRID, ONE, PI, split
from loopgrad.codegen.llvm.symbols import F64, I64, PURE_APART, PURE_INLINE, mangled, vector
from loopgrad.codegen.llvm.terms import Code, Term, routine

# Adding this rounds a double to an integer, which is then also the sum's low bits.
ROUNDER = 1.5 * 2**52
SMALLEST_NORMAL = 2.0**-1022
EXP_STEPS_PER_UNIT = (ONE << EXP_BITS) / LN2
# Beyond these, exp leaves the normal numbers, and then is zero.
EXP_RANGE, EXP_VANISHES = 700.0, -746.0

Outcome = tuple[Any, Any]
METHODS: dict[str, Callable[..., Outcome]] = {}


def _method(function: Callable[..., Outcome]) -> Callable[..., Outcome]:
    METHODS[function.__name__.lstrip("_")] = function
    return function


def fma(a: Term, b: Any, c: Any) -> Any:
    return a.intrinsic("fma", b, c)


def polynomial(x: Term, coefficients: Sequence[Any]) -> Any:
    """From the constant term up, by Estrin's scheme, whose chain of dependent steps is short."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = [coefficients[n : n + 2] for n in range(0, len(coefficients), 2)]
    folded = [fma(x, pair[1], pair[0]) if len(pair) == 2 else pair[0] for pair in pairs]
    return polynomial(x * x, folded) if len(folded) > 1 else folded[0]


def _double(bits: Term) -> Any:
    return bits.cast("bitcast", F64)


def _look_up(table: str, index: Term) -> tuple[Any, Any]:
    """Both columns at each lane's row. Whole rows are loaded, which is faster than a gather instruction."""
    start, width = index.code.address(table, "double*"), index.width
    offsets = index << 1
    if width == 1:
        return start[offsets], (start + offsets)[1]
    rows = [(start + offsets.extract(lane)).load(2) for lane in range(width)]
    even, odd = _joined(rows[::2]), _joined(rows[1::2])
    firsts = [position for pair in range(0, width, 2) for position in (pair, width + pair)]
    return even.shuffle(firsts, odd), even.shuffle([position + 1 for position in firsts], odd)


def _joined(parts: list[Any]) -> Any:
    while len(parts) > 1:
        parts = [a.shuffle(range(2 * a.width), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _power_of_two(rounded: Term) -> tuple[Any, Any]:
    """2**(k/N) for the integer k that was added to `ROUNDER`, and its relative error."""
    steps = rounded.bits()
    biased, error = _look_up(tables.powers_of_two, steps & (1 << EXP_BITS) - 1)
    return _double(biased.bits() + (steps << 52 - EXP_BITS)), error


def _reduce_exponent(x: Term) -> tuple[Any, Any, Any]:
    """`(scale, error, r)` with `exp(x) = scale * (1 + error) * exp(r)` and a small `r`."""
    rounded = fma(x, EXP_STEPS_PER_UNIT, ROUNDER)
    steps, (scale, error) = rounded - ROUNDER, _power_of_two(rounded)
    high, low = split(LN2 >> EXP_BITS)
    return scale, fma(steps, -low, error), fma(steps, -high, x)


def _exp_curve(r: Term) -> Any:
    """(exp(r) - 1 - r) / r**2"""
    return polynomial(r, [1 / math.factorial(n) for n in range(2, 6)])


def _finish_exp(scale: Term, error: Term, r: Term) -> Any:
    return fma(scale, fma(r * r, _exp_curve(r), r + error), scale)


@_method
def _exp(x: Term) -> Outcome:
    result, holds = _finish_exp(*_reduce_exponent(x)), abs(x) < EXP_RANGE
    if x.width == 1:
        return result, holds
    vanishes = x < EXP_VANISHES
    return vanishes.select(0.0, result), holds | vanishes


def _expm1_parts(x: Term) -> tuple[Any, Any]:
    scale, error, r = _reduce_exponent(x)
    high = fma(scale, r, scale - 1)
    lost = fma(scale, r, (scale - 1) - high)
    return high, fma(scale, fma(r * r, _exp_curve(r), fma(error, r, error)), lost)


@_method
def _expm1(x: Term) -> Outcome:
    high, low = _expm1_parts(x)
    return (high + low).intrinsic("copysign", x), abs(x) < EXP_RANGE


@_method
def _tanh(x: Term) -> Outcome:
    # From 20 on it rounds to 1. The comparison is this way round to let NaN through.
    high, low = _expm1_parts(x.like(40.0).min(2 * abs(x)))
    grown = high + low
    divisor = grown + 2
    ratio = grown / divisor
    # What the roundings lost, to be divided by the divisor, whose reciprocal is (1 - ratio) / 2.
    lost = fma(ratio, divisor - 2 - high - low, fma(-ratio, divisor, high) + low)
    return fma(lost, fma(ratio, -0.5, 0.5), ratio).intrinsic("copysign", x), None


def reduce_logarithm(x: Term) -> tuple[Any, Any, Any]:
    """`(high, low, r)` with `log(x) = high + low + (log1p(r) - r)` and a small `r`."""
    offset = x.bits() - tables.LOG_START
    mantissa = _double(x.bits() - (offset & -1 << 52))
    packed, log_high = _look_up(tables.logarithms, offset.apply("lshr", 52 - LOG_BITS) & (1 << LOG_BITS) - 1)
    reciprocal = _double(packed.bits() & -1 << 64 - tables.RECIPROCAL_BITS)
    log_low = _double(packed.bits() << tables.RECIPROCAL_BITS)
    # AVX2 cannot convert 64-bit integers, so the exponent is put into the low bits of 2**52.
    exponent = _double(offset.apply("lshr", 52) ^ tables.bits_of(2.0**52 + 2048)) - (2.0**52 + 2048)
    ln2_high, ln2_low = split(LN2, grid=LOG_GRID)
    r, coarse = fma(mantissa, reciprocal, -1.0), fma(exponent, ln2_high, log_high)
    high = coarse + r
    return high, (coarse - high + r) + fma(exponent, ln2_low, log_low), r


def add_log_curve(r: Term, low: Term, degree: int = 7) -> Any:
    return fma(r * r, polynomial(r, [(-1) ** (n + 1) / n for n in range(2, degree + 1)]), low)


def _is_positive_normal(x: Term) -> Any:
    least, beyond = tables.bits_of(SMALLEST_NORMAL), tables.bits_of(math.inf)
    return (x.bits() - least).compare("ult", beyond - least)


@_method
def _log(x: Term) -> Outcome:
    high, low, r = reduce_logarithm(x)
    return high + add_log_curve(r, low), _is_positive_normal(x)


@_method
def _log1p(x: Term) -> Outcome:
    rounded = x + 1
    high, low, r = reduce_logarithm(rounded)
    result = high + add_log_curve(r, low + (x - (rounded - 1)) / rounded)
    return result.intrinsic("copysign", x), _is_positive_normal(rounded)


@_method
def _pow(x: Term, y: Term) -> Outcome:
    """exp(y log x). The exponential's row is chosen from a rough logarithm, while the exact one is still under way."""
    high, low, r = reduce_logarithm(x)
    rough = fma(r * r, -0.5, high)
    rounded = fma(rough, y * EXP_STEPS_PER_UNIT, ROUNDER)
    steps = rounded - ROUNDER
    step_high, step_low = split(LN2 >> EXP_BITS, grid=LOG_GRID)
    rest = fma(y, add_log_curve(r, low), fma(steps, -step_low, fma(y, high, steps * -step_high)))
    # The logarithm's error grows with the product, and stays under a quarter of an ulp up to here.
    return _finish_exp(*_power_of_two(rounded), rest), _is_positive_normal(x) & (abs(steps) < 48 * EXP_STEPS_PER_UNIT)


def _sine(x: Term, quarter_turns: int) -> Outcome:
    steps_round = 1 << CIRCLE_BITS
    rounded = fma(x, ONE * steps_round / (2 * PI), ROUNDER)
    steps, row = rounded - ROUNDER, rounded.bits() + quarter_turns * steps_round // 4
    first, second, third = split(2 * PI // steps_round, 3)
    coarse = fma(steps, -first, x)
    fine = steps * second
    r = coarse - fine
    r_low = (coarse - r - fine) - fma(steps, third, fma(steps, second, -fine))
    sine, sine_low = _look_up(tables.sines, row & steps_round - 1)
    cosine, cosine_low = _look_up(tables.sines, row + steps_round // 4 & steps_round - 1)
    square = r * r
    odd = fma(r * square, polynomial(square, [-1 / 6, 1 / 120, -1 / 5040]), r_low)
    even = square * polynomial(square, [-1 / 2, 1 / 24, -1 / 720])
    high = fma(cosine, r, sine)
    low = fma(cosine, r, sine - high) + fma(cosine_low, r, sine_low)
    return high + fma(sine, even, fma(cosine, odd, low)), abs(x) < 1e9


@_method
def _sin(x: Term) -> Outcome:
    result, holds = _sine(x, 0)
    return (x == 0).select(x, result), holds


@_method
def _cos(x: Term) -> Outcome:
    return _sine(x, 1)


@_method
def _erf(x: Term) -> Outcome:
    """Taylor's series about the nearest row's point p, whose terms are Hermite polynomials, in p * d and d * d."""
    size, rounder = x.like(tables.ERF_END).min(abs(x)), ROUNDER / tables.ERF_STEPS
    rounded = size + rounder
    rows = 1 << (tables.ERF_STEPS * tables.ERF_END).bit_length()
    value, slope = _look_up(tables.error_function, rounded.bits() & rows - 1)
    point = rounded - rounder
    d = size - point
    u, v = point * d, d * d
    without_v = u * polynomial(u, [-1, 2 / 3, -1 / 3, 2 / 15, -2 / 45])
    with_v = fma(v, fma(v, -1 / 42, fma(u, -1 / 6, 1 / 10)), polynomial(u, [-1 / 3, 1 / 2, -2 / 5, 2 / 9]))
    return fma(slope, fma(d, fma(v, with_v, without_v), d), value).intrinsic("copysign", x), None


@_method
def _hypot(x: Term, y: Term) -> Outcome:
    larger, smaller = abs(x).max(abs(y)), abs(y).min(abs(x))
    square = fma(larger, larger, smaller * smaller)
    return square.intrinsic("sqrt"), (square > 1e-290) & (square < math.inf)


@_method
def _fmod(x: Term, y: Term) -> Outcome:
    """The remainder is exact if the quotient was rounded to the right integer, which its sign and size show."""
    size, divisor = abs(x), abs(y)
    left = fma(-(size / divisor).intrinsic("trunc"), divisor, size)
    return left.intrinsic("copysign", x), (left >= 0) & (left < divisor)


def _lane_by_lane(c: Code, name: str, result: Term, holds: Term, args: Sequence[Term]) -> Any:
    """`result`, with the C library's value in each lane in which it does not hold."""
    merged = c.variable(result)
    for lane in range(result.width):
        with c.when(~holds.extract(lane)):
            merged.value = merged.value.insert(lane, from_libm(name, *[arg.extract(lane) for arg in args]))
    return merged.value


def all_lanes(mask: Term) -> Any:
    return mask if mask.width == 1 else mask.intrinsic("vector.reduce.and")


@functools.cache
def _routine_for(name: str, arity: int, width: int) -> str:
    type_ = vector(F64, width)
    suffix, operands = f"{name}.{mangled(type_)}", [type_] * arity

    @routine(type_, type_, vector(I64, width), *operands, name=f"lg_mend.{suffix}", attributes=f"{PURE_APART} cold")
    def mend(c: Code, result: Term, holds: Term, *args: Term) -> Any:
        return _lane_by_lane(c, name, result, holds != 0, args)

    @routine(type_, *operands, name=f"lg_{suffix}", attributes=PURE_INLINE)
    def compute(c: Code, *args: Term) -> Any:
        result, holds = METHODS[name](*args)
        if holds is not None:
            with c.when(~all_lanes(holds), rarely=True):
                c.ret(from_libm(name, *args) if width == 1 else c.call(mend, result, holds.cast("sext", I64), *args))
        return result

    return compute


def evaluate(name: str, *args: Term) -> Any:
    """The C library's function of this name, on floats of any size."""
    first, wide = args[0], [arg.to(F64) for arg in args]
    if name in METHODS and first.code.fn.module.target.has_fma:
        return first.code.call(_routine_for(name, len(args), first.width), *wide).to(first.lane)
    result = wide[0]
    for lane in range(first.width):
        result = result.insert(lane, from_libm(name, *[arg.extract(lane) for arg in wide]))
    return result.to(first.lane)
