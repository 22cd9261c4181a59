"""NumPy's meaning of each primitive on complex numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from loopgrad.codegen.llvm.complex_terms import Complex, from_libm, make_complex
from loopgrad.codegen.llvm.scalars.elementary import EXP_RANGE, all_lanes, evaluate
from loopgrad.codegen.llvm.scalars.reals import NUMBER, Rules
from loopgrad.codegen.llvm.symbols import F64, I64, PURE, pair
from loopgrad.codegen.llvm.terms import Code, routine

# NumPy multiplies out whole powers below this.
PRODUCT_POWER_LIMIT = 100


@routine(pair(F64), pair(F64), pair(F64), attributes=PURE)
def lg_complex_power(c: Code, x: Complex, y: Complex) -> Any:
    c.return_if(y == 0, 1)
    c.return_if(x == 0, (y.real > 0).select(x.like(0), complex(math.nan, math.nan)))
    whole = (y.imag == 0) & (y.real == y.real.intrinsic("trunc")) & (abs(y.real) < PRODUCT_POWER_LIMIT)
    with c.when(~whole):
        c.ret(from_libm("cpow", x, y))
    count, product = abs(y.real).to(I64), c.variable(x)
    for bit in c.range(62 - count.intrinsic("ctlz", True), -1, -1):
        square = product.value * product.value
        product.value = (count >> bit & 1 != 0).select(square * x, square)
    return (y.real < 0).select(1 / product.value, product.value)


def _power(x: Complex, y: Complex) -> Complex:
    return x.code.call(lg_complex_power, x.with_parts(F64), y.with_parts(F64)).with_parts(x.part)


def _lane_by_lane(rule: Callable[..., Complex], *args: Complex) -> Complex:
    result = args[0]
    for lane in range(result.width):
        result = result.insert(lane, rule(*(arg.extract(lane) for arg in args)))
    return result


def _in_c(name: str) -> Callable[[Complex], Complex]:
    return functools.partial(_lane_by_lane, functools.partial(from_libm, name))


def _exp(x: Complex) -> Complex:
    """The C library is asked only where the size alone would overflow, or a part is not finite."""
    wide = x.with_parts(F64)
    turned = make_complex(evaluate("cos", wide.imag), evaluate("sin", wide.imag))
    result = x.code.variable(turned * evaluate("exp", wide.real))
    with x.code.when(~all_lanes((wide.real < EXP_RANGE) & (abs(wide.imag) < math.inf)), rarely=True):
        result.value = _in_c("cexp")(wide)
    return result.value.with_parts(x.part)


COMPLEX: Rules = {
    **NUMBER,
    "sqrt": _in_c("csqrt"),
    "log": _in_c("clog"),
    "exp": _exp,
    "div": operator.truediv,
    "scale": lambda a, b: ((a == 0) | (b == 0)).select(0, a * b),
    "power": functools.partial(_lane_by_lane, _power),
    "abs": lambda x: evaluate("hypot", x.real, x.imag),
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "conj": Complex.conj,
    "eq": operator.eq,
    "ne": operator.ne,
}
