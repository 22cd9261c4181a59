"""Derivatives that are given instead of derived: `custom_vjp`, `custom_jvp`, `external` and `fixed_point`.

`attach` marks values with a `Rule`. The mark stays until `passes.finalize` strips it, so a graph can serve a value and
any derivative alike, and no backend ever sees it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from loopgrad import ir
from loopgrad.errors import UnsupportedError
from loopgrad.ir import Type, Value
from loopgrad.ops.derivatives import Differentiable, Tangents, is_inexact, or_zeros
from loopgrad.ops.effects import check, refusal, stop_gradient
from loopgrad.ops.shapes import full

Values = tuple[Value, ...]


class Rule(Protocol):
    """A linear map from the inputs' tangents to the outputs', and its transpose. Both record in the open region."""

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]: ...

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]: ...


class Attach(Differentiable):
    """`outputs`, whose derivative in `inputs` is the rule's. They also depend on `hidden`, which the rule ignores."""

    multiple = True

    def result_type(self, rule: Rule, outputs: Values, *rest: Values) -> tuple[Type, ...]:
        return tuple(value.type for value in outputs)

    def evaluate(self, rule: Rule, outputs: Any, *rest: Any) -> Any:
        return outputs

    def derivative_operands(self, *args: Any) -> Sequence[Value]:
        _, _, inputs, _, hidden = args
        return (*inputs, *hidden)

    def jvp(self, d: Tangents, results: Values, *args: Any) -> Sequence[Value]:
        return apply_rule(*self.linear_arguments(d, results, *args))

    def linear_arguments(self, d: Tangents, results: Values, *args: Any) -> tuple[Rule, Values, Values, Values]:
        rule, _, inputs, residuals, hidden = args
        if any(d(value) is not None for value in hidden):
            raise UnsupportedError(
                f"{ir.current_source()}: a custom_vjp or custom_jvp function uses a value that is being differentiated "
                "but is not among its arguments, so its rule gives no derivative for it.\n"
                "Pass that value as an argument."
            )
        return rule, results, residuals, tuple(or_zeros(d(value), value) for value in inputs)


class ApplyRule(Differentiable):
    """A rule's linear map, as one op that waits to be transposed."""

    multiple = True
    linear_in = (3,)

    def result_type(self, rule: Rule, outputs: Values, residuals: Values, tangents: Values) -> tuple[Type, ...]:
        return tuple(value.type for value in outputs)

    def transpose(self, cotangents: Sequence[Value | None], *args: Any) -> None:
        rule, outputs, residuals, inputs = args
        pulled = rule.pull(outputs, residuals, tuple(map(or_zeros, cotangents, outputs)))
        for accumulator, cotangent in zip(inputs, pulled, strict=True):
            accumulator.add(cotangent)


class SlopeSize(ir.Primitive):
    """How much each element of `x` changes along one irregular direction of what is being differentiated.

    It is zero until a derivative is taken, and each transform adds the sizes that it finds. So a program can keep the
    zeros that are zero only at this point, and a solver can see the error of its derivatives. It has no slope itself.
    """

    total = True

    def result_type(self, x: Value) -> Type:
        return Type(ir.FLOAT, x.shape)

    def evaluate(self, x: Any) -> Any:
        return np.zeros(np.shape(x))[()]

    def simplify(self, x: Value) -> Value | None:
        return full(x.shape, 0.0) if x.is_const or not is_inexact(x) else None


slope_size = SlopeSize("slope_size")
attach, apply_rule = Attach("attach_rule"), ApplyRule("apply_rule")


@dataclass(frozen=True)
class _Conditional:
    why: str

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        check(residuals[0], refusal(self.why))
        return tangents

    pull = push


def differentiable_if(ok: Value, x: Value, why: str) -> Value:
    """`x`, through which a derivative is refused at run time unless `ok`."""
    return attach(_Conditional(why), (x,), (x,), (ok,), ())[0]


@dataclass(frozen=True)
class _Refused:
    why: str

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        raise UnsupportedError(f"{ir.current_source()}: {self.why}")

    pull = push


def without_derivative(x: Value, inputs: Sequence[Value], why: str) -> Value:
    """`x`, which depends on `inputs` in a way that no derivative may pass through."""
    return attach(_Refused(why), (stop_gradient(x),), tuple(filter(is_inexact, inputs)), (), ())[0]
