"""Products, factorisations and the Fourier transform. A factorisation takes one real or complex matrix.

One that can fail gives a last result that says whether it succeeded; if not, its other results mean nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Type, Value
from loopgrad.ops.elementwise import minimum, real_dtype

SUCCEEDED = Type(ir.BOOL)


def _require_matrices(name: str, *matrices: Value) -> None:
    if any(each.ndim != 2 or each.dtype.kind not in "fc" or each.dtype != matrices[0].dtype for each in matrices):
        raise TypeError(f"{name} takes real or complex matrices of one dtype, not {matrices}")


def _attempt(compute: Callable[[Any], tuple[Any, ...]], a: np.ndarray) -> tuple[Any, ...]:
    try:
        return (*compute(a), np.True_)
    except np.linalg.LinAlgError:
        return (*compute(np.eye(*a.shape, dtype=a.dtype)), np.False_)


class Matmul(ir.Primitive):
    """`a @ b` for vectors and matrices, or for two stacks of as many matrices. The inner lengths agree."""

    def result_type(self, a: Value, b: Value) -> Type:
        ranks_fit = {a.ndim, b.ndim} <= {1, 2} or a.ndim == b.ndim == 3
        if not ranks_fit or a.dtype != b.dtype or a.dtype == ir.BOOL:
            raise TypeError(f"matmul does not take {a!r} and {b!r}")
        inner = a.shape[-1], b.shape[max(b.ndim - 2, 0)]
        if all(type(length) is int for length in inner) and inner[0] != inner[1]:
            raise TypeError(f"the inner lengths of {a!r} and {b!r} differ")
        return Type(a.dtype, a.shape[:-1] + (b.shape[-1:] if b.ndim > 1 else ()))

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        return a @ b


class Solve(ir.Primitive):
    """`(x, succeeded)` with `a @ x == b`, for a square `a` and a matrix `b`. It fails if a pivot is exactly zero."""

    multiple = True

    def result_type(self, a: Value, b: Value) -> tuple[Type, ...]:
        _require_matrices(self.name, a, b)
        return b.type, SUCCEEDED

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        return _attempt(lambda matrix: (np.linalg.solve(matrix, b),), a)


class TriangularSolve(ir.Primitive):
    """`x` with `a @ x == b`, reading only the `lower` or upper triangle of `a`. A zero pivot gives no error."""

    def result_type(self, a: Value, b: Value, lower: bool) -> Type:
        _require_matrices(self.name, a, b)
        return b.type

    def evaluate(self, a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
        x = np.array(b)
        for i in range(len(a)) if lower else reversed(range(len(a))):
            known = slice(0, i) if lower else slice(i + 1, None)
            x[i] = (x[i] - a[i, known] @ x[known]) / a[i, i]
        return x


class Det(ir.Primitive):
    def result_type(self, a: Value) -> Type:
        _require_matrices(self.name, a)
        return Type(a.dtype)

    def evaluate(self, a: np.ndarray) -> Any:
        return np.linalg.det(a)


class Slogdet(ir.Primitive):
    """`(sign, log of the absolute value)` of the determinant."""

    multiple = True

    def result_type(self, a: Value) -> tuple[Type, ...]:
        _require_matrices(self.name, a)
        return Type(a.dtype), Type(real_dtype(a.dtype))

    def evaluate(self, a: np.ndarray) -> tuple[Any, ...]:
        return tuple(np.linalg.slogdet(a))


class Cholesky(ir.Primitive):
    """`(lower factor, succeeded)`, reading only the lower triangle."""

    multiple = True

    def result_type(self, a: Value) -> tuple[Type, ...]:
        _require_matrices(self.name, a)
        return a.type, SUCCEEDED

    def evaluate(self, a: np.ndarray) -> tuple[Any, ...]:
        return _attempt(lambda matrix: (np.linalg.cholesky(matrix),), a)


class Eigh(ir.Primitive):
    """`(rising eigenvalues, eigenvectors as columns, succeeded)`, reading only the lower triangle."""

    multiple = True

    def result_type(self, a: Value) -> tuple[Type, ...]:
        _require_matrices(self.name, a)
        return Type(real_dtype(a.dtype), a.shape[:1]), a.type, SUCCEEDED

    def evaluate(self, a: np.ndarray) -> tuple[Any, ...]:
        return _attempt(np.linalg.eigh, a)


class Qr(ir.Primitive):
    """`(q, r)`, with a square `q` if `complete`."""

    multiple = True

    def result_type(self, a: Value, complete: bool) -> tuple[Type, ...]:
        _require_matrices(self.name, a)
        rows, columns = a.shape
        inner = rows if complete else ir.as_dim(minimum(rows, columns))
        return Type(a.dtype, (rows, inner)), Type(a.dtype, (inner, columns))

    def evaluate(self, a: np.ndarray, complete: bool) -> tuple[Any, ...]:
        return tuple(np.linalg.qr(a, "complete" if complete else "reduced"))


class Svd(ir.Primitive):
    """`(u, falling singular values, vh, succeeded)`, with square factors if `complete`."""

    multiple = True

    def result_type(self, a: Value, complete: bool) -> tuple[Type, ...]:
        _require_matrices(self.name, a)
        rows, columns = a.shape
        inner = ir.as_dim(minimum(rows, columns))
        left, right = (rows, rows if complete else inner), (columns if complete else inner, columns)
        return Type(a.dtype, left), Type(real_dtype(a.dtype), (inner,)), Type(a.dtype, right), SUCCEEDED

    def evaluate(self, a: np.ndarray, complete: bool) -> tuple[Any, ...]:
        return _attempt(lambda matrix: np.linalg.svd(matrix, complete), a)


class Fft(ir.Primitive):
    """The transform of a complex array along its last axis, which is not empty. Neither direction is scaled."""

    def result_type(self, x: Value, inverse: bool) -> Type:
        if x.dtype.kind != "c" or not x.shape:
            raise TypeError(f"fft takes a complex array, not {x!r}")
        return x.type

    def evaluate(self, x: np.ndarray, inverse: bool) -> np.ndarray:
        return np.fft.ifft(x, norm="forward") if inverse else np.fft.fft(x)


matmul, solve, triangular_solve = Matmul("matmul"), Solve("solve"), TriangularSolve("triangular_solve")
det, slogdet, cholesky, eigh = Det("det"), Slogdet("slogdet"), Cholesky("cholesky"), Eigh("eigh")
qr, svd, fft = Qr("qr"), Svd("svd"), Fft("fft")
