"""The published methods that NumPy's distributions follow, in plain Python that is staged. Each gives one number.

A `RandomState` needs them since NumPy does not export its code. A `Generator` needs them only for a derivative.
"""

from typing import Any

import numpy as np

from loopgrad.library.random.streams import drawn
from loopgrad.staging.origins import register_prelude

register_prelude(__name__)


def each(sampler: Any, rng: Any, out: Any, *params: Any) -> None:
    for k in range(len(out)):
        out[k] = sampler(rng, *[x[k] if x.ndim else x for x in params])


def _small_gamma(rng: Any, a: Any) -> Any:
    """Rejection from a power of a uniform number below a threshold, and of a shifted exponential one above it."""
    while True:
        u, allowance = rng.random(), rng.standard_exponential()
        excess = 0.0 if u <= 1 - a else -np.log((1 - u) / a)
        x = np.power(u if u <= 1 - a else 1 - a + a * excess, 1 / a)
        if x <= allowance + excess:
            return x


def _large_gamma(rng: Any, a: Any) -> Any:
    """Marsaglia and Tsang (2000)."""
    d = a - 1 / 3
    c = 1 / np.sqrt(9 * d)
    while True:
        x = rng.standard_normal()
        root = 1 + c * x
        if not root <= 0:
            v, u, square = root * root * root, rng.random(), x * x
            if u < 1 - 0.0331 * square * square or np.log(u) < 0.5 * square + d * (1 - v + np.log(v)):
                return d * v


def standard_gamma(rng: Any, a: Any) -> Any:
    if a == 0 or a == 1:
        return np.float64(rng.standard_exponential() if a else 0.0)
    return _small_gamma(rng, a) if a < 1 else _large_gamma(rng, a)


def _gammas(rng: Any, a: Any, b: Any) -> Any:
    """In a loop, so that the code is there once."""
    first = second = np.float64(0.0)
    for k in range(2):
        first, second = second, standard_gamma(rng, b if k else a)
    return first, second


def beta(rng: Any, a: Any, b: Any) -> Any:
    """By Jöhnk's method where both are small, in logarithms, which do not underflow."""
    if not (a <= 1 and b <= 1):
        x, y = _gammas(rng, a, b)
        return x / (x + y)
    while True:
        x, y = np.log(rng.random()) / a, np.log(rng.random()) / b
        if np.exp(x) + np.exp(y) <= 1:
            return np.exp(x - np.logaddexp(x, y))


def f(rng: Any, m: Any, n: Any) -> Any:
    x, y = _gammas(rng, m / 2, n / 2)
    return x * n / (y * m)


def standard_t(rng: Any, df: Any) -> Any:
    return np.sqrt(df / 2) * rng.standard_normal() / np.sqrt(standard_gamma(rng, df / 2))


def standard_cauchy(rng: Any) -> Any:
    return np.divide(rng.standard_normal(), rng.standard_normal())


def noncentral_chisquare(rng: Any, df: Any, centre: Any) -> Any:
    """One degree of freedom carries the shift. If there is not that much, it is a Poisson mixture."""
    is_shifted = centre != 0 and df > 1
    central = 2 * standard_gamma(rng, (df - 1 if is_shifted else df + 2 * rng.poisson(centre / 2)) / 2)
    return central + (rng.standard_normal() + np.sqrt(centre)) ** 2 if is_shifted else central


def noncentral_f(rng: Any, m: Any, n: Any, centre: Any) -> Any:
    return noncentral_chisquare(rng, m, centre) * n / (2 * standard_gamma(rng, n / 2) * m)


def wald(rng: Any, mean: Any, scale: Any) -> Any:
    """Michael, Schucany and Haas (1976): one of the two roots that give a normal number's square."""
    y = mean * rng.standard_normal() ** 2
    root = mean * (1 - 2 / (1 + np.sqrt(1 + 4 * scale / y)))
    return root if rng.random() <= mean / (mean + root) else mean * mean / root


