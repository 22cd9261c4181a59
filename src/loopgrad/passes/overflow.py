"""Keeps a sum that threads or vectors will take in another order from overflowing where the written order does not.

Beside the sum, the loop carries the same sum on a scale at which no order can overflow. That one has lost the smallest
terms, so it is used only if the other is not finite.
"""

from __future__ import annotations

from collections.abc import Sequence

from loopgrad import ir, ops
from loopgrad.analysis.dependence import Reduction, follow_carry, independence
from loopgrad.analysis.flow import Flow
from loopgrad.analysis.liveness import Liveness
from loopgrad.analysis.loops import is_float_total, suits_vectors
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.passes.splitting import Splitter

# No sum has enough terms to overflow once they are multiplied by this.
SUM_SCALE = 2.0**-48


def _is_reverse(op: Op) -> bool:
    return op.primitive is ir.loop_op and Loop.of(op).options.reverses is not None


class SumGuard(Splitter):
    """Copies `region` once. There is nothing to do unless `totals` holds a carry."""

    def __init__(self, region: Region) -> None:
        super().__init__(Liveness(region))
        self.totals: set[Value] = set()
        self.versions: set[Value] = set()
        self._choose(region)

    def _choose(self, region: Region) -> None:
        """The outermost loop in which a carry is a sum guards it. Derivative code may be reordered freely."""
        for op in filter(self.live.ops.__contains__, region.ops):
            if op.primitive is ir.loop_op:
                if any(map(_is_reverse, op.walk())):
                    continue
                self._choose_carries(op)
            for inner in op.regions:
                self._choose(inner)

    def _choose_carries(self, op: Op) -> None:
        loop = Loop.of(op)
        found = [at for at, each in enumerate(loop.carry) if is_float_total(each) and each not in self.versions]
        if found and loop.is_counted and (suits_vectors(loop) or independence(op) is not None):
            flow = Flow(loop.body)
            for chain in (follow_carry(loop, flow, position) for position in found):
                if chain.role == Reduction("sum") and chain.carried in self.live:
                    self.totals.add(chain.carried)
                    self.versions |= chain.versions

    def width(self, joined: Value) -> int | None:
        return 2 if joined in self.versions else None

    def parts_for(self, old: Value, joined: Value) -> list[Value]:
        return self._both(old)

    def _both(self, old: Value) -> list[Value]:
        return self.parts[old] if old in self.versions else [self.value(old), self.value(old) * SUM_SCALE]

    def emit(self, op: Op) -> Sequence[Value]:
        if op.regions or self.versions.isdisjoint(op.results):
            return super().emit(op)
        *condition, a, b = op.args
        pairs = zip(self._both(a), self._both(b), strict=True)
        return (self.hold(op.result, [op.primitive(*map(self.value, condition), *pair) for pair in pairs]),)

    def emit_loop(self, op: Op) -> Sequence[Value]:
        old, (trips, *final) = Loop.of(op), super().emit_loop(op)
        for position, carried in enumerate(old.carry):
            if carried in self.totals:
                total, scaled = self.parts.pop(old.final[position])
                final[position] = ops.select(ops.isfinite(total), total, scaled * (1 / SUM_SCALE))
        return (trips, *final)
