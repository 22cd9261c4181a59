"""Shapes as tensors.

TensorFlow computes shapes with ops on short int32 vectors. Here such a vector is a `pack` of scalars, and a scalar that
comes from a length is an int64 dimension with a last conversion. So a shape that goes through arithmetic and back into
`Reshape` or `Fill` is again the same dimensions, and its constant ones stay constant.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from loopgrad import ir, ops
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels.registry import KernelError, UnsupportedKernel, require, require_few

INT32 = np.dtype(np.int32)
LONGEST_SHAPE = 16
# How many ops of one kernel may lie between its result and the packs that it was given.
_DEPTH = 5
_REARRANGING = (ops.read, ops.reshape, ops.broadcast, ops.transpose, ops.concatenate, ops.pack)
# These give the same on int64 as on int32, while the numbers fit in both.
_ON_LENGTHS = {
    *(ops.add, ops.sub, ops.neg, ops.mul, ops.floordiv, ops.mod, ops.minimum, ops.maximum, ops.absolute),
    *(ops.eq, ops.ne, ops.lt, ops.le, ops.gt, ops.ge, ops.select, ops.convert),
}
# The conversions that lose nothing, because TensorFlow's lengths fit in int32. A user's own cast may wrap.
_narrowed: weakref.WeakSet[Value] = weakref.WeakSet()


def dim(x: Value) -> Dim:
    """An integer tensor of one element, as a length or an index."""
    if x.dtype.kind not in "iu" or ir.static_size(x.shape) != 1:
        raise KernelError(f"it needs one integer, and is given {x.dtype} of rank {x.ndim}")
    [scalar] = elements(x) if x.shape else [x]
    return ir.as_dim(_widened(scalar))


def dims(x: Value) -> list[Dim]:
    """An integer tensor's elements, as lengths or indices."""
    return [dim(element) for element in elements(x)]


def lengths(x: Value) -> list[Dim]:
    """The shape that a tensor asks for."""
    return [length(each) for each in dims(x)]


def length(n: Dim) -> Dim:
    """`n`, which must not be negative."""
    require(n >= 0, "a length cannot be {}", n)
    return max(n, 0) if isinstance(n, int) else n


def static(x: Value, what: str) -> list[int]:
    """The elements of a tensor that decides a result's rank or the order of its axes."""
    found = dims(x)
    known = [each for each in found if isinstance(each, int)]
    if len(known) < len(found):
        raise UnsupportedKernel(f"its {what} must be constant, and not depend on the data")
    return known


def has_varying_size(x: Any) -> bool:
    return isinstance(x, Value) and ir.static_size(x.shape) is None


def axis_of(axis: Value | int, rank: int) -> int:
    """An axis counted from the front."""
    number = axis if isinstance(axis, int) else dim(axis)
    if not isinstance(number, int):
        raise UnsupportedKernel("its axis must be constant, and not depend on the data")
    if not -rank <= number < rank:
        raise KernelError(f"a tensor of rank {rank} has no axis {number}")
    return number % rank


def from_dim(n: Dim, dtype: DTypeLike = INT32) -> Value:
    wide = ir.as_value(n, ir.INDEX)
    converted = wide.made_by(ops.convert)
    if converted and converted[0].dtype == dtype:
        return converted[0]
    narrow = ops.convert(wide, dtype)
    if narrow.dtype == INT32 and not narrow.is_const:
        _narrowed.add(narrow)
    return narrow


def from_dims(shape: Sequence[Dim], dtype: DTypeLike = INT32) -> Value:
    return ops.pack([from_dim(n, dtype) for n in shape]) if shape else ir.constant(np.zeros(0, dtype))


def elements(x: Value) -> list[Value]:
    """The scalars of a tensor whose size is known, in C order."""
    size = ir.static_size(x.shape)
    if size is None:
        raise UnsupportedKernel("it is given a shape whose rank depends on the data")
    require_few(size, "lengths")
    if x.is_const:
        return [ir.constant(item) for item in np.ravel(x.const)]
    spread = _spread(x, _DEPTH)
    if spread is not None:
        return list(spread.flat)
    return [ops.read(x, position) for position in np.ndindex(*x.shape)]  # type: ignore[arg-type]


