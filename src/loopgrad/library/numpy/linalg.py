"""`np.linalg`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.arrays.arranging import flatten
from loopgrad.arrays.mapping import map_matrices
from loopgrad.arrays.matrices import adjoint, attempted, identity
from loopgrad.arrays.matrix_functions import pseudo_inverse
from loopgrad.ir import Value
from loopgrad.library.numpy import kernels, operands, products, recipes, reductions
from loopgrad.library.numpy.operands import as_axes, inexact, promoted, value_of
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.values import dims, releases, scalars
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import insist, refuse, require, throw
from loopgrad.staging.values.scalars import is_known_number, known_flag


@functools.cache
def _named_results(function: Callable[..., Any]) -> Any:
    """The named tuple that one of NumPy's functions gives, which has no public name."""
    return type(function(np.eye(1)))


def matrices(a: Any, square: bool = False) -> Value:
    x = inexact(a)
    require(x.ndim >= 2, LinAlgError, f"{x.ndim}-dimensional array given. Array must be at least two-dimensional")
    if square:
        require(dims.equal(*x.shape[-2:]), LinAlgError, "Last 2 dimensions of the array must be square")
    return x


def succeeded(function: Callable[..., Sequence[Value]], *stacks: Value, otherwise: str) -> tuple[Value, ...]:
    return attempted(function, *operands.stacked_alike(*stacks), require=lambda ok: require(ok, LinAlgError, otherwise))


def identity_like(x: Value) -> Value:
    return identity(x.shape[-1], x.dtype)


def solved(solver: Callable[..., Sequence[Value]], a: Any, b: Any) -> Value:
    """The solution for a vector or for matrices, from a solver of one matrix that says whether it succeeded."""
    left, right = promoted(matrices(a, square=True), inexact(b))
    require(right.ndim > 0, ValueError, "solve: Input operand 1 does not have enough dimensions")
    columns = right if right.ndim > 1 else ops.reshape(right, (*right.shape, 1))
    mismatch = ("solve: Input operand 1 has a mismatch in its core dimension 0 (size ", columns.shape[-2])
    require(
        dims.equal(left.shape[-1], columns.shape[-2]), ValueError, *mismatch, " is different from ", left.shape[-1], ")"
    )
    (x,) = succeeded(solver, left, columns, otherwise="Singular matrix")
    return x if right.ndim > 1 else ops.reshape(x, x.shape[:-1])


@implements("numpy.linalg.solve", "scipy._lib.array_api_compat.numpy.linalg.solve")
def solve(a: Any, b: Any) -> Value:
    return solved(ops.solve, a, b)


@implements("numpy.linalg.inv")
def inv(a: Any) -> Value:
    x = matrices(a, square=True)
    return solve(x, identity_like(x))


@implements("numpy.linalg.det")
def det(a: Any) -> Value:
    return map_matrices(lambda x: [ops.det(x)], matrices(a, square=True))[0]


@implements("numpy.linalg.slogdet")
def slogdet(a: Any) -> Any:
    return _named_results(np.linalg.slogdet)(*map_matrices(ops.slogdet, matrices(a, square=True)))


@implements("numpy.linalg.cholesky")
def cholesky(a: Any, /, *, upper: Any = False) -> Value:
    x = matrices(a, square=True)
    if known_flag(upper, "`upper`"):
        return adjoint(cholesky(adjoint(x)))
    return succeeded(ops.cholesky, x, otherwise="Matrix is not positive definite")[0]


@implements("numpy.linalg.eigh")
def eigh(a: Any, UPLO: Any = "L") -> Any:
    require(UPLO in ("L", "U", "l", "u"), ValueError, "UPLO argument must be 'L' or 'U'")
    x = matrices(a, square=True)
    if UPLO.upper() == "U":
        refuse("With `UPLO='U'`, the eigenvectors' signs would not be NumPy's.", "Pass the transpose, with `UPLO='L'`.")
    return _named_results(np.linalg.eigh)(*succeeded(ops.eigh, x, otherwise="Eigenvalues did not converge"))


@implements("numpy.linalg.eigvalsh")
def eigvalsh(a: Any, UPLO: Any = "L") -> Value:
    return (eigh(adjoint(matrices(a))) if UPLO in ("U", "u") else eigh(a, UPLO))[0]


