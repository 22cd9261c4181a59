"""Factorisations of one real or complex matrix.

One that can fail gives a last result that says whether it succeeded; if not, its other results mean nothing.
Where a factor is not unique, as in a complex vector's phase or the columns that complete a basis, its tangent is the
one that turns least. That is right for every function that does not depend on the choice.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Dim, Type, Value
from loopgrad.ops.derivatives import Differentiable, Tangents, or_zeros
from loopgrad.ops.elementwise import conj, convert, eq, minimum, real_dtype, select, times
from loopgrad.ops.indexing import along, gather, read, update
from loopgrad.ops.linalg import SUCCEEDED, attempt, diagonal_offsets, require_matrices, triangular_solve
from loopgrad.ops.shapes import broadcast, iota, transpose


def _adjoint(a: Value) -> Value:
    return transpose(conj(a) if a.dtype.kind == "c" else a)


def _real_diagonal(a: Value) -> Value:
    positions = iota(a.shape[0])
    return convert(gather(a, (positions, positions)), real_dtype(a.dtype))


def _lower_half(a: Value) -> Value:
    """The lower triangle, with the diagonal halved."""
    offsets = diagonal_offsets(a.shape)
    return select(offsets < 0, a, select(eq(offsets, 0), times(a, 0.5), 0))


def _hermitian_from_lower(a: Value) -> Value:
    half = _lower_half(a)
    return half + _adjoint(half)


def _leading(a: Value, axis: int, length: Dim) -> Value:
    return read(a, along(a, axis, 0, length))


def _pairs(values: Value, dtype: np.dtype) -> tuple[Value, Value]:
    """Square matrices of a vector's elements: by row, and by column."""
    values, shape = convert(values, dtype), values.shape * 2
    return broadcast(values, shape, (0,)), broadcast(values, shape, (1,))


def _reciprocal_off_diagonal(gaps: Value) -> Value:
    return select(eq(diagonal_offsets(gaps.shape), 0), 0, 1 / gaps)


def _completed(basis: Value, change: Value) -> Value:
    """The tangent of orthonormal columns, given that of the leading ones."""
    known = along(basis, 1, 0, change.shape[1])
    if basis.shape[1] == change.shape[1]:
        return change
    return update(-(read(basis, known) @ (_adjoint(change) @ basis)), known, change)


class Cholesky(Differentiable):
    """`(lower factor, succeeded)`, reading only the lower triangle."""

    multiple = True

    def result_type(self, a: Value) -> tuple[Type, ...]:
        require_matrices(self.name, a)
        return a.type, SUCCEEDED

    def evaluate(self, a: np.ndarray) -> tuple[Any, ...]:
        return attempt(lambda matrix: (np.linalg.cholesky(matrix),), a)

    def jvp(self, d: Tangents, results: Sequence[Value], a: Value) -> tuple[Value | None, ...]:
        factor = results[0]
        half_solved = triangular_solve(factor, _hermitian_from_lower(or_zeros(d(a), a)), True)
        return factor @ _lower_half(triangular_solve(factor, _adjoint(half_solved), True)), None


class Eigh(Differentiable):
    """`(rising eigenvalues, eigenvectors as columns, succeeded)`, reading only the lower triangle."""

    multiple = True

    def result_type(self, a: Value) -> tuple[Type, ...]:
        require_matrices(self.name, a)
        return Type(real_dtype(a.dtype), a.shape[:1]), a.type, SUCCEEDED

    def evaluate(self, a: np.ndarray) -> tuple[Any, ...]:
        return attempt(np.linalg.eigh, a)

    def jvp(self, d: Tangents, results: Sequence[Value], a: Value) -> tuple[Value | None, ...]:
        values, vectors, _ = results
        change = _adjoint(vectors) @ (_hermitian_from_lower(or_zeros(d(a), a)) @ vectors)
        by_row, by_column = _pairs(values, a.dtype)
        return _real_diagonal(change), vectors @ times(change, _reciprocal_off_diagonal(by_column - by_row)), None


class Qr(Differentiable):
    """`(q, r)`, with a square `q` if `complete`."""

    multiple = True

    def result_type(self, a: Value, complete: bool) -> tuple[Type, ...]:
        require_matrices(self.name, a)
        rows, columns = a.shape
        inner = rows if complete else ir.as_dim(minimum(rows, columns))
        return Type(a.dtype, (rows, inner)), Type(a.dtype, (inner, columns))

    def evaluate(self, a: np.ndarray, complete: bool) -> tuple[Any, ...]:
        return tuple(np.linalg.qr(a, "complete" if complete else "reduced"))

    def jvp(self, d: Tangents, results: Sequence[Value], a: Value, complete: bool) -> tuple[Value | None, ...]:
        (whole_q, whole_r), da = results, or_zeros(d(a), a)
        inner = ir.as_dim(minimum(*a.shape))
        q, r = _leading(whole_q, 1, inner), _leading(whole_r, 0, inner)
        divided = transpose(triangular_solve(transpose(_leading(r, 1, inner)), transpose(_leading(da, 1, inner)), True))
        within = _adjoint(q) @ divided
        half = _lower_half(within)
        dq = divided + q @ (half - _adjoint(half) - within)
        dr = _adjoint(whole_q) @ (da - dq @ r)
        return _completed(whole_q, dq), select(diagonal_offsets(whole_r.shape) >= 0, dr, 0)


class Svd(Differentiable):
    """`(u, falling singular values, vh, succeeded)`, with square factors if `complete`."""

    multiple = True

    def result_type(self, a: Value, complete: bool) -> tuple[Type, ...]:
        require_matrices(self.name, a)
        rows, columns = a.shape
        inner = ir.as_dim(minimum(rows, columns))
        left, right = (rows, rows if complete else inner), (columns if complete else inner, columns)
        return Type(a.dtype, left), Type(real_dtype(a.dtype), (inner,)), Type(a.dtype, right), SUCCEEDED

    def evaluate(self, a: np.ndarray, complete: bool) -> tuple[Any, ...]:
        return attempt(lambda matrix: np.linalg.svd(matrix, complete), a)

    def jvp(self, d: Tangents, results: Sequence[Value], a: Value, complete: bool) -> tuple[Value | None, ...]:
        (whole_u, values, whole_vh, _), da = results, or_zeros(d(a), a)
        whole_v = _adjoint(whole_vh)
        u, v = _leading(whole_u, 1, values.shape[0]), _leading(whole_v, 1, values.shape[0])
        change = _adjoint(u) @ (da @ v)
        by_row, by_column = _pairs(values, a.dtype)
        stretch = times(change + _adjoint(change), 0.5 * _reciprocal_off_diagonal(by_column - by_row))
        twist = times(change - _adjoint(change), 0.5 / (by_column + by_row))

        def turned(basis: Value, turn: Value, image: Value, within: Value) -> Value:
            if basis.shape[0] == basis.shape[1]:
                return basis @ turn
            return basis @ turn + times(image - basis @ within, broadcast(1 / convert(values, a.dtype), basis.shape))

        du = turned(u, stretch + twist, da @ v, change)
        dv = turned(v, stretch - twist, _adjoint(da) @ u, _adjoint(change))
        return _completed(whole_u, du), _real_diagonal(change), _adjoint(_completed(whole_v, dv)), None


cholesky, eigh, qr, svd = Cholesky("cholesky"), Eigh("eigh"), Qr("qr"), Svd("svd")
