"""Lets a derivative run code again without repeating its calls of Python, whose results it needs.

Each such call is numbered by a counter that goes through the loops like any other state, so that a replay comes to the
same numbers. The first call with a number is made and noted in the session's journal, and later ones read that.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad import ir, ops
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.ops.host import HostFunction
from loopgrad.ops.sessions import Session
from loopgrad.passes.calls import without_calls

_runs = itertools.count()


def _new_run(values: tuple[Any, ...]) -> list[int]:
    return [next(_runs)]


@dataclass(frozen=True)
class _Journalled:
    function: HostFunction

    def __call__(self, values: tuple[Any, ...]) -> Sequence[Any]:
        journal, entry = Session.numbered(values[0]).journal, (int(values[-2]), int(values[-1]))
        if entry not in journal:
            journal[entry] = self.function(values[:-2])
        return journal[entry]

    def __str__(self) -> str:
        return str(self.function)


class _Numberer(ir.Copier):
    def __init__(self, calls: set[Op], run: Value) -> None:
        super().__init__()
        self.calls, self.run, self.count = calls, run, ir.constant(0)

    def _has_calls(self, op: Op) -> bool:
        return any(not self.calls.isdisjoint(region.walk()) for region in op.regions)

    def emit(self, op: Op) -> Sequence[Value]:
        if op not in self.calls:
            return super().emit(op)
        function, values, kinds = self.values(op.args)
        self.count += 1
        return ops.host_effect(_Journalled(function), (*values, self.run, self.count), kinds)

    def _counted(self, start: Value, region: Region, arguments: Sequence[Value] = ()) -> list[Value]:
        self.count = start
        return [*self.inline(region, arguments), self.count]

    def emit_cond(self, op: Op) -> Sequence[Value]:
        if not self._has_calls(op):
            return super().emit_cond(op)
        (pred, then, otherwise), start = self.values(op.args), self.count
        *results, self.count = ir.cond(
            pred, lambda: self._counted(start, then), lambda: self._counted(start, otherwise)
        )
        return results

    def emit_loop(self, op: Op) -> Sequence[Value]:
        if not self._has_calls(op):
            return super().emit_loop(op)
        old = Loop.of(op)

        def body(index: Value, carry: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
            go, *following = self._counted(carry[-1], old.body, (index, *carry[:-1]))
            return go, following

        count, go, init = self.values((old.count, old.go, old.init))
        varying = [*old.varying, ()]
        trips, (*final, self.count) = ir.loop(
            body, [*init, self.count], count=count, go=go, varying=varying, options=old.options
        )
        return (trips, *final)


def journalled(region: Region) -> Region:
    """The region, or a copy of it within the open one, all of whose runs there share the results of their calls."""
    flat = without_calls(region)
    if not any(op.primitive is ops.host_effect for op in flat.walk()):
        return region
    calls = {op for op in Liveness(flat, effects=False).ops if op.primitive is ops.host_effect}
    return _Numberer(calls, *ops.host_effect(_new_run, (), [(ir.INDEX, 0)])).region(flat) if calls else region
