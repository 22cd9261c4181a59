"""Roots, differentiated by the implicit function theorem: where `F(x, p) = 0`, `dx = -(∂F/∂x)⁻¹ (∂F/∂p) dp`.

The rule is written in terms of the root that it marks, so it serves every order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from loopgrad import ir, ops
from loopgrad.autodiff.batching import stacked
from loopgrad.autodiff.closures import closed, quiet
from loopgrad.autodiff.linearize import jvp
from loopgrad.autodiff.reverse import vjp
from loopgrad.ir import Region, Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.ops.given import Values, attach


def root(residual: Region, solution: Value, is_separable: bool) -> Value:
    """`solution`, with the derivatives in what `residual` captures that keep it zero.

    Unless each element of the residual depends only on its own of the solution, both are vectors.
    """
    function, captures = closed(quiet(residual))
    inputs = tuple(filter(is_inexact, captures))
    return attach(_Root(function, is_separable), (ops.stop_gradient(solution),), inputs, captures, ())[0]


def slope(function: Region, x: Value, rest: Sequence[Value] = (), along: Value | None = None) -> Value:
    """The derivative of a function's one result in its first argument, by default along all its elements at once."""
    direction = ops.full(x.shape, ir.constant(1, x.dtype)) if along is None else along
    return jvp(function, (x, *rest), (direction, *[None] * len(rest)))[1][0]


def jacobian(function: Region, x: Value, shape: tuple[ir.Dim, ...], rest: Sequence[Value] = ()) -> Value:
    """That of a function from a vector to a number or a vector of this shape."""

    def column(k: Value) -> list[Value]:
        unit = ops.convert(ops.eq(ops.iota(x.shape[0]), k), x.dtype)
        return [ops.reshape(slope(function, x, rest, unit), shape)]

    return ops.transpose(stacked(x.shape[0], column, [ir.Type(x.dtype, shape)])[0])


@dataclass(frozen=True, eq=False, repr=False)
class _Root:
    """`residual` takes the solution, and then the values of which the inexact ones are the inputs."""

    residual: Region
    is_separable: bool

    def __repr__(self) -> str:
        return "root"

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        given = iter(tangents)
        changes = [next(given) if is_inexact(value) else None for value in residuals]
        (change,) = jvp(self.residual, (*outputs, *residuals), (None, *changes))[1]
        return [self._step(outputs[0], residuals, change)]

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]:
        (x,) = outputs
        step = ir.trace(lambda change: [self._step(x, residuals, change)], [x.type])
        (adjoint,) = vjp(step, [ops.zeros(x.shape, x.dtype)])[1](cotangents)
        wrt = [position for position, value in enumerate(residuals, 1) if is_inexact(value)]
        return vjp(self.residual, (x, *residuals), wrt=wrt)[1]([adjoint])

    def _step(self, x: Value, residuals: Values, change: Value) -> Value:
        """How far the solution moves to make up for a change in the residual. It is NaN where there is no such move."""
        change, undefined = ops.reshape(change, x.shape), ir.constant(np.nan, x.dtype)
        if not self.is_separable:
            column = ops.reshape(change, (*x.shape, 1))
            step, is_regular = ops.solve(jacobian(self.residual, x, x.shape, residuals), column)
            return ops.reshape(step, x.shape) * ops.select(is_regular, ir.constant(-1, x.dtype), undefined)
        slopes = ops.reshape(slope(self.residual, x, residuals), x.shape)
        if x.shape:
            # Slopes along an irregular direction show whether the elements do keep to themselves.
            probe = ops.reshape(2 + ops.cos(ops.convert(ops.iota(ops.size(x.shape)), x.dtype)), x.shape)
            gap = abs(ops.reshape(slope(self.residual, x, residuals, probe), x.shape) - probe * slopes)
            slopes = ops.select(gap <= np.finfo(x.dtype).eps ** 0.5 * abs(slopes), slopes, undefined)
        return change * (-1 / slopes)
