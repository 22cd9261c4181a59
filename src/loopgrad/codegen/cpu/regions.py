"""Writes a region's ops in order, each by its primitive's rule, and drops each array after its last use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from loopgrad import ir, ops
from loopgrad.codegen.cpu.runs import Run, with_runs
from loopgrad.codegen.cpu.scope import Scope

# A rule takes the scope, the op and then the op's arguments, and binds the op's results.
Rule = TypeVar("Rule", bound=Callable[..., None])
RULES: dict[object, Callable[..., None]] = {}


def rule(*primitives: ir.Primitive | type[ir.Primitive | Run]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


def write_ops(scope: Scope, region: ir.Region) -> None:
    """Afterwards only the region's results are live."""
    # The length that a `dim` op names was defined together with its array.
    steps = list(with_runs([op for op in region.ops if op.primitive is not ir.dim_op], region.results))
    last_use: dict[ir.Value, object] = {value: step for step in steps for value in step.uses if value.shape}
    last_use.update(dict.fromkeys(region.results))
    for value in [value for value in scope.arrays if value not in last_use]:
        scope.drop(value)
    scope.collect()
    for step in steps:
        scope.dying = {value: None for value in step.uses if last_use.get(value) is step}
        scope.memory.ops.append(step.ops[0] if isinstance(step, Run) else step)
        if isinstance(step, Run):
            RULES[Run](scope, step)
        else:
            kind = ops.Elementwise if isinstance(step.primitive, ops.Elementwise) else step.primitive
            RULES[kind](scope, step, *step.args)
        scope.dying.update((result, None) for result in step.results if result.shape and result not in last_use)
        scope.retire()
        scope.collect()
        scope.memory.ops.pop()
    scope.dying = {}
