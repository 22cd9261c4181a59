"""The solution of `A x = b` that an iteration has found. Its derivative is one more run of the iteration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopgrad import ir, ops
from loopgrad.autodiff.closures import closed
from loopgrad.autodiff.linearize import jvp
from loopgrad.autodiff.reverse import vjp
from loopgrad.ir import Region, Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.ops.given import Values, attach


def solution(product: Region, solve: Region, x: Value, b: Value) -> Value:
    """`x`, with its derivatives in `b` and in what `product` captures.

    Both regions take a vector, and a flag that says whether to use the transpose of `A`.
    """
    (product, matrix), (solve, others) = closed(product), closed(solve)
    return _Solution(product, solve, len(matrix)).marked(x, b, (*matrix, *others))


@dataclass(frozen=True, eq=False, repr=False)
class _Solution:
    """The first `count` residuals are the other arguments of `product`, and the rest are those of `solve`."""

    product: Region
    solve: Region
    count: int
    is_transposed: bool = False

    def __repr__(self) -> str:
        return "solution"

    def marked(self, x: Value, b: Value, residuals: Values) -> Value:
        inputs = (b, *filter(is_inexact, residuals[: self.count]))
        return attach(self, (ops.stop_gradient(x),), inputs, residuals, ())[0]

    def _solved(self, b: Value, residuals: Values) -> Value:
        (x,) = ir.Copier().inline(self.solve, (b, ir.constant(self.is_transposed), *residuals[self.count :]))
        return self.marked(ops.reshape(x, b.shape), b, residuals)

    def _product_at(self, x: Value, residuals: Values) -> tuple[Region, list[Value]]:
        """As a function of the inexact values that make the matrix, and those."""
        matrix = list(filter(is_inexact, residuals[: self.count]))

        def product(*given: Value) -> list[Value]:
            each = iter(given)
            rest = [next(each) if is_inexact(value) else value for value in residuals[: self.count]]
            return [
                ops.reshape(ir.Copier().inline(self.product, (x, ir.constant(self.is_transposed), *rest))[0], x.shape)
            ]

        return ir.trace(product, [value.type for value in matrix]), matrix

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        (change,) = jvp(*self._product_at(outputs[0], residuals), tangents[1:])[1]
        return [self._solved(tangents[0] - change, residuals)]

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]:
        adjoint = replace(self, is_transposed=not self.is_transposed)._solved(cotangents[0], residuals)
        return [adjoint, *vjp(*self._product_at(outputs[0], residuals))[1]([-adjoint])]
