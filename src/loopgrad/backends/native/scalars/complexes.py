"""NumPy's meaning of each primitive on complex numbers."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

from loopgrad.backends.native.runtime.symbols import F64, I64, PURE, external
from loopgrad.backends.native.runtime.terms import Code, Term, routine
from loopgrad.backends.native.scalars.elementary import evaluate
from loopgrad.backends.native.scalars.reals import Rules

PAIR = f"{{{F64}, {F64}}}"
# NumPy multiplies out whole powers below this.
PRODUCT_POWER_LIMIT = 100


@dataclass(frozen=True, eq=False)
class Complex:
    real: Any
    imag: Any

    @staticmethod
    def of(pair: Term) -> Complex:
        part = pair.type[1 : pair.type.index(",")]
        return Complex(*(pair.code.emit(part, f"extractvalue {pair}, {position}") for position in (0, 1)))

    def packed(self) -> Any:
        type_, code = f"{{{self.real.type}, {self.real.type}}}", self.real.code
        half = code.emit(type_, f"insertvalue {type_} poison, {self.real}, 0")
        return code.emit(type_, f"insertvalue {half}, {self.imag}, 1")

    def like(self, number: complex) -> Complex:
        return Complex(self.real.like(number.real), self.real.like(number.imag))

    def to(self, part: str) -> Complex:
        return Complex(self.real.to(part), self.imag.to(part))

    def unless(self, condition: Term, other: Complex) -> Complex:
        return Complex(condition.select(other.real, self.real), condition.select(other.imag, self.imag))

    def is_zero(self) -> Any:
        return (self.real == 0) & (self.imag == 0)

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which squares nothing. Turning both by a right angle makes its two cases one."""
        steep = ~(abs(other.real) >= abs(other.imag))
        a, b = (each.unless(steep, Complex(each.imag, -each.real)) for each in (self, other))
        ratio = b.imag / b.real
        scale = 1 / (b.real + b.imag * ratio)
        quotient = Complex((a.real + a.imag * ratio) * scale, (a.imag - a.real * ratio) * scale)
        return quotient.unless(other.is_zero(), Complex(self.real / 0.0, self.imag / 0.0))

    def __abs__(self) -> Any:
        return evaluate("hypot", self.real, self.imag)


def _from_libm(name: str, *args: Complex) -> Complex:
    """On the platforms that we support, C passes a complex double as two doubles."""
    parts = [part.to(F64) for arg in args for part in (arg.real, arg.imag)]
    symbol = external(name, PAIR, *[F64] * len(parts), attributes=PURE)
    return Complex.of(parts[0].code.call(symbol, *parts)).to(args[0].real.type)


@routine(PAIR, PAIR, PAIR, attributes=PURE)
def lg_complex_power(c: Code, base: Term, exponent: Term) -> Any:
    x, y = Complex.of(base), Complex.of(exponent)
    c.return_if(y.is_zero(), x.like(1).packed())
    c.return_if(x.is_zero(), x.like(complex(math.nan, math.nan)).unless(y.real > 0, x.like(0)).packed())
    whole = (y.imag == 0) & (y.real == y.real.intrinsic("trunc")) & (abs(y.real) < PRODUCT_POWER_LIMIT)
    with c.when(~whole):
        c.ret(_from_libm("cpow", x, y).packed())
    count, real, imag = abs(y.real).to(I64), c.variable(x.real), c.variable(x.imag)
    for bit in c.range(62 - count.intrinsic("ctlz", True), -1, -1):
        so_far = Complex(real.value, imag.value)
        square = so_far * so_far
        following = square.unless(count >> bit & 1 != 0, square * x)
        real.value, imag.value = following.real, following.imag
    product = Complex(real.value, imag.value)
    return product.unless(y.real < 0, x.like(1) / product).packed()


def _power(x: Complex, y: Complex) -> Complex:
    return Complex.of(x.real.code.call(lg_complex_power, x.to(F64).packed(), y.to(F64).packed())).to(x.real.type)


def _equal(a: Complex, b: Complex) -> Any:
    return (a.real == b.real) & (a.imag == b.imag)


COMPLEX: Rules = {
    "neg": operator.neg,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "scale": lambda a, b: (a * b).unless(a.is_zero() | b.is_zero(), a.like(0)),
    "power": _power,
    "abs": abs,
    "sqrt": lambda x: _from_libm("csqrt", x),
    "exp": lambda x: _from_libm("cexp", x),
    "log": lambda x: _from_libm("clog", x),
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "conj": Complex.conj,
    "eq": _equal,
    "ne": lambda a, b: ~_equal(a, b),
}
