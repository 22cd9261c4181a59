"""Removes every call. A function that does not call itself is inlined, and one that does becomes a loop with a stack.
So does one that calls a large function from many places, which then has one copy.

So the other passes, the derivatives, the backends and the exports know only branches and loops, and the depth of a
recursion is bounded by the heap, not by a thread's stack.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence

from loopgrad import ir, ops
from loopgrad.ir import Function, Op, Region, Value
from loopgrad.passes.calls.recursion import Recursion

# The ops in the copies that inlining would add, beyond which a function is shared.
MOST_REPEATED_OPS = 2000


def without_calls(region: Region) -> Region:
    """The region itself if it calls nothing, and otherwise a copy within the open one."""
    if not any(op.primitive is ir.call_op for op in region.walk()):
        return region
    return ir.verified(_Inliner().region(region), "the removal of calls")


class _Inliner(ir.Copier):
    def emit(self, op: Op) -> Sequence[Value]:
        if op.primitive is ops.reshape:
            return [_reshaped(*self.values(op.args))]
        if op.primitive is not ir.call_op:
            return super().emit(op)
        function, arguments = self.values(op.args)
        if cycle := _cycle(function) or _with_shared(function):
            return Recursion(cycle, function, arguments, _Inliner).record()
        return _Inliner().inline(function.body, arguments)


def _reshaped(x: Value, shape: ir.Shape) -> Value:
    """The lengths of a call's arguments may rule out a path before the test that leads to it is folded."""
    if len({ir.static_size(x.shape), ir.static_size(tuple(map(ir.as_dim, shape)))} - {None}) < 2:
        return ops.reshape(x, shape)
    ops.check(ir.constant(False), ops.Failure(ValueError, "an array cannot take this shape"))
    return ops.zeros(shape, x.dtype)


def _cycle(function: Function) -> list[Function]:
    """The functions that this one calls and that call it, through any others. It is among them if there are any."""
    reached = functools.cache(lambda each: ir.callees(each.body))
    return [other for other in reached(function) if function in reached(other)] if function in reached(function) else []


def _with_shared(function: Function) -> list[Function]:
    """This function and all that it leads to, if inlining them would repeat much."""
    functions = [function, *ir.callees(function.body)]
    held = {each: list(each.body.walk()) for each in functions}
    calls = (
        op.args[0] for each in functions for op in held[each] if op.primitive is ir.call_op and op.args[0] is not each
    )
    repeated = sum((count - 1) * len(held[callee]) for callee, count in Counter(calls).items())
    return functions if repeated > MOST_REPEATED_OPS else []