def settled(x: Value) -> Value:
    """`x`, computed scalar by scalar if it comes from shapes."""
    spread = None if x.dtype.kind not in "bi" or x.is_const else _spread(x, _DEPTH)
    if spread is None or not spread.size:
        return x
    return ops.reshape(ops.pack(list(spread.flat)), x.shape) if x.shape else spread.item()


def _widened(scalar: Value) -> Value:
    return scalar.op.args[0] if scalar.op and scalar in _narrowed else ops.convert(scalar, ir.INDEX)


def _spread(x: Value, depth: int) -> np.ndarray | None:
    """An array of `x`'s scalars, if it is short and is made from lengths or from packed scalars."""
    size = ir.static_size(x.shape)
    op = x.op
    if op is None or size is None or size > LONGEST_SHAPE or x.dtype.kind not in "bi" or not depth:
        return None
    if x in _narrowed:
        return _objects([x], ())
    if op.primitive is ops.pack and x.ndim == 1:
        return _objects(op.args[0], x.shape)
    if not (isinstance(op.primitive, ops.Elementwise) or op.primitive in (*_REARRANGING, ops.reduce, ops.gather)):
        return None
    spreads = {operand: _spread(operand, depth - 1) for operand in op.operands}
    if all(spread is None for spread in spreads.values()):
        return None
    if any(spread is None and operand.shape and not operand.is_const for operand, spread in spreads.items()):
        return None

    def scalars_of(operand: Value) -> np.ndarray:
        spread = spreads[operand]
        return _objects(elements(operand), operand.shape) if spread is None else spread

    return _evaluate(op, scalars_of)


def _evaluate(op: ir.Op, scalars_of: Callable[[Value], np.ndarray]) -> np.ndarray | None:
    """Apply the op to arrays of scalar values."""
    primitive, first = op.primitive, op.args[0]
    if isinstance(primitive, ops.Elementwise):
        settings = op.args[len(op.operands) :]
        each = np.broadcast(*map(scalars_of, op.operands))
        return _objects([_scalar_op(primitive, scalars, settings) for scalars in each], each.shape)
    if primitive is ops.reduce:
        scalars = list(scalars_of(first).flat)
        if op.result.shape or not scalars:
            return None
        return _objects(
            [functools.reduce(lambda a, b: _scalar_op(ops.combiner(op.args[1], first.dtype), (a, b)), scalars)], ()
        )
    if any(not value.is_const for value in ir.values_in(op.args[1:])):
        return None
    try:
        moved = primitive.evaluate(ir.substitute(first, scalars_of), *ir.substitute(op.args[1:], lambda v: v.const))
    except (IndexError, ValueError):  # A check stops the program before this op.
        return None
    items = moved.flat if isinstance(moved, np.ndarray) else [moved]
    return _objects([item.item() if isinstance(item, np.ndarray) else item for item in items], op.result.shape)


def _scalar_op(primitive: ops.Elementwise, scalars: Sequence[Any], settings: Sequence[Any] = ()) -> Value:
    numbers = [x for x in scalars if x.dtype != ir.BOOL]
    exact = all(x.dtype == INT32 and (x.is_const or x in _narrowed) for x in numbers)
    if not numbers or not exact or primitive not in _ON_LENGTHS:
        return primitive(*scalars, *settings)
    result = primitive(*(x if x.dtype == ir.BOOL else _widened(x) for x in scalars), *settings)
    return from_dim(result) if result.dtype == ir.INDEX and not settings else result


def _objects(scalars: Sequence[Value], shape: Any) -> np.ndarray:
    array = np.empty(len(scalars), object)
    array[:] = scalars
    return array.reshape(shape)
