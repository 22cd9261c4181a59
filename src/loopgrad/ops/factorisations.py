"""Factorisations of one real or complex matrix.

One that can fail gives a last result that says whether it succeeded; if not, its other results mean nothing.
Where a factor is not unique, its tangent follows LAPACK's choice if that is smooth and known, as it is for a complex
vector's phase and for the columns that complete `qr`'s basis. `bases` says what happens otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Dim, Type, Value
from loopgrad.ops.bases import Parts, Product, WithBases, some
from loopgrad.ops.derivatives import Differentiable, Tangents, or_zeros
from loopgrad.ops.elementwise import (
    add,
    and_,
    conj,
    convert,
    eq,
    ge,
    gt,
    imag,
    make_complex,
    maximum,
    minimum,
    ne,
    real_dtype,
    select,
    times,
)
from loopgrad.ops.indexing import Span, accumulate, along, gather, read, update
from loopgrad.ops.linalg import SUCCEEDED, attempt, diagonal_offsets, matmul, require_matrices, solve, triangular_solve
from loopgrad.ops.reductions import reduce
from loopgrad.ops.shapes import broadcast, full, iota, transpose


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


def _largest(x: Value) -> Value:
    return reduce(abs(x), "max")


def _is_lost(x: Value, size: Value) -> Value:
    """Where `x` is so small beside `size` that it may be all rounding error."""
    return abs(x) <= size * float(np.finfo(x.dtype).eps) ** 0.75


def _vanishes(x: Value, where: Value, size: Value) -> Value:
    return ~some(where & (abs(x) > size * float(np.finfo(x.dtype).eps) ** 0.5))


def _ties(values: Value) -> Value:
    """Which pairs of values count as equal. Each ties with itself."""
    by_row, by_column = _pairs(values, values.dtype)
    return _is_lost(by_column - by_row, _largest(values))


def repeated(values: Value) -> Value:
    ties = _ties(values)
    return reduce(ties & ne(diagonal_offsets(ties.shape), 0), "max", [0])


def _tied_with(chosen: Value, values: Value) -> Value:
    ties = _ties(values)
    return reduce(ties & broadcast(_leading(chosen, 0, values.shape[0]), ties.shape), "max", [1])


def over_gaps(x: Value, values: Value) -> Value:
    by_row, by_column = _pairs(values, x.dtype)
    return times(x, select(_ties(values), 0, 1 / (by_column - by_row)))


def _extended(mask: Value, length: Dim, fill: Any) -> Value:
    return update(full((length,), fill), [Span(0, 1, mask.shape[0])], mask)


def _turning(basis: Value, cotangent: Value) -> Value:
    """What a cotangent makes of each rotation of two columns, and of each change of a column's phase."""
    within = transpose(basis) @ cotangent
    return within - _adjoint(within)


def _anchors(vectors: Value) -> tuple[Value, Value]:
    """LAPACK makes the first element of each complex vector real. Those elements, and which are too small to count."""
    first = convert(reduce(_leading(vectors, 0, minimum(vectors.shape[0], 1)), "sum", [0]), real_dtype(vectors.dtype))
    return first, abs(first) < float(np.finfo(first.dtype).eps) ** 0.5


def _rephased(bases: Sequence[Value], changes: Sequence[Value]) -> Sequence[Value]:
    """The tangents of complex vectors that share their phases, such that the first basis keeps its first row real."""
    if bases[0].dtype.kind != "c":
        return changes
    first, is_loose = _anchors(bases[0])
    drift = imag(reduce(_leading(changes[0], 0, minimum(bases[0].shape[0], 1)), "sum", [0]))
    turn = make_complex(0, times(drift, select(is_loose, 0, 1 / first)))
    return [change - times(broadcast(turn, x.shape), x) for x, change in zip(bases, changes, strict=True)]


def _free_turns(values: Value, anchored: Value) -> Value:
    """The rotations among tied vectors, and the phases that nothing fixes."""
    ties = _ties(values)
    return ties & broadcast(repeated(values) | _anchors(anchored)[1], ties.shape)


def _completed(basis: Value, change: Value, onto: Product) -> Value:
    """The tangent of orthonormal columns, given that of the leading ones."""
    known = along(basis, 1, 0, change.shape[1])
    if basis.shape[1] == change.shape[1]:
        return change
    lean = _adjoint(onto(_adjoint(change), basis))
    return update(-_adjoint(onto(lean, _adjoint(read(basis, known)))), known, change)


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


