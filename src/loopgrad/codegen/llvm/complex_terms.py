"""Complex numbers in the notation of `terms`. Each is a pair of floats, or of vectors of them, in one register."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from loopgrad.codegen.llvm import systems
from loopgrad.codegen.llvm.symbols import F64, PURE, external, lanes, pair
from loopgrad.codegen.llvm.terms import COMPLEX_PARTS, Code, Term


def make_complex(real: Term, imag: Any) -> Complex:
    type_, code = pair(real.type), real.code
    half = code.emit(type_, f"insertvalue {type_} poison, {real}, 0")
    return code.emit(type_, f"insertvalue {half}, {real.like(imag)}, 1")


class Complex(Term):
    def __init__(self, code: Code, type_: str, text: str) -> None:
        super().__init__(code, type_, text)
        self.width, self.part = lanes(COMPLEX_PARTS[type_])

    @property
    def real(self) -> Any:
        return self.code.emit(COMPLEX_PARTS[self.type], f"extractvalue {self}, 0")

    @property
    def imag(self) -> Any:
        return self.code.emit(COMPLEX_PARTS[self.type], f"extractvalue {self}, 1")

    def conj(self) -> Complex:
        return make_complex(self.real, -self.imag)

    def with_parts(self, part: str) -> Complex:
        return make_complex(self.real.to(part), self.imag.to(part))

    def chosen(self, condition: Term, then: Term, otherwise: Term) -> Complex:
        return make_complex(condition.select(then.real, otherwise.real), condition.select(then.imag, otherwise.imag))

    def splat(self, width: int) -> Complex:
        return make_complex(self.real.splat(width), self.imag.splat(width))

    def shuffle(self, order: Sequence[int], other: Term | None = None) -> Complex:
        second = self if other is None else other
        return make_complex(self.real.shuffle(order, second.real), self.imag.shuffle(order, second.imag))

    def extract(self, position: int) -> Complex:
        return make_complex(self.real.extract(position), self.imag.extract(position))

    def insert(self, position: int, lane: Term) -> Complex:
        return make_complex(self.real.insert(position, lane.real), self.imag.insert(position, lane.imag))

    def apply(self, opcode: str, other: Any) -> Complex:
        other = self.like(other)
        if not isinstance(other, Complex):
            assert opcode in ("fmul", "fdiv"), "a real number only scales a complex one"
            return make_complex(self.real.apply(opcode, other), self.imag.apply(opcode, other))
        if opcode == "fdiv":
            return self._over(other)
        a, b, c, d = self.real, self.imag, other.real, other.imag
        if opcode == "fmul":
            return make_complex(a * c - b * d, a * d + b * c)
        return make_complex(a.apply(opcode, c), b.apply(opcode, d))

    def _over(self, other: Complex) -> Complex:
        """Smith's method, which squares nothing. Turning both by a right angle makes its two cases one."""
        flat = abs(other.real) >= abs(other.imag)
        a, b = (flat.select(each, make_complex(each.imag, -each.real)) for each in (self, other))
        ratio = b.imag / b.real
        quotient = make_complex(a.real + a.imag * ratio, a.imag - a.real * ratio) * (1 / (b.real + b.imag * ratio))
        return (other == 0).select(self * self.real.like(math.inf), quotient)

    def compare(self, predicate: str, other: Any) -> Any:
        other = self.like(other)
        equal = (self.real == other.real) & (self.imag == other.imag)
        return {"oeq": equal, "une": ~equal}[predicate]

    def __neg__(self) -> Complex:
        return make_complex(-self.real, -self.imag)

    def __abs__(self) -> Any:
        return from_libm("hypot", self.real, self.imag)


def from_libm(name: str, *args: Term) -> Any:
    """A function of the C library's on doubles or complex doubles."""
    first: Any = args[0]
    if own := first.code.fn.module.own_libm:
        return own(name, *args)
    if isinstance(first, Complex):
        wide = [arg.with_parts(F64) for arg in args if isinstance(arg, Complex)]
        return systems.current.call_complex(first.code, name, *wide).with_parts(first.part)
    symbol = external(name, F64, *[F64] * len(args), attributes=PURE)
    return first.code.call(symbol, *(arg.to(F64) for arg in args)).to(first.type)


Term.kinds.update(dict.fromkeys(COMPLEX_PARTS, Complex))
