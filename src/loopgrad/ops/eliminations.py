"""The LU factorisation, for solves that share it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Type, Value
from loopgrad.ops.derivatives import Differentiable, Tangents, or_zeros
from loopgrad.ops.elementwise import convert, eq, select
from loopgrad.ops.indexing import gather, read, update
from loopgrad.ops.linalg import diagonal_offsets, require_matrices, triangular_solve
from loopgrad.ops.shapes import iota, transpose


def unit_lower(factors: Value) -> Value:
    """Ones on the diagonal. What lies above it stays, since a triangular solve does not look there."""
    return select(eq(diagonal_offsets(factors.shape), 0), 1, factors)


def row_order(pivots: Value) -> Value:
    """Where each row comes from, once each in turn has been exchanged with the one that its pivot names."""

    def exchange(k: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        other = convert(read(pivots, [k]), ir.INDEX)
        first, second = read(carry[0], [k]), read(carry[0], [other])
        return True, [update(update(carry[0], [k], second), [other], first)]

    return ir.loop(exchange, [iota(pivots.shape[0])], count=pivots.shape[0]).final[0]


class Lu(Differentiable):
    """`(both factors in one matrix, pivots)` of a square matrix, as LAPACK has them. A zero pivot gives no error."""

    multiple = True

    def result_type(self, a: Value) -> tuple[Type, ...]:
        require_matrices(self.name, a)
        return a.type, Type(np.dtype(np.int32), a.shape[:1])

    def evaluate(self, a: np.ndarray) -> tuple[Any, ...]:
        from scipy.linalg import get_lapack_funcs

        if not a.size:
            return a, np.zeros(0, np.int32)
        return get_lapack_funcs("getrf", [a])(a)[:2]

    def jvp(self, d: Tangents, results: Sequence[Value], a: Value) -> tuple[Value | None, ...]:
        (factors, pivots), offsets = results, diagonal_offsets(a.shape)
        lower, upper = select(offsets > 0, 0, unit_lower(factors)), select(offsets < 0, 0, factors)
        halfway = triangular_solve(lower, gather(or_zeros(d(a), a), [row_order(pivots)]), True)
        within = transpose(triangular_solve(transpose(upper), transpose(halfway), True))
        return lower @ select(offsets < 0, within, 0) + select(offsets < 0, 0, within) @ upper, None


lu = Lu("lu")
