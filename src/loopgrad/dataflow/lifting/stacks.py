"""A gradient's stack while its graph is lifted: the elements of its items end to end, and the lengths that vary."""

from __future__ import annotations

from loopgrad import ir, ops
from loopgrad.dataflow.lifting.forms import UNDEFINED
from loopgrad.dataflow.lifting.memory import Cell, Memory


class LiftedStack:
    """One node pushes onto it, so its items have the dtype and the fixed lengths of the last one recorded."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._elements, self._lengths = Cell("a stack"), Cell("a stack's lengths")
        self._type: ir.Type | None = None

    def append(self, item: ir.Value) -> None:
        self._type = ir.Type(item.dtype, tuple(n if isinstance(n, int) else None for n in item.shape))
        self._extend(self._elements, ops.reshape(item, (ops.size(item.shape),)))
        if lengths := ir.values_in(item.shape):
            self._extend(self._lengths, ops.pack(lengths))

    def pop(self) -> ir.Value:
        assert self._type is not None, "a backward loop makes no trip unless its forward loop does"
        dtype, known = self._type
        free = known.count(None)
        stored = self._take(self._lengths, ir.Type(ir.INDEX), free) if free else None
        lengths = (ops.read(stored, [position]) for position in range(free))
        shape = [next(lengths) if length is None else length for length in known]
        return ops.reshape(self._take(self._elements, ir.Type(dtype), ops.size(shape)), shape)

    def _contents(self, cell: Cell, like: ir.Type) -> ir.Value:
        contents = self._memory[cell]
        return ops.zeros((0,), like.dtype) if contents is UNDEFINED else contents

    def _extend(self, cell: Cell, more: ir.Value) -> None:
        self._memory[cell] = ops.append(self._contents(cell, more.type), more)

    def _take(self, cell: Cell, like: ir.Type, count: ir.Dim) -> ir.Value:
        contents = self._contents(cell, like)
        rest = contents.shape[0] - count
        taken = ops.read(contents, [ops.Span(rest, 1, count)])
        self._memory[cell] = ops.truncate(contents, rest)
        return taken
