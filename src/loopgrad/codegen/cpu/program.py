"""Writes a graph as the function `main`, which takes its arguments from slots and leaves its results in slots."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from loopgrad import ir
from loopgrad.codegen.cpu import rounding, slots
from loopgrad.codegen.cpu.code import Code
from loopgrad.codegen.cpu.memory import Block, Event, Memory, Storage
from loopgrad.codegen.cpu.regions import write_ops
from loopgrad.codegen.cpu.rules.trips import NotInPlace
from loopgrad.codegen.cpu.scope import Program, Scope
from loopgrad.codegen.runtime import Module, Site

# A larger constant stays where it is, outside the module's text.
LARGEST_EMBEDDED = 4096


@dataclass(frozen=True)
class Translation:
    module: Module
    sites: list[Site]
    bound: list[np.ndarray]
    events: list[Event]


def translate(graph: ir.Graph, donated: Collection[int] = ()) -> Translation:
    serial: set[ir.Op] = set()
    while True:
        try:
            return _translate(graph, donated, serial)
        except NotInPlace as refusal:
            serial.update(refusal.args)


def _translate(graph: ir.Graph, donated: Collection[int], serial: set[ir.Op]) -> Translation:
    listed = list(graph.body.walk())
    code = Code(Module())
    memory = Memory(code, array_count=sum(bool(result.shape) for op in listed for result in op.results))
    scope = Scope(
        Program(memory, serial=serial, reorderable=rounding.reorderable(graph), fusable=rounding.fusable(graph))
    )
    used = [*graph.outputs, *(value for op in listed for value in op.operands)]
    used += [value for op in listed for region in op.regions for value in region.results]
    bound = [value for value in dict.fromkeys(used) if value.is_const and value.const.nbytes > LARGEST_EMBEDDED]
    with code.function("main", ["ptr", "ptr"]) as main:
        arguments, results = (slots.Slots(code, pointer) for pointer in main.params[1:])
        for position, value in enumerate(graph.inputs):
            arguments.receive(scope, value, position in donated)
        for value in bound:
            scope.program.constants[value] = Block(arguments.read("ptr"), Storage.BORROWED)
        write_ops(scope, graph.body)
        outputs = [value for value in graph.outputs if value.shape]
        taken = iter(scope.take_all(outputs, lambda _: True, [Storage.HEAP] * len(outputs)))
        for value in graph.outputs:
            results.write_value(scope, value, next(taken).pointer if value.shape else None)
    return Translation(code.module, scope.program.sites, [value.const for value in bound], memory.events)