def negative_binomial(rng: Any, n: Any, p: Any) -> Any:
    return rng.poisson((1 - p) / p * standard_gamma(rng, n))


def _stirling_rest(x: Any) -> Any:
    """The first term should be 13860, but a `RandomState` keeps the numbers that it has always given."""
    square = x * x
    return (13680 - (462 - (132 - (99 - 140 / square) / square) / square) / square) / x / 166320


def _is_under_binomial(height: Any, y: Any, mode: Any, n: Any, p: Any) -> Any:
    """Whether a height is below the chance of `y`, where that of the mode is 1."""
    q, away = 1 - p, abs(y - mode)
    variance = n * p * q
    if not 20 < away < variance / 2 - 1:
        ratio = np.float64(1.0)
        for k in range(int(min(y, mode)) + 1, int(max(y, mode)) + 1):
            ratio *= p / q * (n + 1 - k) / k
        return height <= (ratio if y > mode else 1 / ratio)
    excess = np.log(height) + away * away / (2 * variance)
    if abs(excess) > away / variance * ((away * (away / 3 + 0.625) + 1 / 6) / variance + 0.5):
        return excess < 0
    a, b, c, d = mode + 1, n - mode + 1, y + 1, n - y + 1
    bound = (a - 0.5) * np.log(a / c) + (b - 0.5) * np.log(b / d) + (y - mode) * np.log(d * p / (c * q))
    return np.log(height) <= bound + _stirling_rest(a) + _stirling_rest(b) + _stirling_rest(c) + _stirling_rest(d)


def _btpe(rng: Any, n: Any, p: Any) -> Any:
    """Kachitvichyanukul and Schmeiser (1988): a triangle, parallelograms beside it, and two exponential tails.

    It has the paper's signs, which NumPy 2.5 corrects in the code that it exports.
    """
    peak = n * p + p
    mode, radius = np.floor(peak), np.floor(2.195 * np.sqrt(n * p * (1 - p)) - 4.6 * (1 - p)) + 0.5
    left, right, rim = mode + 0.5 - radius, mode + 0.5 + radius, 0.134 + 20.5 / (15.3 + mode)
    a, b = (peak - left) / (peak - left * p), (right - peak) / (right * (1 - p))
    left_rate, right_rate, body = a * (1 + a / 2), b * (1 + b / 2), radius * (1 + 2 * rim)
    with_left = body + rim / left_rate
    while True:
        u, v = rng.random() * (with_left + rim / right_rate), rng.random()
        if u <= radius:
            return np.floor(mode + 0.5 - radius * v + u)
        if u <= body:
            x = left + (u - radius) / rim
            height = v * rim + 1 - abs(mode - x + 0.5) / radius
        elif u <= with_left:
            x, height = left + np.log(v) / left_rate, v * (u - body) * left_rate
        else:
            x, height = right - np.log(v) / right_rate, v * (u - with_left) * right_rate
        if 0 <= x < n + 1 and height <= 1 and _is_under_binomial(height, np.floor(x), mode, n, p):
            return np.floor(x)


def successes(rng: Any, n: Any, p: Any) -> int:
    if not (rng.is_legacy and n * min(p, 1 - p) > 30):
        return drawn(rng, "binomial", None, n, p)
    rarer = int(_btpe(rng, np.float64(n), min(p, 1 - p)))
    return int(n) - rarer if p > 0.5 else rarer


def binomial(rng: Any, n: Any, p: Any) -> int:
    """A `RandomState` uses up a number even where the outcome is certain."""
    if n == 0 or p == 0:
        rng.random()
    return successes(rng, n, p)


def geometric(rng: Any, p: Any) -> Any:
    if p >= 1 / 3:
        return drawn(rng, "geometric", None, p)
    return int(np.ceil(np.log1p(-rng.random()) / np.log(1 - p)))
