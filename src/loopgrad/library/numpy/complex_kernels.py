"""The elementary functions of a complex number, from real ones and the complex `sqrt`, `exp` and `log`.

The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987), so the sign of a zero picks
the side of a cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from loopgrad import ops
from loopgrad.ir import Value


def _parts(z: Value) -> tuple[Value, Value]:
    return ops.real(z), ops.imag(z)


def _times_i(z: Value) -> Value:
    return ops.make_complex(-ops.imag(z), ops.real(z))


def _over_i(z: Value) -> Value:
    return ops.make_complex(ops.imag(z), -ops.real(z))


def scaled(z: Value, factor: Value | float) -> Value:
    return ops.make_complex(ops.real(z) * factor, ops.imag(z) * factor)


def sign(z: Value) -> Value:
    size = abs(z)
    return scaled(z, 1 / ops.select(ops.eq(size, 0), 1.0, size))


def sinh(z: Value) -> Value:
    x, y = _parts(z)
    return ops.make_complex(ops.sinh(x) * ops.cos(y), ops.scale(ops.cosh(x), ops.sin(y)))


def cosh(z: Value) -> Value:
    x, y = _parts(z)
    return ops.make_complex(ops.cosh(x) * ops.cos(y), ops.scale(ops.sinh(x), ops.sin(y)))


def tanh(z: Value) -> Value:
    x, y = _parts(z)
    a, b, sech = ops.tanh(x), ops.tan(y), 1 / ops.cosh(x)
    below = 1 + (a * b) * (a * b)
    return ops.make_complex(a * (1 + b * b) / below, b / below * sech * sech)


def _root(x: Value, y: Value) -> tuple[Value, Value]:
    return _parts(ops.sqrt(ops.make_complex(x, y)))


def arcsin(z: Value) -> Value:
    x, y = _parts(z)
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    return ops.make_complex(ops.arctan2(x, a * c - b * d), ops.arcsinh(a * d - b * c))


def arccos(z: Value) -> Value:
    x, y = _parts(z)
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    return ops.make_complex(2 * ops.arctan2(a, c), ops.arcsinh(c * b - d * a))


def arccosh(z: Value) -> Value:
    x, y = _parts(z)
    (a, b), (c, d) = _root(x - 1, y), _root(x + 1, y)
    return ops.make_complex(ops.arcsinh(a * c + b * d), 2 * ops.arctan2(b, c))


def arctanh(z: Value) -> Value:
    x, y = _parts(z)
    side = ops.copysign(1.0, x)
    right = side * x
    real = side * ops.log1p(4 * right / ((1 - right) * (1 - right) + y * y)) / 4
    return ops.make_complex(real, ops.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2)


def expm1(z: Value) -> Value:
    x, y = _parts(z)
    half = ops.sin(y / 2)
    return ops.make_complex(ops.expm1(x) * ops.cos(y) - 2 * half * half, ops.exp(x) * ops.sin(y))


ELEMENTARY: dict[str, Callable[[Value], Value]] = {
    "exp2": lambda z: ops.exp(scaled(z, math.log(2))),
    "expm1": expm1,
    "log2": lambda z: scaled(ops.log(z), math.log2(math.e)),
    "log10": lambda z: scaled(ops.log(z), math.log10(math.e)),
    "log1p": lambda z: ops.log(ops.make_complex(1 + ops.real(z), ops.imag(z))),
    "sin": lambda z: _over_i(sinh(_times_i(z))),
    "cos": lambda z: cosh(_times_i(z)),
    "tan": lambda z: _over_i(tanh(_times_i(z))),
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "arcsin": arcsin,
    "arccos": arccos,
    "arctan": lambda z: _over_i(arctanh(_times_i(z))),
    "arcsinh": lambda z: _over_i(arcsin(_times_i(z))),
    "arccosh": arccosh,
    "arctanh": arctanh,
}
