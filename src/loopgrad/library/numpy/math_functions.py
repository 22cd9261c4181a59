"""`math` and `cmath`. As in CPython, a NaN from numbers is a domain error, and an infinity from finite ones is too
unless the function can overflow."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import special
from loopgrad.ir import Value
from loopgrad.library.numpy import kernels, operands
from loopgrad.library.numpy.builtin_functions import float_of, int_of, real_of, scalar_of
from loopgrad.library.numpy.kernels import KERNELS, Kernel
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.values import dims, host, releases, scalars
from loopgrad.staging.values.host import insist, require
from loopgrad.staging.values.scalars import COMPLEX, as_index, number

DOMAIN, RANGE = "math domain error", "math range error"


def staged(module: Any, name: str) -> Callable[[Kernel], Kernel]:
    """List a function of numbers, which CPython itself evaluates if they are known. Its IR results are Python's."""

    def register(function: Kernel) -> Kernel:
        @implements(f"{module.__name__}.{name}")
        @functools.wraps(function)
        def call(*args: Any, **named: Any) -> Any:
            if all(map(scalars.is_known_number, (*args, *named.values()))):
                return host.evaluated(getattr(module, name), *args, **named)
            return ir.substitute(function(*args, **named), number)

        return function

    return register


# For each function of one float: its kernel, the arguments outside its domain, and whether it can overflow.
FUNCTIONS: dict[str, tuple[Kernel, Kernel | None, bool]] = {
    "sqrt": (ops.sqrt, lambda x: x < 0, False),
    "cbrt": (ops.cbrt, None, False),
    "exp": (ops.exp, None, True),
    "exp2": (ops.exp2, None, True),
    "expm1": (ops.expm1, None, True),
    "log2": (ops.log2, lambda x: x <= 0, False),
    "log10": (ops.log10, lambda x: x <= 0, False),
    "log1p": (ops.log1p, lambda x: x <= -1, False),
    "sin": (ops.sin, ops.isinf, False),
    "cos": (ops.cos, ops.isinf, False),
    "tan": (ops.tan, ops.isinf, False),
    "asin": (ops.arcsin, lambda x: abs(x) > 1, False),
    "acos": (ops.arccos, lambda x: abs(x) > 1, False),
    "atan": (ops.arctan, None, False),
    "sinh": (ops.sinh, None, True),
    "cosh": (ops.cosh, None, True),
    "tanh": (ops.tanh, None, False),
    "asinh": (ops.arcsinh, None, False),
    "acosh": (ops.arccosh, lambda x: x < 1, False),
    "atanh": (ops.arctanh, lambda x: abs(x) >= 1, False),
    "erf": (ops.erf, None, False),
    "erfc": (ops.erfc, None, False),
    "gamma": (ops.gamma, special.is_gamma_pole, True),
    "lgamma": (
        lambda x: ops.lgamma(ops.select(ops.isinf(x), math.inf, x)),
        lambda x: special.is_gamma_pole(x) & ops.isfinite(x),
        True,
    ),
    "fabs": (ops.absolute, None, False),
    "degrees": (KERNELS["degrees"], None, False),
    "radians": (KERNELS["radians"], None, False),
    "isnan": (ops.isnan, None, False),
    "isinf": (ops.isinf, None, False),
    "isfinite": (ops.isfinite, None, False),
    "modf": (kernels.modf, None, False),
}
# `exp` overflows above this. Testing the argument keeps the check off the path through the result.
LARGEST_EXPONENT = math.log(np.finfo(float).max)


def _require_finite(value: Value, *sources: Value) -> Value:
    require(dims.any_of(~kernels.isinf(value), *(~kernels.isfinite(x) for x in sources)), OverflowError, RANGE)
    return value


def _require_domain(name: str, x: Any, is_outside: Value) -> None:
    """From Python 3.14 the message depends on the function, and may quote the argument."""
    is_int = isinstance(x, int) or (scalar_of(x).dtype.kind != "f" and scalar_of(x).python is True)
    function = getattr(math, name)
    message = releases.wording(function, -3 if is_int else -3.0) or releases.wording(function, math.inf)
    stem = message.removesuffix("-3.0").removesuffix("inf")
    require(~is_outside, ValueError, stem, *([] if stem == message else [number(float_of(x))]))


def _register(name: str, kernel: Kernel, outside: Kernel | None, overflows: bool) -> None:
    @staged(math, name)
    def function(x: Any, /) -> Any:
        value = float_of(x)
        if outside is not None:
            _require_domain(name, x, outside(value))
        if name == "exp":
            require(~((value > LARGEST_EXPONENT) & (value < math.inf)), OverflowError, RANGE)
            return kernel(value)
        return _require_finite(kernel(value), value) if overflows else kernel(value)


