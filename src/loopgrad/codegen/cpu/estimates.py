"""Guesses at how long a region runs. They choose between threads and no threads, and where to look for Ctrl-C."""

from __future__ import annotations

import math

from loopgrad import ir, ops
from loopgrad.codegen.llvm import scalars
from loopgrad.ir import Dim, Loop, Op, Region, Value
from loopgrad.ops import integers

# What a length or a number of trips is taken to be if it is not known.
USUAL_LENGTH, USUAL_TRIPS = 32, 16
# A counted loop of scalar work does not look for Ctrl-C if it has at most this many trips.
MOST_UNWATCHED_TRIPS = 2**20
FREE = (ir.dim_op, ops.transpose, ops.reshape, ops.broadcast, ops.truncate, ops.read, ops.stop_gradient)


def cycles(region: Region) -> int:
    return max(sum(map(_cycles, region.ops)), 1)


def _cycles(op: Op) -> int:
    primitive = op.primitive
    if primitive is ir.loop_op:
        loop = Loop.of(op)
        known = isinstance(loop.count, int) and loop.is_counted
        trips = USUAL_TRIPS if loop.count is None else _length(loop.count)
        return cycles(loop.body) * (trips if known else min(trips, 4 * USUAL_TRIPS))
    if op.regions:
        return sum(map(cycles, op.regions)) // len(op.regions)
    if primitive in FREE or primitive.effect:
        return 1
    if primitive is ops.matmul:
        a, b = op.args
        return _size(a) * (_length(b.shape[-1]) if b.ndim > 1 else 1) // 4 + 1
    touched = op.operands[-1:] if primitive.in_place else (*op.operands, *op.results)
    each = scalars.cost(primitive.name) if isinstance(primitive, ops.Elementwise) else 2
    return each * -(-max(map(_size, touched)) // 4)


def _length(length: Dim) -> int:
    return max(length if isinstance(length, int) else min(ir.bounds(length)[1], USUAL_LENGTH), 0)


def _size(value: Value) -> int:
    return math.prod(map(_length, value.shape))


def may_run_long(loop: Loop) -> bool:
    """A loop of scalar work that walks along an array ends when the array does."""
    if loop.count is None or not all(map(_is_scalar_work, loop.body.walk())):
        return True
    return ir.bounds(loop.count)[1] > MOST_UNWATCHED_TRIPS and not any(_walks(op, loop.index) for op in loop.body.ops)


def _is_scalar_work(op: Op) -> bool:
    if op.primitive in (ir.loop_op, ops.callback):
        return False
    if op.primitive in (ir.cond_op, ops.check, *FREE):
        return True
    touched = op.operands[1:] if op.primitive.in_place else (*op.operands, *op.results)
    part = ops.indexing.index_shape(op.args[1]) if op.primitive in (ops.update, ops.accumulate) else ()
    return not part and not any(value.shape for value in touched)


def _walks(op: Op, index: Value) -> bool:
    entries = op.args[1] if op.primitive in (ops.read, ops.update, ops.accumulate) else ()
    return any(index in dict(integers.affine(entry).terms) for entry in entries if isinstance(entry, Value))
