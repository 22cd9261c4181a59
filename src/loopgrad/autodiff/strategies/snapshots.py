"""A stack of copies of a loop's carry, each with the number of the trip that it starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad import ir, ops
from loopgrad.ir import Value


@dataclass(frozen=True)
class Snapshots:
    """A row of `marks` holds a trip's number and the lengths of the `varying` axes. The contents lie flat."""

    types: Sequence[ir.Type]
    varying: Sequence[Sequence[int]]
    marks: Value
    contents: Sequence[Value]

    @staticmethod
    def empty(like: Sequence[Value], varying: Sequence[Sequence[int]]) -> Snapshots:
        marks = ops.zeros((0, 1 + sum(map(len, varying))), ir.INDEX)
        return Snapshots([each.type for each in like], varying, marks, [ops.zeros((0,), each.dtype) for each in like])

    @property
    def stacks(self) -> list[Value]:
        return [self.marks, *self.contents]

    @property
    def count(self) -> Value:
        return ir.dim(self.marks, 0)

    def holding(self, stacks: Sequence[Value]) -> Snapshots:
        return Snapshots(self.types, self.varying, stacks[0], stacks[1:])

    def pushed(self, trip: Any, carry: Sequence[Value]) -> Snapshots:
        lengths = (ir.dim(value, axis) for value, axes in zip(carry, self.varying, strict=True) for axis in axes)
        marks = ops.append(self.marks, ops.pack([ir.as_value(trip, ir.INDEX), *lengths]))
        flat = (ops.reshape(value, (ops.size(value.shape),)) for value in carry)
        return self.holding([marks, *map(ops.append, self.contents, flat)])

    def top(self) -> tuple[Value, list[Value]]:
        carry = []
        for stack, shape in zip(self.contents, self._top_shapes(), strict=True):
            size = ops.size(shape)
            carry.append(ops.reshape(ops.read(stack, (ops.Span(ir.dim(stack, 0) - size, 1, size),)), shape))
        return ops.read(self.marks, (self.count - 1, 0)), carry

    def popped_if(self, condition: Value) -> Snapshots:
        number = ops.convert(condition, ir.INDEX)
        sizes = [1, *map(ops.size, self._top_shapes())]
        pairs = zip(self.stacks, sizes, strict=True)
        return self.holding([ops.truncate(stack, ir.dim(stack, 0) - number * size) for stack, size in pairs])

    def _top_shapes(self) -> list[list[Any]]:
        lengths = (ops.read(self.marks, (self.count - 1, at)) for at in range(1, sum(map(len, self.varying)) + 1))
        return [
            [next(lengths) if axis in axes else length for axis, length in enumerate(each.shape)]
            for each, axes in zip(self.types, self.varying, strict=True)
        ]
