"""Ops that only build an expression: reading, rearranging and gathering."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from loopgrad import ir, ops
from loopgrad.analysis.loops import SMALL_ARRAY, is_small
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import MOST_NODES, MOST_STREAMS, Applied, Axis, Gathered, Node, Ramp, Splat, Stored
from loopgrad.codegen.plan.assignment import RECOMPUTED, BufferAssignment
from loopgrad.codegen.plan.buffers import Storage
from loopgrad.codegen.plan.overlap import Part
from loopgrad.codegen.plan.regions import rule
from loopgrad.codegen.plan.statements import ReadAhead
from loopgrad.ir import Op, Value
from loopgrad.ops import Span
from loopgrad.ops.indexing import Index


def give(here: BufferAssignment, result: Value, node: Node) -> None:
    here.bind(result, node)
    if len(node.nodes) > MOST_NODES or len(node.leaves) > MOST_STREAMS:
        here.retire()
        here.move([result])


def used_once(here: BufferAssignment, x: Value) -> Node:
    """The array, for a use that sees each element at most once. If it is costly and needed again, it is stored."""
    return here.stored(x) if x not in here.dying and here.node(x).cost > RECOMPUTED else here.node(x)


def repeated(here: BufferAssignment, x: Value, along_rows: bool) -> Node:
    """The array, for a use that sees each element many times. A vector with gaps is packed if it lies along rows."""
    node = here.node(x)
    has_gaps = isinstance(node, Stored) and x.ndim == 1 and node.strides[0] not in (-1, 0, 1)
    if node.children or (along_rows and has_gaps and not is_small(x, SMALL_ARRAY)):
        here.move([x])
    return here.node(x)


def part_of(here: BufferAssignment, node: Node, shape: ir.Shape, index: Index) -> Node:
    starts = {axis: here.index(entry.start if isinstance(entry, Span) else entry) for axis, entry in enumerate(index)}
    axes = [Axis(axis, here.index(entry.step)) for axis, entry in enumerate(index) if isinstance(entry, Span)]
    (part,) = arrays.reindex([node], axes, starts)
    if not axes:
        return part
    # The leaves correspond one to one.
    pairs = zip(node.leaves, part.leaves, strict=True)
    located: dict[Node, Node] = {new: replace(new, part=Part(shape, index)) for old, new in pairs if old.whole}
    return arrays.rewrite([part], located.get)[0]


@rule(ops.read)
def _read(here: BufferAssignment, op: Op, x: Value, index: Index) -> None:
    node = used_once(here, x)
    if any(loop.options.swap_memory and loop.options.reverses is not None for loop in here.loops):
        _read_ahead(here, node, index[0])
    here.bind(op.result, part_of(here, node, x.shape, index))


def _read_ahead(here: BufferAssignment, stack: Node, row: ir.Dim | Span) -> None:
    if isinstance(stack, Stored) and stack.whole and stack.buffer.storage is Storage.POOL:
        start = here.index(row.start if isinstance(row, Span) else row)
        here.add(ReadAhead(stack.buffer, start * (stack.strides[0] * stack.dtype.itemsize)))


@rule(ops.stop_gradient)
def _same(here: BufferAssignment, op: Op, x: Value) -> None:
    here.bind(op.result, here.node(x))


@rule(ops.iota)
def _iota(here: BufferAssignment, op: Op, length: ir.Dim) -> None:
    here.bind(op.result, Ramp(ir.INDEX, 0, (1,)))


@rule(ops.transpose)
def _transpose(here: BufferAssignment, op: Op, x: Value, order: tuple[int, ...]) -> None:
    here.bind(op.result, arrays.reindex([used_once(here, x)], [Axis(axis) for axis in order])[0])


@rule(ops.broadcast)
def _broadcast(here: BufferAssignment, op: Op, x: Value, shape: ir.Shape, axes: tuple[int, ...]) -> None:
    if all(length == 1 for axis, length in enumerate(shape) if axis not in axes):
        return _reshape(here, op, x, shape)
    return here.bind(op.result, arrays.spread(repeated(here, x, len(shape) - 1 in axes), axes, len(shape)))


@rule(ops.reshape)
def _reshape(here: BufferAssignment, op: Op, x: Value, shape: ir.Shape) -> None:
    node, old = used_once(here, x), here.shape(x.shape)
    leaves = [leaf for leaf in node.nodes if isinstance(leaf, Stored | Ramp) and any(leaf.strides)]
    if not all(arrays.is_contiguous(leaf, old) for leaf in leaves):
        long_before, long_after = _long_axes(x.shape), _long_axes(shape)
        if list(long_before.values()) == list(long_after.values()):
            sources = dict(zip(long_after, long_before, strict=True))
            axes = [Axis(sources.get(axis)) for axis in range(len(shape))]
            return here.bind(op.result, arrays.reindex([node], axes)[0])
        node = here.contiguous(x)
    strides = arrays.c_strides(here.shape(shape))

    def restrided(leaf: Node) -> Node | None:
        if not isinstance(leaf, Stored | Ramp):
            return None if leaf.children else replace(leaf)
        leaf = replace(leaf, strides=strides if any(leaf.strides) or arrays.is_whole(leaf) else (0,) * len(shape))
        return replace(leaf, part=leaf.part.rearranged()) if isinstance(leaf, Stored) and leaf.part else leaf

    return here.bind(op.result, arrays.rewrite([node], restrided)[0])


def _long_axes(shape: ir.Shape) -> dict[int, ir.Dim]:
    return {axis: length for axis, length in enumerate(shape) if length != 1}


@rule(ops.truncate)
def _truncate(here: BufferAssignment, op: Op, stack: Value, length: ir.Dim) -> None:
    # The first rows of a whole buffer are again a whole buffer, so the stack keeps its room to grow.
    here.bind(op.result, replace(here.stored(stack)))


@rule(ops.gather)
def _gather(here: BufferAssignment, op: Op, x: Value, positions: tuple[Value, ...]) -> None:
    node = here.node(x)
    if isinstance(node, Splat):
        return here.bind(op.result, replace(node))
    return give(here, op.result, gathered(here, here.stored(x), positions))


def gathered(here: BufferAssignment, table: Stored, positions: Sequence[Value]) -> Gathered:
    leading, rank = len(positions), positions[0].ndim
    trailing = range(leading, len(table.strides))
    offsets: Node | None = None
    for position, stride in zip(positions, table.strides, strict=False):
        term = Applied(ir.INDEX, ops.mul, (here.node(position), Splat(ir.INDEX, stride)))
        offsets = term if offsets is None else Applied(ir.INDEX, ops.add, (offsets, term))
    assert offsets is not None
    if trailing:
        offsets = arrays.spread(offsets, range(rank), rank + len(trailing))
    (base,) = arrays.reindex([table], [*[Axis(None)] * rank, *map(Axis, trailing)])
    assert isinstance(base, Stored)
    return Gathered(table.dtype, base, offsets)
