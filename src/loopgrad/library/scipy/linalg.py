"""The functions of `scipy.linalg` that loops lean on, and `cdist`. The solvers reject infinities and NaNs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from loopgrad import ir, ops
from loopgrad.arrays import matrix_functions, special
from loopgrad.arrays.matrices import adjoint
from loopgrad.ir import Value
from loopgrad.library.numpy import creation, kernels, linalg, operands, shaping
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import insist, refuse, require
from loopgrad.staging.values.scalars import as_pythons, known_flag


def _finite(a: Any, check_finite: Any) -> Value:
    x = operands.inexact(a)
    if known_flag(check_finite, "`check_finite`"):
        require(kernels.every(kernels.isfinite(x)), ValueError, "array must not contain infs or NaNs")
    return x


def _square(a: Any, check_finite: Any) -> Value:
    x = _finite(a, check_finite)
    if x.ndim != 2:
        refuse("`scipy.linalg` is supported only for one matrix at a time.", "Use `np.linalg`, or a loop.")
    require(ops.eq(*x.shape), ValueError, "expected square matrix")
    return x


@implements("scipy.linalg.solve")
def solve(a: Any, b: Any, *, check_finite: Any = True, assume_a: Any = None) -> Array:
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, check_finite=check_finite), b, check_finite=check_finite)
    if assume_a not in (None, "gen", "general"):
        refuse(f"`assume_a={assume_a!r}` is not supported.", "Leave the argument out.")
    return Array.new(linalg.solve(_square(a, check_finite), _finite(b, check_finite)), None)


@implements("scipy.linalg.inv")
def inv(a: Any, *, check_finite: Any = True) -> Array:
    return Array.new(linalg.inv(_square(a, check_finite)), None)


@implements("scipy.linalg.det")
def det(a: Any, *, check_finite: Any = True) -> Value:
    value = linalg.det(_square(a, check_finite))
    return ops.convert(value, np.result_type(value.dtype, float))


@implements("scipy.linalg.norm")
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True) -> Any:
    x = _finite(a, check_finite)
    from_blas = x.ndim == 1 and ord in (None, 2) and axis is None and not keepdims
    if not from_blas or operands.value_of(a).dtype.kind not in "fc":
        return linalg.norm(x, ord, axis, keepdims)
    return as_pythons(special.length(ops.pack([ops.real(x), ops.imag(x)]) if x.dtype.kind == "c" else x))


@implements("scipy.linalg.cholesky")
def cholesky(a: Any, lower: Any = False, *, check_finite: Any = True) -> Array:
    return Array.new(linalg.cholesky(_square(a, check_finite), upper=not known_flag(lower, "`lower`")), None)


@implements("scipy.linalg.cho_factor")
def cho_factor(a: Any, lower: Any = False, *, check_finite: Any = True) -> tuple[Array, Any]:
    is_lower = known_flag(lower, "`lower`")
    untouched = creation.triangle(operands.inexact(a), 1 if is_lower else -1, not is_lower)
    return Array.new(cholesky(a, lower, check_finite=check_finite).read() + untouched, None), lower


def _substituted(a: Value, b: Value, lower: bool) -> Value:
    return linalg.solved(lambda m, r: (ops.triangular_solve(m, r, lower), ir.constant(True)), a, b)


@implements("scipy.linalg.cho_solve")
def cho_solve(c_and_lower: Any, b: Any, *, check_finite: Any = True) -> Array:
    c, lower = operands.items_of(c_and_lower)
    factor = _square(c, check_finite)
    factor = factor if known_flag(lower, "`lower`") else adjoint(factor)
    halfway = _substituted(factor, _finite(b, check_finite), lower=True)
    return Array.new(_substituted(adjoint(factor), halfway, lower=False), None)


@implements("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: Any = False, unit_diagonal: Any = False, *, check_finite: Any = True
) -> Array:
    matrix, is_lower = _square(a, check_finite), known_flag(lower, "`lower`")
    if trans not in (0, "N", 1, "T", 2, "C"):
        refuse("`trans` has to be 0, 1, 2, 'N', 'T' or 'C', and known at compile time.", "Write it out.")
    if trans not in (0, "N"):
        matrix, is_lower = ops.transpose(matrix) if trans in (1, "T") else adjoint(matrix), not is_lower
    if known_flag(unit_diagonal, "`unit_diagonal`"):
        matrix = creation.triangle(matrix, -1 if is_lower else 1, is_lower) + linalg.identity_like(matrix)
    require(
        kernels.every(ops.ne(shaping.diagonal(matrix).read(), 0)), LinAlgError, "singular matrix: resolution failed"
    )
    return Array.new(_substituted(matrix, _finite(b, check_finite), is_lower), None)


def _one_length(a: Any, check_finite: bool) -> Value:
    x = _square(a, check_finite)
    return ops.reshape(x, (x.shape[1], x.shape[1]))


@implements("scipy.linalg.expm")
def expm(A: Any) -> Value:
    return matrix_functions.exponential(_one_length(A, check_finite=False))


@implements("scipy.linalg.sqrtm")
def sqrtm(A: Any) -> Value:
    root, found = matrix_functions.square_root(_one_length(A, check_finite=False))
    why = "`sqrtm` is supported only for a finite matrix with no eigenvalue of zero or below."
    insist(found, why, "For a covariance, add a little to the diagonal.")
    return root


METRIC_ORDERS = {"euclidean": 2, "sqeuclidean": 2, "cityblock": 1, "chebyshev": math.inf}


@implements("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Value:
    if metric not in METRIC_ORDERS:
        refuse(f"The metric {metric!r} is not supported.", f"Use one of {', '.join(METRIC_ORDERS)}.")
    a, b = operands.value_of(XA, ir.FLOAT), operands.value_of(XB, ir.FLOAT)
    require(a.ndim == b.ndim == 2, ValueError, "XA and XB must be 2-dimensional arrays.")
    require(ops.eq(a.shape[1], b.shape[1]), ValueError, "XA and XB must have the same number of columns")
    shape = (a.shape[0], *b.shape)
    gaps = ops.broadcast(a, shape, (0, 2)) - ops.broadcast(b, shape)
    return (
        ops.reduce(gaps * gaps, "sum", [2]) if metric == "sqeuclidean" else linalg.norm(gaps, METRIC_ORDERS[metric], 2)
    )