def eigenpairs(a: Any) -> tuple[Value, ...]:
    """The values and the vectors, as complex numbers."""
    x = matrices(a, square=True)
    require(kernels.every(kernels.isfinite(x)), LinAlgError, "Array must not contain infs or NaNs")
    wide = ops.convert(ops.reshape(x, (*x.shape[:-1], x.shape[-2])), np.result_type(x.dtype, float))
    pair = succeeded(ops.eig, wide, otherwise="Eigenvalues did not converge")
    return tuple(ops.convert(each, ops.complex_dtype(x.dtype)) for each in pair)


def real_if_spectrum_is(x: Any, values: Value, make: Callable[[Callable[[Value], Value]], Any]) -> Any:
    """`make` is told how to narrow a result. For a real matrix, the data decides whether they stay complex."""
    is_real = inexact(x).dtype.kind == "f" and dims.flag(kernels.every(ops.eq(ops.imag(values), 0)))
    return recipes.either(is_real, lambda: make(ops.real), lambda: make(lambda z: z))


def _as_numpy_gives(x: Any, values: Value, make: Callable[[Callable[[Value], Value]], Any]) -> Any:
    return real_if_spectrum_is(x, values, make) if releases.SPECTRUM_MAY_BE_REAL else make(lambda z: z)


@implements("numpy.linalg.eig")
def eig(a: Any) -> Any:
    values, vectors = eigenpairs(a)
    return _as_numpy_gives(a, values, lambda cast: _named_results(np.linalg.eig)(cast(values), cast(vectors)))


@implements("numpy.linalg.eigvals")
def eigvals(a: Any) -> Any:
    values, _ = eigenpairs(a)
    return _as_numpy_gives(a, values, lambda cast: cast(values))


