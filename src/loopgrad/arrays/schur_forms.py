"""Sylvester's equation, and the square root and logarithm of a matrix, by way of the complex Schur form.

The form has no derivative. Each derivative is one more of Sylvester's equations with the same forms, so repeated
eigenvalues are no trouble. The methods are those in Higham, "Functions of Matrices" (2008).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate, flip
from loopgrad.arrays.matrices import adjoint, identity
from loopgrad.arrays.matrix_functions import one_norm
from loopgrad.ir import Value
from loopgrad.ops import Span
from loopgrad.ops.given import Values, attach, differentiable_if

# So near the identity, the quadrature of the logarithm with so many nodes is exact to rounding.
LOGARITHM_REACH, LOGARITHM_NODES = 0.25, 8
MOST_ROOTS = 64


class Form(NamedTuple):
    matrix: Value
    triangle: Value
    basis: Value

    def adjoint(self) -> Form:
        """The triangle is an upper one again once the basis is reversed."""
        return Form(adjoint(self.matrix), flip(adjoint(self.triangle), [0, 1]), flip(self.basis, [1]))


def form_of(a: Value) -> tuple[Form, Value]:
    """With whether it was found, which takes a finite matrix."""
    z = ops.convert(a, complex)
    is_finite = ops.reduce(ops.isfinite(abs(z)), "min")
    triangle, basis, succeeded = ops.schur(ops.select(is_finite, z, 0))
    return Form(a, triangle, basis), is_finite & succeeded


def _shifted_solve(triangle: Value, shift: Value, column: Value) -> Value:
    shifted = triangle + shift * identity(triangle.shape[0], triangle.dtype)
    return ops.reshape(ops.triangular_solve(shifted, ops.reshape(column, (*column.shape, 1)), False), column.shape)


def sylvester(a: Form, b: Form, c: Value) -> Value:
    """`x` with `a @ x + x @ b == c`, a column at a time."""
    sides, columns = ops.transpose(adjoint(a.basis) @ ops.convert(c, complex) @ b.basis), ops.transpose(b.triangle)

    def next_column(j: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        known = Span(0, 1, j)
        rest = ops.read(carry[0], [j]) - ops.read(columns, [j, known]) @ ops.read(carry[0], [known])
        return True, [ops.update(carry[0], [j], _shifted_solve(a.triangle, ops.read(columns, [j, j]), rest))]

    (found,) = ir.loop(next_column, [sides], count=sides.shape[0]).final
    x = ops.convert(a.basis @ ops.transpose(found) @ adjoint(b.basis), c.dtype)
    # Zero solves it even if it is singular, and a cotangent of zero has to stay zero.
    x = ops.select(ops.reduce(ops.eq(c, 0), "min"), 0, x)
    return attach(_SylvesterRule(), (x,), (a.matrix, b.matrix, c), (*a, *b), ())[0]


@dataclass(frozen=True)
class _SylvesterRule:
    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        (x,), (da, db, dc) = outputs, tangents
        return [sylvester(Form(*residuals[:3]), Form(*residuals[3:]), dc - da @ x - x @ db)]

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]:
        x, y = outputs[0], sylvester(Form(*residuals[3:]), Form(*residuals[:3]), ops.transpose(cotangents[0]))
        return [ops.transpose(each) for each in (-(x @ y), -(y @ x), y)]


@dataclass(frozen=True)
class _RootRule:
    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        root = Form(*outputs, *residuals)
        return [sylvester(root, root, tangents[0])]

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]:
        return [ops.transpose(self.push(outputs, residuals, (ops.transpose(cotangents[0]),))[0])]


def square_root(a: Value) -> tuple[Value, Value]:
    """The principal root, and whether it was found. A real matrix has none if it has a negative eigenvalue."""
    (_, triangle, basis), found = form_of(a)
    steps, noise = ops.iota(a.shape[0]), ops.convert(one_norm(a), ir.FLOAT) * (16 * float(np.finfo(a.dtype).eps))
    values = ops.gather(triangle, [steps, steps])
    if a.dtype.kind == "f":
        is_on_cut = (ops.real(values) <= 0) & (abs(ops.imag(values)) <= noise)
        found &= ~ops.reduce(is_on_cut & (ops.real(values) < -noise), "max")
        values = ops.select(is_on_cut, 0, values)
    roots = ops.sqrt(values)
    # Where two roots are zero there is no root, unless nothing but rounding joins them.
    sums = ops.add(*(ops.broadcast(roots, triangle.shape, [axis]) for axis in (0, 1)))
    is_above = coordinate(a.shape, 1) > coordinate(a.shape, 0)
    found &= ~ops.reduce(is_above & ops.eq(sums, 0) & (abs(triangle) > noise), "max")

    def next_column(j: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        known, root = Span(0, 1, j), ops.read(roots, [j])
        block = ops.read(carry[0], [known, known])
        block = ops.select(ops.eq(block + root, 0) & identity(j, ir.BOOL), 1, block)
        column = _shifted_solve(block, root, ops.read(triangle, [known, j]))
        return True, [ops.update(ops.update(carry[0], [known, j], column), [j, j], root)]

    (upper,) = ir.loop(next_column, [ops.zeros(a.shape, triangle.dtype)], count=a.shape[0]).final
    x = ops.convert(basis @ upper @ adjoint(basis), a.dtype)
    (x,) = attach(_RootRule(), (x,), (a,), (upper, basis), ())
    why = "the square root of a singular matrix has no derivative.\nAdd a little to its diagonal."
    return differentiable_if(ops.reduce(abs(values) > noise, "min"), x, why), found


def logarithm(a: Value) -> tuple[Value, Value]:
    """Likewise. Roots bring the matrix near the identity, where `log(1 + e)` is the integral of `e / (1 + t e)`."""
    one = identity(a.shape[0], a.dtype)

    def is_far(x: Value) -> Value:
        return ~(one_norm(x - one) <= LOGARITHM_REACH)

    def halved(_: Value, carry: tuple[Value, ...]) -> tuple[Value, list[Value]]:
        root, found = square_root(carry[0])
        return found & is_far(root), [root, 2 * carry[1], found]

    x, factor, found = ir.loop(halved, [a, ir.constant(1, a.dtype), True], count=MOST_ROOTS, go=is_far(a)).final
    nodes, weights = np.polynomial.legendre.leggauss(LOGARITHM_NODES)
    rule = ir.constant(np.stack([nodes + 1, weights], 1).astype(a.dtype) / 2)

    def add_node(k: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        term = ops.solve(one + ops.read(rule, [k, 0]) * (x - one), x - one)[0]
        return True, [carry[0] + ops.read(rule, [k, 1]) * term]

    (total,) = ir.loop(add_node, [ops.zeros(a.shape, a.dtype)], count=LOGARITHM_NODES).final
    return factor * total, found & ~is_far(x)
