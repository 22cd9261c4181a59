"""The elementwise primitives and the reductions. Where JAX's meaning differs from NumPy's, NumPy's is written out."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import lax

from loopgrad import ir, ops
from loopgrad.codegen.xla.tracing import Tracer, rule
from loopgrad.ir import Op, Value
from loopgrad.ops.elementwise import complex_dtype, real_dtype
from loopgrad.ops.reductions import UFUNCS, reduction_identity

# A reduction along an axis as short as this is written as elementwise ops, which XLA fuses.
LONGEST_WRITTEN_OUT = 4


def _division(divide: Callable[[Any, Any], Any], of_floats_by_zero: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def meaning(a: Any, b: Any) -> Any:
        return jnp.where(b == 0, of_floats_by_zero(a, b) if a.dtype.kind == "f" else 0, divide(a, b))

    return meaning


def _power(x: Any, y: Any) -> Any:
    if x.dtype.kind in "fc":
        vanishes = (x == 0) & (y.real > 0) if x.dtype.kind == "c" else False
        return jnp.select([y == 0, vanishes], [1, 0], lax.pow(*jnp.broadcast_arrays(x, y)))
    result, exponent = jnp.ones_like(x), jnp.maximum(y, 0)
    for _ in range(8 * x.dtype.itemsize):
        result, x, exponent = jnp.where(exponent & 1, result * x, result), x * x, exponent >> 1
    return result


def _gamma(x: Any) -> Any:
    pole = (x < 0) & (x == jnp.floor(x))
    return jnp.where(pole, np.nan, jnp.where(x == 0, 1 / x, jax.scipy.special.gamma(x)))


def _make_complex(real: Any, imag: Any) -> Any:
    part = real_dtype(complex_dtype(real.dtype))
    return lax.complex(*jnp.broadcast_arrays(real.astype(part), imag.astype(part)))


def _mul_overflows(a: Any, b: Any) -> Any:
    least = np.iinfo(a.dtype).min
    return jnp.where(a == -1, b == least, (a != 0) & (lax.div(*jnp.broadcast_arrays(a * b, a)) != b))


_MEANINGS: dict[str, Callable[..., Any]] = {
    "select": jnp.where,
    "scale": lambda a, b: jnp.where((a == 0) | (b == 0), 0, a * b),
    "floordiv": _division(jnp.floor_divide, jnp.divide),
    "mod": _division(jnp.remainder, jnp.fmod),
    "fmod": _division(jnp.fmod, jnp.fmod),
    "power": _power,
    "sign": lambda x: jnp.where(x == 0, 0, jnp.sign(x)),
    "erf": lax.erf,
    "erfc": lax.erfc,
    "gamma": _gamma,
    "lgamma": lambda x: jnp.where(x == -np.inf, x, lax.lgamma(x)),
    "complex": _make_complex,
    "add_overflows": lambda a, b: ((a + b) ^ a) & ((a + b) ^ b) < 0,
    "sub_overflows": lambda a, b: (a ^ b) & ((a - b) ^ a) < 0,
    "mul_overflows": _mul_overflows,
    "fits_in_memory": ops.fits_in_memory.meaning,
}


def _meaning(primitive: Any) -> Any:
    """Where there is no other, it is JAX's function with the name of NumPy's."""
    return _MEANINGS.get(primitive.name) or getattr(jnp, primitive.meaning.__name__, None)


@rule(*(each for each in ir.graph.PRIMITIVES.values() if isinstance(each, ops.Elementwise) and _meaning(each)))
def _elementwise(t: Tracer, op: Op, *operands: Value) -> Any:
    primitive: Any = op.primitive
    exponent = operands[-1].const if primitive is ops.power and not operands[-1].shape else None
    if exponent is not None and exponent in range(5):
        return lax.integer_pow(t.get(operands[0]), int(exponent.real))
    arrays = [jnp.asarray(t.like(operand, op.result)) for operand in operands]
    if op.result.dtype.kind == "f" and not op.result.shape:
        # XLA would make x / 3 a product, and (x + 1e16) - 1e16 just x. Scalar arithmetic has to stay as written.
        arrays = lax.optimization_barrier(arrays)
    return _meaning(primitive)(*arrays)


@rule(ops.convert)
def _convert(t: Tracer, op: Op, x: Value, dtype: np.dtype) -> Any:
    array = jnp.asarray(t.get(x))
    if dtype.kind == "b":
        return array != 0
    if dtype.kind != "c":
        array = array.real
    # XLA saturates where NumPy wraps round.
    wraps = array.dtype.kind == "f" and dtype.kind in "iu" and dtype != np.uint64
    return (array.astype(np.int64) if wraps else array).astype(dtype)


@rule(ops.reduce)
def _reduce(t: Tracer, op: Op, x: Value, kind: str, axes: tuple[int, ...]) -> Any:
    identity = reduction_identity(kind, x.dtype)
    array = t.filled(x, identity, axes)
    if len(axes) == 1 and 0 < array.shape[axes[0]] <= LONGEST_WRITTEN_OUT:
        return functools.reduce(getattr(jnp, UFUNCS[kind].__name__), jnp.unstack(array, axis=axes[0]))
    options = {"dtype": x.dtype} if kind in ("sum", "prod") else {"initial": identity}
    return getattr(jnp, kind)(array, axes, **options)


@rule(ops.arg_extreme)
def _arg_extreme(t: Tracer, op: Op, x: Value, kind: str, axis: int) -> Any:
    if not t.shape(x)[axis]:
        return jnp.zeros(t.shape(op.result), np.int64)
    return getattr(jnp, f"arg{kind}")(t.filled(x, reduction_identity(kind, x.dtype), (axis,)), axis)


@rule(ops.cumsum)
def _cumsum(t: Tracer, op: Op, x: Value, axis: int) -> Any:
    return jnp.cumsum(t.get(x), axis, x.dtype)


@rule(ops.argsort)
def _argsort(t: Tracer, op: Op, x: Value) -> Any:
    # Padding that ties with the last elements stays behind them, as the sort is stable.
    last = np.nan if x.dtype.kind == "f" else reduction_identity("min", x.dtype)
    return jnp.argsort(t.filled(x, last, (x.ndim - 1,)), stable=True)


@rule(ops.nonzero)
def _nonzero(t: Tracer, op: Op, mask: Value) -> Any:
    chosen = t.filled(mask, False)
    t.free_lengths[op.result, 0] = jnp.sum(chosen, dtype=np.int64)
    return jnp.nonzero(chosen, size=t.room(op.result.shape[0], len(chosen)))[0]
