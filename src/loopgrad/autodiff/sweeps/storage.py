"""What it costs to store a value for the reverse sweep, and to compute it again there.

The unit is that of `analysis.costs`, for one element at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.ir import Dim, Loop, Op, Region, Shape, Value
from loopgrad.ops.integers import affine

# An array of at most so many elements is stored as scalars.
SMALL = 16
# A stack of its own costs a pointer, a length and a capacity.
STACK = 24
# To be a result of one more branch.
HANDED_ON = 0.25
# An array that the next trip starts from is stored for nothing if that trip stores it too, so it wins a tie.
NEXT_CARRY = 0.75
# So many real ops stand for a complex one.
COMPLEX = 3
# Storing a whole table where the program touches only a part of it would make the gradient's work disproportionate.
DISPROPORTION = 10**6
# A step of work may stand for so many elements, as for the coordinates of a particle.
ELEMENTS_PER_STEP = 8


def is_small(value: Value) -> bool:
    size = ir.static_size(value.shape)
    return size is not None and 0 < size <= SMALL


def to_store(value: Value) -> int:
    if is_small(value):
        return costs.elements(value) * (value.dtype.itemsize + 1)
    return costs.elements(value) * 2 * value.dtype.itemsize + STACK


def to_repeat(op: Op) -> float:
    """Infinite unless it gives the same bits wherever it is compiled: a branch or a tie must not come out otherwise."""
    primitive = op.primitive
    if op.regions or primitive.multiple or op.result.free_axes:
        return math.inf
    if primitive.view:
        return 1
    if primitive.moves or (primitive.repeatable and primitive.in_place):
        return max(costs.elements(op.result), 1)
    is_whole_number = isinstance(primitive, ops.Elementwise) and op.result.dtype.kind in "biu"
    is_complex = any(value.dtype.kind == "c" for value in op.operands)
    if (is_complex and not costs.is_quick(op)) or not (primitive.repeatable or is_whole_number):
        return math.inf
    return costs.per_element(op) * max(costs.elements(op.result), 1) * (COMPLEX if is_complex else 1)


def can_wait(op: Op) -> bool:
    """Whether an op that only slopes need can be left to the reverse sweep."""
    if op.primitive is ir.dim_op or op.primitive.repeats or op.has_effect:
        return False
    return not any(result.free_axes for result in op.results)


def tables(region: Region) -> set[Value]:
    """The large arrays of a region that it may get, and pass on, without work on each element."""
    found = {param for param in region.params if param.shape and not is_small(param)}
    touched: set[Value] = set()
    for op in region.ops:
        is_rearranged = op.primitive in (ops.reshape, ops.transpose) and op.args[0] in found
        if op.regions or op.primitive.in_place or is_rearranged:
            sources = dict(zip(op.results[1:], op.args[2], strict=True)) if op.primitive.repeats else {}
            sources.update({op.result: op.args[0]} if op.primitive.in_place else {})
            # A loop's body copies an array from outside before it changes that.
            own = (each for each in op.results if each not in sources or sources[each] in found or not region.params)
            found.update(result for result in own if result.shape and not is_small(result))
        elif isinstance(op.primitive, ops.Elementwise) or op.primitive in (ops.reduce, ops.matmul, ops.concatenate):
            touched.update(op.operands)
            touched.update(read[0] for each in op.operands if (read := each.made_by(ops.read)) and _covers(*read))
    return found - touched


def _covers(array: Value, index: ops.Index) -> bool:
    """Whether a slice is all of an array but for a margin."""
    lengths = (entry.length if isinstance(entry, ops.Span) else 1 for entry in index)
    return all(map(_is_nearly_all, lengths, array.shape))


def _is_nearly_all(part: Dim, length: Dim) -> bool:
    margin = affine(length).plus(affine(part), -1)
    return not margin.terms and margin.offset <= SMALL


def sweeps_its_arrays(loop: Loop, is_renewed: Callable[[Value], bool]) -> bool:
    """Whether a loop's work is in proportion to each array that it is given anew by the loops around it."""
    assert loop.count is not None
    extents = {(loop.count, *extent) for extent in _extents(loop.body)}
    given = (each for each in (*loop.init, *loop.body.captures) if each.shape and is_renewed(each))
    return all(any(_spans(extent, each.shape) for extent in extents) for each in given)


def _extents(region: Region) -> Iterator[Shape]:
    """The shapes of the work that every run of a region does."""
    yield ()
    for op in region.ops:
        if not op.regions:
            yield from (value.shape for value in costs.touched(op) if not op.primitive.view)
        elif op.primitive.repeats and (loop := Loop.of(op)).is_counted and loop.count is not None:
            yield from ((loop.count, *extent) for extent in _extents(loop.body))


def _spans(extent: Shape, shape: Shape) -> bool:
    """Whether work of this extent has a step for every few elements of an array."""
    unmatched, elements = list(extent), 1
    for length in shape:
        part = next((part for part in unmatched if _is_nearly_all(part, length)), None)
        if isinstance(length, int):
            elements *= length
        elif part is None:
            return False
        else:
            unmatched.remove(part)
    steps = math.prod(part for part in unmatched if isinstance(part, int))
    return elements <= ELEMENTS_PER_STEP * steps
