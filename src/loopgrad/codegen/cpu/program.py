"""Writes a plan as the function `main`, which takes its arguments from slots and leaves its results in slots."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loopgrad.codegen.cpu.functions import Function
from loopgrad.codegen.cpu.slots import Slots
from loopgrad.codegen.cpu.statements import write_body
from loopgrad.codegen.llvm.symbols import PTR
from loopgrad.codegen.plan import Plan
from loopgrad.codegen.runtime import Module, Site
from loopgrad.target import Target

# A larger constant stays where it is, outside the module's text.
LARGEST_EMBEDDED = 4096


class Translation(NamedTuple):
    module: Module
    sites: list[Site]
    bound: list[np.ndarray]


def emit(plan: Plan, target: Target) -> Translation:
    """The plan has been scheduled."""
    made = Translation(Module(target=target), [], [])
    main = Function(made.module, "main", [PTR, PTR], made.sites)
    arguments, results = (Slots(main, pointer) for pointer in main.params)
    for value in plan.inputs:
        arguments.receive(value)
    for buffer in plan.constants:
        if buffer.contents is not None and buffer.contents.nbytes > LARGEST_EMBEDDED:
            made.bound.append(buffer.contents)
            main.bind(buffer, arguments.advance(PTR).load())
    write_body(main, plan.body)
    for value in plan.outputs:
        results.send(value)
    main.finish()
    return made
