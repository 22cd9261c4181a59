"""Arithmetic on lengths and conditions, each a Python object where it is known and an IR scalar otherwise."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import replaced as replaced
from loopgrad.arrays.arranging import without as without
from loopgrad.ir import Dim, Value
from loopgrad.staging.values.host import require, throw

Flag: TypeAlias = "bool | Value"


def flag(x: Any) -> Flag:
    """A condition in normal form: a Python bool if it is known."""
    if isinstance(x, Value):
        return bool(x.const) if x.is_const else x
    return bool(x)


def _combined(combine: Any, settling: bool, conditions: Iterable[Any]) -> Flag:
    flags = [flag(each) for each in conditions]
    if any(each is settling for each in flags):
        return settling
    unknown = [each for each in flags if isinstance(each, Value)]
    return flag(functools.reduce(combine, unknown)) if unknown else not settling


def all_of(*conditions: Any) -> Flag:
    return _combined(operator.and_, False, conditions)


def any_of(*conditions: Any) -> Flag:
    return _combined(operator.or_, True, conditions)


def negated(condition: Any) -> Flag:
    known = flag(condition)
    return ~known if isinstance(known, Value) else not known


def equal(a: Dim, b: Dim) -> Flag:
    return flag(ops.eq(a, b)) if isinstance(a, Value) or isinstance(b, Value) else a == b


def least(a: Dim, b: Dim) -> Dim:
    return ir.as_dim(ops.minimum(a, b)) if isinstance(a, Value) or isinstance(b, Value) else min(a, b)


def greatest(a: Dim, b: Dim) -> Dim:
    return ir.as_dim(ops.maximum(a, b)) if isinstance(a, Value) or isinstance(b, Value) else max(a, b)


def clamped(x: Dim, low: Dim, high: Dim) -> Dim:
    return least(greatest(x, low), high)


def pick(condition: Any, a: Dim, b: Dim) -> Dim:
    known = flag(condition)
    return ir.as_dim(ops.select(known, a, b) if isinstance(known, Value) else a if known else b)


def agreed(a: Dim, b: Dim) -> Dim:
    """The better name for two lengths that are known to be equal: a constant, or else the older value."""
    if isinstance(a, Value) and isinstance(b, Value):
        return a if a.serial <= b.serial else b
    return b if isinstance(a, Value) else a


def same_shape(a: Sequence[Dim], b: Sequence[Dim]) -> Flag:
    return len(a) == len(b) and all_of(*map(equal, a, b))


def shown(shape: Sequence[Any], comma: str = ",") -> tuple[Any, ...]:
    """A shape as the parts of a message."""
    parts = [part for length in shape for part in (length, comma)]
    return ("(", *parts[:-1], ",)" if len(shape) == 1 else ")")


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        throw(np.exceptions.AxisError, f"axis {axis} is out of bounds for array of dimension {rank}")
    return axis % rank


def not_negative(length: Dim, *message: object) -> Dim:
    """A length that the program gave, once checked. Its bounds then say that it is not negative."""
    require(length >= 0, ValueError, *message)
    return greatest(length, 0)


def product_fits(lengths: Sequence[Dim]) -> Flag:
    """Whether the product stays within 64 bits."""
    factors = [ir.as_value(length, ir.INDEX) for length in lengths]
    products = itertools.accumulate(factors, operator.mul)
    return all_of(*(~ops.mul_overflows(a, b) for a, b in zip(products, factors[1:], strict=False)))
