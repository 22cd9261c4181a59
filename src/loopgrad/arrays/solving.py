"""Linear systems whose derivatives are one more solve with the same factors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopgrad import ir, ops
from loopgrad.ir import Op, Region, Value
from loopgrad.ops.eliminations import row_order
from loopgrad.ops.given import Values, attach

# Up to this order, factoring again costs less than keeping the factors.
LARGEST_FACTORED_TWICE = 8


@dataclass(frozen=True)
class System:
    """The rule of `x` in `a @ x == b`, or of that with the transpose. Its residuals are `a` and then its factors."""

    transposed: bool = False

    def substituted(self, factors: Values, b: Value) -> Value:
        raise NotImplementedError

    def product(self, factors: Values, a: Value, x: Value) -> Value:
        raise NotImplementedError

    def outer(self, factors: Values, left: Value, right: Value) -> Value:
        """Those elements of `left @ right.T` that `a` holds."""
        raise NotImplementedError

    def solved(self, residuals: Values, b: Value) -> Value:
        return attach(self, (self.substituted(residuals[1:], b),), (residuals[0], b), residuals, ())[0]

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        return [self.solved(residuals, tangents[1] - self.product(residuals[1:], tangents[0], outputs[0]))]

    def pull(self, outputs: Values, residuals: Values, cotangents: Values) -> Sequence[Value]:
        x, y = outputs[0], replace(self, transposed=not self.transposed).solved(residuals, cotangents[0])
        return [self.outer(residuals[1:], *((x, -y) if self.transposed else (-y, x))), y]


def lu_substituted(factors: Value, order: Value, b: Value, transposed: bool) -> Value:
    if not transposed:
        halfway = ops.unit_triangular_solve(factors, ops.gather(b, [order]), True)
        return ops.triangular_solve(factors, halfway, False)
    flipped = ops.transpose(factors)
    x = ops.unit_triangular_solve(flipped, ops.triangular_solve(flipped, b, True), False)
    return ops.scatter(x, [order], x)


class _Dense(System):
    def substituted(self, factors: Values, b: Value) -> Value:
        return lu_substituted(factors[0], factors[1], b, self.transposed)

    def product(self, factors: Values, a: Value, x: Value) -> Value:
        return (ops.transpose(a) if self.transposed else a) @ x

    def outer(self, factors: Values, left: Value, right: Value) -> Value:
        return left @ ops.transpose(right)


def _is_large_solve(op: Op) -> bool:
    if op.primitive is not ops.solve or op.args[0].dtype.char not in "dD":
        return False
    return not any(isinstance(order, int) and order <= LARGEST_FACTORED_TWICE for order in op.args[0].shape)


class _Factoring(ir.Copier):
    def emit(self, op: Op) -> Sequence[Value]:
        if not _is_large_solve(op):
            return super().emit(op)
        a, b = self.values(op.args)
        (factors, pivots), steps = ops.lu(a), ops.iota(a.shape[0])
        is_regular = ops.reduce(ops.ne(ops.gather(factors, [steps, steps]), 0), "min")
        return _Dense().solved((a, factors, row_order(pivots)), b), is_regular


def with_shared_factors(region: Region) -> Region:
    """The region, with each large `solve` in a form whose derivative uses its factors."""
    return _Factoring().region(region) if any(map(_is_large_solve, region.walk())) else region
