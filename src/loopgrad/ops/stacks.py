"""Arrays whose first axis grows and shrinks: the lists of a program, and what a gradient's forward loop stores.

Where the array is not used again, each op costs the native backend amortised time in the rows that it adds.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Dim, Type, Value
from loopgrad.ops.derivatives import Accumulator, Differentiable
from loopgrad.ops.indexing import Span, read
from loopgrad.ops.shapes import zeros


class Append(Differentiable):
    """`stack` with one more row, or with several if `rows` has the stack's own rank. The other axes agree."""

    in_place = moves = repeatable = True
    linear_in = (0, 1)

    def prepare(self, stack: Value, rows: Any) -> tuple[Any, ...]:
        return stack, ir.as_value(rows, stack.dtype)

    def result_type(self, stack: Value, rows: Value) -> Type:
        if rows.dtype != stack.dtype or stack.ndim - rows.ndim not in (0, 1):
            raise TypeError(f"{rows!r} cannot be appended to {stack!r}")
        added = rows.shape[0] if rows.ndim == stack.ndim else 1
        return Type(stack.dtype, (ir.as_dim(stack.shape[0] + added), *stack.shape[1:]))

    def evaluate(self, stack: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([stack, rows if rows.ndim == stack.ndim else rows[None]])

    def transpose(self, cotangent: Value, stack: Accumulator, rows: Accumulator) -> None:
        several = rows.ndim == stack.ndim
        start = ir.dim(cotangent, 0) - (rows.shape[0] if several else 1)
        if rows.is_wanted:
            rows.add(read(cotangent, (Span(start, 1, rows.shape[0]) if several else start,)))
        if stack.is_wanted:
            stack.add(truncate(cotangent, start))


class Truncate(Differentiable):
    """The first `length` rows of a stack that has at least so many."""

    in_place = moves = repeatable = True
    cycles = 0
    linear_in = (0,)

    def prepare(self, stack: Value, length: Dim) -> tuple[Any, ...]:
        return stack, ir.as_dim(length)

    def result_type(self, stack: Value, length: Dim) -> Type:
        return Type(stack.dtype, (length, *stack.shape[1:]))

    def evaluate(self, stack: np.ndarray, length: int) -> np.ndarray:
        if not 0 <= length <= len(stack):
            raise IndexError(f"a stack of {len(stack)} rows cannot keep {length}")
        return stack[:length]

    def simplify(self, stack: Value, length: Dim) -> Value | None:
        return stack if stack.shape[0] == length else None

    def transpose(self, cotangent: Value, stack: Accumulator, length: Dim) -> None:
        dropped = ir.as_value(stack.shape[0], ir.INDEX) - length
        stack.add(append(cotangent, zeros((dropped, *cotangent.shape[1:]), stack.dtype)))


append, truncate = Append("append"), Truncate("truncate")
