"""Chooses the region for an op: outside every loop that it does not depend on, as far as it is safe to run there.

An op only ever moves earlier, so no read passes a write. Outside its loop it may run where the program would not have,
so its preconditions have to be proved there. A large op also stays inside its branch, which may seldom be taken.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.analysis.facts import Facts, gap
from loopgrad.ir import Dim, Op, Region, Value
from loopgrad.ops.indexing import Span

# An op on arrays of at most so many elements costs about as much as a mispredicted branch or two.
CHEAP_SIZE = 16
SQUARE_MATRIX_OPS = (ops.det, ops.slogdet, ops.cholesky, ops.eigh, ops.solve, ops.triangular_solve)


class Hoister:
    """Whoever records a loop's body or a branch lists it here. No op leaves a region of another kind."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.bodies: set[Region | None] = set()
        self.branches: set[Region | None] = set()

    def home(self, op: Op, args: tuple[Any, ...]) -> Region | None:
        """The region to record this op in, on these new arguments, if it is not the open one."""
        if op.primitive.effect or op.primitive.in_place or op.regions:
            return None
        for region in reversed(list(self._outside_loops(op, ir.values_in(args)))):
            with ir.inside(region):
                if is_safe(op.primitive, args, self.facts):
                    return region
        return None

    def _outside_loops(self, op: Op, operands: list[Value]) -> Iterator[Region]:
        needed = max((operand.region.depth for operand in operands if operand.region is not None), default=0)
        region = ir.current_region()
        while region is not None and region.parent is not None and region.depth > needed:
            if region in self.bodies:
                yield region.parent
            elif region not in self.branches or not _is_cheap(op):
                return
            region = region.parent


def _is_cheap(op: Op) -> bool:
    touched = op.results if op.primitive is ops.read else (*op.operands, *op.results)
    sizes = [ir.static_size(value.shape) for value in touched]
    return all(size is not None and size <= CHEAP_SIZE for size in sizes)


def is_safe(primitive: ir.Primitive, args: tuple[Any, ...], facts: Facts) -> bool:
    """Whether the op's preconditions are sure to hold at the end of the open region."""

    def agree(*shapes: Sequence[Dim]) -> bool:
        return all(all(map(facts.equal, shapes[0], other)) for other in shapes[1:])

    def are_lengths(shape: Sequence[Dim]) -> bool:
        return all(facts.at_least(length, 0) for length in shape)

    if primitive.total or primitive is ops.pack:
        return agree(*(value.shape for value in ir.values_in(args) if value.shape))
    if primitive is ops.read:
        x, index = args
        return all(_is_in_range(entry, length, facts) for entry, length in zip(index, x.shape, strict=True))
    if primitive is ops.broadcast:
        x, shape, axes = args
        return are_lengths(shape) and agree(x.shape, [shape[axis] for axis in axes])
    if primitive is ops.iota:
        return are_lengths(args)
    if primitive is ops.reshape:
        return _has_same_size(args[0].shape, args[1])
    if primitive is ops.concatenate:
        parts, axis = args
        return agree(*(part.shape[:axis] + part.shape[axis + 1 :] for part in parts))
    if primitive is ops.matmul:
        a, b = args
        return agree(a.shape[:-2] + a.shape[-1:], b.shape[: max(b.ndim - 1, 1)])
    if primitive in SQUARE_MATRIX_OPS:
        return agree(args[0].shape[1:], *(matrix.shape[:1] for matrix in ir.values_in(args)))
    return False


def _is_in_range(entry: Dim | Span, length: Dim, facts: Facts) -> bool:
    if not isinstance(entry, Span):
        return facts.at_least(entry, 0) and facts.at_least(length, entry, 1)
    if entry == (0, 1, length):
        return True
    if type(entry.step) is not int or entry.step < 1:
        return False
    room = gap(length, entry.start, 1).plus(gap(entry.length, 1), -entry.step)
    return facts.at_least(entry.start, 0) and facts.at_least(entry.length, 0) and facts.proves(room)


def _has_same_size(before: ir.Shape, after: ir.Shape) -> bool:
    named = [Counter(length for length in shape if isinstance(length, Value)) for shape in (before, after)]
    known = [[length for length in shape if isinstance(length, int)] for shape in (before, after)]
    return named[0] == named[1] and ir.static_size(known[0]) == ir.static_size(known[1])