class Eigh(WithBases):
    """`(rising eigenvalues, eigenvectors as columns, succeeded)`, reading only the lower triangle."""

    spectrum = 0

    def result_type(self, a: Value) -> tuple[Type, ...]:
        require_matrices(self.name, a)
        return Type(real_dtype(a.dtype), a.shape[:1]), a.type, SUCCEEDED

    def evaluate(self, a: np.ndarray) -> tuple[Any, ...]:
        return attempt(np.linalg.eigh, a)

    def tangents(self, a: Value, da: Value, results: Sequence[Value], onto: Product) -> Parts:
        values, vectors, _ = results
        change = onto(_adjoint(onto(_hermitian_from_lower(da), vectors)), vectors)
        return _real_diagonal(change), *_rephased([vectors], [vectors @ over_gaps(change, values)]), None

    def free(self, results: Sequence[Value]) -> dict[int, Value]:
        return {1: broadcast(repeated(results[0]), results[1].shape)}

    def values_of(self, position: int, mask: Value, results: Sequence[Value]) -> Value:
        return _tied_with(reduce(mask, "max", [0]), results[0])

    def is_indifferent(self, cotangents: Sequence[Value], results: Sequence[Value]) -> Value:
        values, vectors = results
        return _vanishes(_turning(vectors, cotangents[1]), _free_turns(values, vectors), _largest(cotangents[1]))


class Qr(WithBases):
    """`(q, r)`, with a square `q` if `complete`."""

    def result_type(self, a: Value, complete: bool) -> tuple[Type, ...]:
        require_matrices(self.name, a)
        rows, columns = a.shape
        inner = rows if complete else ir.as_dim(minimum(rows, columns))
        return Type(a.dtype, (rows, inner)), Type(a.dtype, (inner, columns))

    def evaluate(self, a: np.ndarray, complete: bool) -> tuple[Any, ...]:
        return tuple(np.linalg.qr(a, "complete" if complete else "reduced"))

    def tangents(self, a: Value, da: Value, results: Sequence[Value], onto: Product) -> Parts:
        whole_q, whole_r = results
        inner = ir.as_dim(minimum(*a.shape))
        q, r = _leading(whole_q, 1, inner), _leading(whole_r, 0, inner)
        square, size = _leading(r, 1, inner), _largest(r)
        is_dead = eq(diagonal_offsets(square.shape), 0) & broadcast(_dead_pivots(square), square.shape)
        square = select(is_dead, convert(select(size > 0, size, 1), r.dtype), square)
        divided = transpose(triangular_solve(transpose(square), transpose(_leading(da, 1, inner)), True))
        within = _adjoint(q) @ divided
        half = _lower_half(within)
        dq = divided + q @ (half - _adjoint(half) - within)
        dr = _adjoint(whole_q) @ (da - dq @ r)
        return _as_reflected(whole_q, dq), select(diagonal_offsets(whole_r.shape) >= 0, dr, 0)

    def _arbitrary(self, q: Value, r: Value) -> tuple[Value, Value]:
        """The columns of `q` that a loss of rank leaves open, and those that complete it in no smooth way."""
        rows, inner = q.shape[0], ir.as_dim(minimum(*r.shape))
        # Only a sign is open in the last real column.
        settled, columns = int(q.dtype.kind != "c"), iota(q.shape[1])
        is_open = _dead_pivots(_leading(_leading(r, 0, inner), 1, inner)) & (iota(inner) < rows - settled)
        spoilt = columns >= reduce(select(is_open, iota(inner), rows), "min")
        if q.shape[1] == inner:
            return spoilt, full(columns.shape, False)
        return spoilt, (columns >= inner) & (~_reflector_core(q, inner)[1] & gt(rows - inner, settled))

    def free(self, results: Sequence[Value]) -> dict[int, Value]:
        (q, r), (spoilt, loose) = results, self._arbitrary(*results)
        return {0: broadcast(spoilt | loose, q.shape), 1: broadcast(spoilt, r.shape, (0,))}

    def is_indifferent(self, cotangents: Sequence[Value], results: Sequence[Value]) -> Value:
        (q, r), (of_q, of_r), (spoilt, loose) = results, cotangents, self._arbitrary(*results)
        return (
            _vanishes(of_q, broadcast(spoilt, q.shape), _largest(of_q))
            & _vanishes(of_r, broadcast(spoilt, r.shape, (0,)), _largest(of_r))
            & _vanishes(_turning(q, of_q), and_(*_pairs(loose, ir.BOOL)), _largest(of_q))
        )


def _dead_pivots(r: Value) -> Value:
    return _is_lost(_real_diagonal(r), reduce(abs(r), "max", [0]))


def _reflector_core(q: Value, inner: Dim) -> tuple[Value, Value]:
    """The inverse of the leading block of `q - 1`, and whether it has one. It has none if a reflection was left out."""
    block = _leading(_leading(q, 0, inner), 1, inner)
    one = convert(eq(diagonal_offsets(block.shape), 0), q.dtype)
    inverse, regular = solve(block - one, one)
    regular &= _largest(inverse) < float(np.finfo(q.dtype).eps) ** -0.4
    return select(regular, inverse, 0), regular


