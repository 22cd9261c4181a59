"""The factorisations, matrix functions and matrix equations of `scipy.linalg`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from loopgrad import ops
from loopgrad.arrays import matrix_functions, schur_forms
from loopgrad.arrays.arranging import part
from loopgrad.arrays.mapping import map_matrices
from loopgrad.arrays.matrices import adjoint
from loopgrad.ir import Value
from loopgrad.library.numpy import kernels, linalg, operands, recipes
from loopgrad.library.numpy.registry import implements
from loopgrad.library.scipy import releases
from loopgrad.library.scipy.linalg import finite, mirrored, one_matrix, square_matrix
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import insist, refuse, require
from loopgrad.staging.values.scalars import as_index, as_pythons, known_flag


def _new(*results: Value) -> tuple[Array, ...]:
    return operands.result(results, None)


@implements("scipy.linalg.eigh")
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
) -> Any:
    is_lower, has_vectors = known_flag(lower, "`lower`"), not known_flag(eigvals_only, "`eigvals_only`")
    if has_vectors and not (is_lower and subset_by_index is None):
        why = "With `lower=False` or a subset, the eigenvectors' signs would not be SciPy's."
        refuse(why, "Find them all from the lower triangle, and slice.")
    given = operands.promoted(*(square_matrix(each, check_finite) for each in (a, b) if each is not None))
    x, *mass = (mirrored(each, is_lower, True) for each in given)
    if mass:
        require(dims.equal(x.shape[0], mass[0].shape[0]), ValueError, "wrong b dimensions")
        factor = linalg.cholesky(ops.reshape(mass[0], x.shape))
        x = ops.triangular_solve(factor, adjoint(ops.triangular_solve(factor, x, True)), True)
    method = ops.robust_eigh if has_vectors and not mass else ops.eigh
    values, vectors = linalg.succeeded(method, x, otherwise="Eigenvalues did not converge")
    if has_vectors:
        return _new(values, ops.triangular_solve(adjoint(factor), vectors, False) if mass else vectors)
    first, last = (0, x.shape[0] - 1) if subset_by_index is None else map(as_index, operands.items_of(subset_by_index))
    is_valid = subset_by_index is None or dims.all_of(first >= 0, first <= last, last < x.shape[0])
    require(is_valid, ValueError, "Requested eigenvalue indices are not valid.")
    return part(values, 0, first, dims.greatest(last - first + 1, 0))


@implements("scipy.linalg.eig")
def eig(a: Any, *, right: Any = True, check_finite: Any = True) -> Any:
    values, vectors = linalg.eigenpairs(square_matrix(a, check_finite))
    if not known_flag(right, "`right`"):
        return values
    return Array.new(values), linalg.real_if_spectrum_is(a, values, lambda cast: cast(vectors))


@implements("scipy.linalg.svd")
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, *, check_finite: Any = True) -> Any:
    found = linalg.svd(one_matrix(a, check_finite), full_matrices, compute_uv)
    return _new(*found) if isinstance(found, tuple) else found


@implements("scipy.linalg.qr")
def qr(a: Any, *, mode: Any = "full", check_finite: Any = True) -> tuple[Array, ...]:
    if mode not in ("full", "economic", "r"):
        refuse(f"`qr` is not supported with the mode {mode!r}.", "Use 'full', 'economic' or 'r'.")
    return _new(*ops.qr(one_matrix(a, check_finite), mode != "economic"))[mode == "r" :]


@implements("scipy.linalg.pinv")
def pinv(a: Any, *, rtol: Any = None, check_finite: Any = True) -> Array:
    return operands.result(linalg.pinv(one_matrix(a, check_finite), rtol=rtol), None)


def _residues(a: Value, b: Value, x: Value, rank: Value) -> Any:
    def of_tall_matrix() -> Array:
        squares = ops.reduce(kernels.squared_magnitude(b - a @ x), "sum", [0])
        return Array.new(ops.convert(ops.select(ops.convert(rank, np.int64) < a.shape[1], np.nan, squares), x.dtype))

    return recipes.either(dims.flag(a.shape[0] > a.shape[1]), of_tall_matrix, lambda: ops.zeros((0,), x.dtype))


@implements("scipy.linalg.lstsq")
def lstsq(a: Any, b: Any, cond: Any = None, *, check_finite: Any = True) -> tuple[Any, ...]:
    left, right = operands.promoted(one_matrix(a, check_finite), finite(b, check_finite))
    require(right.ndim > 0 and dims.equal(left.shape[0], right.shape[0]), ValueError, "Shape mismatch: a and b")
    x, residues, rank, values = linalg.lstsq(left, right, float(np.finfo(left.dtype).eps) if cond is None else cond)
    if releases.residues_ignore_rank():
        return operands.result(x, None), _residues(left, right, x, rank), ops.convert(rank, np.int64), values
    # The residue of one system is a number, if there is one.
    is_single = right.ndim == 1 and dims.flag(residues.shape[0] > 0)
    residue = recipes.either(is_single, lambda: ops.reduce(residues, "sum"), lambda: residues)
    return operands.result(x, None), residue, as_pythons(rank), values


@implements("scipy.linalg.expm")
def expm(A: Any) -> Value:
    return map_matrices(lambda x: [matrix_functions.exponential(square_matrix(x, False))], operands.inexact(A))[0]


def _register_function(name: str, function: Callable[[Value], tuple[Value, Value]]) -> None:
    @implements(f"scipy.linalg.{name}")
    def staged(A: Any) -> Array:
        x, found = function(square_matrix(A, check_finite=False))
        why = f"This matrix has no `{name}` of its own dtype: it is singular, not finite, or has a negative eigenvalue."
        insist(found, why, "Make it complex, or add a little to its diagonal.")
        return operands.result(x, None)


_register_function("sqrtm", schur_forms.square_root)
_register_function("logm", schur_forms.logarithm)


def _sylvester(a: Value, other: Value | None, q: Value) -> Array:
    """Without another matrix, the second is the adjoint of the first."""
    b = a if other is None else other
    require(dims.same_shape(q.shape, (a.shape[0], b.shape[0])), ValueError, "The shapes of the matrices do not fit.")
    a, b, q = operands.promoted(a, b, ops.reshape(q, (a.shape[0], b.shape[0])))
    (first, has_first), (second, has_second) = schur_forms.form_of(a), schur_forms.form_of(b)
    second = second.adjoint() if other is None else second
    require(has_first & has_second, LinAlgError, "Schur form not found. Possibly ill-conditioned.")
    return operands.result(schur_forms.sylvester(first, second, q), None)


@implements("scipy.linalg.solve_sylvester")
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    return _sylvester(square_matrix(a, True), square_matrix(b, True), one_matrix(q, False))


@implements("scipy.linalg.solve_continuous_lyapunov")
def solve_continuous_lyapunov(a: Any, q: Any) -> Array:
    return _sylvester(square_matrix(a, True), None, square_matrix(q, True))