def _register_rounding(name: str) -> None:
    @staged(math, name)
    def function(x: Any, /) -> Any:
        return int_of(KERNELS[name](real_of(x)))


for _name, _parts in FUNCTIONS.items():
    _register(_name, *_parts)
for _name in ("floor", "ceil", "trunc"):
    _register_rounding(_name)


@staged(math, "log")
def log(x: Any, base: Any = None, /) -> Value:
    value = float_of(x)
    _require_domain("log", x, value <= 0)
    if base is None:
        return ops.log(value)
    divisor = log(base)
    require(ops.ne(divisor, 0), ZeroDivisionError, releases.wording(math.log, 2, 1))
    return ops.log(value) / divisor


@staged(math, "pow")
def power(x: Any, y: Any, /) -> Value:
    base, exponent = float_of(x), float_of(y)
    fractional, pole = (
        dims.all_of(ops.ne(exponent, ops.floor(exponent)), base < 0),
        dims.all_of(exponent < 0, ops.eq(base, 0)),
    )
    outside = dims.all_of(dims.any_of(fractional, pole), ops.isfinite(base), ops.isfinite(exponent))
    require(dims.negated(outside), ValueError, DOMAIN)
    return _require_finite(kernels.power(base, exponent), base, exponent)


@staged(math, "atan2")
def atan2(y: Any, x: Any, /) -> Value:
    return ops.arctan2(float_of(y), float_of(x))


@staged(math, "copysign")
def copysign(x: Any, y: Any, /) -> Value:
    return ops.copysign(float_of(x), float_of(y))


@staged(math, "nextafter")
def nextafter(x: Any, y: Any, /) -> Value:
    return kernels.nextafter(float_of(x), float_of(y))


@staged(math, "fmod")
def fmod(x: Any, y: Any, /) -> Value:
    a, b = float_of(x), float_of(y)
    require(~(ops.isinf(a) | ops.eq(b, 0)) | ops.isnan(a) | ops.isnan(b), ValueError, DOMAIN)
    return ops.fmod(a, b)


@staged(math, "remainder")
def remainder(x: Any, y: Any, /) -> Value:
    a, size, rest = float_of(x), abs(float_of(y)), fmod(x, y)
    is_odd, beyond = abs(ops.fmod(a, 2 * size)) >= size, size - abs(rest)
    return ops.select((abs(rest) > beyond) | (ops.eq(abs(rest), beyond) & is_odd), rest - ops.sign(a) * size, rest)


@staged(math, "hypot")
def hypot(*coordinates: Any) -> Value:
    values = [float_of(x) for x in coordinates]
    return functools.reduce(ops.hypot, values) if len(values) > 1 else abs(values[0])


@staged(math, "dist")
def dist(p: Any, q: Any, /) -> Value:
    a, b = operands.value_of(p, ir.FLOAT), operands.value_of(q, ir.FLOAT)
    require(a.ndim == b.ndim == 1, TypeError, "must be sequences of real numbers")
    require(dims.same_shape(a.shape, b.shape), ValueError, "both points must have the same number of dimensions")
    return special.length(a - b)


@staged(math, "ldexp")
def ldexp(x: Any, i: Any, /) -> Value:
    return _require_finite(kernels.ldexp(float_of(x), _integer(i)), float_of(x))


@staged(math, "frexp")
def frexp(x: Any, /) -> tuple[Value, Value]:
    fraction, exponent = kernels.frexp(float_of(x))
    return fraction, ops.convert(exponent, ir.INDEX)


def _is_close(a: Value, b: Value, rel_tol: Any, abs_tol: Any) -> Value:
    relative, absolute = float_of(rel_tol), float_of(abs_tol)
    require(~((relative < 0) | (absolute < 0)), ValueError, "tolerances must be non-negative")
    gap = abs(a - b)
    near = (gap <= relative * abs(a)) | (gap <= relative * abs(b)) | (gap <= absolute)
    return ops.eq(a, b) | (near & ~kernels.isinf(a) & ~kernels.isinf(b))


@staged(math, "isclose")
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Value:
    return _is_close(float_of(a), float_of(b), rel_tol, abs_tol)


def rounding_error(a: Value, b: Value) -> Value:
    """What `a + b` lacks of the exact sum."""
    return ops.select(abs(a) >= abs(b), (a - (a + b)) + b, (b - (a + b)) + a)


