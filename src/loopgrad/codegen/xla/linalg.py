"""Products and factorisations. A square matrix is padded with the identity, where that leaves the answer as it is."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import lax

from loopgrad import ops
from loopgrad.codegen.xla.tracing import Tracer, fit, rule
from loopgrad.ir import Op, Value


def _factor(t: Tracer, x: Value, axis: int) -> tuple[Any, int]:
    """An operand and its inner axis. A transposed matrix is read where it lies, or a loop would cache two."""
    if x.ndim == 2 and (transposed := x.made_by(ops.transpose)):
        x, axis = transposed[0], 1 - axis
    return t.filled(x, 0, (axis,)), axis


@rule(ops.matmul)
def _matmul(t: Tracer, op: Op, a: Value, b: Value) -> Any:
    (left, left_axis), (right, right_axis) = _factor(t, a, a.ndim - 1), _factor(t, b, max(b.ndim - 2, 0))
    batch, rooms = (0,) if a.ndim == 3 else (), list(right.shape)
    rooms[: len(batch)], rooms[right_axis] = left.shape[: len(batch)], left.shape[left_axis]
    return lax.dot_general(left, fit(right, rooms), (((left_axis,), (right_axis,)), (batch, batch)))


def _in_double(array: Any) -> Any:
    """NumPy factorises in double precision, whatever it is given."""
    return jnp.asarray(array, np.result_type(array.dtype, np.float64))


def _square(t: Tracer, a: Value) -> Any:
    n = min(t.shape(a))
    matrix, mask = _in_double(fit(t.get(a), (n, n))), t.within(a)
    return matrix if mask is None else jnp.where(fit(mask, (n, n)), matrix, jnp.eye(n))


def _sides(t: Tracer, b: Value, matrix: Any) -> Any:
    return _in_double(fit(t.filled(b, 0), (len(matrix), t.shape(b)[1])))


@rule(ops.solve)
def _solve(t: Tracer, op: Op, a: Value, b: Value) -> tuple[Any, Any]:
    matrix = _square(t, a)
    factors, pivots = jax.scipy.linalg.lu_factor(matrix)
    return jax.scipy.linalg.lu_solve((factors, pivots), _sides(t, b, matrix)), jnp.all(jnp.diagonal(factors) != 0)


@rule(ops.lu)
def _lu(t: Tracer, op: Op, a: Value) -> Any:
    return jax.scipy.linalg.lu_factor(_square(t, a))


@rule(ops.triangular_solve, ops.unit_triangular_solve)
def _triangular_solve(t: Tracer, op: Op, a: Value, b: Value, lower: bool) -> Any:
    matrix, is_unit = _square(t, a), op.primitive is ops.unit_triangular_solve
    return lax.linalg.triangular_solve(matrix, _sides(t, b, matrix), left_side=True, lower=lower, unit_diagonal=is_unit)


@rule(ops.det)
def _det(t: Tracer, op: Op, a: Value) -> Any:
    """By way of its logarithm, as in NumPy, so that it overflows only if it must."""
    sign, log = jnp.linalg.slogdet(_square(t, a))
    return sign * jnp.exp(log)


@rule(ops.slogdet)
def _slogdet(t: Tracer, op: Op, a: Value) -> Any:
    return jnp.linalg.slogdet(_square(t, a))


def _succeeded(result: Any, given: Any) -> Any:
    """JAX tells of a failure by NaN."""
    return ~jnp.isnan(result).any() | jnp.isnan(given).any()


@rule(ops.cholesky)
def _cholesky(t: Tracer, op: Op, a: Value) -> tuple[Any, Any]:
    lower = jnp.tril(_square(t, a))
    factor = jnp.tril(lax.linalg.cholesky(lower, symmetrize_input=False))
    return factor, _succeeded(factor, lower)


@rule(ops.eigh)
def _eigh(t: Tracer, op: Op, a: Value) -> tuple[Any, ...]:
    t.require_static(op, a.shape)
    lower = jnp.tril(_square(t, a))
    vectors, values = lax.linalg.eigh(lower, symmetrize_input=False)
    return values, vectors, _succeeded(values, lower)


@rule(ops.qr)
def _qr(t: Tracer, op: Op, a: Value, complete: bool) -> Any:
    t.require_static(op, a.shape)
    return jnp.linalg.qr(_in_double(t.get(a)), "complete" if complete else "reduced")


@rule(ops.svd)
def _svd(t: Tracer, op: Op, a: Value, complete: bool) -> tuple[Any, ...]:
    t.require_static(op, a.shape)
    u, values, vh = jnp.linalg.svd(_in_double(t.get(a)), complete)
    return u, values, vh, ~jnp.isnan(values).any()


@rule(ops.fft)
def _fft(t: Tracer, op: Op, x: Value, inverse: bool) -> Any:
    t.require_static(op, x.shape[-1:])
    return jnp.fft.ifft(t.get(x), norm="forward") if inverse else jnp.fft.fft(t.get(x))
