"""Special functions of real numbers, written in the primitives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from loopgrad import ir, ops
from loopgrad.arrays.arranging import spread_over
from loopgrad.ir import Value

Kernel = Callable[..., Value]
ROOT_HALF, ROOT_PI = math.sqrt(0.5), math.sqrt(math.pi)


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


def times_log(log: Kernel) -> Kernel:
    return lambda x, y: ops.select(ops.eq(x, 0) & ~ops.isnan(y), 0, x * log(y))


def relative_entropy(x: Value, y: Value) -> Value:
    outside = ops.select(ops.eq(x, 0) & (y >= 0), 0, ops.select(ops.isnan(x) | ops.isnan(y), x + y, math.inf))
    return ops.select((x > 0) & (y > 0), x * ops.log(x / y), outside)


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


def digamma(x: Value) -> Value:
    at_pole = ops.select(x < 0, math.nan, -1 / x)
    return ops.select((x <= 0) & ops.eq(x, ops.floor(x)), at_pole, ops.digamma(x))


def gamma_sign(x: Value) -> Value:
    return ops.select((x < 0) & ops.eq(ops.floor(x) % 2, 1), -1, ops.full(x.shape, 1, x.dtype))


def betaln(a: Value, b: Value) -> Value:
    return ops.lgamma(a) + ops.lgamma(b) - ops.lgamma(a + b)


xlogy = times_log(ops.log)


def peak(x: Value, axes: Sequence[int]) -> Value:
    """The shift that keeps exponentials in range. It cancels, so it has no slope."""
    return ops.stop_gradient(ops.reduce(x, "max", axes))


def softmax(x: Value, axes: Sequence[int]) -> Value:
    weights = ops.exp(x - spread_over(peak(x, axes), x.shape, axes))
    return weights / spread_over(ops.reduce(weights, "sum", axes), x.shape, axes)


def log_softmax(x: Value, axes: Sequence[int], shift: Value) -> Value:
    shifted = x - spread_over(shift, x.shape, axes)
    return shifted - spread_over(ops.log(ops.reduce(ops.exp(shifted), "sum", axes)), x.shape, axes)
