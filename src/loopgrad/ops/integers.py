"""What is known of integer scalars while a graph is built: their ranges, and int64 sums in one normal form.

Wrapping arithmetic keeps sums equal, so the normal form is always sound. An order is deduced only where nothing wraps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from loopgrad import ir
from loopgrad.ir import Dim, Value
from loopgrad.ir.builder import dtype_bounds

Bounds = tuple[int, int]
# Longer sums stay opaque, so that a long chain of additions costs linear time.
MOST_TERMS = 6


class Affine(NamedTuple):
    """`offset + sum(factor * value)`, with the terms in order of definition and no zero factor."""

    terms: tuple[tuple[Value, int], ...] = ()
    offset: int = 0

    def plus(self, other: Affine, times: int = 1) -> Affine:
        if not other.terms:
            return Affine(self.terms, self.offset + times * other.offset)
        factors = dict(self.terms)
        for value, factor in other.terms:
            factors[value] = factors.get(value, 0) + times * factor
        terms = sorted((term for term in factors.items() if term[1]), key=lambda term: term[0].serial)
        return Affine(tuple(terms), self.offset + times * other.offset)

    @property
    def bounds(self) -> Bounds:
        """The range of the sum in unbounded arithmetic."""
        low = high = self.offset
        for value, factor in self.terms:
            least, greatest = ir.bounds(value)[:: 1 if factor > 0 else -1]
            low, high = low + factor * least, high + factor * greatest
        return low, high

    @property
    def is_exact(self) -> bool:
        """Whether the int64 result is the true sum."""
        return within(self.bounds, dtype_bounds(ir.INDEX))


def within(inner: Bounds, outer: Bounds) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def affine(x: Dim) -> Affine:
    """The normal form of an int64 scalar."""
    if not isinstance(x, Value):
        return Affine((), x)
    if x.is_const:
        return Affine((), int(x.const))
    known = x.region.known.get(x) if x.region else None
    if known is None:
        known = (x.op and affine_result(x.op.primitive.name, x.op.args)) or Affine(((x, 1),))
        if x.region:
            x.region.known[x] = known
    return known


def affine_result(name: str, operands: tuple[Value, ...]) -> Affine | None:
    """The normal form of an op's result, if it is a short sum of int64 scalars."""
    if name not in ("add", "sub", "neg", "mul"):
        return None
    a, b = operands[0], operands[-1]
    if a.dtype != ir.INDEX or b.dtype != ir.INDEX or a.shape or b.shape:
        return None
    first, last = affine(a), affine(b)
    if name == "neg":
        form = Affine().plus(first, -1)
    elif name != "mul":
        form = first.plus(last, 1 if name == "add" else -1)
    elif first.terms and last.terms:
        return None
    else:
        form = Affine().plus(first, last.offset) if first.terms else Affine().plus(last, first.offset)
    numbers = [form.offset, *(factor for _, factor in form.terms)]
    return form if len(form.terms) <= MOST_TERMS and all(abs(number) < 2**63 for number in numbers) else None


def build(form: Affine) -> Value:
    total = ir.constant(0)
    for value, factor in form.terms:
        total = total - value if factor == -1 else total + value * factor
    return total + form.offset


def difference(a: Value, b: Value) -> Bounds:
    """The range of `a - b` in unbounded arithmetic."""
    (a_low, a_high), (b_low, b_high) = ir.bounds(a), ir.bounds(b)
    low, high = (0, 0) if a is b else (a_low - b_high, a_high - b_low)
    if a.dtype == ir.INDEX and (left := affine(a)).is_exact and (right := affine(b)).is_exact:
        least, greatest = left.plus(right, -1).bounds
        low, high = max(low, least), min(high, greatest)
    return low, high


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _quotient(a: Bounds, b: Bounds) -> Bounds | None:
    corners = [x // y for x in a for y in b] if b[0] > 0 else None
    return (min(corners), max(corners)) if corners else None


# The range of a result in unbounded arithmetic, from the ranges of the operands.
RANGES: dict[str, Callable[..., Bounds | None]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "neg": lambda a: (-a[1], -a[0]),
    "abs": lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    "mul": _product,
    "floordiv": _quotient,
    "mod": lambda a, b: (0, max(b[1] - 1, 0)) if b[0] >= 0 else None,
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "and": lambda a, b: (0, min(x[1] for x in (a, b) if x[0] >= 0)) if max(a[0], b[0]) >= 0 else None,
    "select": lambda _, a, b: (min(a[0], b[0]), max(a[1], b[1])),
}


def result_range(name: str, operands: tuple[Value, ...]) -> Bounds | None:
    """The range of an integer op's result, unless it may wrap."""
    rule = RANGES.get(name)
    found = difference(*operands) if name == "sub" else rule and rule(*map(ir.bounds, operands))
    return found if found and within(found, dtype_bounds(operands[-1].dtype)) else None


def decide(name: str, a: Value, b: Value) -> bool | None:
    """The outcome of a comparison or an overflow test, where the ranges settle it."""
    if name.endswith("_overflows"):
        return False if result_range(name.removesuffix("_overflows"), (a, b)) else None
    low, high = difference(a, b)
    signs = {sign for sign, possible in ((-1, low < 0), (0, low <= 0 <= high), (1, high > 0)) if possible}
    holds = TRUE_FOR_SIGNS[name]
    return True if signs <= holds else None if signs & holds else False


TRUE_FOR_SIGNS = {"lt": {-1}, "le": {-1, 0}, "eq": {0}, "ne": {-1, 1}, "ge": {0, 1}, "gt": {1}}


def simplify(name: str, operands: tuple[Value, ...]) -> Value | None:
    """An op on integer scalars, where it needs no new op or a shorter sum gives it."""
    if name in TRUE_FOR_SIGNS or name.endswith("_overflows"):
        outcome = decide(name, *operands)
        return None if outcome is None else ir.constant(outcome)
    if name in ("maximum", "minimum"):
        a, b = operands
        low, high = difference(a, b)
        return None if low < 0 < high else a if (low >= 0) == (name == "maximum") else b
    if name == "floordiv" and operands[1].bounds == (1, 1):
        return operands[0]
    form = affine_result(name, operands)
    if form is None:
        return None
    if not form.terms:
        return ir.constant(form.offset)
    if form.offset == 0 and len(form.terms) == 1 and form.terms[0][1] == 1:
        return form.terms[0][0]
    cancelled = len({value for x in operands for value, _ in affine(x).terms}) > len(form.terms)
    return build(form) if cancelled else None
