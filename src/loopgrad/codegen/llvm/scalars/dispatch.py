"""Finds a primitive's rule by its operands' dtype, and converts between dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.codegen.llvm.complex_terms import Complex, make_complex
from loopgrad.codegen.llvm.scalars import reals, scipy_loops
from loopgrad.codegen.llvm.scalars.complexes import COMPLEX
from loopgrad.codegen.llvm.symbols import F32, F64, I32, I64
from loopgrad.codegen.llvm.terms import Term, bit_count, llvm_type, part_type
from loopgrad.ops.special import PREFIX

HALF = "half"
_RULES = {"b": reals.BOOLEAN, "u": reals.UNSIGNED, "i": reals.SIGNED, "f": reals.FLOAT, "c": COMPLEX}


def apply(name: str, dtype: np.dtype, result: np.dtype, args: Sequence[Term], contract: bool = False) -> Any:
    """A primitive whose first operand has this dtype. With `contract`, a product may fuse with a sum."""
    if name == "select":
        return args[0].select(*args[1:])
    if name == "convert":
        return _convert(args[0], dtype, result)
    if name == "complex":
        return make_complex(*(arg.to(part_type(result)) for arg in args))
    if name.startswith(PREFIX):
        return scipy_loops.call(name, args)
    if args[0].lane == HALF:
        return reals.FLOAT[name](*(arg.to(F32) for arg in args)).to(llvm_type(result))
    return (reals.CONTRACTED if contract and dtype.kind == "f" else _RULES[dtype.kind])[name](*args)


def _convert(x: Term, source: np.dtype, target: np.dtype) -> Any:
    if target.kind == "b":
        return x != 0
    if isinstance(x, Complex) and target.kind == "c":
        return x.with_parts(part_type(target))
    x, unsigned = x.real, source.kind == "u"
    if target.kind in "iu":
        return _to_integer(x, unsigned, target)
    if target.kind == "f":
        return _to_float(x, unsigned, llvm_type(target))
    return make_complex(_to_float(x, unsigned, part_type(target)), 0)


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