@staged(math, "fsum")
def fsum(seq: Any, /) -> Value:
    """Neumaier's compensated sum, which is as exact as a sum in twice the precision."""
    terms = operands.value_of(seq, ir.FLOAT)
    require(terms.ndim == 1, TypeError, "must be a sequence of real numbers")

    def step(i: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        (total, lost), term = carry, ops.read(terms, [i])
        return True, [total + term, lost + rounding_error(total, term)]

    total, lost = ir.loop(step, [0.0, 0.0], count=terms.shape[0]).final
    insist(ops.isfinite(total), "`math.fsum` is supported only where the sum is finite.", "Use `np.sum`.")
    return total + lost


def _integer(x: Any) -> Value:
    return ir.as_value(as_index(x), ir.INDEX)


@staged(math, "gcd")
def gcd(*integers: Any) -> Value:
    return ops.absolute(functools.reduce(kernels.gcd, map(_integer, integers)))


def _times(a: Value, b: Value) -> Value:
    insist(~ops.mul_overflows(a, b), *scalars.TOO_LARGE)
    return a * b


@staged(math, "lcm")
def lcm(*integers: Any) -> Value:
    return ops.absolute(functools.reduce(lambda a, b: _times(a // kernels.gcd(a, b), b), map(_integer, integers)))


@staged(math, "isqrt")
def isqrt(n: Any, /) -> Value:
    x = _integer(n)
    require(x >= 0, ValueError, "isqrt() argument must be nonnegative")
    guess = ops.convert(ops.sqrt(ops.convert(x, ir.FLOAT)), ir.INDEX)
    return guess - ops.convert(guess * guess > x, ir.INDEX)


def _falling(n: Value, k: Value, divided: bool) -> Value:
    """`n (n - 1) ... (n - k + 1)`, over `k!` if `divided`."""
    require(n >= 0, ValueError, "n must be a non-negative integer")
    require(k >= 0, ValueError, "k must be a non-negative integer")

    def step(i: Value, carry: tuple[Value, ...]) -> tuple[Value, list[Value]]:
        shared = kernels.gcd(carry[0], i + 1) if divided else 1
        total, factor = carry[0] // shared, (n - i) // ((i + 1) // shared) if divided else n - i
        fits = ~ops.mul_overflows(total, factor)
        return fits, [total * factor, fits]

    count = ops.select(k > n, 0, ops.minimum(k, n - k) if divided else k)
    total, fits = ir.loop(step, [1, True], count=count).final
    insist(fits, *scalars.TOO_LARGE)
    return ops.select(k > n, 0, total)


@staged(math, "factorial")
def factorial(n: Any, /) -> Value:
    x = _integer(n)
    require(x >= 0, ValueError, "factorial() not defined for negative values")
    insist(x <= 20, *scalars.TOO_LARGE)
    return ops.read(ir.constant([math.factorial(k) for k in range(21)]), [x])


@staged(math, "comb")
def comb(n: Any, k: Any, /) -> Value:
    return _falling(_integer(n), _integer(k), divided=True)


@staged(math, "perm")
def perm(n: Any, k: Any = None, /) -> Value:
    return factorial(n) if k is None else _falling(_integer(n), _integer(k), divided=False)


def _complex(z: Any) -> Value:
    return ops.convert(scalar_of(z).value, COMPLEX)


def _register_complex(name: str, overflows: bool) -> None:
    @staged(cmath, name)
    def function(z: Any, /) -> Value:
        x = _complex(z)
        insist(kernels.isfinite(x), f"`cmath.{name}` is supported only for finite numbers.", "Use NumPy's function.")
        value = KERNELS[name.replace("a", "arc", 1) if name[0] == "a" else name](x)
        require(kernels.isfinite(value), *((OverflowError, RANGE) if overflows else (ValueError, DOMAIN)))
        return value


def _register_complex_test(name: str) -> None:
    @staged(cmath, name)
    def function(z: Any, /) -> Value:
        return KERNELS[name](_complex(z))


for _name in ("exp", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _register_complex(_name, overflows=True)
for _name in ("sqrt", "log", "log10", "asin", "acos", "atan", "asinh", "acosh", "atanh"):
    _register_complex(_name, overflows=False)
for _name in ("isnan", "isinf", "isfinite"):
    _register_complex_test(_name)


@staged(cmath, "phase")
def phase(z: Any, /) -> Value:
    return ops.arctan2(ops.imag(_complex(z)), ops.real(_complex(z)))


@staged(cmath, "polar")
def polar(z: Any, /) -> tuple[Value, Value]:
    return _require_finite(abs(_complex(z)), _complex(z)), phase(z)


@staged(cmath, "rect")
def rect(r: Any, phi: Any, /) -> Value:
    size, angle = float_of(r), float_of(phi)
    insist(
        ops.isfinite(size) & ops.isfinite(angle),
        "`cmath.rect` is supported only for finite numbers.",
        "Test them first.",
    )
    return ops.make_complex(size * ops.cos(angle), size * ops.sin(angle))


@staged(cmath, "isclose")
def complex_isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Value:
    return _is_close(_complex(a), _complex(b), rel_tol, abs_tol)
