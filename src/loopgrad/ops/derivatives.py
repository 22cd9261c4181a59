"""What a primitive declares about its derivative.

Every differentiable primitive has one rule, `jvp`, which records the tangent of its result with ops that are linear in
the tangents of its operands. Those linear ops also have a `transpose`, and reverse mode needs nothing more.
A complex cotangent pairs with a tangent as `real(cotangent * tangent)`, so no transpose conjugates.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from loopgrad import ir
from loopgrad.ir import Value

# Gives a value's tangent, or `None` where that is zero.
Tangents: TypeAlias = Callable[[Value], "Value | None"]


@runtime_checkable
class Accumulator(Protocol):
    """The cotangent of a linear operand, to which a transpose adds at the cost of what it adds."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def ndim(self) -> int: ...

    @property
    def shape(self) -> ir.Shape: ...

    @property
    def is_wanted(self) -> bool:
        """False for an operand that is zero, whose cotangent is thrown away."""

    def add(self, cotangent: Value) -> None:
        """Add an array of this shape. A scalar's accumulator takes the sum of any array."""

    def add_summed(self, cotangent: Value, axes: Sequence[int]) -> None:
        """Add the sum along the axes that `broadcast` would make."""

    def add_at(self, index: Sequence[Any], cotangent: Value) -> None:
        """Add to the part that `read` would give."""

    def add_scattered(self, positions: Sequence[Value], cotangent: Value) -> None:
        """Add to the part that `gather` would give."""

    def add_scaled(self, cotangent: Value, slope: Value) -> None:
        """Add an elementwise product. Here and below, a zero cotangent adds zero whatever it meets."""

    def add_outer(self, column: Value, row: Value) -> None:
        """Add the outer product of two vectors to a matrix."""

    def add_matmul(self, a: Value, b: Value) -> None: ...

    def add_image(self, cotangent: Value, image: Value) -> None:
        """Add `image`, which is a linear function of the cotangent."""


class Differentiable(ir.Primitive):
    """A primitive that derivatives pass through. To any other, every operand is a constant."""

    # The positions of the arguments in which it is linear, all together. Such a primitive needs no `jvp` of its own.
    linear_in: tuple[int, ...] = ()

    def derivative_operands(self, *args: Any) -> Sequence[Value]:
        """The operands whose tangents can reach a result."""
        return [value for value in ir.values_in(args) if is_inexact(value)]

    def jvp(self, d: Tangents, result: Any, *args: Any, **named: Any) -> Any:
        """The tangent of the result, or a tuple of them, given that some operand has one. `None` is zero."""
        tangents = list(args)
        for position in self.linear_in:
            tangents[position] = ir.substitute(args[position], lambda value: or_zeros(d(value), value))
        return self(*tangents)

    def transpose(self, cotangent: Any, *args: Any, **named: Any) -> None:
        """Add to the accumulators that stand for the linear operands among the arguments."""
        raise NotImplementedError(f"{self.name} is not linear")


def is_inexact(value: Value) -> bool:
    return value.dtype.kind in "fc"


def or_zeros(tangent: Value | None, like: Value) -> Value:
    return ir.graph.PRIMITIVES["broadcast"](ir.constant(0, like.dtype), like.shape) if tangent is None else tangent


def mapped(linear: Callable[[Value], Value], tangent: Value | None) -> Value | None:
    return None if tangent is None else linear(tangent)


def total(terms: Iterable[Value | None]) -> Value | None:
    """The sum of the terms that are not zero."""
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None
