"""The scalars of a plan: symbols, and formulas over them for lengths, strides and offsets.

Arithmetic on an `Int` folds what is known. Equal formulas are one object, so `==` holds only between sure equals.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from loopgrad import ir

# Stands for any size that cannot be allocated.
HUGE = 2**62


class Symbolic:
    """A scalar that is known only at run time. If it is a length, it is at most `limit`."""

    __slots__ = ("__weakref__", "dtype", "is_flag", "limit")
    __array_ufunc__ = None

    def __init__(self, dtype: np.dtype, limit: int, is_flag: bool) -> None:
        # A flag is zero or one. As a stride, it is one unless an axis of length one is being broadcast.
        self.dtype, self.limit, self.is_flag = dtype, min(limit, HUGE), is_flag

    def __add__(self, other: Int) -> Int:
        if isinstance(other, int) and isinstance(self, Formula) and self.operator == "+":
            base, offset = self.operands
            if isinstance(offset, int):
                return base + (offset + other)
        return self if other == 0 else _formula("+", self, other)

    def __sub__(self, other: Int) -> Int:
        return self + -other if isinstance(other, int) else 0 if other is self else _formula("-", self, other)

    def __rsub__(self, other: int) -> Int:
        return _formula("-", other, self)

    def __mul__(self, other: Int) -> Int:
        if other in (0, 1):
            return self if other else 0
        return _formula("*", self, other, limit(self) * limit(other), self.is_flag and is_flag(other))

    def __floordiv__(self, other: Int) -> Int:
        """The quotient of a length and a positive number."""
        return self if other == 1 else _formula("//", self, other, self.limit // (other if type(other) is int else 1))

    def __rfloordiv__(self, other: int) -> Int:
        return _formula("//", other, self, other) if other else 0

    __radd__, __rmul__ = __add__, __mul__


Int: TypeAlias = int | Symbolic
# A Python int is an int64.
Scalar: TypeAlias = int | np.generic | Symbolic


class Symbol(Symbolic):
    """It is given its value once, by a statement."""

    __slots__ = ("name",)

    def __init__(self, dtype: np.dtype = ir.INDEX, name: str | None = None, bounds: tuple[int, int] = (0, HUGE)):
        super().__init__(dtype, max(bounds[1], 0), bounds == (0, 1))
        self.name = name


class Formula(Symbolic):
    """It costs nothing until an emitter needs it. Only "size", a product that saturates, may leave the int64s."""

    __slots__ = ("operands", "operator")

    def __init__(self, operator: str, operands: tuple[Int, Int], limit: int, is_flag: bool) -> None:
        super().__init__(ir.BOOL if operator == "<" else ir.INDEX, limit if limit >= 0 else HUGE, is_flag)
        self.operator, self.operands = operator, operands


_formulas: weakref.WeakValueDictionary[tuple[str, Int, Int], Formula] = weakref.WeakValueDictionary()


def _formula(operator: str, a: Int, b: Int, limit: int = HUGE, is_flag: bool = False) -> Formula:
    found = _formulas.get((operator, a, b))
    if found is None:
        found = _formulas[operator, a, b] = Formula(operator, (a, b), limit, is_flag)
    return found


def limit(length: Int) -> int:
    """The most that a length can be."""
    return length if isinstance(length, int) else length.limit


def is_flag(x: Int) -> bool:
    return not isinstance(x, int) and x.is_flag


def minimum(a: Int, b: Int) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return _formula("min", a, b, min(limit(a), limit(b)))


def maximum(a: Int, b: Int) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return _formula("max", a, b, max(limit(a), limit(b)))


def less(a: Int, b: Int) -> Scalar:
    return np.bool_(a < b) if isinstance(a, int) and isinstance(b, int) else _formula("<", a, b)


def round_down(length: Int, multiple: int) -> Int:
    return length // multiple * multiple


def power_of_two(most: Int) -> Int:
    """The greatest that does not exceed a positive number."""
    return 1 << most.bit_length() - 1 if isinstance(most, int) else _formula("power", 2, most, most.limit)


def is_product(product: Int, a: Int, b: Int) -> bool:
    return product in (a * b, b * a)


def size(lengths: Iterable[Int]) -> Int:
    """A product of lengths that saturates where it would overflow."""

    def times(a: Int, b: Int) -> Int:
        return a * b if a in (0, 1) or limit(a) * limit(b) < HUGE else _formula("size", a, b)

    lengths = list(lengths)
    known: Int = min(math.prod(length for length in lengths if isinstance(length, int)), HUGE)
    return functools.reduce(times, (length for length in lengths if not isinstance(length, int)), known)


def known_size(shape: Sequence[object]) -> int | None:
    return ir.static_size([length if isinstance(length, int) else None for length in shape])


def symbols_in(scalars: Iterable[Scalar]) -> dict[Symbol, None]:
    found: dict[Symbol, None] = {}
    for each in scalars:
        if isinstance(each, Symbol):
            found[each] = None
        elif isinstance(each, Formula):
            found |= symbols_in(each.operands)
    return found
