"""From a graph to its plan."""

from __future__ import annotations

from collections.abc import Collection

from loopgrad import ir
from loopgrad.codegen.plan.assignment import BufferAssignment, Planning
from loopgrad.codegen.plan.buffers import Storage
from loopgrad.codegen.plan.fusion import fuse
from loopgrad.codegen.plan.rules import plan_region
from loopgrad.codegen.plan.statements import Passed, Plan
from loopgrad.target import Target


def plan_of(graph: ir.Graph, target: Target, donated: Collection[int] = ()) -> Plan:
    """What is fused, what is stored and where. The `donated` inputs may be overwritten."""
    here = BufferAssignment(Planning(graph, target))
    inputs = [here.receive(value, position in donated) for position, value in enumerate(graph.inputs)]
    plan_region(here, graph.body)
    given = [value for value in graph.outputs if value.shape]
    taken = iter(here.take_all(given, lambda _: True, [Storage.HEAP] * len(given)))
    outputs = [
        Passed(value.dtype, here.shape(value.shape), next(taken).buffer if value.shape else here.scalar(value))
        for value in graph.outputs
    ]
    fuse(here.block)
    return Plan(graph.name, inputs, here.block, outputs, list(here.planning.constants.values()))
