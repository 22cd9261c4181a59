"""What a code generator is to do, with no LLVM in it: a tree of statements that can be printed and tested.

`plan_of` decides what is fused into which kernel, what is stored, in which buffer and for how long. `schedule` then
decides for a CPU how each kernel and loop runs: the order of the axes, tiles, vectors and threads. An emitter decides
nothing.
"""

from loopgrad.codegen.plan.memory import Event, events
from loopgrad.codegen.plan.planner import plan_of
from loopgrad.codegen.plan.printer import text_of
from loopgrad.codegen.plan.scheduling import schedule
from loopgrad.codegen.plan.statements import Plan

__all__ = ["Event", "Plan", "events", "plan_of", "schedule", "text_of"]
