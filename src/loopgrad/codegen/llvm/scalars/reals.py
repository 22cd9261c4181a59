"""NumPy's meaning of each primitive on floats, integers and bools. A rule takes terms of one type and gives a term."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from loopgrad.codegen.llvm.scalars.elementary import all_lanes, evaluate
from loopgrad.codegen.llvm.symbols import BIT, I64, PURE, mangled, vector
from loopgrad.codegen.llvm.terms import Code, Term, bit_count, routine

Rules = dict[str, Callable[..., Any]]

# Powers that are no less exact as products.
PRODUCT_POWERS: dict[int, Callable[[Term], Any]] = {
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
}


def _instruction(opcode: str) -> Callable[[Term, Term], Any]:
    return lambda a, b: a.apply(opcode, b)


def _comparisons(prefix: str) -> Rules:
    def rule(predicate: str) -> Callable[[Term, Term], Any]:
        return lambda a, b: a.compare(predicate, b)

    return {"eq": operator.eq, "ne": operator.ne} | {name: rule(prefix + name) for name in ("lt", "le", "gt", "ge")}


def _intrinsic(family: str) -> Callable[..., Any]:
    return lambda x, *others: x.intrinsic(family, *others)


def _power(general: Callable[[Term, Term], Any]) -> Callable[[Term, Term], Any]:
    def rule(x: Term, y: Term) -> Any:
        for exponent, product in PRODUCT_POWERS.items():
            if y.text == y.like(exponent).text:
                return product(x)
        return general(x, y)

    return rule


def is_nan(x: Term) -> Any:
    return x.compare("uno", 0.0)


def _sign(x: Term) -> Any:
    return (x > 0).select(1, (x < 0).select(-1, (x == 0).select(0, x)))


def _differ_in_sign(remainder: Term, divisor: Term) -> Any:
    return (remainder != 0) & ((remainder < 0) ^ (divisor < 0))


def _float_mod(a: Term, b: Term) -> Any:
    left = evaluate("fmod", a, b)
    return (left == 0).select(a.like(0).intrinsic("copysign", b), _differ_in_sign(left, b).select(left + b, left))


def _float_floordiv(a: Term, b: Term) -> Any:
    left = evaluate("fmod", a, b)
    nearly = (a - left) / b
    nearly = _differ_in_sign(left, b).select(nearly - 1, nearly)
    floor = nearly.intrinsic("floor")
    whole = (nearly - floor > 0.5).select(floor + 1, floor)
    return (b == 0).select(a / b, (nearly == 0).select(a.like(0).intrinsic("copysign", a / b), whole))


def _scale(a: Term, b: Term, opcode: str = "fmul") -> Any:
    """The operands are masked rather than the product, which can then still fuse with a sum."""
    return (b != 0).select(a, 0).apply(opcode, (a != 0).select(b, 0))


def _lgamma(x: Term) -> Any:
    return (x == -math.inf).select(x, evaluate("lgamma", x))


_SAME_IN_C = "cbrt hypot exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf erfc fmod"
C_NAMES = {name: name for name in _SAME_IN_C.split()} | {"gamma": "tgamma"}
C_NAMES |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
NUMBER: Rules = {"neg": operator.neg, "add": operator.add, "sub": operator.sub, "mul": operator.mul}

FLOAT: Rules = {
    **NUMBER,
    **_comparisons("o"),
    **{name: functools.partial(evaluate, in_c) for name, in_c in C_NAMES.items()},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    "div": operator.truediv,
    "scale": _scale,
    "floordiv": _float_floordiv,
    "mod": _float_mod,
    "power": _power(functools.partial(evaluate, "pow")),
    "abs": abs,
    "sign": _sign,
    "maximum": lambda a, b: is_nan(a).select(a, a.max(b)),
    "minimum": lambda a, b: is_nan(a).select(a, a.min(b)),
    "lgamma": _lgamma,
    "isnan": is_nan,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}

# For where a product and a sum may be rounded as one.
CONTRACTED: Rules = {
    **FLOAT,
    **{name: _instruction(f"f{name} contract") for name in ("add", "sub", "mul")},
    "scale": functools.partial(_scale, opcode="fmul contract"),
}


@functools.cache
def _power_routine(type_: str) -> str:
    @routine(type_, type_, type_, name=f"lg_power.{mangled(type_)}", attributes=PURE)
    def by_squaring(c: Code, x: Term, y: Term) -> Any:
        result, base, exponent = c.variable(x.like(1)), c.variable(x), c.variable(y)
        with c.loop():
            c.break_if(all_lanes(exponent.value == 0))
            result.value *= (exponent.value & 1 != 0).select(base.value, 1)
            base.value *= base.value
            exponent.value = exponent.value.apply("lshr", 1)
        return result.value

    return by_squaring


def _unsigned_power(x: Term, y: Term) -> Any:
    return x.code.call(_power_routine(x.type), x, y)


def _is_too_far(shift: Term) -> Any:
    return shift.compare("uge", bit_count(shift.lane))


def _shift(opcode: str) -> Callable[[Term, Term], Any]:
    return lambda x, by: _is_too_far(by).select(0, x.apply(opcode, by & bit_count(x.lane) - 1))


def _harmless(divisor: Term) -> Any:
    """1 in place of the two divisors that can trap, 0 and -1. Both leave no remainder, as 1 does."""
    return (divisor + 1).compare("ult", 2).select(1, divisor)


def _signed_floordiv(a: Term, b: Term) -> Any:
    divisor = _harmless(b)
    floor = a // divisor - _differ_in_sign(a % divisor, b).to(a.lane)
    return (divisor == b).select(floor, a * b)


def _signed_mod(a: Term, b: Term) -> Any:
    left = a % _harmless(b)
    return _differ_in_sign(left, b).select(left + b, left)


def _unsigned_mod(a: Term, b: Term) -> Any:
    return a.apply("urem", b.intrinsic("umax", 1))


def _overflows(operation: str) -> Callable[[Term, Term], Any]:
    def rule(a: Term, b: Term) -> Any:
        return a.code.emit(vector(BIT, a.width), f"extractvalue {a.intrinsic(f's{operation}.with.overflow', b)}, 1")

    return rule


BOOLEAN: Rules = {
    **_comparisons("u"),
    **{name: _instruction(name) for name in ("and", "or", "xor")},
    "not": operator.invert,
    "maximum": _intrinsic("umax"),
    "minimum": _intrinsic("umin"),
}

UNSIGNED: Rules = {
    **NUMBER,
    **BOOLEAN,
    "floordiv": lambda a, b: (b == 0).select(0, a.apply("udiv", b.intrinsic("umax", 1))),
    "mod": _unsigned_mod,
    "fmod": _unsigned_mod,
    "power": _power(_unsigned_power),
    "abs": lambda x: x,
    "sign": lambda x: x.intrinsic("umin", 1),
    "shift_left": _shift("shl"),
    "shift_right": _shift("lshr"),
}

SIGNED: Rules = {
    **UNSIGNED,
    **_comparisons("s"),
    **{f"{operation}_overflows": _overflows(operation) for operation in ("add", "sub", "mul")},
    "fits_in_memory": lambda size: size.to(I64) <= size.code.fn.module.target.memory_bytes,
    "floordiv": _signed_floordiv,
    "mod": _signed_mod,
    "fmod": lambda a, b: a % _harmless(b),
    "power": _power(lambda x, y: _unsigned_power(x, y.max(0))),
    "abs": abs,
    "sign": _sign,
    "maximum": _intrinsic("smax"),
    "minimum": _intrinsic("smin"),
    "shift_right": lambda x, by: x >> by.intrinsic("umin", bit_count(x.lane) - 1),
}
