"""How a transpose multiplies a cotangent by a slope.

A zero cotangent has to give zero even against an infinite or NaN slope, or `np.where` would let NaN through. Ordinary
products are faster and differ only by giving NaN, which every later transpose passes on. So a gradient that comes out
of them with no NaN is the careful one.
"""

from __future__ import annotations

import numpy as np

from loopgrad import ir, ops
from loopgrad.autodiff.sweeps import storage
from loopgrad.autodiff.sweeps.nans import has_nan
from loopgrad.ir import Value


class Plain:
    def __init__(self) -> None:
        self._factors: dict[Value, tuple[Value, Value]] = {}

    def scaled(self, cotangent: Value, slope: Value) -> Value:
        """A reverse loop waits for its cotangents, so a number that no trip changes joins the slope beside it."""
        if any(each.is_const and not each.shape for each in (cotangent, slope)) or _is_masked(cotangent):
            return ops.times(cotangent, slope)
        earlier, last = self._factors.get(cotangent, (None, slope))
        if earlier is not None and not slope.shape and (_is_invariant(slope) or _is_invariant(last)):
            cotangent, slope = earlier, last * slope
        product = cotangent * slope
        # The product of two slopes might leave the range of a narrower float.
        if product.type == ir.Type(ir.FLOAT):
            self._factors[product] = cotangent, slope
        return product

    def matmul(self, a: Value, b: Value) -> Value:
        return a @ b

    def image(self, cotangent: Value, image: Value) -> Value:
        return image

    def outer(self, column: Value, row: Value) -> Value:
        shape = (*column.shape, *row.shape)
        return self.scaled(ops.broadcast(column, shape, (0,)), ops.broadcast(row, shape, (1,)))


class Careful(Plain):
    def scaled(self, cotangent: Value, slope: Value) -> Value:
        return ops.times(cotangent, slope)

    def matmul(self, a: Value, b: Value) -> Value:
        if any(each.is_const and np.all(np.isfinite(each.const) & (each.const != 0)) for each in (a, b)):
            return a @ b
        if storage.is_small(a) and storage.is_small(b):
            return _term_by_term(a, b)
        product = a @ b
        return ir.cond(has_nan(product), lambda: [_term_by_term(a, b)], lambda: [product])[0]

    def image(self, cotangent: Value, image: Value) -> Value:
        return ops.select(ops.reduce(ops.ne(cotangent, 0), "max"), image, 0)


def _is_invariant(number: Value, steps: int = 2) -> bool:
    """Whether it is the same on each trip of the innermost open loop."""
    body, op = ir.open_region(), number.op
    while body.parent is not None and not body.params:
        body = body.parent
    if body.parent is None:
        return False
    if not body.encloses(number) or op is None:
        return not body.encloses(number)
    is_arithmetic = steps > 0 and isinstance(op.primitive, ops.Elementwise)
    return is_arithmetic and all(_is_invariant(operand, steps - 1) for operand in op.operands)


def _is_masked(cotangent: Value, steps: int = 4) -> bool:
    """Whether an array has just come through an `np.where`, whose purpose is so often to hide NaN."""
    op = cotangent.op
    if op is None or not cotangent.shape or not steps:
        return False
    if op.primitive in (ops.select, ops.scale):
        return True
    is_pointwise = isinstance(op.primitive, ops.Elementwise) or op.primitive in (ops.broadcast, ops.reshape)
    return is_pointwise and any(_is_masked(operand, steps - 1) for operand in op.operands)


def _term_by_term(a: Value, b: Value) -> Value:
    shape, inner = (*a.shape, *(b.shape[-1:] if b.ndim > 1 else ())), a.ndim - 1
    batch = (0,) if b.ndim == 3 else ()
    left = ops.broadcast(a, shape, range(a.ndim))
    right = ops.broadcast(b, shape, (*batch, *range(inner, len(shape))))
    return ops.reduce(ops.scale(left, right), "sum", (inner,))
