"""Ops that write into an array, in place where that is its last use."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from loopgrad import ir, ops
from loopgrad.analysis.costs import USUAL_LENGTH
from loopgrad.codegen.plan.arrays import Node, Stored
from loopgrad.codegen.plan.assignment import BufferAssignment
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.indices import Symbol
from loopgrad.codegen.plan.kernels import Kernel, Store
from loopgrad.codegen.plan.overlap import Part
from loopgrad.codegen.plan.regions import rule
from loopgrad.codegen.plan.rounding import Rounding
from loopgrad.codegen.plan.rules.views import gathered, part_of
from loopgrad.codegen.plan.statements import Compute, Put
from loopgrad.ir import Op, Value
from loopgrad.ops import Span, integers
from loopgrad.ops.indexing import Index, gathered_shape, index_shape, is_whole

# Below this many elements, a copy of a whole array costs less than the code for its borders.
SMALLEST_BORDERED = 1024
# Kernels go row by row together only if a row has this many elements.
SHORTEST_ROW = 32


@rule(ops.update, ops.accumulate)
def _update(here: BufferAssignment, op: Op, x: Value, index: Index, values: Value) -> None:
    if not x.shape:
        return here.bind(op.result, here.node(values))
    kind = "sum" if op.primitive is ops.accumulate else None
    written, last = Part(x.shape, index), x in here.dying and x is not values

    def may_stay(holder: Value, buffer: Buffer) -> bool:
        """A view that the write misses may, and so may the values, if each element is read before it is written."""
        follows = holder is values and holder in here.dying
        return all(
            follows and is_whole(x, index)
            if leaf.whole
            else leaf.part and (leaf.part.misses(written) or (follows and leaf.part.keeps_step_with(written)))
            for leaf in here.node(holder).leaves
            if buffer in leaf.buffer.pins
        )

    if not kind and _covers_most(x, index) and not (last and _is_undisturbed(here, x, may_stay)):
        return _rebuild(here, op.result, x, index, values)
    array = here.take(x, last, may_stay=may_stay)
    target = part_of(here, array, x.shape, index)
    if index_shape(index):
        store = Store.of(target, here.node(values), kind)
        here.retire()
        # A step that is not known may be zero.
        ordered = bool(kind) and any(isinstance(entry, Span) and isinstance(entry.step, Value) for entry in index)
        here.compute(Kernel(here.shape(index_shape(index)), (store,), ordered))
    else:
        _write_element(here, op, target, values)
    return here.give(op.result, array)


def _write_element(here: BufferAssignment, op: Op, target: Node, value: Value) -> None:
    assert isinstance(target, Stored)
    scalar = here.scalar(value)
    if op.primitive is ops.accumulate:
        # Outside a derivative the element may be read on the next trip, so its sum stays as it is written.
        is_free = value.dtype.kind == "f" and op in here.planning.contractible
        terms, scalar = (here.let(target), scalar), Symbol(value.dtype)
        here.add(Compute(scalar, ops.add, terms, Rounding.REORDERED if is_free else Rounding.AS_WRITTEN))
    here.add(Put(target, scalar))


def _is_undisturbed(here: BufferAssignment, x: Value, may_stay: Callable[[Value, Buffer], bool]) -> bool:
    """Whether an array can be written in place with no large view to move out of it first."""
    if not here.can_take(x):
        return False
    buffer = here.stored(x).buffer
    large = [each for each in here.holders(buffer) if each is not x and _is_most_of(x, each.shape)]
    return all(may_stay(each, buffer) for each in large)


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


def _rebuild(here: BufferAssignment, result: Value, x: Value, index: Index, values: Value) -> None:
    """Write a new array from the values and from the elements of `x` around them."""
    array, shape, beside = here.new_like(x), index_shape(index), []
    for axis, kernel in _borders(here, array, x, index):
        if axis and has_long_rows(shape):
            beside.append(kernel)
        else:
            here.add(kernel)
    store = Store.of(part_of(here, array, x.shape, index), here.node(values))
    here.retire()
    here.compute(Kernel(here.shape(shape), (store,)), beside=beside)
    here.give(result, array)


def has_long_rows(shape: ir.Shape) -> bool:
    return len(shape) > 1 and not (isinstance(shape[-1], int) and shape[-1] < SHORTEST_ROW)


def _borders(here: BufferAssignment, array: Stored, x: Value, index: Index) -> Iterator[tuple[int, Kernel]]:
    """For each side of a window, its axis and the kernel that copies it from `x`."""
    shape = index_shape(index)
    rest = Kernel(here.shape(x.shape), (Store(array, here.node(x)),))
    for axis, (span, margin) in enumerate(zip(index, _margins(x.shape, shape) or (), strict=True)):
        assert isinstance(span, Span) and isinstance(span.start, int)
        length = here.index(span.length)
        for start, width in ((0, span.start), (length + span.start, margin - span.start)):
            if width > 0:
                yield axis, rest.stretch(axis, start, width)
        rest = rest.stretch(axis, span.start, length)


@rule(ops.scatter, ops.scatter_add)
def _scatter(here: BufferAssignment, op: Op, x: Value, positions: tuple[Value, ...], values: Value) -> None:
    array = here.take(x, x in here.dying and x not in (values, *positions))
    kind = "sum" if op.primitive is ops.scatter_add else None
    store = Store(gathered(here, array, positions), here.node(values), kind)
    here.retire()
    here.compute(Kernel(here.shape(gathered_shape(x, positions)), (store,), ordered=True))
    here.give(op.result, array)
