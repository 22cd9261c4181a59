"""Fixed points, differentiated by the implicit function theorem.

The tangent and the cotangent of `x = step(x, p)` are themselves fixed points of linear maps, which contract as fast as
`step` does (Christianson, "Reverse accumulation and attractive fixed points", 1994). So no order stores any trip.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from loopgrad import ir, ops
from loopgrad.autodiff.closures import closed, quiet
from loopgrad.autodiff.linearize import jvp
from loopgrad.autodiff.reverse import vjp
from loopgrad.errors import LoopgradError
from loopgrad.ir import Region, Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.ops.given import Values, attach


class ConvergenceError(LoopgradError, RuntimeError):
    """A fixed-point iteration, or that of its derivative, did not settle."""


@dataclass(frozen=True)
class Convergence:
    """It has converged when no element changes by more than `tolerance` times the largest element."""

    tolerance: float | None
    max_iterations: int


def fixed_point(step: Region, start: Sequence[Value], convergence: Convergence, what: str = "fixed_point") -> Values:
    """Iterate `step` on inexact values. The result has derivatives in what `step` captures, and none in `start`."""
    solution = _iterate(step, start, convergence, what)
    function, captures = closed(quiet(step))
    return attach(_Implicit(function, convergence), solution, tuple(filter(is_inexact, captures)), captures, ())


def _largest(arrays: Sequence[Value]) -> Value:
    each = (ops.convert(ops.reduce(abs(array), "max"), ir.FLOAT) for array in arrays)
    return functools.reduce(ops.maximum, each, ir.constant(0.0))


def _iterate(step: Region, start: Sequence[Value], convergence: Convergence, what: str) -> Values:
    rounding = max(float(np.finfo(value.dtype).eps) for value in start)
    tolerance = rounding**0.75 if convergence.tolerance is None else convergence.tolerance

    def body(_: Value, carry: Values) -> tuple[Value, Sequence[Value]]:
        floor, _, _, *old = carry
        new = ir.Copier().inline(step, old)
        change, size = _largest([after - before for before, after in zip(old, new, strict=True)]), _largest(new)
        # A solution of zero is never near in relative terms, so what was once rounding error counts as nothing.
        floor = ops.maximum(floor, rounding * size)
        settled = ops.isfinite(change) & (change <= tolerance * ops.maximum(size, floor))
        return ~settled & ops.isfinite(change), [floor, change, settled, *new]

    init = [0.0, np.inf, False, *start]
    trips, (_, change, settled, *solution) = ir.loop(
        body, init, count=convergence.max_iterations, varying=[()] * len(init)
    )
    text = f"{what} did not converge: after {{}} iterations an element still changes by {{}}"
    ops.check(settled, ops.Failure(ConvergenceError, text), [trips, change])
    return tuple(solution)


@dataclass(frozen=True, eq=False, repr=False)
class _Implicit:
    """`step` takes the iterate, and then the residuals, of which the inexact ones are the inputs."""

    step: Region
    convergence: Convergence

    def __repr__(self) -> str:
        return "implicit"

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        given = iter(tangents)
        changes = [next(given) if is_inexact(value) else None for value in residuals]
        return self._solve(lambda *guess: jvp(self.step, (*outputs, *residuals), (*guess, *changes))[1], outputs)

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]:
        args = (*outputs, *residuals)
        _, pullback = vjp(self.step, args, wrt=[position for position, arg in enumerate(args) if is_inexact(arg)])
        adjoint = self._solve(lambda *guess: list(map(ops.add, cotangents, pullback(guess))), outputs)
        return pullback(adjoint)[len(outputs) :]

    def _solve(self, linear_step: Callable[..., Sequence[Value]], like: Values) -> Values:
        step = ir.trace(linear_step, [value.type for value in like])
        zeros = [ops.zeros(value.shape, value.dtype) for value in like]
        return fixed_point(step, zeros, self.convergence, "the derivative of fixed_point")
