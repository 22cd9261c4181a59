"""Assigns the values that cross from block to block to registers, which are the carries of one loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Function, Loop, Op, Value

# An array of a fixed shape with no more elements than this is as cheap to move as to keep in place.
SMALL = 16


class Register(NamedTuple):
    dtype: np.dtype
    # While nothing is in it.
    shape: ir.Shape
    family: Hashable
    occurrence: int


class Registers:
    """All versions of a large array share a register, so that it, and its cotangent, are updated in place."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self._parents: dict[Value, Value] = {}
        for op in (op for function in functions for op in function.body.walk()):
            for first, second in _versions(op):
                if first.shape and not (first.is_const or second.is_const):
                    self._parents[self._root(first)] = self._root(second)

    def _root(self, value: Value) -> Value:
        while (parent := self._parents.get(value, value)) is not value:
            self._parents[value] = self._parents.get(parent, parent)
            value = parent
        return value

    def of(self, values: Sequence[Value]) -> list[Register]:
        """A different register for each."""
        taken: Counter[Hashable] = Counter()
        registers = []
        for value in values:
            size = ir.static_size(value.shape)
            is_small = size is not None and size <= SMALL
            shape, family = (value.shape, None) if is_small else ((0,) * value.ndim, self._root(value))
            kind = value.dtype, shape, family
            registers.append(Register(*kind, taken[kind]))
            taken[kind] += 1
        return registers


def _versions(op: Op) -> Iterator[tuple[Value, Value]]:
    """Pairs of values of which one can take over the other's memory."""
    if op.primitive is ir.call_op:
        function, arguments = op.args
        yield from zip((*arguments, *op.results), (*function.body.params, *function.body.results), strict=True)
    elif op.primitive is ir.loop_op:
        loop = Loop.of(op)
        for others in (loop.init, loop.next, loop.final):
            yield from zip(loop.carry, others, strict=True)
    elif op.primitive is ir.cond_op:
        for region in op.regions:
            yield from zip(op.results, region.results, strict=True)
    elif op.primitive.in_place or (op.primitive is ops.reshape and op.result.ndim == op.args[0].ndim):
        yield op.results[0], op.args[0]
