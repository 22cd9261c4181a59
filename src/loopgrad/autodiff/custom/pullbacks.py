"""A function whose pullback is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from loopgrad import ir, ops
from loopgrad.autodiff.closures import closed
from loopgrad.autodiff.reverse import vjp
from loopgrad.ir import Region, Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.ops.given import Values, attach


@dataclass(frozen=True, eq=False, repr=False)
class _Given:
    """`pullback` takes the cotangents and then the residuals."""

    pullback: Region

    def __repr__(self) -> str:
        return "pullback"

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]:
        return ir.Copier().inline(self.pullback, (*cotangents, *residuals))

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        zeros = [ops.zeros(output.shape, output.dtype) for output in outputs]
        _, transposed = vjp(self.pullback, (*zeros, *residuals), wrt=range(len(zeros)))
        return transposed(tangents)


def with_pullback(outputs: Sequence[Value], inputs: Sequence[Value], pullback: Region, used: Sequence[Value]) -> Values:
    """`outputs`, whose cotangents the region `pullback` turns into those of `inputs`. They also depend on `used`."""
    given, residuals = closed(pullback)
    return attach(_Given(given), tuple(outputs), tuple(inputs), residuals, tuple(filter(is_inexact, used)))
