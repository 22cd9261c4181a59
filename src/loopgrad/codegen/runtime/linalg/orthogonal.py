"""Factorisations with orthogonal factors. They make the same calls of LAPACK as NumPy, so that the signs are its."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from loopgrad.codegen.llvm.symbols import BIT, I32, I64
from loopgrad.codegen.llvm.terms import Pointer, Term
from loopgrad.codegen.runtime.layout import OK
from loopgrad.codegen.runtime.linalg.scaffold import Workshop, per_dtype
from loopgrad.codegen.runtime.linalg.tridiagonal import LARGEST_ORDER, STRIDE, diagonalize


def _with_workspace(c: Workshop, call: Callable[[Pointer, Any], Term]) -> Any:
    """Ask `call(work, length)` how much room it wants, and then run it."""
    wanted = c.array(c.element)
    call(wanted, -1)
    length = wanted[0].real.to(I64).max(1)
    with c.scratch(length) as work:
        return call(work, length)


def _set_identity(c: Workshop, matrix: Pointer, n: Term) -> None:
    for position in c.range(0, n * n, plain=True):
        matrix[position] = (position % (n + 1) == 0).select(c.constant(1, c.element), 0)


def _try_small_eigh(c: Workshop, n: Term, a: Pointer, values: Pointer, vectors: Pointer) -> None:
    """LAPACK's own three stages, with ours for the second, which takes nearly all the time."""
    columns, found = (c.array(c.element, LARGEST_ORDER * STRIDE, 32) for _ in range(2))
    beside, scales, work = (c.array(c.element, LARGEST_ORDER) for _ in range(3))
    c.transpose(columns, a, n, n)
    c.lapack("sytd2", "L", n, columns, n, values, beside, scales)
    with c.when(c.call(diagonalize(c.dtype), c.ctx, n, values, beside, found) == OK):
        c.lapack("orm2r", "L", "N", n - 1, n, n - 1, columns + 1, n, scales, found + 1, STRIDE, work)
        for i in c.range(0, n):
            for j in c.range(0, n):
                vectors[i * n + j] = found[j * STRIDE + i]
        c.ret(OK)


@per_dtype(I64, "T*", "R*", "T*", lengths=lambda n: ([n * n], [n, n * n]))
def eigh(c: Workshop, n: Term, a: Pointer, values: Pointer, vectors: Pointer) -> Any:
    c.return_if(n == 0, OK)
    if not c.is_complex:
        with c.when(n <= LARGEST_ORDER):
            _try_small_eigh(c, n, a, values, vectors)
    real_length, index_length = (2 * n + 6) * n + 1, 5 * n + 3
    with ExitStack() as stack:
        columns = stack.enter_context(c.scratch(n * n))
        indices = stack.enter_context(c.scratch(index_length, I32))
        reals = (stack.enter_context(c.scratch(real_length, c.real_element)), real_length) if c.is_complex else ()
        c.transpose(columns, a, n, n)
        name, given = "heevd" if c.is_complex else "syevd", ("V", "L", n, columns, n, values)
        info = _with_workspace(c, lambda *work: c.lapack(name, *given, *work, *reals, indices, index_length))
        c.transpose(vectors, columns, n, n)
    return c.status_of(info)


@per_dtype(I64, "T*", "R*", "T*")
def robust_eigh(c: Workshop, n: Term, a: Pointer, values: Pointer, vectors: Pointer) -> Any:
    c.return_if(n == 0, OK)
    with ExitStack() as stack:
        columns, found = (stack.enter_context(c.scratch(n * n)) for _ in range(2))
        supports, indices = (stack.enter_context(c.scratch(size, I32)) for size in (2 * n, 10 * n))
        reals = (stack.enter_context(c.scratch(24 * n, c.real_element)), 24 * n) if c.is_complex else ()
        c.transpose(columns, a, n, n)
        name, zero = "heevr" if c.is_complex else "syevr", c.constant(0, c.real_element)
        given = "V", "A", "L", n, columns, n, zero, zero, 1, n, zero, c.array(I32), values, found, n, supports
        info = _with_workspace(c, lambda *work: c.lapack(name, *given, *work, *reals, indices, 10 * n))
        c.transpose(vectors, found, n, n)
    return c.status_of(info)


