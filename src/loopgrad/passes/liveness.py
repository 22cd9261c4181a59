"""Which values and ops a region needs, and a copier that records only those.

A loop's carry and a branch's result are live one by one, so a value that only feeds itself is dead.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from loopgrad import ir
from loopgrad.ir import Dim, Loop, Op, Region, Value


class Liveness:
    """What `roots`, by default the region's results, depend on. The captures that they need are among `values`.

    With `effects`, checks and callbacks are live too, and so is a loop with no count, since it may never end.
    """

    def __init__(self, region: Region, roots: Iterable[Value] | None = None, effects: bool = True) -> None:
        self.values: set[Value] = set()
        self.ops: set[Op] = set()
        self._region = region
        self._holders = {inner: op for op in region.walk() for inner in op.regions}
        # What else is live once a branch's result, a loop's result or a carry is.
        self._links: dict[Value, tuple[Value, ...]] = {}
        self._pending = list(region.results if roots is None else roots)
        if effects:
            self._keep_effects(region)
        self._propagate()

    def __contains__(self, item: Value | Op) -> bool:
        return item in self.values or item in self.ops

    def _keep_effects(self, region: Region) -> bool:
        found = False
        for op in region.ops:
            inner = [self._keep_effects(each) for each in op.regions] if op.regions else ()
            if op.primitive.effect or any(inner) or (op.primitive is ir.loop_op and op.args[0] is None):
                self._keep(op)
                found = True
        return found

    def _propagate(self) -> None:
        while self._pending:
            value = self._pending.pop()
            if value in self.values:
                continue
            self.values.add(value)
            if value.region is self._region or value.region in self._holders:
                if value.op is not None:
                    self._keep(value.op)
                if value.region in self._holders:
                    self._keep(self._holders[value.region])
                self._pending += self._links.get(value, ())

    def _keep(self, op: Op) -> None:
        if op in self.ops:
            return
        self.ops.add(op)
        # A root may lie deep within the region, and then it needs every op around it.
        if op.results and op.results[0].region in self._holders:
            self._keep(self._holders[op.results[0].region])
        if op.primitive is ir.cond_op:
            pred, then, otherwise = op.args
            self._pending.append(pred)
            self._links.update(zip(op.results, zip(then.results, otherwise.results, strict=True), strict=True))
        elif op.primitive is ir.loop_op:
            self._keep_loop(Loop.of(op))
        else:
            self._pending += op.operands
            for region in op.regions:
                self._pending += region.results

    def _keep_loop(self, loop: Loop) -> None:
        self._pending += ir.values_in((loop.count, loop.go, loop.next_go))
        for first, carried, following, final in zip(loop.init, loop.carry, loop.next, loop.final, strict=True):
            self._links[final] = (carried,)
            self._links[carried] = (first, following)
            if carried in self.values:
                self._pending += (first, following)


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
