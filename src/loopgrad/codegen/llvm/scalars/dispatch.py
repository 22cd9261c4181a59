"""Finds a primitive's rule by its operands' dtype, and converts between dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.codegen.llvm import terms
from loopgrad.codegen.llvm.complex_terms import Complex, make_complex
from loopgrad.codegen.llvm.scalars import elementary, reals
from loopgrad.codegen.llvm.scalars.complexes import COMPLEX
from loopgrad.codegen.llvm.symbols import F32, F64, I32, I64
from loopgrad.codegen.llvm.terms import Code, Term, bit_count, llvm_type
from loopgrad.codegen.llvm.writer import Function

HALF = "half"
_RULES = {"b": reals.BOOLEAN, "u": reals.UNSIGNED, "i": reals.SIGNED, "f": reals.FLOAT, "c": COMPLEX}
_COSTS = {"scale": 2, "div": 5, "sqrt": 8, "hypot": 10, "exp": 10, "log": 12, "floordiv": 20, "mod": 20, "power": 25}


def literal(value: Any, dtype: np.dtype, width: int = 1) -> str:
    return terms.literal(value, llvm_type(dtype, width))


def cost(name: str) -> int:
    """Roughly how many cycles the primitive takes on one double, in a stream of them."""
    if name in _COSTS:
        return _COSTS[name]
    if name in elementary.METHODS:
        return 18
    return 50 if name in reals.C_NAMES or name == "lgamma" else 1


def emit(
    fn: Function,
    name: str,
    dtypes: Sequence[np.dtype],
    result_dtype: np.dtype,
    operands: Sequence[str],
    width: int = 1,
    contract: bool = False,
) -> str:
    """The result of a primitive, in the current block. With `contract`, a product may fuse with a sum."""
    code, dtype = Code(fn), dtypes[0]
    args = [code.term(llvm_type(each, width), operand) for each, operand in zip(dtypes, operands, strict=True)]
    if name == "select":
        result = args[0].select(*args[1:])
    elif name == "convert":
        result = _convert(args[0], dtype, result_dtype)
    elif name == "complex":
        result = make_complex(*(arg.to(_part_type(result_dtype)) for arg in args))
    elif args[0].lane == HALF:
        result = reals.FLOAT[name](*(arg.to(F32) for arg in args)).to(llvm_type(result_dtype))
    else:
        result = (reals.CONTRACTED if contract and dtype.kind == "f" else _RULES[dtype.kind])[name](*args)
    return result.text


def _part_type(dtype: np.dtype) -> str:
    return llvm_type(np.finfo(dtype).dtype)


def _convert(x: Term, source: np.dtype, target: np.dtype) -> Any:
    if target.kind == "b":
        return x != 0
    if isinstance(x, Complex) and target.kind == "c":
        return x.with_parts(_part_type(target))
    x, unsigned = x.real, source.kind == "u"
    if target.kind in "iu":
        return _to_integer(x, unsigned, target)
    if target.kind == "f":
        return _to_float(x, unsigned, llvm_type(target))
    return make_complex(_to_float(x, unsigned, _part_type(target)), 0)


def _to_integer(x: Term, unsigned: bool, target: np.dtype) -> Any:
    lane = llvm_type(target)
    if x.is_float:
        # As NumPy does, go through a signed type that holds all of the target, so that -1.0 wraps round.
        wide = I32 if np.can_cast(target, np.int32) else I64
        whole = _frozen(x.cast("fptosi", wide))
        return (x >= 2.0**63).select(_frozen(x.cast("fptoui", I64)), whole) if target == np.uint64 else whole.to(lane)
    return x.cast("zext", lane) if unsigned and bit_count(lane) > bit_count(x.lane) else x.to(lane)


def _frozen(x: Term) -> Any:
    return x.code.emit(x.type, f"freeze {x}")


def _to_float(x: Term, unsigned: bool, lane: str) -> Any:
    if lane == HALF and x.lane == F64:
        return _round_to_odd(x).to(HALF)
    # Any integer that a float cannot hold is infinite as a half.
    first = F32 if lane == HALF else lane
    return (x.cast("uitofp", first) if unsigned else x.to(first)).to(lane)


def _round_to_odd(x: Term) -> Any:
    """A float that rounds to the same half as this double. CPUs have no instruction that goes straight there."""
    dropped = (1 << 29) - 1
    sticky = (x.bits() & dropped != 0).to(I64) << 29
    return (x.bits() & ~dropped | sticky).cast("bitcast", F64).to(F32)
