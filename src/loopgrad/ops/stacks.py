"""Arrays whose first axis grows and shrinks: the lists of a program, and what a gradient's forward loop stores.

Where the array is not used again, each op costs the native backend amortised time in the rows that it adds.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Dim, Type, Value


class Append(ir.Primitive):
    """`stack` with one more row, or with several if `rows` has the stack's own rank. The other axes agree."""

    in_place = True

    def prepare(self, stack: Value, rows: Any) -> tuple[Any, ...]:
        return stack, ir.as_value(rows, stack.dtype)

    def result_type(self, stack: Value, rows: Value) -> Type:
        if rows.dtype != stack.dtype or stack.ndim - rows.ndim not in (0, 1):
            raise TypeError(f"{rows!r} cannot be appended to {stack!r}")
        added = rows.shape[0] if rows.ndim == stack.ndim else 1
        return Type(stack.dtype, (ir.as_dim(stack.shape[0] + added), *stack.shape[1:]))

    def evaluate(self, stack: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([stack, rows if rows.ndim == stack.ndim else rows[None]])


class Truncate(ir.Primitive):
    """The first `length` rows of a stack that has at least so many."""

    in_place = True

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


append, truncate = Append("append"), Truncate("truncate")
