"""Removes every call. A function that does not call itself is inlined, and one that does becomes a loop with a stack.

So the other passes, the derivatives, the backends and the exports know only branches and loops, and the depth of a
recursion is bounded by the heap, not by a thread's stack.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from loopgrad import ir
from loopgrad.ir import Function, Op, Region, Value
from loopgrad.passes.calls.recursion import Recursion


def without_calls(region: Region) -> Region:
    """The region itself if it calls nothing, and otherwise a copy within the open one."""
    if not any(op.primitive is ir.call_op for op in region.walk()):
        return region
    return ir.verified(_Inliner().region(region), "the removal of calls")


class _Inliner(ir.Copier):
    def emit(self, op: Op) -> Sequence[Value]:
        if op.primitive is not ir.call_op:
            return super().emit(op)
        function, arguments = self.values(op.args)
        if cycle := _cycle(function):
            return Recursion(cycle, function, arguments, _Inliner).record()
        return _Inliner().inline(function.body, arguments)


def _cycle(function: Function) -> list[Function]:
    """The functions that this one calls and that call it, through any others. It is among them if there are any."""
    reached = functools.cache(lambda each: ir.callees(each.body))
    return [other for other in reached(function) if function in reached(other)] if function in reached(function) else []
