"""The tables of the elementary functions, as rows of two doubles. Each is computed when a program first needs it.

The arithmetic is on integers that stand for multiples of 2**-PRECISION.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Iterable

import numpy as np

from loopgrad.codegen.llvm.symbols import external

PRECISION = 192
ONE = 1 << PRECISION

EXP_BITS = LOG_BITS = CIRCLE_BITS = 8
ERF_STEPS, ERF_END = 128, 6
# The logarithm's first interval starts here, near sqrt(1/2), which puts 1 in the middle of an interval.
LOG_START = 0x3FE6A00000000000 - (1 << 51 - LOG_BITS)
# So many leading bits of a row's first word are a short reciprocal. The rest are the top of another double.
RECIPROCAL_BITS = 21
# A logarithm's leading part is a multiple of 2**-LOG_GRID, so that adding a multiple of ln 2 to it is exact.
LOG_GRID = 42
# What gives each table, by its symbol.
CONTENTS: dict[str, Callable[[], np.ndarray]] = {}


def bits_of(number: float) -> int:
    return struct.unpack("<Q", struct.pack("<d", number))[0]


def from_bits(bits: int) -> float:
    return struct.unpack("<d", struct.pack("<Q", bits))[0]


def _odd_series(numerator: int, denominator: int, sign: int) -> int:
    """atanh of a fraction, or with a negative sign, atan."""
    power, total, n = ONE * abs(numerator) // denominator, 0, 0
    while power:
        total += sign**n * (power // (2 * n + 1))
        power, n = power * numerator**2 // denominator**2, n + 1
    return total if numerator > 0 else -total


def log_of(numerator: int, denominator: int) -> int:
    return 2 * _odd_series(numerator - denominator, numerator + denominator, 1)


def _taylor_terms(x: int) -> list[int]:
    terms = [ONE]
    while terms[-1]:
        terms.append((terms[-1] * x >> PRECISION) // len(terms))
    return terms


LN2 = log_of(2, 1)
PI = 16 * _odd_series(1, 5, -1) - 4 * _odd_series(1, 239, -1)


def split(number: int, count: int = 2, grid: int | None = None) -> list[float]:
    """Doubles that add up to a fixed-point number. The first may be made a multiple of 2**-grid."""
    parts = []
    for _ in range(count):
        part = number / ONE if grid is None else round(number / (ONE >> grid)) / 2**grid
        parts.append(part)
        number, grid = number - int(math.ldexp(part, PRECISION)), None
    return parts


def _table(rows: Callable[[], Iterable[Iterable[float]]]) -> str:
    @functools.cache
    def contents() -> np.ndarray:
        return np.array([list(row) for row in rows()])

    CONTENTS[f"lg_{rows.__name__}"] = contents
    return external(f"lg_{rows.__name__}", None, read_only=True, locate=lambda: contents().ctypes.data)


@_table
def powers_of_two() -> Iterable[Iterable[float]]:
    """2**(j/N), with j taken off its bits so that adding k = N * e + j back gives 2**(k/N); and its relative error."""
    step, power = sum(_taylor_terms(LN2 >> EXP_BITS)), ONE
    for j in range(1 << EXP_BITS):
        high, low = split(power)
        yield from_bits(bits_of(high) - (j << 52 - EXP_BITS)), low / high
        power = power * step >> PRECISION


@_table
def logarithms() -> Iterable[Iterable[float]]:
    """For each interval, a reciprocal so short that `z * reciprocal - 1` is exact, and minus its logarithm."""
    for j in range(1 << LOG_BITS):
        middle = from_bits(LOG_START + (2 * j + 1 << 51 - LOG_BITS))
        denominator = 1 << LOG_BITS + (middle > 1)
        numerator = round(denominator / middle)
        high, low = split(log_of(denominator, numerator), grid=LOG_GRID)
        yield from_bits(bits_of(numerator / denominator) | bits_of(low) >> RECIPROCAL_BITS), high


@_table
def sines() -> Iterable[Iterable[float]]:
    """Sines at equal steps round the circle, each in two parts."""
    steps = 1 << CIRCLE_BITS
    rising = [_taylor_terms(2 * PI * j // steps) for j in range(steps // 4)]
    quarter = [sum(terms[1::4]) - sum(terms[3::4]) for terms in rising]
    half = [*quarter, ONE, *quarter[:0:-1]]
    return [split(sign * sine) for sign in (1, -1) for sine in half]


@_table
def error_function() -> Iterable[Iterable[float]]:
    """Its values and slopes at equal steps. The rows past the end are for NaN, whose bits may point anywhere."""
    points = (j / ERF_STEPS for j in range(1 << (ERF_STEPS * ERF_END).bit_length()))
    slope_at_zero = 2 * ONE / math.isqrt(PI * ONE)
    return [(math.erf(x), slope_at_zero * math.exp(-x * x)) for x in points]
