"""The frames of the calls that have not returned, on one stack for each dtype."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Dim, Type, Value


class Frames:
    """It changes as values are pushed and popped, so each path of a branch needs a copy."""

    def __init__(self, stacks: Mapping[np.dtype, Value]) -> None:
        self.stacks = dict(stacks)

    def push(self, values: Sequence[Value], types: Sequence[Type]) -> None:
        """An array goes flat, under those of its lengths that its type does not fix."""
        for value, (dtype, shape) in zip(values, types, strict=True):
            rows = ops.reshape(value, (ops.size(value.shape),)) if shape else value
            self.stacks[dtype] = ops.append(self.stacks[dtype], rows)
            lengths = [ir.dim(value, axis) for axis, length in enumerate(shape) if not isinstance(length, int)]
            self.push(lengths, [Type(ir.INDEX)] * len(lengths))

    def pop(self, types: Sequence[Type]) -> list[Value]:
        """What was last pushed with these types."""
        tops = {dtype: ir.dim(stack, 0) for dtype, stack in self.stacks.items()}

        def take(dtype: np.dtype, shape: Sequence[Dim | None]) -> Value:
            lengths = [n if isinstance(n, int) else take(ir.INDEX, ()) for n in reversed(shape)][::-1]
            size = ops.size(lengths)
            top = tops[dtype] = tops[dtype] - size
            return ops.reshape(ops.read(self.stacks[dtype], (ops.Span(top, 1, size) if shape else top,)), lengths)

        values = [take(*each) for each in reversed(types)][::-1]
        self.stacks = {dtype: ops.truncate(stack, tops[dtype]) for dtype, stack in self.stacks.items()}
        return values
