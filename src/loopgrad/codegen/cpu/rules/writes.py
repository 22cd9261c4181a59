"""Ops that write into an array, in place where that is its last use."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from loopgrad import ir, ops
from loopgrad.codegen.cpu.arrays import Stored
from loopgrad.codegen.cpu.lanes import Lanes
from loopgrad.codegen.cpu.memory import Block
from loopgrad.codegen.cpu.overlap import Part
from loopgrad.codegen.cpu.regions import rule
from loopgrad.codegen.cpu.rules.arithmetic import in_any_order
from loopgrad.codegen.cpu.rules.views import gathered, part_of
from loopgrad.codegen.cpu.schedule import USUAL_LENGTH, Kernel, Sink
from loopgrad.codegen.cpu.scope import Scope
from loopgrad.ir import Op, Value
from loopgrad.ops import Span, integers
from loopgrad.ops.indexing import Index, gathered_shape, index_shape, is_whole

# Below this many elements, a copy of a whole array costs less than the code for its borders.
SMALLEST_BORDERED = 1024
# Kernels go row by row together only if a row has this many elements.
SHORTEST_ROW = 32


@rule(ops.update, ops.accumulate)
def _update(scope: Scope, op: Op, x: Value, index: Index, values: Value) -> None:
    if not x.shape:
        return scope.bind(op.result, scope.node(values))
    kind = "sum" if op.primitive is ops.accumulate else None
    written, last = Part(x.shape, index), x in scope.dying and x is not values

    def may_stay(holder: Value, block: Block) -> bool:
        """A view that the write misses may, and so may the values, if each element is read before it is written."""
        follows = holder is values and holder in scope.dying
        return all(
            follows and is_whole(x, index)
            if leaf.whole
            else leaf.part and (leaf.part.misses(written) or (follows and leaf.part.keeps_step_with(written)))
            for leaf in scope.node(holder).leaves
            if block in leaf.block.pins
        )

    if not kind and _covers_most(x, index) and not (last and _is_undisturbed(scope, x, may_stay)):
        return _rebuild(scope, op.result, x, index, values)
    array = scope.take(x, last, may_stay=may_stay)
    target, source = part_of(scope, array, x.shape, index), scope.node(values)
    if kind and x.dtype.kind == "f" and not index_shape(index):
        assert isinstance(target, Stored)
        lane = Lanes(scope.memory)
        lane.store(target, in_any_order(scope, "add", x.dtype, lane.evaluate(target), lane.evaluate(source)))
        return scope.give(op.result, array)
    scope.retire()
    # A step that is not known may be zero.
    ordered = any(isinstance(entry, Span) and isinstance(entry.step, Value) for entry in index)
    scope.compute(scope.shape(index_shape(index)), [Sink.of(target, source, kind)], ordered=ordered and bool(kind))
    return scope.give(op.result, array)


def _is_undisturbed(scope: Scope, x: Value, may_stay: Callable[[Value, Block], bool]) -> bool:
    """Whether an array can be written in place with no large view to move out of it first."""
    if not scope.can_take(x):
        return False
    block = scope.stored(x).block
    large = [each for each in scope.holders(block) if each is not x and _is_most_of(x, each.shape)]
    return all(may_stay(each, block) for each in large)


def _covers_most(x: Value, index: Index) -> bool:
    plain = all(isinstance(entry, Span) and entry.step == 1 and isinstance(entry.start, int) for entry in index)
    size = ir.static_size(x.shape)
    return plain and (size is None or size >= SMALLEST_BORDERED) and _is_most_of(x, index_shape(index))


def _margins(whole: ir.Shape, part: ir.Shape) -> list[int] | None:
    """How much shorter a part is along each axis, if that is known."""
    gaps = [integers.affine(m).plus(integers.affine(n), -1) for m, n in zip(whole, part, strict=False)]
    return None if len(whole) != len(part) or any(gap.terms for gap in gaps) else [gap.offset for gap in gaps]


def _is_most_of(x: Value, part: ir.Shape) -> bool:
    """An axis of unknown length is taken to be long."""
    margins = _margins(x.shape, part)
    if margins is None:
        return False
    lengths = [length if isinstance(length, int) else USUAL_LENGTH for length in x.shape]
    return 2 * math.prod(max(n - margin, 0) for n, margin in zip(lengths, margins, strict=True)) > math.prod(lengths)


def _rebuild(scope: Scope, result: Value, x: Value, index: Index, values: Value) -> None:
    """Write a new array from the values and from the elements of `x` around them."""
    array, shape, beside = scope.new_like(x), index_shape(index), []
    for axis, kernel in _borders(scope, array, x, index):
        if axis and has_long_rows(shape):
            beside.append(kernel)
        else:
            scope.inner(()).compute(kernel.shape, kernel.sinks)
    sink = Sink.of(part_of(scope, array, x.shape, index), scope.node(values))
    scope.retire()
    scope.compute(scope.shape(shape), [sink], beside=beside)
    scope.give(result, array)


def has_long_rows(shape: ir.Shape) -> bool:
    return len(shape) > 1 and not (isinstance(shape[-1], int) and shape[-1] < SHORTEST_ROW)


def _borders(scope: Scope, array: Stored, x: Value, index: Index) -> Iterator[tuple[int, Kernel]]:
    """For each side of a window, its axis and the kernel that copies it from `x`."""
    code, shape = scope.code, index_shape(index)
    rest = Kernel(scope.shape(x.shape), (Sink(array, scope.node(x)),))
    for axis, (span, margin) in enumerate(zip(index, _margins(x.shape, shape) or (), strict=True)):
        assert isinstance(span, Span) and isinstance(span.start, int)
        length = scope.index(span.length)
        for start, width in ((0, span.start), (code.add(length, span.start), margin - span.start)):
            if width > 0:
                yield axis, rest.stretch(code, axis, start, width)
        rest = rest.stretch(code, axis, span.start, length)


@rule(ops.scatter, ops.scatter_add)
def _scatter(scope: Scope, op: Op, x: Value, positions: tuple[Value, ...], values: Value) -> None:
    array = scope.take(x, x in scope.dying and x not in (values, *positions))
    kind = "sum" if op.primitive is ops.scatter_add else None
    sink = Sink(gathered(scope, array, positions), scope.node(values), kind)
    scope.retire()
    scope.compute(scope.shape(gathered_shape(x, positions)), [sink], ordered=True)
    scope.give(op.result, array)
