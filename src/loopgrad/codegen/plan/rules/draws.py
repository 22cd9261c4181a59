"""Random draws. A routine advances the state where it lies."""

from __future__ import annotations

from loopgrad import ir
from loopgrad.codegen.plan.assignment import BufferAssignment
from loopgrad.codegen.plan.indices import size
from loopgrad.codegen.plan.regions import rule
from loopgrad.codegen.plan.statements import Draw, Operand
from loopgrad.ir import Op, Value
from loopgrad.ops.random import draw


@rule(draw)
def _draw(
    here: BufferAssignment, op: Op, state: Value, bits: str, routine: str, shape: ir.Shape, params: tuple[Value, ...]
) -> None:
    following, result = op.results
    words = here.take(state, state in here.dying)
    given: list[Operand] = [here.contiguous(x) if x.shape else here.scalar(x) for x in params]
    drawn, count = here.new_like(result), size(here.shape(shape))
    here.add(Draw(routine, result.dtype, (words, count, drawn, *given), size([count, draw.cycles]), bits=bits))
    here.give(following, words)
    here.give(result, drawn)
