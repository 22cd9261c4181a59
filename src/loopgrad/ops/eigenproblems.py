"""Eigenproblems that only LAPACK solves. XLA and the exports refuse them by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Type, Value
from loopgrad.ops.bases import Parts, Product, some
from loopgrad.ops.effects import check, refusal
from loopgrad.ops.elementwise import conj, convert, eq, imag, make_complex, real, select, times
from loopgrad.ops.factorisations import Eigh, over_gaps, repeated
from loopgrad.ops.indexing import gather
from loopgrad.ops.linalg import SUCCEEDED, attempt, inverse_of, require_matrices
from loopgrad.ops.reductions import arg_extreme, reduce
from loopgrad.ops.shapes import broadcast, iota

COMPLEX = np.dtype(complex)
# The unit eigenvectors of a matrix that lacks some have an inverse of about the root of one over the rounding error.
MOST_CONDITION = 1e6


class RobustEigh(Eigh):
    """By relatively robust representations, which are SciPy's choice, and give the vectors other signs than NumPy's."""

    def evaluate(self, a: np.ndarray) -> tuple[Any, ...]:
        from scipy import linalg

        return attempt(lambda matrix: linalg.eigh(matrix, check_finite=False, driver="evr"), a)


class Eig(Eigh):
    """`(eigenvalues, unit eigenvectors as columns, succeeded)` of a finite matrix of doubles. Both are complex."""

    def result_type(self, a: Value) -> tuple[Type, ...]:
        require_matrices(self.name, a)
        return Type(COMPLEX, a.shape[:1]), Type(COMPLEX, a.shape), SUCCEEDED

    def evaluate(self, a: np.ndarray) -> tuple[Any, ...]:
        return attempt(lambda matrix: tuple(x.astype(complex) for x in np.linalg.eig(matrix)), a)

    def tangents(self, a: Value, da: Value, results: Sequence[Value], onto: Product) -> Parts:
        """LAPACK keeps the length of each vector, and its largest element real."""
        (values, vectors, _), steps = results, iota(a.shape[0])
        inverse, is_regular = inverse_of(vectors)
        why = "`eig` has no derivative here, since the matrix has too few eigenvectors.\nMove the matrix a little."
        check(is_regular & ~some(abs(inverse) > MOST_CONDITION), refusal(why))
        change = inverse @ (convert(da, COMPLEX) @ vectors)
        turned = vectors @ over_gaps(change, values)
        anchors = [arg_extreme(select(eq(imag(vectors), 0), abs(vectors), -1), "max", 0), steps]
        growth = reduce(real(times(turned, conj(vectors))), "sum", [0])
        drift = times(imag(gather(turned, anchors)), 1 / real(gather(vectors, anchors)))
        kept = turned - times(broadcast(make_complex(growth, drift), vectors.shape), vectors)
        return gather(change, [steps, steps]), kept, None

    def is_indifferent(self, cotangents: Sequence[Value], results: Sequence[Value]) -> Value:
        return ~some(broadcast(repeated(results[0]), results[1].shape) & (abs(cotangents[1]) > 0))


class Schur(ir.Primitive):
    """`(t, z, succeeded)` with `z @ t @ adjoint(z) == a`, for a finite complex matrix. No derivative passes through."""

    multiple = True

    def result_type(self, a: Value) -> tuple[Type, ...]:
        require_matrices(self.name, a)
        return a.type, a.type, SUCCEEDED

    def evaluate(self, a: np.ndarray) -> tuple[Any, ...]:
        from scipy import linalg

        return attempt(lambda matrix: linalg.schur(matrix, check_finite=False), a)


robust_eigh, eig, schur = RobustEigh("robust_eigh"), Eig("eig"), Schur("schur")
