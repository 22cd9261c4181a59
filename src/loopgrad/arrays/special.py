"""Special functions of real numbers, written in the primitives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import spread_over
from loopgrad.ir import Value

Kernel = Callable[..., Value]
ROOT_HALF, ROOT_PI = math.sqrt(0.5), math.sqrt(math.pi)
STIRLING_FROM = 10
STIRLING_SERIES = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]


def _log_of_sum(exp: Kernel, unit: float) -> Kernel:
    def kernel(a: Value, b: Value) -> Value:
        # Equal infinities have no difference.
        gap = ops.select(ops.eq(a, b) & ops.isinf(a), 0.0, a - b)
        larger = a > b
        return ops.select(larger, a, b) + unit * ops.log1p(exp(ops.select(larger, -gap, gap)))

    return kernel


logaddexp, logaddexp2 = _log_of_sum(ops.exp, 1.0), _log_of_sum(ops.exp2, math.log2(math.e))


def expit(x: Value) -> Value:
    return 1 / (1 + ops.exp(-x))


def log_expit(x: Value) -> Value:
    return -logaddexp(ir.constant(0, x.dtype), -x)


def logit(p: Value) -> Value:
    centred = 2 * p - 1
    return ops.select(abs(centred) < 0.5, 2 * ops.arctanh(centred), ops.log(p / (1 - p)))


def weighted(weight: Value, x: Value) -> Value:
    """`weight * x`, which is zero at a weight of zero whatever `x` is, and has the product's slopes there too."""
    return ops.select(ops.eq(weight, 0), ops.scale(weight, x), weight * x)


def _times_log(log: Kernel) -> Kernel:
    return lambda x, y: ops.select(ops.isnan(y), y, weighted(x, log(y)))


xlogy, xlog1py = _times_log(ops.log), _times_log(ops.log1p)


def relative_entropy(x: Value, y: Value) -> Value:
    """The ratio itself may be out of range, and near 1 its logarithm would have few digits."""
    log_ratio = ops.select((x < 2 * y) & (y < 2 * x), ops.log1p((x - y) / y), ops.log(x) - ops.log(y))
    inside = ops.select((x < 0) | (y < 0), math.inf, weighted(x, log_ratio))
    return ops.select(ops.isnan(x) | ops.isnan(y), x + y, inside)


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """From the constant term up."""
    total = ir.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def sinc(x: Value, sin: Kernel) -> Value:
    """`sin(x) / x`. Near zero the quotient's derivatives would cancel, so there it is the series."""
    series = polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(8)], x * x)
    return ops.select(abs(x) < 0.25, series, sin(x) / x)


def exprel(x: Value) -> Value:
    """`expm1(x) / x`, likewise."""
    series = polynomial([1 / math.factorial(k + 1) for k in range(14)], x)
    return ops.select(abs(x) < 0.125, series, ops.select(x > 1e4, math.inf, ops.expm1(x) / x))


def erfcx(x: Value) -> Value:
    """Far out, where `erfc` would underflow, from its continued fraction."""
    tail = x
    for k in range(12, 0, -1):
        tail = x + (k / 2) / tail
    return ops.select(x > 8, 1 / (ROOT_PI * tail), ops.exp(x * x) * ops.erfc(x))


def ndtr(x: Value) -> Value:
    return 0.5 * ops.erfc(-ROOT_HALF * x)


def log_ndtr(x: Value) -> Value:
    return ops.select(x < -1, ops.log(0.5 * erfcx(-ROOT_HALF * x)) - 0.5 * x * x, ops.log1p(-ndtr(-x)))


def ndtri(p: Value) -> Value:
    """Abramowitz and Stegun's 26.2.23, and then Newton's steps on the logarithm of the smaller tail."""
    upper = p > 0.5
    log_tail = ops.log(ops.select(upper, 1 - p, p))
    t = ops.sqrt(-2 * log_tail)
    x = (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))) - t
    for _ in range(3):
        ratio = erfcx(-ROOT_HALF * x)
        x = x - (ops.log(0.5 * ratio) - 0.5 * x * x - log_tail) * ratio * (ROOT_HALF * ROOT_PI)
    x = ops.select(ops.isinf(log_tail), -math.inf, x)
    return ops.select(abs(p - 0.5) < 0.1, _small_erfinv(2 * p - 1) / ROOT_HALF, ops.select(upper, -x, x))


def _small_erfinv(y: Value) -> Value:
    x = y * (ROOT_PI / 2)
    for _ in range(3):
        x = x - (ops.erf(x) - y) * ops.exp(x * x) * (ROOT_PI / 2)
    return x


def erfinv(y: Value) -> Value:
    return ops.select(abs(y) < 0.2, _small_erfinv(y), ops.sign(y) * -ROOT_HALF * ndtri((1 - abs(y)) / 2))


