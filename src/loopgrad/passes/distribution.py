"""Turns a loop whose neighbouring trips add to one element, as a stencil's gradient does, into work on slices.

Such trips cannot share a vector, but each of their additions by itself can. Each element gets its terms in order.
"""

from __future__ import annotations

from collections.abc import Sequence

from loopgrad import ir, ops
from loopgrad.analysis.dependence import DefUseChain, Partition, Reduction, follow_carries
from loopgrad.analysis.flow import Flow
from loopgrad.analysis.loops import at_trip
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.ops.integers import affine

LEAST_TRIPS = 16
SUM = Reduction("sum")


class Distributor(ir.Copier):
    """Copies a region. There is nothing to gain unless `chains` holds a loop."""

    def __init__(self, region: Region) -> None:
        super().__init__()
        loops = (op for op in region.walk() if op.primitive is ir.loop_op)
        self.chains = {op: chains for op in loops if (chains := _chains_to_distribute(Loop.of(op)))}

    def emit_loop(self, op: Op) -> Sequence[Value]:
        if op not in self.chains:
            return super().emit_loop(op)
        loop = Loop.of(op)
        count, init = ops.maximum(ir.as_value(self.values(loop.count)), 0), self.values(loop.init)
        # With no trips, the positions need not be in range.
        return count, *ir.cond(count > 0, lambda: self._on_slices(loop, self.chains[op], count), lambda: init)

    def _on_slices(self, loop: Loop, chains: Sequence[DefUseChain], count: Value) -> list[Value]:
        def index_of(op: Op) -> list[ir.Dim | ops.Span]:
            starts = (at_trip(affine(entry), loop, ir.constant(0), self.value) for entry in op.args[1])
            pairs = zip(starts, _steps(op, loop), strict=True)
            return [ops.Span(start, step, ir.as_dim(count)) if step else start for start, step in pairs]

        def record(op: Op, array: Value) -> Value:
            return op.primitive(array, index_of(op), *self.values(op.args[2:]))

        self.mapping.update(zip(loop.body.params, (ops.iota(count), *self.values(loop.init)), strict=True))
        of_sums = {op for chain in chains if chain.role == SUM for op in chain.steps}
        for op in loop.body.ops:
            if op.primitive.takes_index and op not in of_sums:
                self.mapping[op.result] = record(op, self.value(op.args[0]))
            elif op not in of_sums:
                self.copy([op])
        final = list(self.values(loop.next))
        for position, chain in enumerate(chains):
            if chain.role == SUM and chain.carried.shape:
                final[position] = self.value(chain.carried)
                for op in sorted(chain.steps, key=lambda op: -_lead(op, loop)):
                    final[position] = record(op, final[position])
            elif chain.role == SUM:
                final[position] = self._total(chain, count)
        return final

    def _total(self, chain: DefUseChain, count: Value) -> Value:
        def trip(index: Value, carry: Sequence[Value]) -> tuple[bool, list[Value]]:
            (total,) = carry
            for op in chain.steps:
                operands = (total if each in chain.versions else self.value(each) for each in op.operands)
                total = op.primitive(*(ops.read(each, [index]) if each.shape else each for each in operands))
            return True, [total]

        return ir.loop(trip, [self.value(chain.carried)], count=count).final[0]


def _steps(op: Op, loop: Loop) -> list[int]:
    """By how much each entry of an op's index moves from one trip to the next."""
    return [dict(affine(entry).terms).get(loop.index, 0) for entry in op.args[1]]


def _lead(op: Op, loop: Loop) -> int:
    """Of two ops that differ only by offsets, the one with the greater lead comes to an element first."""
    return sum(step * affine(entry).offset for step, entry in zip(_steps(op, loop), op.args[1], strict=True))


def _suits_slices(op: Op, loop: Loop) -> bool:
    """Whether it is scalar arithmetic, or reads or writes the next element along one axis."""
    if op.primitive not in (ops.read, ops.update, ops.accumulate):
        return isinstance(op.primitive, ops.Elementwise) and not op.result.shape
    if ops.index_shape(op.args[1]):
        return False
    terms = (value for entry in op.args[1] for value, _ in affine(entry).terms)
    moves = sum(map(abs, _steps(op, loop))) == 1
    return moves and all(value is loop.index or not loop.body.encloses(value) for value in terms)


def _chains_to_distribute(loop: Loop) -> list[DefUseChain] | None:
    if not loop.is_counted or loop.count is None or ir.bounds(loop.count)[1] < LEAST_TRIPS:
        return None
    is_suited = all(_suits_slices(op, loop) for op in loop.body.ops)
    chains = follow_carries(loop, Flow(loop.body)) if is_suited else None
    if not chains or not all(chain.role == SUM or isinstance(chain.role, Partition) for chain in chains):
        return None
    sums = [chain for chain in chains if chain.role == SUM]
    if not all(_is_one_line(chain, loop) for chain in sums):
        return None
    arrays = [chain.steps for chain in sums if chain.carried.shape]
    are_offsets = all(len({tuple(affine(at).terms for at in op.args[1]) for op in steps}) == 1 for steps in arrays)
    overlaps = any(len({_lead(op, loop) for op in steps}) > 1 for steps in arrays)
    return chains if are_offsets and overlaps else None


def _is_one_line(chain: DefUseChain, loop: Loop) -> bool:
    """Whether each step adds to what the one before gave, and the last gives the next carry."""
    version = chain.carried
    for op in chain.steps:
        if op.primitive is ops.select or version not in op.operands:
            return False
        version = op.result
    return version is loop.next[loop.carry.index(chain.carried)]
