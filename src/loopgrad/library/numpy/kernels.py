"""What each ufunc computes, on IR values that already have the dtypes of NumPy's loop and one shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import special
from loopgrad.arrays.matrices import conjugate
from loopgrad.ir import Value
from loopgrad.library.numpy import complex_kernels
from loopgrad.staging.values.host import require
from loopgrad.staging.values.scalars import nonzero

Kernel = Callable[..., Any]
# Up to here, a power by repeated multiplication stays within a few units in the last place.
LARGEST_MULTIPLIED_POWER = 8


def every(mask: Value) -> Value:
    return ops.reduce(mask, "min")


def some(mask: Value) -> Value:
    return ops.reduce(mask, "max")


def like(x: Value, fill: Any, dtype: Any = None) -> Value:
    return ops.full(x.shape, fill, dtype or x.dtype)


def _by_kind(default: Kernel, **special: Kernel) -> Kernel:
    """A kernel with other forms for some kinds of dtype. Each keyword lists its kinds, as in `biu`."""
    table = {kind: kernel for kinds, kernel in special.items() for kind in kinds}
    return lambda *operands: table.get(operands[0].dtype.kind, default)(*operands)


def _unchanged(x: Value) -> Value:
    return x


def multiplied(x: Value, times: int) -> Value:
    """`x ** times` by squaring, for a positive exponent."""
    if times == 1:
        return x
    half = multiplied(x, times // 2)
    return half * half * x if times % 2 else half * half


def _half_power(x: Value, exponent: float) -> Value:
    """`x ** exponent` for an odd number of halves. As with `pow`, minus zero and minus infinity lose their sign."""
    root, whole = ops.select(ops.eq(x, -math.inf), math.inf, ops.sqrt(x + 0.0)), int(abs(exponent))
    value = multiplied(abs(x), whole) * root if whole else root
    return value if exponent > 0 else 1 / value


def _constant_power(x: Value, exponent: float) -> Value | None:
    """`x ** exponent` without `pow`, where products and a root give it."""
    if exponent.is_integer() and exponent >= 0:
        return multiplied(x, int(exponent)) if exponent else like(x, 1)
    if exponent == 0.5 and x.ndim:
        return ops.sqrt(x)
    if x.dtype.kind != "f":
        return None
    if exponent in (-1, -2):
        return multiplied(1 / x, -int(exponent))
    return _half_power(x, exponent) if exponent % 1 == 0.5 else None


def power(x: Value, y: Value) -> Value:
    is_small = y.is_const and not y.ndim and not y.const.imag and abs(float(y.const.real)) <= LARGEST_MULTIPLIED_POWER
    if is_small and (value := _constant_power(x, float(y.const.real))) is not None:
        return value
    if y.dtype.kind == "i":
        require(every(y >= 0), ValueError, "Integers to negative integer powers are not allowed.")
    return ops.power(x, y)


def _ordering(strict: Kernel, compare: Kernel) -> Kernel:
    """Complex numbers are ordered by their real parts, and then by their imaginary parts."""

    def of_complex(a: Value, b: Value) -> Value:
        comparable = ~(ops.isnan(ops.imag(a)) | ops.isnan(ops.imag(b)))
        tied = ops.eq(ops.real(a), ops.real(b)) & compare(ops.imag(a), ops.imag(b))
        return (strict(ops.real(a), ops.real(b)) & comparable) | tied

    return _by_kind(compare, c=of_complex)


def _of_parts(test: Kernel, combine: Kernel, of_integers: bool) -> Kernel:
    return _by_kind(
        test, biu=lambda x: like(x, of_integers, ir.BOOL), c=lambda z: combine(test(ops.real(z)), test(ops.imag(z)))
    )


isnan = _of_parts(ops.isnan, ops.or_, False)
isinf = _of_parts(ops.isinf, ops.or_, False)
isfinite = _of_parts(ops.isfinite, ops.and_, True)
less, less_equal = _ordering(ops.lt, ops.lt), _ordering(ops.lt, ops.le)
greater, greater_equal = _ordering(ops.gt, ops.gt), _ordering(ops.gt, ops.ge)
maximum = _by_kind(ops.maximum, c=lambda a, b: ops.select(isnan(a) | greater_equal(a, b), a, b))
minimum = _by_kind(ops.minimum, c=lambda a, b: ops.select(isnan(a) | less_equal(a, b), a, b))
real = _by_kind(_unchanged, c=ops.real)
imag = _by_kind(lambda x: like(x, 0), c=ops.imag)


def _skipping_nan(extreme: Kernel) -> Kernel:
    return _by_kind(lambda a, b: ops.select(isnan(a), b, ops.select(isnan(b), a, extreme(a, b))), biu=extreme)


def squared_magnitude(x: Value) -> Value:
    return ops.real(x) * ops.real(x) + ops.imag(x) * ops.imag(x) if x.dtype.kind == "c" else x * x


def gcd(a: Value, b: Value) -> Value:
    shape = a.shape or b.shape

    def step(_: Value, pair: tuple[Value, ...]) -> tuple[Value, tuple[Value, Value]]:
        larger, smaller = pair
        rest = larger % smaller
        return some(nonzero(rest)), (ops.select(nonzero(smaller), smaller, larger), rest)

    return ir.loop(step, [ops.broadcast(abs(x), shape) for x in (a, b)]).final[0]


def _bit_count(x: Value) -> Value:
    bits = ops.convert(abs(x), np.uint64)
    bits = bits - (ops.shift_right(bits, 1) & 0x5555555555555555)
    bits = (bits & 0x3333333333333333) + (ops.shift_right(bits, 2) & 0x3333333333333333)
    bits = (bits + ops.shift_right(bits, 4)) & 0x0F0F0F0F0F0F0F0F
    return ops.convert(ops.shift_right(bits * 0x0101010101010101, 56), np.uint8)


def ldexp(x: Value, exponent: Value) -> Value:
    # In three steps, because the whole factor may be out of range when the result is not.
    most = np.finfo(x.dtype).maxexp - 2
    rest = ops.convert(exponent, x.dtype)
    for _ in range(3):
        part = ops.minimum(ops.maximum(rest, -most), most)
        x, rest = x * ops.exp2(part), rest - part
    return x


def frexp(x: Value) -> tuple[Value, Value]:
    ordinary = ops.isfinite(x) & nonzero(x)
    guess = ops.convert(ops.floor(ops.log2(abs(ops.select(ordinary, x, 0.5)))), np.int32) + 1
    size = abs(ldexp(x, -guess))
    exponent = guess + ops.convert(ordinary & (size >= 1), np.int32) - ops.convert(ordinary & (size < 0.5), np.int32)
    return ldexp(x, -exponent), exponent


def modf(x: Value) -> tuple[Value, Value]:
    fraction = ops.select(ops.isinf(x), 0.0, x - ops.trunc(x))
    return ops.select(ops.eq(fraction, 0), ops.copysign(fraction, x), fraction), ops.trunc(x)


def _gap(x: Value, outwards: Value) -> Value:
    """The distance from a finite float to the next one, away from zero or towards it."""
    info, (fraction, exponent) = np.finfo(x.dtype), frexp(ops.stop_gradient(x))
    finer = ops.convert(~outwards & ops.eq(abs(fraction), 0.5), np.int32)
    gap = ldexp(like(x, 1), exponent - finer - (info.nmant + 1))
    return ops.select(abs(x) <= info.tiny, info.smallest_subnormal, gap)


def nextafter(x: Value, towards: Value) -> Value:
    x = ops.broadcast(x, x.shape or towards.shape)
    gap, most = _gap(x, ops.eq(towards > x, x > 0)), np.finfo(x.dtype).max
    stepped = ops.select(ops.isinf(x), ops.copysign(most, x), ops.select(towards > x, x + gap, x - gap))
    return ops.select(ops.eq(x, towards) | ops.isnan(towards), towards, stepped)


def _heaviside(x: Value, at_zero: Value) -> Value:
    return ops.select(ops.eq(x, 0), at_zero, ops.maximum(ops.sign(x), 0))


def _integer_reciprocal(x: Value) -> Value:
    return ops.convert(1 / ops.convert(x, ir.FLOAT), x.dtype)


KERNELS: dict[str, Kernel] = {
    "add": _by_kind(ops.add, b=ops.or_),
    "subtract": ops.sub,
    "multiply": _by_kind(ops.mul, b=ops.and_),
    "divide": ops.div,
    "floor_divide": ops.floordiv,
    "remainder": ops.mod,
    "fmod": ops.fmod,
    "divmod": lambda a, b: (a // b, a % b),
    "power": power,
    "float_power": power,
    "negative": ops.neg,
    "positive": _unchanged,
    "absolute": _by_kind(ops.absolute, bu=_unchanged),
    "fabs": ops.absolute,
    "sign": _by_kind(ops.sign, c=complex_kernels.sign),
    "signbit": lambda x: ops.copysign(1.0, x) < 0,
    "copysign": ops.copysign,
    "heaviside": _heaviside,
    "conjugate": conjugate,
    "square": lambda x: x * x,
    "reciprocal": _by_kind(lambda x: 1 / x, iu=_integer_reciprocal),
    "sqrt": ops.sqrt,
    "cbrt": ops.cbrt,
    "hypot": ops.hypot,
    "exp": ops.exp,
    "log": ops.log,
    "logaddexp": special.logaddexp,
    "logaddexp2": special.logaddexp2,
    "arctan2": ops.arctan2,
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "floor": _by_kind(_unchanged, f=ops.floor),
    "ceil": _by_kind(_unchanged, f=ops.ceil),
    "trunc": _by_kind(_unchanged, f=ops.trunc),
    "rint": _by_kind(ops.rint, c=lambda z: ops.make_complex(ops.rint(ops.real(z)), ops.rint(ops.imag(z)))),
    "nextafter": nextafter,
    "spacing": lambda x: nextafter(x, ops.select(x < 0, like(x, -math.inf), math.inf)) - x,
    "modf": modf,
    "ldexp": ldexp,
    "frexp": frexp,
    "maximum": maximum,
    "minimum": minimum,
    "fmax": _skipping_nan(maximum),
    "fmin": _skipping_nan(minimum),
    "gcd": gcd,
    "lcm": lambda a, b: abs(a) // gcd(a, b) * abs(b),
    "equal": ops.eq,
    "not_equal": ops.ne,
    "less": less,
    "less_equal": less_equal,
    "greater": greater,
    "greater_equal": greater_equal,
    "isnan": isnan,
    "isinf": isinf,
    "isfinite": isfinite,
    "logical_not": lambda x: ~nonzero(x),
    "logical_and": lambda a, b: nonzero(a) & nonzero(b),
    "logical_or": lambda a, b: nonzero(a) | nonzero(b),
    "logical_xor": lambda a, b: nonzero(a) ^ nonzero(b),
    "invert": ops.not_,
    "bitwise_and": ops.and_,
    "bitwise_or": ops.or_,
    "bitwise_xor": ops.xor,
    "bitwise_count": _bit_count,
    "left_shift": ops.shift_left,
    "right_shift": ops.shift_right,
    **{name: _by_kind(getattr(ops, name), c=kernel) for name, kernel in complex_kernels.ELEMENTARY.items()},
}
