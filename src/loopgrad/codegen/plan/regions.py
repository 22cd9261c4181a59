"""Plans a region's ops in order, each by its primitive's rule, and drops each array after its last use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from loopgrad import ir, ops
from loopgrad.codegen.plan.assignment import BufferAssignment
from loopgrad.codegen.plan.runs import Run, with_runs
from loopgrad.errors import UnsupportedError

# A rule takes the region's buffer assignment, the op and then the op's arguments, and binds the op's results.
Rule = TypeVar("Rule", bound=Callable[..., None])
RULES: dict[object, Callable[..., None]] = {}


def rule(*primitives: ir.Primitive | type[ir.Primitive | Run]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


def rule_for(primitive: ir.Primitive) -> Callable[..., None]:
    found = RULES.get(ops.Elementwise if isinstance(primitive, ops.Elementwise) else primitive)
    if found is None:
        raise UnsupportedError(f"native code has no rule for `{primitive.name}`, which a pass should have taken out")
    return found


def plan_region(here: BufferAssignment, region: ir.Region) -> None:
    """Afterwards only the region's results are live."""
    # The length that a `dim` op names was defined together with its array.
    steps = list(with_runs([op for op in region.ops if op.primitive is not ir.dim_op], region.results))
    last_use: dict[ir.Value, object] = {value: step for step in steps for value in step.uses if value.shape}
    last_use.update(dict.fromkeys(region.results))
    for value in [value for value in here.arrays if value not in last_use]:
        here.drop(value)
    here.collect()
    outer = here.op
    for step in steps:
        here.dying = {value: None for value in step.uses if last_use.get(value) is step}
        here.op = step.ops[0] if isinstance(step, Run) else step
        if isinstance(step, Run):
            RULES[Run](here, step)
        else:
            rule_for(step.primitive)(here, step, *step.args)
        here.dying.update((result, None) for result in step.results if result.shape and result not in last_use)
        here.retire()
        here.collect()
    here.dying, here.op = {}, outer
