"""Which lengths are known before a graph runs, and which of the others share a room."""

from __future__ import annotations

from collections.abc import Iterator

from loopgrad import ir, ops
from loopgrad.ir import Op, Value
from loopgrad.ops.indexing import index_shape


class Sizes:
    """A `static` value is a scalar that follows from the arguments' shapes and from the `fixed` integer arguments.

    Every other length is in a family, which joins the lengths that one array has as it grows or is carried.
    """

    def __init__(self, graph: ir.Graph) -> None:
        listed = list(graph.body.walk())
        arrays = [value for op in listed for value in (*op.results, *(x for r in op.regions for x in r.params))]
        parts = [index_shape(op.args[1]) for op in listed if op.primitive in (ops.update, ops.accumulate)]
        lengths = dict.fromkeys(ir.values_in((*(array.shape for array in arrays), *parts)))
        self.static = _static_values(listed, graph.inputs, _integer_inputs(graph))
        needed = _sources_of([length for length in lengths if length in self.static])
        self.fixed = [position for position, value in enumerate(graph.inputs) if not value.shape and value in needed]
        self.static = _static_values(listed, graph.inputs, [graph.inputs[position] for position in self.fixed])

        self._leaders = {length: length for length in lengths if length not in self.static}
        for op in listed:
            for group in _same_array(op):
                self._join([length for length in ir.values_in(group) if length in self._leaders])
        numbers: dict[Value, int] = {}
        self.family: dict[ir.Dim, int] = {
            length: numbers.setdefault(self._leader(length), len(numbers)) for length in self._leaders
        }
        self.family_count = len(numbers)

    def _leader(self, length: Value) -> Value:
        while self._leaders[length] is not length:
            self._leaders[length] = self._leaders[self._leaders[length]]
            length = self._leaders[length]
        return length

    def _join(self, lengths: list[Value]) -> None:
        for length in lengths[1:]:
            self._leaders[self._leader(length)] = self._leader(lengths[0])


def _integer_inputs(graph: ir.Graph) -> list[Value]:
    return [value for value in graph.inputs if not value.shape and value.dtype.kind in "iu"]


def _static_values(listed: list[Op], inputs: list[Value], fixed: list[Value]) -> set[Value]:
    static = set(fixed)
    for op in listed:
        measures_input = op.primitive is ir.dim_op and op.operands[0] in inputs
        is_arithmetic = isinstance(op.primitive, ops.Elementwise) and not op.result.shape
        if measures_input or (is_arithmetic and all(x.is_const or x in static for x in op.operands)):
            static.add(op.result)
    return static


def _sources_of(values: list[Value]) -> set[Value]:
    found = set(values)
    while values:
        op = values.pop().op
        for operand in op.operands if op else ():
            if operand not in found:
                found.add(operand)
                values.append(operand)
    return found


def _same_array(op: Op) -> Iterator[tuple[ir.Dim, ...]]:
    """Groups of lengths that one axis of one array has at different times."""
    if op.primitive in (ops.append, ops.truncate):
        yield op.args[0].shape[0], op.result.shape[0]
    elif op.primitive is ir.cond_op:
        for versions in zip(op.results, *(region.results for region in op.regions), strict=True):
            yield from zip(*(version.shape for version in versions), strict=True)
    elif op.primitive is ir.loop_op:
        loop = ir.Loop.of(op)
        for versions in zip(loop.init, loop.carry, loop.next, loop.final, strict=True):
            yield from zip(*(version.shape for version in versions), strict=True)
