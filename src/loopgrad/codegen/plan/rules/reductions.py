"""Ops that combine or search along an axis, and the products that are written as such."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from loopgrad import ir, ops
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import MOST_NODES, Node
from loopgrad.codegen.plan.assignment import BufferAssignment
from loopgrad.codegen.plan.indices import limit
from loopgrad.codegen.plan.kernels import Kernel, Scan, Store
from loopgrad.codegen.plan.regions import rule
from loopgrad.codegen.plan.rounding import Rounding
from loopgrad.codegen.plan.rules.views import give, used_once
from loopgrad.ir import Op, Value

# A product that is taken in another order can overflow where the written one does not.
FLOAT_ROUNDINGS = {"sum": Rounding.PAIRWISE, "prod": Rounding.AS_WRITTEN}
# A reduction of so few terms is written out, and stays an expression.
MOST_TERMS = 4


@rule(ops.reduce)
def _reduce(here: BufferAssignment, op: Op, x: Value, kind: str, axes: tuple[int, ...]) -> None:
    node = used_once(here, x) if is_written_out(x.shape, axes) else here.node(x)
    rounding = FLOAT_ROUNDINGS.get(kind) if x.dtype.kind in "fc" else None
    reduce_into(here, op.result, node, x.shape, kind, axes, rounding or Rounding.REORDERED)


def is_written_out(shape: ir.Shape, axes: Sequence[int]) -> bool:
    return len(axes) < len(shape) and 0 < (ir.static_size([shape[axis] for axis in axes]) or 0) <= MOST_TERMS


def reduce_into(
    here: BufferAssignment,
    result: Value,
    node: Node,
    shape: ir.Shape,
    kind: str,
    axes: Sequence[int],
    rounding: Rounding = Rounding.REORDERED,
) -> None:
    rank, lengths = len(shape), here.shape(shape)
    if is_written_out(shape, axes) and len(node.nodes) <= MOST_NODES // 2:
        corners = itertools.product(*(range(limit(lengths[axis])) for axis in axes))
        terms = [arrays.at([node], rank, dict(zip(axes, corner, strict=True)))[0] for corner in corners]
        # A sum starts from zero, which makes a negative zero positive.
        first = [arrays.identity(kind, node.dtype)] if kind == "sum" else []
        return give(here, result, functools.reduce(functools.partial(arrays.combined, kind), [*first, *terms]))
    total = here.new_like(result)
    target = arrays.spread(total, [axis for axis in range(rank) if axis not in axes], rank)
    here.retire()
    here.compute(Kernel(lengths, (Store.of(target, node, kind, True, rounding),), rounding is Rounding.AS_WRITTEN))
    return here.give(result, total)


def _lines(here: BufferAssignment, x: Value, target: Node, axis: int) -> Kernel:
    """From an array to a target, with this axis last."""
    kernel = Kernel(here.shape(x.shape), (Store.of(target, used_once(here, x)),), ordered=True)
    return kernel.along([*(each for each in range(x.ndim) if each != axis), axis])


@rule(ops.cumsum)
def _cumsum(here: BufferAssignment, op: Op, x: Value, axis: int) -> None:
    sums = here.new_like(op.result)
    here.add(Scan("cumsum", _lines(here, x, sums, axis)))
    here.give(op.result, sums)


@rule(ops.arg_extreme)
def _arg_extreme(here: BufferAssignment, op: Op, x: Value, kind: str, axis: int) -> None:
    found = here.new_like(op.result)
    target = arrays.spread(found, [each for each in range(x.ndim) if each != axis], x.ndim)
    here.add(Scan(f"arg{kind}", _lines(here, x, target, axis)))
    here.give(op.result, found)


@rule(ops.nonzero)
def _nonzero(here: BufferAssignment, op: Op, mask: Value) -> None:
    positions = here.new(ir.INDEX, here.shape(mask.shape))
    here.add(Scan("nonzero", _lines(here, mask, positions, 0), here.define(ir.as_value(op.result.shape[0]))))
    here.give(op.result, positions)
