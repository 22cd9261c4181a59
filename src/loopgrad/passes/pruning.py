"""Dead code elimination: a copier that records only what is live."""

from __future__ import annotations

from collections.abc import Sequence

from loopgrad import ir
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Dim, Loop, Op, Region, Value


class LiveCopier(ir.Copier):
    """Records only the live ops, carries and branch results. A dead value stays unmapped."""

    def __init__(self, live: Liveness) -> None:
        super().__init__()
        self.live = live

    def keeps(self, op: Op) -> bool:
        return op in self.live.ops

    def live_positions(self, values: Sequence[Value]) -> list[int]:
        """Which of a branch's results, or of a loop's carries, the copy has."""
        return [position for position, value in enumerate(values) if value in self.live.values]

    def enter_branch(self, pred: Value, holds: bool) -> None:
        """Called as the copy of a branch opens."""

    def enter_body(self, old: Loop, count: Dim | None) -> None:
        """Called once the copy of a loop's body has its parameters."""

    def branch(self, region: Region, kept: Sequence[int]) -> list[Value]:
        """Record a branch's ops in the open region, and give the results at these positions."""
        self.copy(region.ops)
        return [self.value(region.results[position]) for position in kept]

    def emit_cond(self, op: Op) -> Sequence[Value]:
        pred, then, otherwise = self.values(op.args)
        kept = self.live_positions(op.results)
        if pred.is_const:
            return replaced(op.results, kept, self.branch(then if pred.const else otherwise, kept))
        copies = ir.new_region(), ir.new_region()
        for old, new, holds in zip(op.regions, copies, (True, False), strict=True):
            with ir.inside(new):
                self.enter_branch(pred, holds)
                new.results = tuple(self.branch(old, kept))
        return replaced(op.results, kept, ir.cond_op(pred, *copies))

    def emit_loop(self, op: Op) -> Sequence[Value]:
        return self.record_loop(Loop.of(op))

    def record_loop(self, old: Loop) -> Sequence[Value]:
        kept = self.live_positions(old.carry)
        init = [self.value(old.init[position]) for position in kept]
        count, go = self.values((old.count, old.go))
        count = None if count is None else ir.as_dim(count)
        with ir.inside(ir.new_region()) as body:
            index, carry = ir.loop_parameters(count, init, [old.carry[position].free_axes for position in kept])
            self.bind(old.index, index)
            for position, carried in zip(kept, carry, strict=True):
                carried.name, carried.bounds = old.carry[position].name, old.carry[position].bounds
                self.bind(old.carry[position], carried)
            self.enter_body(old, count)
            self.copy(old.body.ops)
            body.results = (self.value(old.next_go), *(self.value(old.next[position]) for position in kept))
        trips, final = ir.loop_op(count, go, init, body, old.options)
        for carried, last in zip(carry, final, strict=True):
            last.bounds = carried.bounds
        return (trips, *replaced(old.final, kept, final))


def replaced(values: Sequence[Value], positions: Sequence[int], others: Sequence[Value]) -> list[Value]:
    """The values, with others at these positions."""
    result = list(values)
    for position, other in zip(positions, others, strict=True):
        result[position] = other
    return result


def prune(graph: ir.Graph) -> ir.Graph:
    """The graph without its dead code. Every live loop and branch stays as it is."""
    return LiveCopier(Liveness(graph.body)).graph(graph)
