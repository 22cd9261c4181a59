"""Ops that only build an expression: reading, rearranging and gathering."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from loopgrad import ir, ops
from loopgrad.codegen.cpu import arrays
from loopgrad.codegen.cpu.arrays import Applied, Axis, Gathered, Node, Ramp, Splat, Stored
from loopgrad.codegen.cpu.memory import Storage
from loopgrad.codegen.cpu.overlap import Part
from loopgrad.codegen.cpu.regions import rule
from loopgrad.codegen.cpu.scope import RECOMPUTED, Scope
from loopgrad.ir import Op, Value
from loopgrad.ops import Span
from loopgrad.ops.indexing import Index

# A larger expression would run out of registers, and keep too many arrays alive.
MOST_NODES, MOST_STREAMS = 96, 16


def give(scope: Scope, result: Value, node: Node) -> None:
    scope.bind(result, node)
    if len(node.nodes) > MOST_NODES or len(node.leaves) > MOST_STREAMS:
        scope.retire()
        scope.move([result])


def used_once(scope: Scope, x: Value) -> Node:
    """The array, for a use that sees each element at most once. If it is costly and needed again, it is stored."""
    return scope.stored(x) if x not in scope.dying and scope.node(x).cost > RECOMPUTED else scope.node(x)


def repeated(scope: Scope, x: Value) -> Node:
    """The array, for a use that sees each element many times."""
    return scope.stored(x) if scope.node(x).children else scope.node(x)


def part_of(scope: Scope, node: Node, shape: ir.Shape, index: Index) -> Node:
    starts = {axis: scope.index(entry.start if isinstance(entry, Span) else entry) for axis, entry in enumerate(index)}
    axes = [Axis(axis, scope.index(entry.step)) for axis, entry in enumerate(index) if isinstance(entry, Span)]
    steps = (entry.step for entry in index if isinstance(entry, Span))
    scope.code.usually_one.update(scope.index(step) for step in steps if ir.bounds(step) == (0, 1))
    (part,) = arrays.reindex(scope.code, [node], axes, starts)
    if not axes:
        return part
    # The leaves correspond one to one.
    pairs = zip(node.leaves, part.leaves, strict=True)
    located: dict[Node, Node] = {new: replace(new, part=Part(shape, index)) for old, new in pairs if old.whole}
    return arrays.rewrite([part], located.get)[0]


@rule(ops.read)
def _read(scope: Scope, op: Op, x: Value, index: Index) -> None:
    node = used_once(scope, x)
    if any(loop.options.swap_memory and loop.options.reverses is not None for loop in scope.loops):
        _read_ahead(scope, node, index[0])
    scope.bind(op.result, part_of(scope, node, x.shape, index))


def _read_ahead(scope: Scope, stack: Node, row: ir.Dim | Span) -> None:
    if isinstance(stack, Stored) and stack.whole and stack.block.storage is Storage.POOL:
        code, start = scope.code, scope.index(row.start if isinstance(row, Span) else row)
        code.fn.call("lg_unspill", stack.pointer, code.mul(start, code.mul(stack.strides[0], stack.dtype.itemsize)))


@rule(ops.stop_gradient)
def _same(scope: Scope, op: Op, x: Value) -> None:
    scope.bind(op.result, scope.node(x))


@rule(ops.iota)
def _iota(scope: Scope, op: Op, length: ir.Dim) -> None:
    scope.bind(op.result, Ramp(ir.INDEX, 0, (1,)))


@rule(ops.transpose)
def _transpose(scope: Scope, op: Op, x: Value, order: tuple[int, ...]) -> None:
    scope.bind(op.result, arrays.reindex(scope.code, [used_once(scope, x)], [Axis(axis) for axis in order])[0])


@rule(ops.broadcast)
def _broadcast(scope: Scope, op: Op, x: Value, shape: ir.Shape, axes: tuple[int, ...]) -> None:
    if all(length == 1 for axis, length in enumerate(shape) if axis not in axes):
        return _reshape(scope, op, x, shape)
    return scope.bind(op.result, arrays.spread(scope.code, repeated(scope, x), axes, len(shape)))


@rule(ops.reshape)
def _reshape(scope: Scope, op: Op, x: Value, shape: ir.Shape) -> None:
    code, node, old = scope.code, used_once(scope, x), scope.shape(x.shape)
    leaves = [leaf for leaf in node.nodes if isinstance(leaf, Stored | Ramp) and any(leaf.strides)]
    if not all(arrays.is_contiguous(code, leaf, old) for leaf in leaves):
        long_before, long_after = _long_axes(x.shape), _long_axes(shape)
        if list(long_before.values()) == list(long_after.values()):
            sources = dict(zip(long_after, long_before, strict=True))
            axes = [Axis(sources.get(axis)) for axis in range(len(shape))]
            return scope.bind(op.result, arrays.reindex(code, [node], axes)[0])
        node = scope.contiguous(x)
    strides = arrays.c_strides(code, scope.shape(shape))

    def restrided(leaf: Node) -> Node | None:
        if not isinstance(leaf, Stored | Ramp):
            return None if leaf.children else replace(leaf)
        leaf = replace(leaf, strides=strides if any(leaf.strides) or arrays.is_whole(leaf) else (0,) * len(shape))
        return replace(leaf, part=leaf.part.rearranged()) if isinstance(leaf, Stored) and leaf.part else leaf

    return scope.bind(op.result, arrays.rewrite([node], restrided)[0])


def _long_axes(shape: ir.Shape) -> dict[int, ir.Dim]:
    return {axis: length for axis, length in enumerate(shape) if length != 1}


@rule(ops.truncate)
def _truncate(scope: Scope, op: Op, stack: Value, length: ir.Dim) -> None:
    # The first rows of a whole block are again a whole block, so the stack keeps its room to grow.
    scope.bind(op.result, replace(scope.stored(stack)))


@rule(ops.gather)
def _gather(scope: Scope, op: Op, x: Value, positions: tuple[Value, ...]) -> None:
    node = scope.node(x)
    if isinstance(node, Splat):
        return scope.bind(op.result, replace(node))
    return give(scope, op.result, gathered(scope, scope.stored(x), positions))


def gathered(scope: Scope, table: Stored, positions: Sequence[Value]) -> Gathered:
    code, leading, rank = scope.code, len(positions), positions[0].ndim
    trailing = range(leading, len(table.strides))
    offsets: Node | None = None
    for position, stride in zip(positions, table.strides, strict=False):
        term = Applied(ir.INDEX, "mul", (scope.node(position), Splat(ir.INDEX, str(stride))))
        offsets = term if offsets is None else Applied(ir.INDEX, "add", (offsets, term))
    assert offsets is not None
    if trailing:
        offsets = arrays.spread(code, offsets, range(rank), rank + len(trailing))
    (base,) = arrays.reindex(code, [table], [*[Axis(None)] * rank, *map(Axis, trailing)])
    assert isinstance(base, Stored)
    return Gathered(table.dtype, base, offsets)