def is_gamma_pole(x: Value) -> Value:
    return (x <= 0) & ops.eq(x, ops.floor(x))


def digamma(x: Value) -> Value:
    at_pole = ops.select(x < 0, math.nan, -1 / x)
    return ops.select(is_gamma_pole(x), at_pole, ops.digamma(x))


def _gamma_sign(x: Value) -> Value:
    return ops.select((x < 0) & ops.eq(ops.floor(x) % 2, 1), -1, ops.full(x.shape, 1, x.dtype))


def stirling_remainder(x: Value) -> Value:
    """What `(x - 1/2) log(x) - x + log(2 pi) / 2` lacks of `lgamma(x)`, from `STIRLING_FROM` on."""
    return polynomial(STIRLING_SERIES, (1 / x) * (1 / x)) / x


def _poles_cancel(small: Value, large: Value) -> Value:
    """Whether both gammas of `beta` have poles, so that it is finite, and but for its sign is that of a reflection."""
    return ops.eq(small, ops.floor(small)) & ops.eq(large, ops.floor(large)) & (large > 0) & (small + large <= 0)


def betaln(a: Value, b: Value) -> Value:
    """Of a large argument's two log-gammas, the leading terms of Stirling's series are subtracted before rounding."""
    small, large = ops.select(a < b, a, b), ops.select(a < b, b, a)
    small = ops.select(_poles_cancel(small, large), 1 - small - large, small)
    total = small + large
    shared = stirling_remainder(large) - stirling_remainder(total) - (large - 0.5) * ops.log1p(small / large)
    one_large = shared + ops.lgamma(small) + small * (1 - ops.log(total))
    both_large = shared + stirling_remainder(small) - small * ops.log1p(large / small) - 0.5 * ops.log(small / math.tau)
    is_large = (total >= STIRLING_FROM) & (large >= STIRLING_FROM)
    plain = ops.lgamma(small) + ops.lgamma(large) - ops.lgamma(total)
    found = ops.select(is_large, ops.select(small < STIRLING_FROM, one_large, both_large), plain)
    # Two log-gammas may both be infinite: at poles, or at infinity.
    limit = ops.select(ops.isinf(ops.lgamma(small)) & (small <= 0), math.inf, ops.select(small < 0, found, -large))
    return ops.select(ops.isnan(found) & (small <= large), limit, found)


def beta(a: Value, b: Value) -> Value:
    small, large, size = ops.minimum(a, b), ops.maximum(a, b), ops.exp(betaln(a, b))
    sign = ops.select(_poles_cancel(small, large), 1 - 2 * (large % 2), math.prod(map(_gamma_sign, (a, b, a + b))))
    return ops.select(ops.isinf(size) & (small <= 0) & ops.eq(small, ops.floor(small)), size, sign * size)


def peak(x: Value, axes: Sequence[int]) -> Value:
    """The shift that keeps exponentials in range. It cancels, so it has no slope."""
    return ops.stop_gradient(ops.reduce(x, "max", axes))


def finite_peak(x: Value, axes: Sequence[int]) -> Value:
    return ops.select(ops.isfinite(peak(x, axes)), peak(x, axes), 0)


def softmax(x: Value, axes: Sequence[int]) -> Value:
    weights = ops.exp(x - spread_over(peak(x, axes), x.shape, axes))
    return weights / spread_over(ops.reduce(weights, "sum", axes), x.shape, axes)


def log_softmax(x: Value, axes: Sequence[int], shift: Value) -> Value:
    shifted = x - spread_over(shift, x.shape, axes)
    return shifted - spread_over(ops.log(ops.reduce(ops.exp(shifted), "sum", axes)), x.shape, axes)


def logsumexp(x: Value, axes: Sequence[int], weights: Value | None = None) -> Value:
    """The greatest term is kept apart, so that the others are not lost beside it."""
    shift = finite_peak(x if weights is None else ops.select(ops.eq(weights, 0), -math.inf, x), axes)
    gaps = x - spread_over(shift, x.shape, axes)
    whole = ops.convert(ops.eq(gaps, 0), x.dtype)
    terms = (whole, ops.exp(gaps) - whole)
    leading, rest = (ops.reduce(each if weights is None else weighted(weights, each), "sum", axes) for each in terms)
    return ops.select(ops.eq(leading, 1), ops.log1p(leading - 1 + rest), ops.log(leading + rest)) + shift


def length(x: Value) -> Value:
    """The Euclidean norm of real numbers, which are first scaled if their squares may be out of range."""
    largest, info = ops.stop_gradient(ops.reduce(abs(x), "max")), np.finfo(x.dtype)
    is_extreme = (largest > float(info.max) ** 0.4) | (largest < float(info.tiny) ** 0.4)
    unit = ops.select(is_extreme & ops.isfinite(largest) & (largest > 0), largest, 1)
    return unit * ops.sqrt(ops.reduce((x / unit) * (x / unit), "sum"))
