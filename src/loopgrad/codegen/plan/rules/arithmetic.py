"""Elementwise ops: a statement for scalars, and a larger expression for arrays."""

from __future__ import annotations

from typing import Any

from loopgrad import ops
from loopgrad.codegen.plan.arrays import Applied, Node, Splat
from loopgrad.codegen.plan.assignment import BufferAssignment
from loopgrad.codegen.plan.regions import rule
from loopgrad.codegen.plan.rounding import Rounding
from loopgrad.codegen.plan.rules.views import give
from loopgrad.codegen.plan.statements import Compute
from loopgrad.ir import Op


@rule(ops.Elementwise)
def _elementwise(here: BufferAssignment, op: Op, *args: Any) -> None:
    result, contract = op.result, op in here.planning.contractible
    if not result.shape:
        return here.add(_scalar(here, op, contract))
    node: Node = Applied(result.dtype, op.primitive, tuple(map(here.node, op.operands)), contract)
    if all(isinstance(operand, Splat) for operand in node.children):
        node = Splat(result.dtype, here.let(node))
    return give(here, result, node)


def _scalar(here: BufferAssignment, op: Op, contract: bool) -> Compute:
    rounding = Rounding.CONTRACTED if contract else Rounding.AS_WRITTEN
    if op in here.planning.reorderable:
        rounding = Rounding.REORDERED
    # A flag from the tape is often hard to predict.
    is_taped = contract and op.primitive is ops.select and bool(op.args[0].made_by(ops.read))
    return Compute(here.define(op.result), op.primitive, tuple(map(here.scalar, op.operands)), rounding, is_taped)
