"""Guards for a system that differentiates the exported graph itself. None of them changes a value."""

from __future__ import annotations

from loopgrad import ir, ops
from loopgrad.export.legalization.guards import from_lower_triangle, identity_like
from loopgrad.ir import Value

# How many ops before a choice are computed again.
LONGEST_CHAIN = 32
_LINEAR = (ops.add, ops.sub, ops.neg, ops.convert)


def only_where(wanted: Value, x: Value) -> Value:
    """`x`, through which no cotangent passes elsewhere, not even a NaN."""
    return ops.select(wanted, x, ops.stop_gradient(x))


def nothing_from_the_other_choice(condition: Value, a: Value, b: Value) -> Value | None:
    """Where a choice is not taken its cotangent is zero, which a NaN or infinite slope before it would make NaN."""
    compared = condition.op.operands if condition.op else ()
    if a.dtype.kind not in "fc" or (not condition.shape and set(compared) == {a, b}):
        return None
    return ops.select(condition, _shielded(a, condition), _shielded(b, ~condition))


def _shielded(x: Value, is_taken: Value) -> Value:
    """`x`, with the arithmetic that gave it done again on operands whose slope counts only where it is taken."""
    chain = _arithmetic_before(x)
    if all(op.primitive in _LINEAR for op in chain):
        return x
    copier, made = ir.Copier(), {op.result for op in chain}
    for operand in (operand for op in chain for operand in op.operands):
        if operand not in made and not operand.is_const and operand.dtype.kind in "fc":
            copier.bind(operand, only_where(is_taken, operand))
    copier.copy(chain)
    return copier.value(x)


def _arithmetic_before(x: Value) -> list[ir.Op]:
    found: dict[Value, ir.Op] = {}
    pending = [x]
    for value in pending:
        op = value.op
        is_arithmetic = op and isinstance(op.primitive, ops.Elementwise) and op.primitive is not ops.select
        if op and is_arithmetic and value.dtype.kind in "fc" and value not in found and len(found) < LONGEST_CHAIN:
            found[value] = op
            pending += op.operands
    return [found[value] for value in sorted(found, key=lambda value: value.serial)]


def only_last_write_has_slope(x: Value, positions: tuple[Value, ...], values: Value) -> Value | None:
    if x.dtype.kind not in "fc" or values.is_const:
        return None
    grid, shape = positions[0].shape, (*positions[0].shape, *x.shape[len(positions) :])
    order = ops.reshape(ops.iota(ops.size(grid)), grid)
    last = ops.gather(ops.scatter(ops.zeros(x.shape[: len(positions)], ir.INDEX), positions, order), positions)
    stays, values = ops.broadcast(ops.eq(last, order), shape, range(len(grid))), ops.broadcast(values, shape)
    return ops.scatter(x, positions, only_where(stays, values))


def flat_zeroth_power(base: Value, exponent: Value) -> Value | None:
    if base.dtype.kind not in "fc" or (exponent.is_const and exponent.const.all()):
        return None
    return only_where(ops.ne(exponent, 0), base) ** exponent


def cholesky_of_lower_triangle(a: Value) -> tuple[Value, Value]:
    """A failure shows as NaN, and has no slope. The mirroring gives all the slope to the triangle that is read."""
    trial = ops.cholesky(ops.stop_gradient(a))[0]
    succeeded = ops.reduce(ops.eq(trial, trial), "min")
    return ops.cholesky(ops.select(succeeded, from_lower_triangle(a), identity_like(a)))[0], succeeded
