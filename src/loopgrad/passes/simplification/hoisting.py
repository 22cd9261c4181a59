"""Chooses the region for an op: outside every loop that it does not depend on, as far as it is safe to run there.

An op only ever moves earlier, so no read passes a write. Outside its loop it may run where the program would not have,
so its preconditions have to be proved there, and the work must not show. So a large op stays inside its branch, and
leaves only a loop that is sure to make a trip. A check leaves such a loop if it is the first thing that could show.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.analysis.facts import Facts, gap
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Dim, Loop, Op, Region, Value
from loopgrad.ops import sparse
from loopgrad.ops.indexing import Span

# An op on arrays of at most so many elements costs about as much as a mispredicted branch or two.
CHEAP_SIZE = 16
# One on at most so many may be wasted on a loop with no trips.
LIGHT_SIZE = 256
SOLVES = (ops.solve, ops.triangular_solve, ops.unit_triangular_solve)
SQUARE_MATRIX_OPS = (ops.det, ops.slogdet, ops.cholesky, ops.eigh, ops.lu, *SOLVES)


class Entry(NamedTuple):
    """What is known as a loop starts."""

    has_trips: bool
    # It reverses another loop. What it repeats of that one's work has been hoisted, and guarded, already.
    is_reverse: bool
    # How many trips it makes, if nothing but an error can end it sooner.
    trips: Dim | None


class Hoister:
    """Whoever records a loop's body or a branch lists it here. No op leaves a region of another kind."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.bodies: dict[Region | None, Entry] = {}
        self.branches: set[Region | None] = set()

    def home(self, op: Op, args: tuple[Any, ...]) -> Region | None:
        """The region to record this op in, on these new arguments, if it is not the open one."""
        is_check, here = op.primitive is ops.check, ir.current_region()
        for arg in args:
            if type(arg) is Value and arg.region is here:
                return None
        if _is_checked_ahead(op.primitive, args):
            return self._outside_sure_loops(ir.values_in(args))
        if (op.primitive.effect and not is_check) or op.primitive.in_place or op.regions:
            return None
        for region in reversed(list(self._outside_loops(op, ir.values_in(args)))):
            with ir.inside(region):
                if is_check or is_safe(op.primitive, args, self.facts):
                    return region
        return None

    def _outside_sure_loops(self, operands: list[Value]) -> Region | None:
        """As far out as loops are sure to make a trip, and have no invariant check so far."""
        needed = max((operand.region.depth for operand in operands if operand.region is not None), default=0)
        region, home = ir.current_region(), None
        while region is not None and region.depth > needed and region in self.bodies:
            if not (self.bodies[region].has_trips and _tests_vary(region)):
                break
            region = home = region.parent
        return home

    def _outside_loops(self, op: Op, operands: list[Value]) -> Iterator[Region]:
        needed = max((operand.region.depth for operand in operands if operand.region is not None), default=0)
        region = ir.current_region()
        while region is not None and region.parent is not None and region.depth > needed:
            if region in self.bodies and _may_leave(op, region, self.bodies[region]):
                yield region.parent
            elif region not in self.branches or op.primitive.effect or not costs.touches_at_most(op, CHEAP_SIZE):
                return
            region = region.parent


def _may_leave(op: Op, body: Region, entry: Entry) -> bool:
    """`body` holds what comes before the op. An invariant check in it may be there to stop just this work."""
    if op.primitive.effect:
        return entry.has_trips and not any(each.has_effect or each.regions for each in body.ops)
    if not _is_heavy(op) or entry.is_reverse:
        return True
    return entry.has_trips and (not _expands(op) or _tests_vary(body))


def _tests_vary(body: Region) -> bool:
    return all(body.encloses(each.operands[0]) for each in body.ops if each.has_effect and each.operands)


def _is_checked_ahead(primitive: ir.Primitive, args: tuple[Any, ...]) -> bool:
    """Whether it goes by arrays of positions. Only a check of those, as invariant as they are, can make that safe."""
    if primitive is ops.scatter_add:
        return args[0].is_const or args[0].made_by(ops.broadcast) is not None
    is_analysis = primitive is ops.host_call and getattr(args[0], "is_total", False)
    return is_analysis or primitive is ops.gather or primitive in sparse.PRIMITIVES


def _is_heavy(op: Op) -> bool:
    """A view is free, unless it may have to copy another."""
    source = op.operands[0].op if op.primitive is ops.reshape else None
    is_free = not op.primitive.cycles and not (source and source.primitive.view)
    return not is_free and not costs.touches_at_most(op, LIGHT_SIZE)


def _expands(op: Op) -> bool:
    """Whether it may work on far more elements than are in memory."""
    sources = (operand.op for operand in op.operands if operand.op)
    return op.primitive is ops.iota or any(
        each.primitive is ops.broadcast or (each.primitive.view and _expands(each)) for each in sources
    )


def has_heavy_invariant(loop: Loop, live: Liveness, unchanged: Container[Value]) -> bool:
    """Whether much work might leave a loop, once it is known to make a trip."""
    varying = {param for param in loop.body.params if param not in unchanged}

    def search(region: Region) -> bool:
        for op in filter(live.ops.__contains__, region.ops):
            if op.regions or op.primitive.effect or op.primitive.in_place or not varying.isdisjoint(op.operands):
                varying.update(op.results)
                if op.primitive.repeats and isinstance(Loop.of(op).count, int):
                    varying.update(param for param in op.regions[0].params if param not in unchanged)
                    if search(op.regions[0]):
                        return True
            elif _is_heavy(op):
                return True
        return False

    return search(loop.body)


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
