"""The sparse primitives, each of which a routine of the runtime computes."""

from __future__ import annotations

from typing import Any

from loopgrad.codegen.plan.assignment import BufferAssignment
from loopgrad.codegen.plan.indices import size
from loopgrad.codegen.plan.regions import rule
from loopgrad.codegen.plan.statements import Call
from loopgrad.ir import Dim, Op, Value
from loopgrad.ops import sparse


def _call(here: BufferAssignment, op: Op, sizes: tuple[Dim, ...], *inputs: Value) -> None:
    """A routine takes the sizes and the flags, the inputs, and then the results."""
    operands = [here.contiguous(x) for x in inputs]
    results = {result: here.new_like(result) for result in op.results if result.shape}
    succeeded = next((here.define(result) for result in op.results if not result.shape), None)
    work = size([*here.shape(inputs[0].shape), op.primitive.cycles])
    given = *here.shape(sizes), *operands, *results.values()
    here.add(Call(op.primitive.name, inputs[0].dtype, given, work, succeeded))
    for result, array in results.items():
        here.give(result, array)


@rule(sparse.compress)
def _compress(here: BufferAssignment, op: Op, rows: Value, columns: Value, height: Dim, width: Dim) -> None:
    _call(here, op, (rows.shape[0], height, width), rows, columns)


@rule(sparse.sparse_dot)
def _dot(here: BufferAssignment, op: Op, values: Value, x: Value, indptr: Value, indices: Value, *rest: Any) -> None:
    _call(here, op, (*x.shape, *rest), values, x, indptr, indices)


@rule(sparse.sampled_dot)
def _sampled(here: BufferAssignment, op: Op, a: Value, *rest: Value) -> None:
    _call(here, op, a.shape, a, *rest)


@rule(sparse.product_pattern)
def _pattern(here: BufferAssignment, op: Op, width: Dim, room: Dim, *patterns: Value) -> None:
    _call(here, op, (patterns[0].shape[0], width, room), *patterns)


@rule(sparse.sparse_product)
def _product(here: BufferAssignment, op: Op, x: Value, y: Value, wanted: int, skips_zeros: bool, *rest: Any) -> None:
    width, *patterns = rest
    _call(here, op, (patterns[0].shape[0], width, *op.result.shape, wanted, skips_zeros), x, y, *patterns)


@rule(sparse.sparse_lu)
def _lu(here: BufferAssignment, op: Op, entries: Value, sides: Dim, length: Dim, *layout: Value) -> None:
    nodes = sparse.Supernodes(*layout)
    _call(
        here, op, (nodes.order.shape[0], entries.shape[1], sides, length, nodes.stages.shape[0]), entries, *layout[1:]
    )


@rule(sparse.sparse_substitute)
def _substitute(here: BufferAssignment, op: Op, b: Value, factors: Value, is_transposed: bool, *layout: Value) -> None:
    _call(here, op, (*b.shape, *factors.shape, is_transposed), factors, b, *layout)
