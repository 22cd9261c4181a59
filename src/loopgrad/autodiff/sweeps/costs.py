"""What it costs to store a value for the reverse sweep, and to compute it again there.

The unit is one cheap arithmetic op on one element. The figures only have to rank the choices.
"""

from __future__ import annotations

import math

from loopgrad import ir, ops
from loopgrad.ir import Op, Region, Value
from loopgrad.ops.integers import affine

# An array of at most so many elements is stored as scalars.
SMALL = 16
# What stands for a length that is not known, and for the trips of a loop.
LONG, TRIPS = 1000, 8
# A stack of its own costs a pointer, a length and a capacity.
STACK = 24
# Storing a whole table where the program touches only a part of it would make the gradient's work disproportionate.
DISPROPORTION = 10**6

VIEWS = {ops.read, ops.transpose, ops.reshape, ops.broadcast, ops.stop_gradient}
_MOVES = {ops.gather, ops.pack, ops.concatenate, ops.iota, ops.update, ops.accumulate}
_CHEAP = {
    *(ops.neg, ops.add, ops.sub, ops.mul, ops.scale, ops.sign, ops.copysign, ops.maximum, ops.minimum, ops.absolute),
    *(ops.floor, ops.ceil, ops.trunc, ops.rint, ops.select, ops.convert, ops.real, ops.imag, ops.conj),
    ops.make_complex,
}
_SLOW: dict[ir.Primitive, float] = {ops.div: 4, ops.sqrt: 6, ops.floordiv: 8, ops.mod: 8}


def elements(value: Value) -> int:
    return math.prod(n if isinstance(n, int) else min(ir.bounds(n)[1], LONG) for n in value.shape) or 1


def is_small(value: Value) -> bool:
    size = ir.static_size(value.shape)
    return size is not None and 0 < size <= SMALL


def to_store(value: Value) -> int:
    if is_small(value):
        return elements(value) * (value.dtype.itemsize + 1)
    return elements(value) * 2 * value.dtype.itemsize + STACK


def to_repeat(op: Op) -> float:
    """Infinite unless it gives the same bits wherever it is compiled: a branch or a tie must not come out otherwise."""
    primitive = op.primitive
    if op.regions or primitive.multiple or op.result.free_axes:
        return math.inf
    if primitive in VIEWS:
        return 1
    if any(value.dtype.kind == "c" for value in op.operands) and primitive not in _MOVES:
        return math.inf
    is_whole_number = isinstance(primitive, ops.Elementwise) and op.result.dtype.kind in "biu"
    each = _SLOW.get(primitive, 1 if is_whole_number or primitive in _CHEAP or primitive in _MOVES else math.inf)
    return each * elements(op.result)


def can_wait(op: Op) -> bool:
    """Whether an op that only slopes need can be left to the reverse sweep."""
    if op.primitive is ir.dim_op or op.primitive is ir.loop_op or op.has_effect:
        return False
    return not any(result.free_axes for result in op.results)


def tables(region: Region) -> set[Value]:
    """The large arrays of a region that it may get, and pass on, without work on each element."""
    found = {param for param in region.params if param.shape and not is_small(param)}
    touched: set[Value] = set()
    for op in region.ops:
        is_rearranged = op.primitive in (ops.reshape, ops.transpose) and op.args[0] in found
        if op.regions or op.primitive.in_place or is_rearranged:
            found.update(result for result in op.results if result.shape and not is_small(result))
        elif isinstance(op.primitive, ops.Elementwise) or op.primitive in (ops.reduce, ops.matmul, ops.concatenate):
            touched.update(op.operands)
            touched.update(read[0] for each in op.operands if (read := each.made_by(ops.read)) and _covers(*read))
    return found - touched


def _covers(array: Value, index: ops.Index) -> bool:
    """Whether a slice is all of an array but for a margin."""
    for length, entry in zip(array.shape, index, strict=True):
        margin = affine(length).plus(affine(entry.length if isinstance(entry, ops.Span) else 1), -1)
        if margin.terms or margin.offset > SMALL:
            return False
    return True
