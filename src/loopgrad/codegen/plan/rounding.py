"""Where scalar arithmetic may round in another way than it is written: totals that nothing reads, and derivatives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto

from loopgrad import ir, ops
from loopgrad.analysis.liveness import Liveness
from loopgrad.analysis.loops import is_float_total, suits_vectors
from loopgrad.ir import Loop, Op, Region


class Rounding(Enum):
    """What an emitter may do with floating-point arithmetic."""

    AS_WRITTEN = auto()
    # A product and a sum may share one rounding, as in a fused multiply-add.
    CONTRACTED = auto()
    # The terms may also be taken in any order.
    REORDERED = auto()
    # In any order whose error grows no faster with the number of terms than that of pairwise summation.
    PAIRWISE = auto()


def reorderable(graph: ir.Graph) -> set[Op]:
    """Outside derivatives, these are among the sums that `passes.overflow` guards."""
    loops = (Loop.of(op) for op in graph.body.walk() if op.primitive is ir.loop_op)
    free = (loop for loop in loops if loop.options.reverses is not None or suits_vectors(loop))
    return {op for loop in free for op in _accumulations(loop)}


def _accumulations(loop: Loop) -> list[Op]:
    """The additions to float totals that nothing else in the loop reads."""
    users = {value: op for op in loop.body.ops for value in op.uses}
    uses = Counter([*(value for op in loop.body.ops for value in op.uses), *loop.body.results])
    found = []
    for total, last in zip(loop.carry, loop.next, strict=True):
        chain = []
        while is_float_total(total) and uses[total] == 1 and total in users:
            op = users[total]
            if not (op.primitive is ops.add or (op.primitive is ops.sub and op.args[0] is total)):
                break
            chain.append(op)
            total = op.result
        if total is last and uses[total] == 1:
            found += chain
    return found


def contractible(graph: ir.Graph) -> set[Op]:
    """The ops of reverse loops on which no decision rests. What is decided again has to come out as it did before."""
    backward = list(_backward_ops(graph.body, False))
    decisive = [op for op in backward if op.primitive.discontinuous or op.primitive.repeats or _gives_no_float(op)]
    if not backward:
        return set()
    exact = Liveness(graph.body, [value for op in decisive for value in op.uses], effects=False)
    return {op for op in backward if op not in exact}


def _gives_no_float(op: Op) -> bool:
    return not op.regions and any(result.dtype.kind != "f" for result in op.results) and op.primitive is not ir.dim_op


def _backward_ops(region: Region, is_backward: bool) -> Iterator[Op]:
    """The ops in reverse loops. A forward loop that is replayed in one counts as a single op."""
    for op in region.ops:
        reverses = op.primitive is ir.loop_op and Loop.of(op).options.reverses is not None
        if is_backward and not reverses:
            yield op
        for inner in op.regions:
            yield from _backward_ops(inner, reverses or (is_backward and op.primitive is ir.cond_op))
