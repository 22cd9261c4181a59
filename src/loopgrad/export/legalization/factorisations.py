"""Linear algebra on real matrices as loops of whole-array ops, for a system that has none.

The methods are those of Golub and Van Loan, "Matrix Computations".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate, on_axis, part, take
from loopgrad.export.legalization.guards import from_lower_triangle, identity_like
from loopgrad.export.legalization.rewriting import Rules
from loopgrad.ir import Value
from loopgrad.ops.eliminations import unit_lower

MOST_SWEEPS = 60


def _for_each(count: ir.Dim, step: Callable[..., Sequence[Value]], *state: Value) -> tuple[Value, ...]:
    return ir.loop(lambda k, carry: (True, step(k, *carry)), state, count=count, varying=[()] * len(state)).final


def _column(a: Value, k: Value) -> Value:
    return ops.read(a, on_axis(a, 1, k))


def _outer(column: Value, row: Value) -> Value:
    shape = column.shape + row.shape
    return ops.broadcast(column, shape, [0]) * ops.broadcast(row, shape)


def _diagonal(a: Value) -> Value:
    return ops.gather(a, [ops.iota(a.shape[0])] * 2)


def _lu(a: Value) -> tuple[Value, Value]:
    """Gaussian elimination with row exchanges, of a matrix that may have more columns."""
    rows, columns = ops.iota(a.shape[0]), ops.iota(a.shape[1])

    def step(k: Value, a: Value, pivots: Value) -> list[Value]:
        best = ops.arg_extreme(ops.select(rows >= k, abs(_column(a, k)), -1), "max", 0)
        a = ops.gather(a, [ops.select(ops.eq(rows, k), best, ops.select(ops.eq(rows, best), k, rows))])
        pivot = ops.read(a, [k, k])
        is_below = ops.broadcast((rows > k) & ops.ne(pivot, 0), a.shape, [0]) & ops.broadcast(columns >= k, a.shape)
        multiples = _column(a, k) / pivot
        reduced = a - _outer(multiples, ops.read(a, [k]))
        reduced = ops.update(reduced, on_axis(a, 1, k), multiples)
        return [ops.select(is_below, reduced, a), ops.update(pivots, [k], best)]

    factors, pivots = _for_each(a.shape[0], step, a, rows)
    return factors, ops.convert(pivots, np.int32)


def _triangular_solve(a: Value, b: Value, lower: bool) -> Value:
    n = b.shape[0]
    rows = ops.iota(n)

    def step(count: Value, x: Value) -> list[Value]:
        k = count if lower else n - 1 - count
        solved = ops.read(x, [k]) / ops.read(a, [k, k])
        is_pending = ops.broadcast(rows > k if lower else rows < k, x.shape, [0])
        return [ops.update(ops.select(is_pending, x - _outer(_column(a, k), solved), x), [k], solved)]

    return _for_each(n, step, b)[0]


def _solve(a: Value, b: Value) -> tuple[Value, Value]:
    n = a.shape[0]
    upper, _ = _lu(ops.concatenate([a, b], 1))
    x = _triangular_solve(upper, part(upper, 1, n, b.shape[1]), lower=False)
    return ops.reshape(x, b.shape), ops.reduce(ops.ne(_diagonal(upper), 0), "min")


def _det(a: Value) -> Value:
    """By way of its logarithm, as in NumPy, so that it overflows only if it must."""
    sign, log = _slogdet(ops.convert(a, ir.FLOAT))
    return ops.convert(sign * ops.exp(log), a.dtype)


def _slogdet(a: Value) -> tuple[Value, Value]:
    upper, exchanges = _lu(a)
    pivots, is_kept = _diagonal(upper), ops.eq(ops.convert(exchanges, ir.INDEX), ops.iota(a.shape[0]))
    signs = ops.select(is_kept, ops.sign(pivots), -ops.sign(pivots))
    return ops.reduce(signs, "prod"), ops.reduce(ops.log(abs(pivots)), "sum")


def _cholesky(a: Value) -> tuple[Value, Value]:
    rows = ops.iota(a.shape[0])

    def step(k: Value, rest: Value, upper: Value) -> list[Value]:
        column = ops.select(rows >= k, _column(rest, k) / ops.sqrt(ops.read(rest, [k, k])), 0)
        return [rest - _outer(column, column), ops.update(upper, [k], column)]

    _, upper = _for_each(a.shape[0], step, a, ops.zeros(a.shape, a.dtype))
    return ops.transpose(upper), ops.reduce(_diagonal(upper) > 0, "min")


def _rotations(a: Value, partners: Value) -> tuple[Value, Value]:
    """For each row, the cosine and the signed sine that clear its element in its partner's column."""
    rows, diagonal = ops.iota(a.shape[0]), _diagonal(a)
    coupling = ops.gather(a, [ops.minimum(rows, partners), ops.maximum(rows, partners)])
    ratio = (ops.gather(diagonal, [partners]) - diagonal) / (2 * coupling)
    is_positive = (ratio > 0) | (ops.eq(ratio, 0) & (rows < partners))
    size = 1 / (abs(ratio) + ops.sqrt(1 + ratio * ratio))
    tangent = ops.select(ops.eq(coupling, 0) | ops.eq(rows, partners), 0, ops.select(is_positive, size, -size))
    cosine = 1 / ops.sqrt(1 + tangent * tangent)
    return cosine, tangent * cosine


def _eigh(a: Value) -> tuple[Value, Value, Value]:
    """Jacobi's method. In round `k` of a sweep, all the pairs of rows that add up to `k` are rotated at once."""
    a = from_lower_triangle(a)
    n, off_diagonal = a.shape[0], ops.ne(coordinate(a.shape, 0), coordinate(a.shape, 1))
    tolerance = ops.reduce(abs(a), "max") * float(np.finfo(a.dtype).eps) / 16

    def rotate(k: Value, a: Value, vectors: Value) -> list[Value]:
        partners = (k + n - ops.iota(n)) % n
        cosine, sine = (ops.broadcast(x, a.shape, [0]) for x in _rotations(a, partners))

        def rotated(x: Value) -> Value:
            return cosine * x - sine * ops.gather(x, [partners])

        is_cleared = off_diagonal & ops.eq(coordinate(a.shape, 1), ops.broadcast(partners, a.shape, [0]))
        return [ops.select(is_cleared, 0, rotated(ops.transpose(rotated(a)))), rotated(vectors)]

    def is_done(a: Value) -> Value:
        return ops.reduce(~off_diagonal | (abs(a) <= tolerance), "min")

    def sweep(_: Value, carry: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
        following = _for_each(n, rotate, *carry)
        return ~is_done(following[0]), following

    final, vectors = ir.loop(sweep, [a, identity_like(a)], count=MOST_SWEEPS, go=~is_done(a), varying=[(), ()]).final
    order = ops.argsort(_diagonal(final))
    return take(_diagonal(final), order, 0), ops.transpose(take(vectors, order, 0)), is_done(final)


def _of_reals(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, *rest: rule(a, *rest) if a.dtype.kind == "f" else None


COMMON: Rules = {
    ops.lu: _of_reals(_lu),
    ops.unit_triangular_solve: lambda a, b, lower: ops.triangular_solve(unit_lower(a), b, lower),
}
AS_LOOPS: Rules = {
    ops.solve: _of_reals(_solve),
    ops.triangular_solve: _of_reals(_triangular_solve),
    ops.det: _of_reals(_det),
    ops.slogdet: _of_reals(_slogdet),
    ops.cholesky: _of_reals(_cholesky),
    ops.eigh: _of_reals(_eigh),
}
