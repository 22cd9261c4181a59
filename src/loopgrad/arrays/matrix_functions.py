"""Functions of one matrix that are smooth at repeated values, so their derivatives may not go through its vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.matrices import adjoint, diagonal_offsets, identity
from loopgrad.ir import Value
from loopgrad.ops.given import Values, attach

# Up to these norms, the Pade approximants of these degrees are exact to rounding, as are their derivatives but for a
# little of the last (Al-Mohy and Higham, 2009).
PADE_DEGREES, PADE_REACHES = (5, 7, 9, 13), (0.2, 0.783, 1.78, 5.37)
PADE_WEIGHTS = np.array([[math.comb(m, k) / math.perm(2 * m, min(k, m)) for k in range(14)] for m in PADE_DEGREES])


def one_norm(a: Value) -> Value:
    return ops.reduce(ops.reduce(abs(ops.stop_gradient(a)), "sum", [0]), "max")


@dataclass(frozen=True)
class _PseudoInverseRule:
    """The derivative at a constant rank (Golub and Pereyra, 1973). It forms nothing larger than a tall matrix."""

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        (x,), (a, is_whole), (da,) = outputs, residuals, tangents

        def bent() -> list[Value]:
            """What was dropped is zero, but it has a slope, so a second derivative needs its first-order terms."""
            rest = a - a @ (x @ a)
            dropped = rest - ops.stop_gradient(rest)
            return [da + dropped @ adjoint(x @ da) + adjoint(x) @ (adjoint(da) @ dropped)]

        (da,) = ir.cond(is_whole, lambda: [da], bent)
        off_range, off_rows = adjoint(da) - (adjoint(da) @ a) @ x, adjoint(x @ da) @ x
        return [(x @ adjoint(x)) @ off_range + off_rows - (x @ a) @ off_rows - (x @ da) @ x]

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]:
        return [ops.transpose(self.push(outputs, residuals, (ops.transpose(cotangents[0]),))[0])]


def pseudo_inverse(a: Value, significant: Callable[[Value], Value]) -> tuple[Value, Value]:
    """With whether it succeeded. `significant` tells which singular values count."""
    rows, columns = a.shape
    if isinstance(rows, int) and isinstance(columns, int) and rows < columns:
        x, succeeded = pseudo_inverse(adjoint(a), significant)
        return adjoint(x), succeeded

    def inverted(u: Value, values: Value, vh: Value, _: Value) -> Value:
        weights = ops.convert(ops.select(kept, 1 / values, 0), a.dtype)
        return adjoint(vh) @ (ops.broadcast(weights, adjoint(u).shape, [0]) * adjoint(u))

    _, values, _, succeeded = factors = ops.svd(ops.stop_gradient(a), False)
    kept = significant(values)
    dropped, least = ops.reduce(ops.select(kept, 0, values), "max"), ops.reduce(ops.select(kept, values, np.inf), "min")
    # The rule takes the values that are dropped for zeros. Where they are not, they have slopes of their own.
    is_cut = dropped > least * float(np.finfo(values.dtype).eps) ** 0.5
    (x,) = ir.cond(
        is_cut,
        lambda: [inverted(*ops.svd(a, False))],
        lambda: attach(_PseudoInverseRule(), (inverted(*factors),), (a,), (a, ops.reduce(kept, "min")), ()),
    )
    return x, succeeded


def exponential(a: Value) -> Value:
    """By scaling and squaring.

    A fast decay asks for so many halvings that a slow one would be lost beside the 1 on the diagonal. So the power is
    held as `ones + rest`, and each 1 is added in only once its element has fallen well below it.
    """
    one, size = identity(a.shape[0], a.dtype), one_norm(a)
    halvings = ops.select(ops.isfinite(size), ops.maximum(ops.ceil(ops.log2(size / PADE_REACHES[-1])), 0), 0)
    a = a * ops.convert(ops.exp2(-halvings), a.dtype)
    choice = ops.reduce(ops.convert(size > ir.constant(np.array(PADE_REACHES[:-1], size.dtype)), ir.INDEX), "sum")
    weights, square = ops.read(ir.constant(PADE_WEIGHTS.astype(a.dtype)), [choice]), a @ a

    def with_terms(k: ir.Dim, power: Value, *sums: Value) -> list[Value]:
        return [power, *(total + ops.read(weights, [2 * k + j]) * power for j, total in enumerate(sums))]

    more, first = ops.read(ir.constant(np.array(PADE_DEGREES) // 2 - 1), [choice]), with_terms(1, square, one, one / 2)
    _, even, odd = ir.loop(lambda k, c: (True, with_terms(k + 2, c[0] @ square, *c[1:])), first, count=more).final
    odd, steps = a @ odd, ops.iota(a.shape[0])

    def with_ones(rest: Value, where: Value) -> Value:
        return rest + ops.convert(ops.eq(diagonal_offsets(a.shape), 0) & ops.broadcast(where, a.shape), a.dtype)

    def squared(_: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        rest, has_one = carry
        has_fallen = has_one & (abs(ops.gather(rest, [steps, steps])) > 0.5)
        rest, has_one = with_ones(rest, has_fallen), has_one & ~has_fallen
        by_row, by_column = (ops.select(ops.broadcast(has_one, a.shape, [axis]), rest, 0) for axis in (0, 1))
        return True, [rest @ rest + (by_row + by_column), has_one]

    start = [ops.solve(even - odd, odd + odd)[0], ops.full(steps.shape, True)]
    return with_ones(*ir.loop(squared, start, count=ops.convert(halvings, ir.INDEX)).final)
