"""Writes a region's ops in order, each by its primitive's rule, and drops each array after its last use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from loopgrad import ir, ops
from loopgrad.backends.native.scope import Scope

# A rule takes the scope, the op and then the op's arguments, and binds the op's results.
Rule = TypeVar("Rule", bound=Callable[..., None])
RULES: dict[object, Callable[..., None]] = {}


def rule(*primitives: ir.Primitive | type[ir.Primitive]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


def write_ops(scope: Scope, region: ir.Region) -> None:
    """Afterwards only the region's results are live."""
    # The length that a `dim` op names was defined together with its array.
    listed = [op for op in region.ops if op.primitive is not ir.dim_op]
    last_use: dict[ir.Value, ir.Op | None] = {value: op for op in listed for value in op.uses if value.shape}
    last_use.update(dict.fromkeys(region.results))
    for value in [value for value in scope.arrays if value not in last_use]:
        scope.drop(value)
    scope.collect()
    for op in listed:
        scope.memory.ops.append(op)
        scope.dying = {value: None for value in op.uses if last_use.get(value) is op}
        RULES[ops.Elementwise if isinstance(op.primitive, ops.Elementwise) else op.primitive](scope, op, *op.args)
        scope.dying.update((result, None) for result in op.results if result.shape and result not in last_use)
        scope.retire()
        scope.collect()
        scope.memory.ops.pop()
    scope.dying = {}
