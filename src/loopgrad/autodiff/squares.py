"""The square of a magnitude has no kink, though `abs`, `hypot` and `sqrt` have one at zero.

Such a square keeps its value as it is written. Its tangent is that of a sum of products which avoids the magnitude, so
every higher derivative is right too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from loopgrad import ir, ops
from loopgrad.ir import Op, Region, Value

MAGNITUDES = (ops.absolute, ops.hypot, ops.sqrt)
# How many factors and views may stand between a magnitude and its square.
DEEPEST = 6


class Dual(NamedTuple):
    """A value in the region being recorded, and its tangent unless that is zero."""

    value: Value
    tangent: Value | None = None


# Two factors whose product is one term of a square.
Pair = tuple[Dual, Dual]


def _apply(primitive: Any, *args: Any) -> Dual:
    plain = [arg.value if type(arg) is Dual else arg for arg in args]
    known = {arg.value: arg.tangent for arg in args if type(arg) is Dual and arg.tangent is not None}
    result = primitive(*plain)
    tangent = primitive.jvp(known.get, result, *primitive.prepare(*plain)) if known else None
    return Dual(result, _shaped(tangent, result))


def _shaped(tangent: Value | None, like: Value) -> Value | None:
    return ops.broadcast(tangent, like.shape) if tangent is not None and tangent.ndim < like.ndim else tangent


def _linear_operands(op: Op) -> tuple[Value, ...]:
    """Those of which each element of the result is a multiple of one element."""
    if op.primitive is ops.mul:
        return op.args
    is_linear = op.primitive in (ops.div, ops.neg, ops.convert) or op.primitive.view
    return op.args[:1] if is_linear and op.primitive is not ops.stop_gradient and op.result.dtype.kind == "f" else ()


class Squares:
    """Finds the squares in a region. `dual` gives a value of that region as it has been recorded again."""

    def __init__(self, region: Region, active: set[Value], dual: Callable[[Value], Dual]) -> None:
        self.dual = dual
        # For each value, the magnitudes of which it is a multiple.
        self.magnitudes: dict[Value, frozenset[Value]] = {}
        depths: dict[Value, int] = {}
        for op in region.walk():
            if op.primitive in MAGNITUDES and op.result in active and op.result.dtype.kind == "f":
                self.magnitudes[op.result], depths[op.result] = frozenset([op.result]), 0
            elif sources := [x for x in _linear_operands(op) if depths.get(x, DEEPEST) < DEEPEST]:
                self.magnitudes[op.result] = frozenset().union(*(self.magnitudes[x] for x in sources))
                depths[op.result] = 1 + max(depths[x] for x in sources)

    def tangent(self, op: Op) -> Value | None:
        """Record the tangent of an op's result if that is a square, or a power of one."""
        if op.primitive is ops.power:
            return self._of_power(op)
        is_product = op.primitive is ops.mul or (op.primitive is ops.matmul and not op.result.shape)
        square = self._square(op, op.args[0], op.args[1], op.primitive) if is_product else None
        return None if square is None else square.tangent

    def _of_power(self, op: Op) -> Value | None:
        base, exponent = op.args
        is_even = exponent.is_const and not exponent.shape and exponent.const.real > 0 and exponent.const.real % 2 == 0
        square = self._square(op, base, base, ops.mul) if is_even or not exponent.is_const else None
        if square is None:
            return None
        if is_even:
            return (square if exponent.const == 2 else _apply(ops.power, square, exponent.const / 2)).tangent
        x, y = self.dual(base), self.dual(exponent)
        at_kink = ops.eq(x.value, 0) & ops.eq(y.value, 2)
        return _apply(ops.select, at_kink, square, _apply(ops.power, x, y)).tangent

    def _square(self, op: Op, a: Value, b: Value, product: ir.Primitive) -> Dual | None:
        pairs = self._pairs(a, b, op.result.region) if op.result.dtype.kind == "f" else []
        terms = [_apply(product, *pair) for pair in pairs]
        return functools.reduce(functools.partial(_apply, ops.add), terms) if terms else None

    def _pairs(self, a: Value, b: Value, home: Region | None) -> list[Pair]:
        """Pairs whose products add up to `a * b`, or none. Only in `home` may whole arrays be computed again."""
        if self.magnitudes.get(a, frozenset()).isdisjoint(self.magnitudes.get(b, ())):
            return []
        # Factors come off the later of the two first, until they meet.
        later, other = (a, b) if a.serial >= b.serial else (b, a)
        op = later.op
        assert op is not None
        if op.primitive in MAGNITUDES:
            return self._of_magnitude(op, home) if a is b else []
        if (op.primitive.view and a is not b and op.args[0].shape) or not _is_affordable(op, home):
            return []
        for inner in _linear_operands(op):
            if op.args.count(inner) == 1 and (pairs := self._pairs(inner, inner if a is b else other, home)):
                redo = functools.partial(self._with_operand, op, inner)
                return [(redo(p), redo(q) if a is b else q) for p, q in pairs]
        return []

    def _with_operand(self, op: Op, old: Value, new: Dual) -> Dual:
        if isinstance(op.primitive, ops.Elementwise):
            return _apply(
                op.primitive, *(new if x is old else self.dual(x) if type(x) is Value else x for x in op.args)
            )
        return _apply(op.primitive, new, *ir.substitute(op.args[1:], lambda length: self.dual(length).value))

    def _of_magnitude(self, op: Op, home: Region | None) -> list[Pair]:
        parts, shape = [self.dual(x) for x in op.args], self.dual(op.result).value.shape
        if op.primitive is ops.sqrt:
            return [(parts[0], Dual(ops.full(shape, 1, op.result.dtype)))]
        if op.args[0].dtype.kind == "c":
            parts = [_apply(ops.real, *parts), _apply(ops.imag, *parts)] if _is_affordable(op, home) else []
        whole = [part if part.value.ndim == len(shape) else _apply(ops.broadcast, part, shape) for part in parts]
        return [(part, part) for part in whole]


def _is_affordable(op: Op, home: Region | None) -> bool:
    return op.primitive.view or not op.result.shape or op.result.region is home
