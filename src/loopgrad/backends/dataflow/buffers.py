"""Gives each stack spare rows, so that appending to it is an update in place.

Kernels pass exact arrays to one another, so the room that a native stack has to grow in would be lost between them.
Here that room becomes part of the array, and the stack's length a value of its own.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.dataflow.graph import reachable
from loopgrad.dataflow.lineage import lineage


def with_spare_rows(graph: ir.Graph) -> ir.Graph:
    later = defaultdict(list)
    for array, versions in lineage(graph).items():
        for version in versions:
            later[version].append(array)
    # XLA wants static shapes, and sizes the stacks in its scopes itself.
    for_xla = {value for op in graph.body.walk() if op.placement.xla_scope for value in _defined_by(op)}
    resized = [op.result for op in graph.body.walk() if op.primitive in (ops.append, ops.truncate)]
    stacks = set(reachable(resized, later.__getitem__)) - for_xla
    return _Buffering(stacks).graph(graph) if stacks else graph


def _defined_by(op: ir.Op) -> list[ir.Value]:
    return [*op.results, *(param for region in op.regions for param in region.params)]


class _Buffering(ir.Copier):
    """A stack is bound to its buffer. Where the stack itself is wanted, it is read from the start of that."""

    def __init__(self, stacks: set[ir.Value]) -> None:
        super().__init__()
        self.stacks = stacks
        self.buffers: dict[ir.Value, ir.Value] = {}
        self.lengths: dict[ir.Value, ir.Value] = {}

    def value(self, old: ir.Value) -> ir.Value:
        if old in self.stacks:
            return ops.read(self.buffers[old], [ops.Span(0, 1, self.lengths[old])])
        return super().value(old)

    def bind(self, old: ir.Value, new: ir.Value) -> None:
        if old not in self.stacks:
            super().bind(old, new)
            return
        self.buffers[old] = new
        for axis in old.free_axes:
            self.mapping[ir.as_value(old.shape[axis])] = self.length(old, axis)

    def storage(self, old: ir.Value) -> ir.Value:
        return self.buffers[old] if old in self.stacks else self.value(old)

    def length(self, old: ir.Value, axis: int = 0) -> ir.Value:
        return self.lengths[old] if old in self.stacks and axis == 0 else ir.dim(self.storage(old), axis)

    def emit(self, op: ir.Op) -> Sequence[ir.Value]:
        if op.regions or not op.args or type(op.args[0]) is not ir.Value:
            return super().emit(op)
        array, *rest = op.args
        if op.primitive is ir.dim_op:
            return [self.length(array, *rest)]
        if op.primitive in (ops.read, ops.gather) and not op.placement.xla_scope:
            return [op.primitive(self.storage(array), *self.values(tuple(rest)))]
        if op.primitive.in_place and op.result in self.stacks:
            self.lengths[op.result], buffer = self._change(op.primitive, array, self.values(tuple(rest)))
            return [buffer]
        return super().emit(op)

    def _change(self, primitive: ir.Primitive, array: ir.Value, args: tuple[Any, ...]) -> tuple[ir.Value, ir.Value]:
        """The new length and the new buffer. Positions are never negative, so they mean the same in the buffer."""
        buffer, length = self.storage(array), self.length(array)
        if primitive is ops.truncate:
            return ir.as_value(args[0], ir.INDEX), buffer
        if primitive is not ops.append:
            return length, primitive(buffer, *args)
        (rows,) = args
        several = rows.ndim == buffer.ndim
        needed = length + (rows.shape[0] if several else 1)
        spare = ops.select(needed > ir.dim(buffer, 0), needed, 0)
        buffer = ops.append(buffer, ops.zeros((spare, *buffer.shape[1:]), buffer.dtype))
        return needed, ops.update(buffer, [ops.Span(length, 1, rows.shape[0]) if several else length], rows)

    def _spread(self, values: Sequence[ir.Value], targets: Sequence[ir.Value]) -> list[ir.Value]:
        """What to give for the targets: a value for each, and then a length for each that is a stack."""
        pairs = list(zip(values, targets, strict=True))
        given = [self.storage(value) if target in self.stacks else self.value(value) for value, target in pairs]
        return given + [self.length(value) for value, target in pairs if target in self.stacks]

    def _take_lengths(self, targets: Sequence[ir.Value], spread: Sequence[ir.Value]) -> Sequence[ir.Value]:
        stacks = [target for target in targets if target in self.stacks]
        self.lengths.update(zip(stacks, spread[len(targets) :], strict=True))
        return spread[: len(targets)]

    def emit_cond(self, op: ir.Op) -> Sequence[ir.Value]:
        def branch(region: ir.Region) -> list[ir.Value]:
            self.copy(region.ops)
            return self._spread(region.results, op.results)

        then, otherwise = op.regions
        results = ir.cond(self.value(op.args[0]), lambda: branch(then), lambda: branch(otherwise))
        return self._take_lengths(op.results, results)

    def emit_loop(self, op: ir.Op) -> Sequence[ir.Value]:
        old = ir.Loop.of(op)

        def body(index: ir.Value, carry: tuple[ir.Value, ...]) -> tuple[ir.Value, Sequence[ir.Value]]:
            self.bind_all(old.body.params, [index, *self._take_lengths(old.carry, carry)])
            self.copy(old.body.ops)
            return self.value(old.next_go), self._spread(old.next, old.carry)

        init = self._spread(old.init, old.carry)
        varying = [{*value.free_axes, 0} if value in self.stacks else set(value.free_axes) for value in old.carry]
        varying += [set() for _ in init[len(varying) :]]
        count, go = self.values((old.count, old.go))
        trips, final = ir.loop(body, init, count=count, go=go, varying=varying, options=old.options)
        return [trips, *self._take_lengths(old.final, final)]
