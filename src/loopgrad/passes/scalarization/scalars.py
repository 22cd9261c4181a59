"""Replaces small arrays of static shape by their elements, through branches and loops too.

The scalars then live in registers, and each can be folded, hoisted or dropped by itself. An array that is indexed at
positions known only at run time stays an array, with everything that takes over its memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.analysis.flow import Flow, reachable
from loopgrad.analysis.loops import SMALL_ARRAY, is_small
from loopgrad.ir import Op, Region, Value
from loopgrad.ops.random import draw
from loopgrad.passes.scalarization.expansions import Elements, expand, has_known_positions, scalar_cost, takes_a_part
from loopgrad.passes.splitting import Splitter
from loopgrad.target import Target

# The size limit is halved until the scalar ops are no more than this, or than a few for each op that there was.
OP_BUDGET = 6000
OPS_PER_OP = 3


class Scalarizer(Splitter):
    """Copies `region` once. There is nothing to gain unless `expandable` holds an op."""

    def __init__(self, region: Region, target: Target) -> None:
        flow = Flow(region)
        super().__init__(flow.live)
        self.limit, affordable = _affordable(flow.ops)
        self.in_memory = _indexed_at_run_time(flow, self.limit) | _better_as_vectors(flow, affordable, target)
        self.expandable = {op for op in affordable if self.in_memory.isdisjoint(_deciding_arrays(op))}

    def width(self, joined: Value) -> int | None:
        splits = joined.shape and is_small(joined, self.limit) and joined not in self.in_memory
        return ir.static_size(joined.shape) if splits else None

    def value(self, old: Value) -> Value:
        elements = self.parts.get(old)
        if elements is None:
            return self.mapping.get(old, old)
        if len(set(elements)) <= 1:
            return ops.full(old.shape, elements[0] if elements else 0, old.dtype)
        return ops.reshape(ops.pack(elements), old.shape)

    def parts_for(self, old: Value, joined: Value) -> Elements:
        if old in self.parts:
            return self.parts[old]
        new = self.value(old)
        if new.is_const:
            return [ir.constant(element) for element in new.const.flat]
        shape: Any = joined.shape
        return [ops.read(new, index) for index in np.ndindex(shape)]

    def _elements_of(self, old: Value) -> Elements:
        return self.parts_for(old, old) if old.shape else [self.value(old)]

    def emit(self, op: Op) -> Sequence[Value]:
        reads_memory = takes_a_part(op) and not op.primitive.in_place and op.args[0] not in self.parts
        if op in self.expandable and not reads_memory:
            pairs = zip(op.results, expand(op, self._elements_of), strict=True)
            return [self.hold(result, elements) if result.shape else elements[0] for result, elements in pairs]
        if op.primitive is ops.check and not op.args[0].is_const and any(x in self.parts for x in op.args[2]):
            # The arrays that only a failure needs are put together only then.
            ok, failure, details = op.args
            return ir.cond(self.value(ok), tuple, lambda: ops.check(False, failure, self.values(details)))
        return super().emit(op)


def _deciding_arrays(op: Op) -> Sequence[Value]:
    """If one of these stays an array, so does the op."""
    return op.args[:1] if takes_a_part(op) or op.primitive is ops.reduce else op.results


def _indexed_at_run_time(flow: Flow, limit: int) -> set[Value]:
    indexers = (op for op in flow.ops if takes_a_part(op) and is_small(op.args[0], limit))
    indexed = (op.args[0] for op in indexers if not has_known_positions(op))
    # A generator's state is advanced where it lies.
    states = (each for op in flow.ops if op.primitive is draw for each in (op.args[0], op.results[0]))
    return reachable((*indexed, *states), flow.shares_memory())


def _better_as_vectors(flow: Flow, small_ops: Sequence[Op], target: Target) -> set[Value]:
    """The arrays that go through a slow function, such as `exp`, in whole vectors, and the arithmetic around those."""
    maps = [op for op in small_ops if isinstance(op.primitive, ops.Elementwise)]
    slow = [op.result for op in maps if costs.is_slow(op) and not is_small(op.result, costs.lanes(target) - 1)]
    if not slow or target.vector_bytes <= ir.FLOAT.itemsize:
        return set()
    neighbours = flow.shares_memory()
    for op in maps:
        for operand in op.operands:
            if operand.shape and not operand.is_const:
                neighbours[operand].append(op.result)
                neighbours[op.result].append(operand)
    return reachable(slow, neighbours)


def _affordable(live_ops: Sequence[Op]) -> tuple[int, list[Op]]:
    """The largest size of array that can be split within the budget, and the ops that this expands."""
    limit, budget = SMALL_ARRAY, max(OP_BUDGET, OPS_PER_OP * len(live_ops))
    while True:
        sizes = {op: cost for op in live_ops if (cost := scalar_cost(op, limit)) is not None}
        if sum(sizes.values()) <= budget or limit == 1:
            return limit, list(sizes)
        live_ops, limit = list(sizes), limit // 2
