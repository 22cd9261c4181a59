"""The common functions of `scipy.special`, and the normal distribution, for real arguments."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Value
from loopgrad.library.numpy import kernels, operands, reductions, ufuncs
from loopgrad.library.numpy.kernels import Kernel
from loopgrad.library.numpy.operands import as_axes, inexact
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.values.host import refuse

ROOT_HALF, ROOT_PI = math.sqrt(0.5), math.sqrt(math.pi)


def _expit(x: Value) -> Value:
    return 1 / (1 + ops.exp(-x))


def _log_expit(x: Value) -> Value:
    return -kernels.KERNELS["logaddexp"](ir.constant(0, x.dtype), -x)


def _logit(p: Value) -> Value:
    centred = 2 * p - 1
    return ops.select(abs(centred) < 0.5, 2 * ops.arctanh(centred), ops.log(p / (1 - p)))


def _times_log(log: Kernel) -> Kernel:
    return lambda x, y: ops.select(ops.eq(x, 0) & ~ops.isnan(y), 0, x * log(y))


_xlogy = _times_log(ops.log)


def _relative_entropy(x: Value, y: Value) -> Value:
    outside = ops.select(ops.eq(x, 0) & (y >= 0), 0, ops.select(ops.isnan(x) | ops.isnan(y), x + y, math.inf))
    return ops.select((x > 0) & (y > 0), x * ops.log(x / y), outside)


def _erfcx(x: Value) -> Value:
    """Far out, where `erfc` would underflow, from its continued fraction."""
    tail = x
    for k in range(12, 0, -1):
        tail = x + (k / 2) / tail
    return ops.select(x > 8, 1 / (ROOT_PI * tail), ops.exp(x * x) * ops.erfc(x))


def _ndtr(x: Value) -> Value:
    return 0.5 * ops.erfc(-ROOT_HALF * x)


def _log_ndtr(x: Value) -> Value:
    return ops.select(x < -1, ops.log(0.5 * _erfcx(-ROOT_HALF * x)) - 0.5 * x * x, ops.log1p(-_ndtr(-x)))


def _ndtri(p: Value) -> Value:
    """Abramowitz and Stegun's 26.2.23, and then Newton's steps on the logarithm of the smaller tail."""
    upper = p > 0.5
    log_tail = ops.log(ops.select(upper, 1 - p, p))
    t = ops.sqrt(-2 * log_tail)
    x = (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))) - t
    for _ in range(3):
        ratio = _erfcx(-ROOT_HALF * x)
        x = x - (ops.log(0.5 * ratio) - 0.5 * x * x - log_tail) * ratio * (ROOT_HALF * ROOT_PI)
    x = ops.select(ops.isinf(log_tail), -math.inf, x)
    return ops.select(abs(p - 0.5) < 0.1, _small_erfinv(2 * p - 1) / ROOT_HALF, ops.select(upper, -x, x))


def _small_erfinv(y: Value) -> Value:
    x = y * (ROOT_PI / 2)
    for _ in range(3):
        x = x - (ops.erf(x) - y) * ops.exp(x * x) * (ROOT_PI / 2)
    return x


def _erfinv(y: Value) -> Value:
    return ops.select(abs(y) < 0.2, _small_erfinv(y), ops.sign(y) * -ROOT_HALF * _ndtri((1 - abs(y)) / 2))


def _digamma(x: Value) -> Value:
    at_pole = ops.select(x < 0, math.nan, -1 / x)
    return ops.select((x <= 0) & ops.eq(x, ops.floor(x)), at_pole, ops.digamma(x))


def _gamma_sign(x: Value) -> Value:
    return ops.select((x < 0) & ops.eq(ops.floor(x) % 2, 1), -1, kernels.like(x, 1))


def _betaln(a: Value, b: Value) -> Value:
    return ops.lgamma(a) + ops.lgamma(b) - ops.lgamma(a + b)


KERNELS: dict[str, Kernel] = {
    "erf": ops.erf,
    "erfc": ops.erfc,
    "erfcx": _erfcx,
    "erfinv": _erfinv,
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "ndtri": _ndtri,
    "gamma": ops.gamma,
    "gammaln": ops.lgamma,
    "digamma": _digamma,
    "psi": _digamma,
    "betaln": _betaln,
    "beta": lambda a, b: _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b) * ops.exp(_betaln(a, b)),
    "expit": _expit,
    "log_expit": _log_expit,
    "logit": _logit,
    "expm1": ops.expm1,
    "log1p": ops.log1p,
    "exprel": lambda x: ops.select(abs(x) < 1e-8, 1 + x / 2, ops.select(x > 1e4, x * math.inf, ops.expm1(x) / x)),
    "cbrt": ops.cbrt,
    "xlogy": _xlogy,
    "xlog1py": _times_log(ops.log1p),
    "entr": lambda x: ops.select(x < 0, -math.inf, -_xlogy(x, x)),
    "rel_entr": _relative_entropy,
    "huber": lambda d, r: ops.select(d < 0, math.inf, ops.select(abs(r) <= d, 0.5 * r * r, d * (abs(r) - 0.5 * d))),
}


def _register(name: str, kernel: Kernel) -> None:
    def in_doubles(*values: Value) -> Value:
        if values[0].dtype.kind == "c":
            refuse(f"`scipy.special.{name}` of complex numbers is not supported.")
        if isinstance(kernel, ops.Elementwise) or kernel is _expit:
            return kernel(*values)
        return ops.convert(kernel(*(ops.convert(x, ir.FLOAT) for x in values)), values[0].dtype)

    ufuncs.register(f"scipy.special.{name}", lambda: getattr(sys.modules["scipy.special"], name), in_doubles)


for _name, _kernel in KERNELS.items():
    _register(_name, _kernel)


@implements("scipy.special.factorial")
def factorial(n: Any) -> Value:
    x = operands.value_of(n, ir.FLOAT)
    return ops.select(x < 0, 0, ops.gamma(x + 1))


def _shifted(x: Value, axis: Any) -> tuple[Value, Value, tuple[int, ...]]:
    """The elements less their finite maximum, that maximum, and the axes."""
    if x.dtype.kind == "c":
        refuse("A softmax or `logsumexp` of complex numbers is not supported.")
    axes = as_axes(axis, x.ndim)
    largest = ops.stop_gradient(ops.reduce(x, "max", axes))
    largest = ops.select(ops.isfinite(largest), largest, 0)
    return x - reductions.spread_back(largest, x.shape, axes), largest, axes


@implements("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Value:
    x, weights = operands.broadcast(*operands.promoted(inexact(a), 1.0 if b is None else operands.adopted(b)))
    x = ops.select(ops.eq(weights, 0), -np.inf, x)
    shifted, largest, axes = _shifted(x if x.ndim else operands.flat(x), axis)
    total = ops.log(ops.reduce(weights * ops.exp(shifted), "sum", axes)) + largest
    return reductions.kept_dims(total, shifted.shape, axes, keepdims)


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Value:
    shifted, _, axes = _shifted(inexact(x), axis)
    weights = ops.exp(shifted)
    return weights / reductions.spread_back(ops.reduce(weights, "sum", axes), weights.shape, axes)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Value:
    shifted, _, axes = _shifted(inexact(x), axis)
    return shifted - reductions.spread_back(ops.log(ops.reduce(ops.exp(shifted), "sum", axes)), shifted.shape, axes)


def _doubles(*given: Any) -> list[Value]:
    return operands.broadcast(*(operands.value_of(each, ir.FLOAT) for each in given))


def _register_normal(name: str, kernel: Kernel) -> None:
    """A function of the standard score and the deviation."""

    @implements(f"scipy.stats.norm.{name}")
    def staged(x: Any, loc: Any = 0, scale: Any = 1) -> Value:
        point, mean, deviation = _doubles(x, loc, scale)
        return ops.select(deviation > 0, kernel((point - mean) / deviation, deviation), math.nan)


_register_normal("pdf", lambda z, deviation: ops.exp(-0.5 * z * z) / (deviation * math.sqrt(2 * math.pi)))
_register_normal("logpdf", lambda z, deviation: -0.5 * z * z - ops.log(deviation * math.sqrt(2 * math.pi)))
_register_normal("cdf", lambda z, _: _ndtr(z))
_register_normal("logcdf", lambda z, _: _log_ndtr(z))
_register_normal("sf", lambda z, _: _ndtr(-z))


@implements("scipy.stats.norm.ppf")
def normal_quantile(q: Any, loc: Any = 0, scale: Any = 1) -> Value:
    share, mean, deviation = _doubles(q, loc, scale)
    return ops.select(deviation > 0, mean + deviation * _ndtri(share), math.nan)
