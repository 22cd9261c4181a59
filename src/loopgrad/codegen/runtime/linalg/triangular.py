"""Triangular factors and what comes of them. Small matrices are done here, and large ones by LAPACK."""

from __future__ import annotations

import math
from typing import Any

from loopgrad.codegen.llvm.complex_terms import from_libm, make_complex
from loopgrad.codegen.llvm.symbols import BIT, I32, I64
from loopgrad.codegen.llvm.terms import Pointer, Term
from loopgrad.codegen.runtime.layout import NOT_FACTORISED, OK
from loopgrad.codegen.runtime.linalg.scaffold import Workshop, per_dtype, size_of

LARGEST_SMALL = 40


def _swap_rows(c: Workshop, a: Pointer, b: Pointer, length: Term) -> None:
    for j in c.range(0, length, plain=True):
        a[j], b[j] = b[j], a[j]


def _subtract_multiple(c: Workshop, target: Pointer, factor: Term, row: Pointer, length: Term) -> None:
    for j in c.range(0, length):
        target[j] -= factor * row[j]


def _dot(c: Workshop, a: Pointer, b: Pointer, length: Term, conjugate: bool = False) -> Any:
    total = c.variable(0, c.element)
    for j in c.range(0, length):
        total.value = total.value.apply("fadd reassoc nsz", a[j] * (b[j].conj() if conjugate else b[j]))
    return total.value


@per_dtype(I64, "T*", "T*", "i32*")
def lu(c: Workshop, n: Term, a: Pointer, factors: Pointer, pivots: Pointer) -> Any:
    """Both factors in one matrix, and the row that each was exchanged with. It goes on past a pivot of zero."""
    with c.when(n > LARGEST_SMALL):
        with c.scratch(n * n) as columns:
            c.transpose(columns, a, n, n)
            info = c.lapack("getrf", n, n, columns, n, pivots)
            c.transpose(factors, columns, n, n)
        for k in c.range(0, n, plain=True):
            pivots[k] -= 1
        c.ret(c.status_of(info))
    c.copy(factors, a, n * n)
    status = c.variable(OK, I32)
    for k in c.range(0, n):
        row, best, largest = factors + k * n, c.variable(k), c.variable(size_of(factors[k * n + k]))
        for i in c.range(k + 1, n, plain=True):
            size = size_of(factors[i * n + k])
            best.value, largest.value = (size > largest.value).select(i, best.value), size.max(largest.value)
        pivots[k], is_zero = best.value.to(I32), largest.value == 0
        status.value = is_zero.select(NOT_FACTORISED, status.value)
        with c.when(best.value != k):
            _swap_rows(c, row, factors + best.value * n, n)
        for i in c.range(k + 1, is_zero.select(0, n)):
            below = factors + (i * n + k)
            below[0] = factor = below[0] / row[k]
            _subtract_multiple(c, below + 1, factor, row + (k + 1), n - k - 1)
    return status.value


@per_dtype(I64, I64, "T*", "T*", BIT, BIT)
def substitute(c: Workshop, n: Term, k: Term, a: Pointer, x: Pointer, lower: Term, unit: Term) -> None:
    """Overwrite the right-hand sides with the solution. A `unit` triangle has ones on its diagonal."""
    with c.when((n > LARGEST_SMALL) & (k > 1)):
        # To Fortran these are the transposes, so the triangle is the other one and stands on the right.
        triangle, diagonal = c.letter(lower, "U", "L"), c.letter(unit, "U", "N")
        c.fortran("blas", "trsm", "R", triangle, "N", diagonal, k, n, c.constant(1, c.element), a, n, x, k)
        c.ret()
    for done in c.range(0, n):
        i = lower.select(done, n - 1 - done)
        first, row, unknown = lower.select(0, i + 1), a + i * n, x + i * k
        with c.when(k == 1):
            unknown[0] -= _dot(c, row + first, x + first, done)
        with c.when(k != 1):
            for j in c.range(first, first + done):
                _subtract_multiple(c, unknown, row[j], x + j * k, k)
        with c.when(~unit):
            for column in c.range(0, k, plain=True):
                unknown[column] /= row[i]


