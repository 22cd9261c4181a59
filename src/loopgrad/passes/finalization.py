"""Removes what only staging and derivatives know of. Every backend and every export starts from this."""

from __future__ import annotations

from collections.abc import Sequence

from loopgrad import ir, ops
from loopgrad.ops.given import attach, slope_size
from loopgrad.passes.calls import without_calls
from loopgrad.passes.pruning import prune


def finalize(graph: ir.Graph) -> ir.Graph:
    """The graph with no calls and no given derivatives, so it is not to be differentiated any more."""
    if not any(op.primitive in (ir.call_op, attach, slope_size) for op in graph.body.walk()):
        return graph
    with ir.inside(None):
        return prune(_WithoutRules().graph(ir.Graph(graph.name, without_calls(graph.body))))


class _WithoutRules(ir.Copier):
    def emit(self, op: ir.Op) -> Sequence[ir.Value]:
        if op.primitive is slope_size:
            return (ops.full(self.value(op.args[0]).shape, 0.0),)
        return self.values(op.args[1]) if op.primitive is attach else super().emit(op)
