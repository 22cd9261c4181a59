"""Products and factorisations of tiny real matrices, written out on scalars. A matrix is a list of rows.

A zero entry of a constant matrix is still multiplied, since zero times infinity or NaN has to give NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Value
from loopgrad.passes.rules import is_constant

Matrix = list[list[Value]]


def pairwise(combine: Callable[[Value, Value], Value], items: Sequence[Value]) -> Value:
    """Combine one or more items in a balanced tree, so that few steps wait for one another."""
    if len(items) == 1:
        return items[0]
    middle = len(items) // 2
    return combine(pairwise(combine, items[:middle]), pairwise(combine, items[middle:]))


def dot(row: Sequence[Value], column: Sequence[Value]) -> Value:
    """Terms that are ready at about the same time are added first, so that the early ones need not wait."""
    pairs = sorted(zip(row, column, strict=True), key=lambda pair: max(_age(pair[0]), _age(pair[1])))
    terms = [b if is_constant(a, 1) else a if is_constant(b, 1) else a * b for a, b in pairs]
    return pairwise(ops.add, terms)


def _age(x: Value) -> int:
    return 0 if x.is_const else x.serial


def product(a: Matrix, b: Matrix) -> Matrix:
    return [[dot(row, column) for column in zip(*b, strict=True)] for row in a]


class _Eliminated(NamedTuple):
    """Rows in upper triangular form, and whether an odd number of them were swapped."""

    rows: Matrix
    odd: Value

    @property
    def pivots(self) -> list[Value]:
        return [row[k] for k, row in enumerate(self.rows)]


def _eliminate(rows: Matrix) -> _Eliminated:
    """Gaussian elimination with partial pivoting. Columns beyond the square come along."""
    rows, odd = list(rows), ir.constant(False)
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            pairs = list(zip(rows[k], rows[i], strict=True))[k:]
            rows[k] = rows[k][:k] + [ops.select(swap, lower, upper) for upper, lower in pairs]
            rows[i] = rows[i][:k] + [ops.select(swap, upper, lower) for upper, lower in pairs]
            odd = odd ^ swap
        # Below a zero pivot there are only zeros.
        pivot = ops.select(ops.eq(rows[k][k], 0), 1, rows[k][k])
        for i in range(k + 1, len(rows)):
            factor = rows[i][k] / pivot
            pairs = list(zip(rows[k], rows[i], strict=True))[k + 1 :]
            rows[i] = rows[i][: k + 1] + [lower - factor * upper for upper, lower in pairs]
    return _Eliminated(rows, odd)


def triangular_solve(a: Matrix, b: Matrix, lower: bool, is_unit: bool = False) -> Matrix:
    x = list(b)
    order = range(len(a)) if lower else range(len(a) - 1, -1, -1)
    for step, i in enumerate(order):
        for k in order[:step]:
            x[i] = [total - a[i][k] * known for total, known in zip(x[i], x[k], strict=True)]
        x[i] = x[i] if is_unit else [total / a[i][i] for total in x[i]]
    return x


def solve(a: Matrix, b: Matrix) -> tuple[Matrix, Value]:
    upper = _eliminate([left + right for left, right in zip(a, b, strict=True)])
    x = triangular_solve(upper.rows, [row[len(a) :] for row in upper.rows], lower=False)
    return x, pairwise(ops.and_, [ops.ne(pivot, 0) for pivot in upper.pivots])


def _product_in_range(factors: Sequence[Value]) -> Value:
    """A product that overflows or vanishes only if its result has to. Extreme factors go by way of logarithms."""
    if len(factors) < 3:
        return pairwise(ops.mul, factors)
    least = float(np.finfo(factors[0].dtype).tiny) ** (1 / len(factors))
    is_tame = pairwise(ops.and_, [(abs(x) > least) & (abs(x) < 1 / least) for x in factors])

    def by_logarithms() -> list[Value]:
        size = ops.exp(pairwise(ops.add, [ops.log(abs(ops.convert(x, ir.FLOAT))) for x in factors]))
        return [pairwise(ops.mul, [ops.sign(x) for x in factors]) * ops.convert(size, factors[0].dtype)]

    return ir.cond(is_tame, lambda: [pairwise(ops.mul, factors)], by_logarithms)[0]


def det(a: Matrix) -> Value:
    upper = _eliminate(a)
    size = _product_in_range(upper.pivots)
    return ops.select(upper.odd, -size, size)


def cholesky(a: Matrix) -> tuple[Matrix, Value]:
    factor = [[ir.constant(0, a[0][0].dtype)] * len(a) for _ in a]
    succeeded = ir.constant(True)
    for j in range(len(a)):
        for i in range(j, len(a)):
            rest = a[i][j] - dot(factor[i][:j], factor[j][:j]) if j else a[i][j]
            if i == j:
                succeeded = succeeded & ~(rest <= 0)
            factor[i][j] = ops.sqrt(rest) if i == j else rest / factor[j][j]
    return factor, succeeded
