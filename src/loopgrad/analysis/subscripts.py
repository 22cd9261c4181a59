"""How many trips apart two reads or writes of one array can touch the same element, where their indices are affine.

Each axis is tested by itself. An entry of an index is a multiple of one loop's index, plus values that the nest does
not change, plus a remainder of which only the range is used.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from loopgrad import ir, ops
from loopgrad.ir import Dim, Loop, Op, Region, Value
from loopgrad.ops.indexing import Span
from loopgrad.ops.integers import Affine, affine

# For each loop around both ops, outermost first: by how many trips the later follows, or `None` if that may vary.
Distance: TypeAlias = tuple[int | None, ...]

_ANY = range(-ir.control.MOST_TRIPS, ir.control.MOST_TRIPS + 1)


class _Extent(NamedTuple):
    """The positions `form + [low, high]`."""

    form: Affine
    low: int
    high: int


def _extent(entry: Dim | Span, index: Value, nest: Region) -> _Extent | None:
    start, step, length = entry if isinstance(entry, Span) else (entry, 0, 1)
    if not isinstance(step, int):
        return None
    form = affine(start)
    rest = tuple(term for term in form.terms if term[0] is not index and nest.encloses(term[0]))
    low, high = Affine(rest, form.offset).bounds
    reach = step * max(ir.bounds(length)[1] - 1, 0)
    steady = Affine(tuple(term for term in form.terms if term not in rest))
    return _Extent(steady, low + min(reach, 0), high + max(reach, 0))


def _lags(first: _Extent | None, second: _Extent | None, index: Value) -> range:
    """By how many trips the second can follow the first, and meet it."""
    if first is None or second is None or first.form != second.form:
        return _ANY
    stride, low, high = dict(first.form.terms).get(index, 0), first.low - second.high, first.high - second.low
    if not stride:
        return _ANY if low <= 0 <= high else range(0)
    if stride < 0:
        stride, low, high = -stride, -high, -low
    return range(max(-(-low // stride), _ANY.start), min(high // stride + 1, _ANY.stop))


def separates_trips(body: Region, accesses: Sequence[Op], axis: int) -> bool:
    """Whether this axis shows that no trip of a loop touches a position that another one writes."""
    index = body.params[0]
    extents = {op: _extent(op.args[1][axis], index, body) for op in accesses}
    written, touched = {extents[op] for op in accesses if op.primitive.in_place}, set(extents.values())
    if all(_lags(write, other, index) in (range(0), range(1)) for write in written for other in touched):
        return True
    return _stay_in_one_row(body, [op.args[1][axis] for op in accesses])


def reach(body: Region, accesses: Sequence[Op], axis: int) -> int:
    """The most trips apart that two of the accesses can meet, as far as this axis shows."""
    index = body.params[0]
    extents = {_extent(op.args[1][axis], index, body) for op in accesses}
    return max((lags[-1] for a in extents for b in extents if (lags := _lags(a, b, index))), default=0)


def _stay_in_one_row(body: Region, entries: Sequence[Dim | Span]) -> bool:
    """Whether the positions are `i * m + j`, for an `m` known only at run time, and no two `j` are `m` apart."""
    counts = {loop.index: loop.count for loop in (Loop.of(op) for op in body.walk() if op.primitive is ir.loop_op)}
    rows, spans = set(), []
    for entry in entries:
        if isinstance(entry, Span):
            return False
        form = affine(entry)
        inner = [term for term in form.terms if term[0] in counts]
        count = counts[inner[0][0]] if inner else 1
        if count is None or [factor for _, factor in inner] not in ([], [1]):
            return False
        rows.add(tuple(term for term in form.terms if term not in inner))
        spans.append((form.offset, count))
    moving = [term for row in rows for term in row if body.encloses(term[0])]
    if len(rows) != 1 or len(moving) != 1 or (length := _row_length(moving[0][0], body)) is None:
        return False
    first = min(offset for offset, _ in spans)
    return all(_is_at_most(count, affine(length).plus(Affine((), first - offset))) for offset, count in spans)


def _row_length(start: Value, body: Region) -> Value | None:
    """The `m` of a value that is `i * m`, where `i` differs in every trip."""
    factors = start.made_by(ops.mul) or ()
    for row, length in (factors, factors[::-1]) if factors else ():
        moving = [value for value, _ in affine(row).terms if body.encloses(value)]
        if moving == body.params[:1] and not body.encloses(length):
            return length
    return None


def _is_at_most(count: Dim, room: Affine) -> bool:
    """A count may have been raised to zero, which gives no more trips."""
    raised = count.made_by(ops.maximum) if isinstance(count, Value) else None
    count = raised[0] if raised and ir.bounds(raised[1]) == (0, 0) else count
    return room.plus(affine(count), -1).bounds[0] >= 0


def distances(body: Region, accesses: Sequence[Op]) -> set[Distance]:
    """The distances from each write to each other access that may meet it in another trip of the nest, or back."""
    found = set()
    for write in (op for op in accesses if op.primitive.in_place):
        around = _indices_around(write, body)
        for other in accesses:
            shared = [index for index in _indices_around(other, body) if index in around]
            lags = [_narrowest(write, other, index, body) for index in shared]
            if all(lags) and any(lag != range(1) for lag in lags):
                found.add(_forwards([lag[0] if len(lag) == 1 else None for lag in lags]))
    return found


def _narrowest(first: Op, second: Op, index: Value, nest: Region) -> range:
    pairs = zip(first.args[1], second.args[1], strict=True)
    return min((_lags(_extent(a, index, nest), _extent(b, index, nest), index) for a, b in pairs), key=len)


def _indices_around(op: Op, nest: Region) -> list[Value]:
    """Of the regions within a loop, only a loop's body has parameters."""
    region, indices = op.result.region, []
    while region is not None and region.depth >= nest.depth:
        indices += region.params[:1]
        region = region.parent
    return indices[::-1]


def _forwards(lags: Sequence[int | None]) -> Distance:
    """From the earlier access to the later. Where it is not known which that is, only a lag of zero is."""
    leading = next(lag for lag in lags if lag != 0)
    if leading is None:
        return tuple(0 if lag == 0 else None for lag in lags)
    return tuple(lag and (lag if leading > 0 else -lag) for lag in lags)
