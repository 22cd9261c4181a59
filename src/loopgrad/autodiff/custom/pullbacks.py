"""A function whose pullback is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from loopgrad import ir, ops
from loopgrad.autodiff import rules
from loopgrad.autodiff.closures import closed
from loopgrad.autodiff.reverse import vjp
from loopgrad.autodiff.rules import Values
from loopgrad.ir import Region, Value
from loopgrad.ops.derivatives import is_inexact


@dataclass(frozen=True, eq=False)
class _Given:
    """`pullback` takes the cotangents and then the residuals."""

    pullback: Region

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]:
        return ir.Copier().inline(self.pullback, (*cotangents, *residuals))

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        zeros = [ops.zeros(output.shape, output.dtype) for output in outputs]
        _, transposed = vjp(self.pullback, (*zeros, *residuals), wrt=range(len(zeros)))
        return transposed(tangents)


def with_pullback(outputs: Sequence[Value], inputs: Sequence[Value], pullback: Region, used: Sequence[Value]) -> Values:
    """`outputs`, whose cotangents the region `pullback` turns into those of `inputs`. They also depend on `used`."""
    given, residuals = closed(pullback)
    return rules.attach(_Given(given), tuple(outputs), tuple(inputs), residuals, tuple(filter(is_inexact, used)))