def _as_reflected(q: Value, change: Value) -> Value:
    """The tangent of a product of reflections, given that of as many leading columns.

    `q - 1` has their rank, so `[-z, 1]` times the other columns is always 1, where `z = q21 (q11 - 1)^-1`. The tangent
    of that equation gives the rotation among those columns.
    """
    inner, least = change.shape[1], _completed(q, change, matmul)
    if q.shape[1] == inner:
        return least
    top, rest = Span(0, 1, inner), Span(inner, 1, q.shape[1] - inner)
    core, regular = _reflector_core(q, inner)
    others = along(q, 1, rest.start, rest.length)
    moved = change @ (core @ read(q, [top, rest])) - read(least, others)
    turn = read(moved, [rest]) - (read(q, [rest, top]) @ core) @ read(moved, [top])
    return accumulate(least, others, read(q, others) @ select(regular, times(turn - _adjoint(turn), 0.5), 0))


class Svd(WithBases):
    """`(u, falling singular values, vh, succeeded)`, with square factors if `complete`."""

    spectrum = 1

    def result_type(self, a: Value, complete: bool) -> tuple[Type, ...]:
        require_matrices(self.name, a)
        rows, columns = a.shape
        inner = ir.as_dim(minimum(rows, columns))
        left, right = (rows, rows if complete else inner), (columns if complete else inner, columns)
        return Type(a.dtype, left), Type(real_dtype(a.dtype), (inner,)), Type(a.dtype, right), SUCCEEDED

    def evaluate(self, a: np.ndarray, complete: bool) -> tuple[Any, ...]:
        return attempt(lambda matrix: np.linalg.svd(matrix, complete), a)

    def tangents(self, a: Value, da: Value, results: Sequence[Value], onto: Product) -> Parts:
        whole_u, values, whole_vh, _ = results
        whole_v = _adjoint(whole_vh)
        u, v = _leading(whole_u, 1, values.shape[0]), _leading(whole_v, 1, values.shape[0])
        image = onto(da, v)
        change = _adjoint(onto(_adjoint(image), u))
        is_null, halved = _is_null(values), times(change, 0.5)
        stretch = over_gaps(halved + _adjoint(halved), values)
        over_sums = select(and_(*_pairs(is_null, ir.BOOL)), 0, 1 / add(*_pairs(values, a.dtype)))
        twist = times(halved - _adjoint(halved), over_sums)

        def turned(basis: Value, turn: Value, image: Value, within: Value) -> Value:
            if basis.shape[0] == basis.shape[1]:
                return basis @ turn
            over_values = convert(select(is_null, 0, 1 / values), a.dtype)
            return basis @ turn + times(image - basis @ within, broadcast(over_values, basis.shape))

        du = turned(u, stretch + twist, image, change)
        dv = turned(v, stretch - twist, _adjoint(da) @ u, _adjoint(change))
        if a.dtype.kind == "c":
            _, du, dv = _rephased([_anchored(u, v), u, v], [_anchored(du, dv), du, dv])
        return _completed(whole_u, du, onto), _real_diagonal(change), _adjoint(_completed(whole_v, dv, onto)), None

    def free(self, results: Sequence[Value]) -> dict[int, Value]:
        u, values, vh = results[:3]

        def columns(basis: Value) -> Value:
            room = basis.shape[0] - reduce(convert(~_is_null(values), ir.INDEX), "sum")
            is_open = _extended(_is_null(values), basis.shape[1], True) & (room > int(basis.dtype.kind != "c"))
            return is_open | _extended(repeated(values), basis.shape[1], False)

        return {0: broadcast(columns(u), u.shape), 2: broadcast(columns(transpose(vh)), vh.shape, (0,))}

    def values_of(self, position: int, mask: Value, results: Sequence[Value]) -> Value:
        return _tied_with(reduce(mask, "max", [int(position == 2)]), results[1])

    def is_indifferent(self, cotangents: Sequence[Value], results: Sequence[Value]) -> Value:
        """Tied vectors turn together on both sides. Those of zero turn apart, and out of a reduced basis too."""
        (u, values, vh), size = results, maximum(_largest(cotangents[0]), _largest(cotangents[2]))
        inner, ok, leading, turns = values.shape[0], ir.constant(True), [], []
        for basis, cotangent in ((u, cotangents[0]), (_adjoint(vh), _adjoint(cotangents[2]))):
            is_null, turning = _extended(_is_null(values), basis.shape[1], True), _turning(basis, cotangent)
            outside = cotangent - transpose(_adjoint(basis)) @ (transpose(basis) @ cotangent)
            ok &= _vanishes(turning, and_(*_pairs(is_null, ir.BOOL)), size)
            ok &= _vanishes(outside, broadcast(is_null, basis.shape), size)
            leading.append(_leading(basis, 1, inner))
            turns.append(_leading(_leading(turning, 0, inner), 1, inner))
        return ok & _vanishes(add(*turns), _free_turns(values, _anchored(*leading)), size)


def _is_null(values: Value) -> Value:
    return _is_lost(values, _largest(values))


def _anchored(u: Value, v: Value) -> Value:
    """The square one of the two reduced factors, whose first row LAPACK makes real."""
    inner = u.shape[1]
    return select(ge(u.shape[0], v.shape[0]), _leading(v, 0, inner), _leading(u, 0, inner))


cholesky, eigh, qr, svd = Cholesky("cholesky"), Eigh("eigh"), Qr("qr"), Svd("svd")