@per_dtype(I64, "T*", "R*", "R*")
def eig(c: Workshop, n: Term, a: Pointer, values: Pointer, vectors: Pointer) -> Any:
    """The results are complex. Of a real matrix LAPACK gives each conjugate pair of vectors as its two parts."""
    c.return_if(n == 0, OK)
    with c.scratch(n * n) as columns, c.scratch(n * n) as found, c.scratch(2 * n, c.real_element) as reals:
        c.transpose(columns, a, n, n)
        spectrum, more = ((values,), (reals,)) if c.is_complex else ((reals, reals + n), ())
        given = "N", "V", n, columns, n, *spectrum, found, 1, found, n
        info = _with_workspace(c, lambda *work: c.lapack("geev", *given, *work, *more))
        if c.is_complex:
            c.transpose(vectors.to(a.type), found, n, n)
        else:
            for j in c.range(0, (info == 0).select(n, 0)):
                values[2 * j], values[2 * j + 1] = reals[j], reals[n + j]
                first = found + (reals[n + j] < 0).select(j - 1, j) * n
                for i in c.range(0, n, plain=True):
                    place = vectors + 2 * (i * n + j)
                    place[0], place[1] = first[i], 0
                    with c.when(reals[n + j] != 0):
                        place[1] = (reals[n + j] < 0).select(-first[n + i], first[n + i])
    return c.status_of(info)


@per_dtype(I64, "T*", "T*", "T*")
def schur(c: Workshop, n: Term, a: Pointer, t: Pointer, z: Pointer) -> Any:
    c.return_if(n == 0, OK)
    with c.scratch(n * n) as columns, c.scratch(n * n) as found, c.scratch(2 * n) as spare:
        c.transpose(columns, a, n, n)
        # Nothing is sorted, so LAPACK neither calls the test for that nor uses its flags.
        given = "V", "N", spare, n, columns, n, c.array(I32), spare, found, n
        info = _with_workspace(c, lambda *work: c.lapack("gees", *given, *work, spare + n, spare))
        c.transpose(t, columns, n, n)
        c.transpose(z, found, n, n)
    return c.status_of(info)


def _qr_lengths(m: Term, n: Term, complete: Term) -> tuple[list[Term], list[Term]]:
    inner = complete.select(m, m.min(n))
    return [m * n], [m * inner, inner * n]


def _svd_lengths(m: Term, n: Term, complete: Term) -> tuple[list[Term], list[Term]]:
    least = m.min(n)
    return [m * n], [m * complete.select(m, least), least, complete.select(n, least) * n]


@per_dtype(I64, I64, "T*", "T*", "T*", BIT, lengths=_qr_lengths)
def qr(c: Workshop, m: Term, n: Term, a: Pointer, q: Pointer, r: Pointer, complete: Term) -> None:
    least = m.min(n)
    inner = complete.select(m, least)
    with c.when(least == 0):
        _set_identity(c, q, inner)
        c.ret()
    with c.scratch(m * n.max(inner)) as columns, c.scratch(least) as scales:
        c.transpose(columns, a, m, n)
        _with_workspace(c, lambda *work: c.lapack("geqrf", m, n, columns, m, scales, *work))
        for i in c.range(0, inner):
            for j in c.range(0, n, plain=True):
                r[i * n + j] = (j >= i).select(columns[j * m + i], 0)
        name = "ungqr" if c.is_complex else "orgqr"
        _with_workspace(c, lambda *work: c.lapack(name, m, inner, least, columns, m, scales, *work))
        c.transpose(q, columns, inner, m)


@per_dtype(I64, I64, "T*", "T*", "R*", "T*", BIT, lengths=_svd_lengths)
def svd(c: Workshop, m: Term, n: Term, a: Pointer, u: Pointer, values: Pointer, vh: Pointer, complete: Term) -> Any:
    least = m.min(n)
    left, right = complete.select(m, least), complete.select(n, least)
    with c.when(least == 0):
        _set_identity(c, u, left)
        _set_identity(c, vh, right)
        c.ret(OK)
    with ExitStack() as stack:
        columns, u_columns, vh_columns = (stack.enter_context(c.scratch(size)) for size in (m * n, m * left, right * n))
        indices = stack.enter_context(c.scratch(8 * least, I32))
        real_length = least * (5 * least + 2 * m.max(n) + 7)
        reals = (stack.enter_context(c.scratch(real_length, c.real_element)),) if c.is_complex else ()
        c.transpose(columns, a, m, n)
        given = c.letter(complete, "A", "S"), m, n, columns, m, values, u_columns, m, vh_columns, right
        info = _with_workspace(c, lambda *work: c.lapack("gesdd", *given, *work, *reals, indices))
        c.transpose(u, u_columns, left, m)
        c.transpose(vh, vh_columns, n, right)
    return c.status_of(info)