@implements("numpy.linalg.qr")
def qr(a: Any, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        refuse(f"`qr` is not supported with the mode {mode!r}.", "Use 'reduced', 'complete' or 'r'.")
    q, r = map_matrices(lambda x: ops.qr(x, mode == "complete"), matrices(a))
    return r if mode == "r" else _named_results(np.linalg.qr)(q, r)


@implements("numpy.linalg.svd")
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    x, vectors = matrices(a), known_flag(compute_uv, "`compute_uv`")
    complete = vectors and known_flag(full_matrices, "`full_matrices`") and x.shape[-1] != x.shape[-2]
    parts = succeeded(lambda each: ops.svd(each, complete), x, otherwise="SVD did not converge")
    return _named_results(np.linalg.svd)(*parts) if vectors else parts[1]


@implements("numpy.linalg.svdvals")
def svdvals(x: Any, /) -> Value:
    return svd(x, compute_uv=False)


def _significant(s: Value, relative: Value) -> Value:
    """Which singular values are above a fraction of the largest."""
    largest = ops.broadcast(ops.reduce(s, "max", [s.ndim - 1]), s.shape, range(s.ndim - 1))
    return s > ops.convert(relative, s.dtype) * largest


def _default_cutoff(x: Value, dtype: np.dtype) -> Value:
    return ops.convert(dims.greatest(*x.shape[-2:]), ir.FLOAT) * float(np.finfo(dtype).eps)


def pseudo_inverse_of(x: Value, relative: Value) -> Value:
    def of_one(matrix: Value) -> Sequence[Value]:
        return pseudo_inverse(matrix, lambda s: _significant(s, relative))

    return succeeded(of_one, x, otherwise="SVD did not converge")[0]


@implements("numpy.linalg.pinv")
def pinv(a: Any, rcond: Any = None, *, rtol: Any = 1e-15) -> Value:
    x = matrices(a)
    cutoff = rtol if rcond is None else rcond
    return pseudo_inverse_of(x, _default_cutoff(x, x.dtype) if cutoff is None else value_of(cutoff))


@implements("numpy.linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Value, ...]:
    left, right = promoted(matrices(a), inexact(b))
    require(left.ndim == 2 and right.ndim in (1, 2), LinAlgError, "Array must be two-dimensional")
    require(dims.equal(left.shape[0], right.shape[0]), LinAlgError, "Incompatible dimensions")
    cutoff = _default_cutoff(left, ir.FLOAT) if rcond is None else value_of(rcond, ir.FLOAT)
    cutoff = ops.select(cutoff < 0, np.finfo(float).eps / 2, cutoff)
    x, s = pseudo_inverse_of(left, cutoff) @ right, ops.svd(left, False)[1]
    rank = ops.reduce(ops.convert(_significant(s, cutoff), ir.INDEX), "sum")
    residuals = flatten(ops.reduce(kernels.squared_magnitude(right - left @ x), "sum", [0]))
    reported = dims.all_of(left.shape[0] > left.shape[1], ops.eq(rank, left.shape[1]))
    return (
        x,
        arranging.part(residuals, 0, 0, dims.pick(reported, residuals.shape[0], 0)),
        ops.convert(rank, np.int32),
        s,
    )


@implements("numpy.linalg.cond")
def cond(x: Any, p: Any = None) -> Value:
    m = matrices(x)
    if p not in (None, 2, -2):
        inverse, solvable = map_matrices(ops.solve, matrices(m, square=True), ops.broadcast(identity_like(m), m.shape))
        return ops.select(solvable, norm(m, p, (-2, -1)) * norm(inverse, p, (-2, -1)), np.inf)
    ratio = norm(m, p or 2, (-2, -1)) / norm(m, -(p or 2), (-2, -1))
    return ops.select(ops.isnan(ratio), np.inf, ratio)


@implements("numpy.linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    x, given = (original := value_of(a)), scalars.as_index(n)
    matrices(x, square=True)
    if isinstance(given, int) and given < 0:
        x, given = inv(x), -given
    insist(given >= 0, "A negative power of a matrix has to be known at compile time.", "Invert the matrix first.")
    if given == 1:
        return x if x is not original else operands.array_of(a)

    def step(_: Value, carry: tuple[Value, ...]) -> tuple[Value, list[Value]]:
        total, square, left = carry
        (total,) = ir.cond(ops.eq(left & 1, 1), lambda: [_times(total, square)], lambda: [total])
        (square,) = ir.cond(left > 1, lambda: [_times(square, square)], lambda: [square])
        return left > 1, [total, square, ops.shift_right(left, 1)]

    x = ops.reshape(x, (*x.shape[:-1], x.shape[-2]))
    power = ir.loop(step, [ops.broadcast(identity_like(x), x.shape), x, given], go=given > 0).final[0]
    # The first power is the matrix itself.
    return Array.new(power).unless_copied(dims.negated(dims.equal(given, 1)), operands.array_of(a))


def _times(a: Value, b: Value) -> Value:
    return ops.reshape(products.matmul(a, b), a.shape)


def _vector_norm(x: Value, order: Any, axes: tuple[int, ...]) -> Value:
    if order is None or order == 2:
        return ops.sqrt(ops.reduce(kernels.squared_magnitude(x), "sum", axes))
    if isinstance(order, str):
        throw(ValueError, f"Invalid norm order '{order}' for vectors")
    sizes = abs(x)
    if order == np.inf:
        return reductions.combined(np.maximum, sizes, axes, ir.constant(0, sizes.dtype))
    if order == -np.inf:
        return reductions.combined(np.minimum, sizes, axes)
    if is_known_number(order) and order in (0, 1):
        return ops.reduce(sizes if order else ops.convert(ops.ne(x, 0), sizes.dtype), "sum", axes)
    power = value_of(order, sizes.dtype)
    insist(ops.isfinite(power) & ops.ne(power, 0), "A norm of order 0 or infinity has to be constant.", "Write it out.")
    return kernels.power(ops.reduce(kernels.power(sizes, power), "sum", axes), 1 / power)


def _matrix_norm(x: Value, order: Any, axes: tuple[int, ...]) -> Value:
    if order in (None, "fro", "f"):
        return _vector_norm(x, None, axes)
    x = ops.transpose(x, (*dims.without(range(x.ndim), axes), *axes))
    if order in ("nuc", 2, -2):
        sizes = svdvals(x)
    elif order in (1, -1, np.inf, -np.inf):
        sizes = ops.reduce(abs(x), "sum", [x.ndim - (2 if abs(order) == 1 else 1)])
    elif is_known_number(order) or isinstance(order, str):
        throw(ValueError, "Invalid norm order for matrices.")
    else:
        refuse("The order of a matrix norm has to be known at compile time.", "Write it out.")
    return _vector_norm(sizes, 1 if order == "nuc" else np.sign(order) * np.inf, (sizes.ndim - 1,))


@implements("numpy.linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Value:
    value = inexact(x)
    axes = as_axes(axis, value.ndim)
    require(len(axes) in (1, 2) or (ord is None and axis is None), ValueError, "Improper number of dimensions to norm.")
    size = (_matrix_norm if len(axes) == 2 else _vector_norm)(value, ord, axes)
    return reductions.kept_dims(size, value.shape, axes, keepdims)


@implements("numpy.linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Value:
    value = inexact(x)
    axes = as_axes(axis, value.ndim)
    return reductions.kept_dims(_vector_norm(value, ord, axes), value.shape, axes, keepdims)