@per_dtype(I64, I64, "T*", "T*", "T*", BIT, BIT, BIT)
def triangular_solve(
    c: Workshop, n: Term, k: Term, a: Pointer, b: Pointer, x: Pointer, lower: Term, unit: Term, by_columns: Term
) -> None:
    """A matrix may lie `by_columns` only if there is one right-hand side."""
    c.copy(x, b, n * k)
    with c.when(~by_columns):
        c.then(substitute(c.dtype), n, k, a, x, lower, unit)
        c.ret()
    for done in c.range(0, n):
        j = lower.select(done, n - 1 - done)
        first, column = lower.select(j + 1, 0), a + j * n
        with c.when(~unit):
            x[j] /= column[j]
        _subtract_multiple(c, x + first, x[j], column + first, n - 1 - done)


@per_dtype(I64, I64, "T*", "T*", "T*", lengths=lambda n, k: ([n * n, n * k], [n * k]))
def solve(c: Workshop, n: Term, k: Term, a: Pointer, b: Pointer, x: Pointer) -> Any:
    c.copy(x, b, n * k)
    with c.scratch(n * n) as factors, c.scratch(n, I32) as pivots:
        status = c.call(lu(c.dtype), c.ctx, n, a, factors, pivots)
        with c.when(status == OK):
            for i in c.range(0, n):
                _swap_rows(c, x + i * k, x + pivots[i].to(I64) * k, k)
            c.then(substitute(c.dtype), n, k, factors, x, True, True)
            c.then(substitute(c.dtype), n, k, factors, x, False, False)
    return status


@per_dtype(I64, "T*", "T*", "R*", lengths=lambda n: ([n * n], [1, 1]))
def slogdet(c: Workshop, n: Term, a: Pointer, sign: Pointer, log: Pointer) -> Any:
    sign[0], log[0] = 0, -math.inf
    with c.scratch(n * n) as factors, c.scratch(n, I32) as pivots:
        status = c.call(lu(c.dtype), c.ctx, n, a, factors, pivots)
        with c.when(status == OK):
            sign[0], log[0] = 1, 0
            for i in c.range(0, n, plain=True):
                pivot = factors[i * n + i]
                size = abs(pivot)
                turn = pivot / size if c.is_complex else (pivot < 0).select(pivot.like(-1), 1)
                sign[0] *= (pivots[i].to(I64) == i).select(turn, -turn)
                log[0] += from_libm("log", size)
    return (status == NOT_FACTORISED).select(OK, status)


@per_dtype(I64, "T*", "T*", lengths=lambda n: ([n * n], [1]))
def det(c: Workshop, n: Term, a: Pointer, result: Pointer) -> None:
    """By way of its logarithm, as in NumPy, so that it overflows only if it must."""
    log = c.array(c.real_element)
    c.then(slogdet(c.dtype), n, a, result, log)
    result[0] *= from_libm("exp", log[0])


@per_dtype(I64, "T*", "T*", lengths=lambda n: ([n * n], [n * n]))
def cholesky(c: Workshop, n: Term, a: Pointer, factor: Pointer) -> Any:
    for i in c.range(0, n):
        for j in c.range(0, n, plain=True):
            factor[i * n + j] = (j <= i).select(a[i * n + j], 0)
    with c.when(n > LARGEST_SMALL):
        c.ret(c.status_of(c.lapack("potrf", "U", n, factor, n)))
    for i in c.range(0, n):
        row = factor + i * n
        for j in c.range(0, i + 1):
            earlier = factor + j * n
            left = row[j] - _dot(c, row, earlier, j, conjugate=True)
            with c.when(j == i):
                c.return_if(left.real <= 0, NOT_FACTORISED)
                root = left.real.intrinsic("sqrt")
                row[j] = make_complex(root, 0) if c.is_complex else root
            with c.when(j != i):
                row[j] = left / earlier[j].real
    return OK
