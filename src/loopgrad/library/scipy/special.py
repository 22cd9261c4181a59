"""`scipy.special`.

The commonest functions of real numbers are written in the primitives, so they vectorise and run on every backend. Any
other ufunc calls SciPy's own loop.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import special
from loopgrad.ir import Value
from loopgrad.library.numpy import operands, reductions, ufuncs
from loopgrad.library.numpy.kernels import Kernel
from loopgrad.library.numpy.operands import as_axes, inexact
from loopgrad.library.numpy.registry import implements
from loopgrad.ops.special import elliptic, scipy_function, ufunc_named
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import evaluated, refuse, require

KERNELS: dict[str, Kernel] = {
    "erf": ops.erf,
    "erfc": ops.erfc,
    "erfcx": special.erfcx,
    "erfinv": special.erfinv,
    "ndtr": special.ndtr,
    "log_ndtr": special.log_ndtr,
    "ndtri": special.ndtri,
    "gamma": ops.gamma,
    "gammaln": ops.lgamma,
    "psi": special.digamma,
    "betaln": special.betaln,
    "beta": special.beta,
    "expit": special.expit,
    "log_expit": special.log_expit,
    "logit": special.logit,
    "expm1": ops.expm1,
    "log1p": ops.log1p,
    "exprel": special.exprel,
    "cbrt": ops.cbrt,
    "xlogy": special.xlogy,
    "xlog1py": special.xlog1py,
    "entr": lambda x: ops.select(x < 0, -math.inf, -special.xlogy(x, x)),
    "rel_entr": special.relative_entropy,
    "huber": lambda d, r: ops.select(d < 0, math.inf, ops.select(abs(r) <= d, 0.5 * r * r, d * (abs(r) - 0.5 * d))),
    "elliprd": lambda x, y, z: ops.select(
        ops.eq(ops.minimum(ops.minimum(x, y), z), 0) & ops.eq(ops.minimum(x + y, z), 0),
        math.inf,
        elliptic.carlson_d(*map(ops.sqrt, (x, y, z))),
    ),
}


def _gamma_with_infinite_poles(x: Value) -> Value:
    """As in older releases of SciPy."""
    return ops.select(special.is_gamma_pole(x), ops.select(x > -math.inf, math.inf, x), ops.gamma(x))


def _kernel_for(ufunc: np.ufunc) -> Kernel | None:
    name = ufunc.__name__
    if "scipy.special" not in sys.modules or ufunc_named(name) is not ufunc:
        return None

    def kernel(*values: Value) -> Any:
        ours = KERNELS.get(name) if all(x.dtype.kind == "f" for x in values) else None
        if ours is ops.gamma and ufunc(-1.0) == math.inf:
            return _gamma_with_infinite_poles(*values)
        if isinstance(ours, ops.Elementwise) or ours is special.expit:
            return ours(*values)
        found = ours(*(ops.convert(x, ir.FLOAT) for x in values)) if ours else scipy_function(name, *values)
        dtype = ufunc.resolve_dtypes((*(x.dtype for x in values), *[None] * ufunc.nout))[-1]
        return tuple(ops.convert(x, dtype) for x in found) if ufunc.nout > 1 else ops.convert(found, dtype)

    return kernel


ufuncs.KERNEL_FINDERS.append(_kernel_for)


@implements("i0")
def i0(x: Any) -> Array:
    """NumPy's own takes the magnitude first, which would flatten the curve at zero."""
    values = inexact(x)
    require(values.dtype.kind == "f", TypeError, "i0 not supported for complex values")
    found = ops.convert(scipy_function("i0", values), values.dtype)
    return Array.new(ops.select(ops.isinf(values), evaluated(np.i0, math.inf).item(), found))


@implements("scipy.special.factorial")
def factorial(n: Any) -> Value:
    x = operands.value_of(n, ir.FLOAT)
    return ops.select(x < 0, 0, ops.gamma(x + 1))


def _real(x: Value, axis: Any) -> tuple[Value, tuple[int, ...]]:
    if x.dtype.kind == "c":
        refuse("A softmax or `logsumexp` of complex numbers is not supported.")
    return x, as_axes(axis, x.ndim)


@implements("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Value:
    x, weights = operands.broadcast(*operands.promoted(inexact(a), 1.0 if b is None else operands.adopted(b)))
    x, axes = _real(ops.broadcast(x, x.shape or weights.shape or (1,)), axis)
    return reductions.kept_dims(special.logsumexp(x, axes, None if b is None else weights), x.shape, axes, keepdims)


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Value:
    return special.softmax(*_real(inexact(x), axis))


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Value:
    values, axes = _real(inexact(x), axis)
    return special.log_softmax(values, axes, special.finite_peak(values, axes))
