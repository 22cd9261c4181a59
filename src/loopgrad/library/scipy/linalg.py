"""The linear systems of `scipy.linalg`, and its norm. The solvers reject infinities and NaNs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from loopgrad import ir, ops
from loopgrad.arrays import banded, solving, special
from loopgrad.arrays.arranging import pad, part
from loopgrad.arrays.matrices import adjoint, conjugate, diagonal_offsets
from loopgrad.ir import Value
from loopgrad.library.numpy import creation, kernels, linalg, operands, shaping, sorting
from loopgrad.library.numpy.registry import implements
from loopgrad.library.scipy import releases
from loopgrad.ops.eliminations import row_order
from loopgrad.ops.given import differentiable_if
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import insist, refuse, require
from loopgrad.staging.values.scalars import as_index, as_pythons, known_flag, known_index


def finite(a: Any, check_finite: Any) -> Value:
    x = operands.inexact(a)
    if known_flag(check_finite, "`check_finite`"):
        require(kernels.every(kernels.isfinite(x)), ValueError, "array must not contain infs or NaNs")
    return x


def one_matrix(a: Any, check_finite: Any) -> Value:
    x = finite(a, check_finite)
    if x.ndim != 2:
        refuse("`scipy.linalg` is supported only for one matrix at a time.", "Use `np.linalg`, or a loop.")
    return x


def square_matrix(a: Any, check_finite: Any) -> Value:
    x = one_matrix(a, check_finite)
    require(ops.eq(*x.shape), ValueError, "expected square matrix")
    return ops.reshape(x, (dims.agreed(*x.shape),) * 2)


def mirrored(x: Value, lower: bool, is_hermitian: bool) -> Value:
    """The matrix that one triangle stands for."""
    other = adjoint(x) if is_hermitian else ops.transpose(x)
    offsets = diagonal_offsets(x.shape)
    whole = ops.select(offsets <= 0 if lower else offsets >= 0, x, other)
    return ops.select(ops.eq(offsets, 0), 0.5 * (x + other), whole)


STRUCTURES = {"sym": False, "symmetric": False, "her": True, "hermitian": True}


@implements("scipy.linalg.solve")
def solve(
    a: Any, b: Any, lower: Any = False, *, check_finite: Any = True, assume_a: Any = None, transposed: Any = False
) -> Array:
    x = square_matrix(a, check_finite)
    if known_flag(transposed, "`transposed`"):
        insist(x.dtype.kind == "f" and assume_a is None, "`transposed` takes a general real matrix.", "Pass `a.T`.")
        x = ops.transpose(x)
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, lower, check_finite=check_finite), b, check_finite=check_finite)
    if assume_a in STRUCTURES:
        x = mirrored(x, known_flag(lower, "`lower`"), STRUCTURES[assume_a])
    elif assume_a not in (None, "gen", "general"):
        refuse(f"`assume_a={assume_a!r}` is not supported.", "Leave the argument out.")
    return operands.result(linalg.solve(x, finite(b, check_finite)), None)


@implements("scipy.linalg.lu_factor")
def lu_factor(a: Any, *, check_finite: Any = True) -> tuple[Array, Value]:
    """A matrix that is not square is filled up with zeros, which take no part."""
    x = one_matrix(a, check_finite)
    (rows, columns), order = x.shape, dims.greatest(*x.shape)
    square = x if rows == columns else pad(x, [(0, order - rows), (0, order - columns)], ir.constant(0, x.dtype))
    factors, pivots = ops.lu(ops.reshape(square, (order, order)))
    if rows != columns:
        factors = differentiable_if(ops.eq(rows, columns), factors, "Only square factors have a derivative.")
    return Array.new(part(part(factors, 0, 0, rows), 1, 0, columns), "F"), part(pivots, 0, 0, dims.least(rows, columns))


@implements("scipy.linalg.lu_solve")
def lu_solve(lu_and_piv: Any, b: Any, trans: Any = 0, *, check_finite: Any = True) -> Array:
    given, exchanges = operands.items_of(lu_and_piv)
    factors, pivots, way = square_matrix(given, False), sorting.vector(exchanges), known_index(trans, "`trans`")
    order = factors.shape[0]
    are_rows = kernels.every((pivots >= 0) & (ops.convert(pivots, ir.INDEX) < order))
    require(
        dims.all_of(dims.equal(pivots.shape[0], order), are_rows, way in (0, 1, 2)),
        ValueError,
        "the pivots do not fit the factors",
    )

    def substituted(matrix: Value, sides: Value) -> tuple[Value, Value]:
        matrix = conjugate(matrix) if way == 2 else matrix
        return solving.lu_substituted(matrix, row_order(pivots), sides, way > 0), ir.constant(True)

    return operands.result(linalg.solved(substituted, factors, finite(b, check_finite)), None)


@implements("scipy.linalg.solve_banded")
def solve_banded(l_and_u: Any, ab: Any, b: Any, *, check_finite: Any = True) -> Array:
    below, above = (dims.not_negative(as_index(n), "a width is negative") for n in operands.items_of(l_and_u))
    diagonals, sides = operands.promoted(one_matrix(ab, check_finite), finite(b, check_finite))
    fit = sides.ndim in (1, 2) and dims.same_shape(diagonals.shape, (below + above + 1, sides.shape[0]))
    require(fit, ValueError, "the shapes of ab and b do not agree with the numbers of diagonals")
    diagonals = ops.reshape(diagonals, (ir.as_dim(below + above + 1), sides.shape[0]))
    x, is_regular = banded.solve_banded(below, above, diagonals, ops.reshape(sides, (*sides.shape, 1)[:2]))
    require(is_regular, LinAlgError, "singular matrix")
    return operands.result(ops.reshape(x, sides.shape), None)


@implements("scipy.linalg.inv")
def inv(a: Any, *, check_finite: Any = True) -> Array:
    return operands.result(linalg.inv(square_matrix(a, check_finite)), None)


@implements("scipy.linalg.det")
def det(a: Any, *, check_finite: Any = True) -> Value:
    value = linalg.det(square_matrix(a, check_finite))
    return ops.convert(value, np.result_type(value.dtype, float))


@implements("scipy.linalg.norm")
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True) -> Any:
    x = finite(a, check_finite)
    from_blas = x.ndim == 1 and ord in (None, 2) and axis is None and not keepdims
    if not from_blas or operands.value_of(a).dtype.kind not in "fc":
        return linalg.norm(x, ord, axis, keepdims)
    return as_pythons(special.length(ops.pack([ops.real(x), ops.imag(x)]) if x.dtype.kind == "c" else x))


@implements("scipy.linalg.cholesky")
def cholesky(a: Any, lower: Any = False, *, check_finite: Any = True) -> Array:
    return operands.result(
        linalg.cholesky(square_matrix(a, check_finite), upper=not known_flag(lower, "`lower`")), None
    )


@implements("scipy.linalg.cho_factor")
def cho_factor(a: Any, lower: Any = False, *, check_finite: Any = True) -> tuple[Array, Any]:
    is_lower = known_flag(lower, "`lower`")
    factor = cholesky(a, lower, check_finite=check_finite).read()
    if releases.factor_keeps_other_triangle():
        factor += creation.triangle(operands.inexact(a), 1 if is_lower else -1, not is_lower)
    return operands.result(factor, None), lower


def _substituted(a: Value, b: Value, lower: bool) -> Value:
    return linalg.solved(lambda m, r: (ops.triangular_solve(m, r, lower), ir.constant(True)), a, b)


@implements("scipy.linalg.cho_solve")
def cho_solve(c_and_lower: Any, b: Any, *, check_finite: Any = True) -> Array:
    c, lower = operands.items_of(c_and_lower)
    factor = square_matrix(c, check_finite)
    factor = factor if known_flag(lower, "`lower`") else adjoint(factor)
    halfway = _substituted(factor, finite(b, check_finite), lower=True)
    return operands.result(_substituted(adjoint(factor), halfway, lower=False), None)


@implements("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: Any = False, unit_diagonal: Any = False, *, check_finite: Any = True
) -> Array:
    matrix, is_lower = square_matrix(a, check_finite), known_flag(lower, "`lower`")
    if trans not in (0, "N", 1, "T", 2, "C"):
        refuse("`trans` has to be 0, 1, 2, 'N', 'T' or 'C', and known at compile time.", "Write it out.")
    if trans not in (0, "N"):
        matrix, is_lower = ops.transpose(matrix) if trans in (1, "T") else adjoint(matrix), not is_lower
    if known_flag(unit_diagonal, "`unit_diagonal`"):
        matrix = creation.triangle(matrix, -1 if is_lower else 1, is_lower) + linalg.identity_like(matrix)
    require(
        kernels.every(ops.ne(shaping.diagonal(matrix).read(), 0)), LinAlgError, "singular matrix: resolution failed"
    )
    return operands.result(_substituted(matrix, finite(b, check_finite), is_lower), None)
