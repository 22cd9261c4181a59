"""A function whose Jacobian-vector product is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from loopgrad import ir, ops
from loopgrad.autodiff.closures import closed, quiet
from loopgrad.autodiff.reverse import vjp
from loopgrad.ir import Region, Value
from loopgrad.ops.derivatives import is_inexact
from loopgrad.ops.given import Values, attach
from loopgrad.passes.calls import without_calls


@dataclass(frozen=True, eq=False, repr=False)
class _Linear:
    """`map` takes the tangents and then the residuals, the first of which have the types of the tangents."""

    map: Region
    count: int

    def __repr__(self) -> str:
        return "pushforward"

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        changes = ir.Copier().inline(self.map, (*tangents, *residuals[self.count :]))
        return [ops.reshape(change, output.shape) for change, output in zip(changes, outputs, strict=True)]

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]:
        _, transposed = vjp(self.map, residuals, wrt=range(self.count))
        return transposed(cotangents)


def with_pushforward(rule: Region, inputs: Sequence[Value], changes: int) -> Values:
    """Record the results of a region that takes `inputs` and then their tangents, but for the first `changes`.

    Those are the tangents of the next so many. What does not depend on the tangents is computed once, with the value.
    """
    rule, count, copier = without_calls(rule), len(inputs), ir.Copier()
    zeros = [ops.zeros(each.shape, each.dtype) for each in inputs]
    results = copier.inline(rule, [*inputs, *zeros])[changes:]
    varying, linear_ops = set(rule.params[count:]), []
    for op in rule.ops:
        if not varying.isdisjoint(op.uses):
            varying.update(op.results)
            linear_ops.append(op)

    def linear(*tangents: Value) -> Values:
        copier.bind_all(rule.params[count:], tangents)
        copier.copy(linear_ops)
        return copier.values(rule.results[:changes])

    map_, residuals = closed(quiet(ir.trace(linear, [each.type for each in inputs])))
    hidden = tuple(filter(is_inexact, rule.captures))
    marked = attach(_Linear(map_, count), results[:changes], tuple(inputs), (*zeros, *residuals), hidden)
    return (*marked, *results[changes:])
