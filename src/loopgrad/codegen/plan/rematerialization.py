"""Which of the arrays that a loop reads are computed again on each trip, rather than stored before it."""

from __future__ import annotations

from collections.abc import Mapping

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Applied, Node, Stored
from loopgrad.ir import Value
from loopgrad.target import Target

# To load an array that is not in the nearest cache costs as much as this many ops on it.
OPS_PER_STREAM = 4


def cheaper_to_recompute(loop: ir.Loop, expressions: Mapping[Value, Node], target: Target) -> set[Value]:
    """Large arrays that come from fewer others by a little arithmetic, as the weights of a stencil do.

    To load them would take longer than to compute them, and would push the others out of the cache.
    """
    if not expressions:
        return set()
    whole = {value for op in loop.body.ops if not isinstance(op.primitive, ops.Elementwise) for value in op.uses}
    whole.update(loop.body.results)

    def is_candidate(value: Value, node: Node) -> bool:
        size = ir.static_size(value.shape)
        is_large = size is None or size * value.dtype.itemsize > target.level_1_bytes
        return is_large and value not in whole and all(each.own_cost <= costs.STREAMED for each in node.nodes)

    candidates = {value: node for value, node in expressions.items() if is_candidate(value, node)}
    nodes = arrays.distinct_nodes(candidates.values())
    saved = len(candidates) - len({node.buffer for node in nodes if isinstance(node, Stored)})
    arithmetic = sum(isinstance(node, Applied) for node in nodes)
    return set(candidates) if arithmetic <= OPS_PER_STREAM * saved else set()
