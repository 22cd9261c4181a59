"""`range`, with bounds that are known or not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from loopgrad import ir, ops
from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.objects.constants import RealKind
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.kinds import are_constants, serves
from loopgrad.staging.values import dims, positions
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.objects import Record
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import as_index, number


@dataclass(frozen=True, eq=False)
class Range(Record):
    """A `range` with a bound that is known only at run time."""

    python_type = range
    start: Any
    stop: Any
    step: Any

    def realized(self) -> range:
        return range(self.start, self.stop, self.step)


class _Counter(IndexedIterator):
    def __init__(self, bounds: range | Range) -> None:
        self.start, self.stop, self.step = (as_index(each) for each in (bounds.start, bounds.stop, bounds.step))
        low, high = dims.pick(self.step > 0, self.start, self.stop), dims.pick(self.step > 0, self.stop, self.start)
        distance = ir.as_dim(dims.greatest(high, low) - low)
        stride = ir.as_dim(abs(self.step))
        self._length = dims.greatest(distance if stride == 1 else ir.as_dim((distance - 1) // stride + 1), 0)

    def length(self) -> ir.Dim:
        return self._length

    def item(self, position: ir.Dim) -> Any:
        return number(self.start + self.step * position)

    def item_of_trip(self, index: ir.Dim) -> Any:
        item = self.item(index)
        if isinstance(self.step, int) and type(item) is Scalar:
            first, beyond = ir.bounds(self.start), ir.bounds(self.stop)
            low, high = (first[0], beyond[1] - 1) if self.step > 0 else (beyond[0] + 1, first[1])
            least, greatest = ir.bounds(item.value)
            item.value.bounds = max(low, least), min(high, greatest)
        return item


def _getitem(cx: Context, bounds: range | Range, key: Any) -> Any:
    if type(key) is not slice:
        return sequences.getitem(cx, bounds, key)
    counter = _Counter(bounds)
    span = positions.span(key, counter.length())
    start, step = counter.start + counter.step * span.start, counter.step * span.step
    return Range(*(number(each) for each in (start, start + step * span.length, step)))


@serves(Range)
class RangeKind(RecordKind):
    is_sequence = True

    def attribute(self, cx: Context, owner: Range, name: str) -> Any:
        if name in ("start", "stop", "step"):
            return getattr(owner, name)
        cx.need(NeedsConstant(owner))
        return super().attribute(cx, owner, name)

    def getitem(self, cx: Context, owner: Range, key: Any) -> Any:
        return _getitem(cx, owner, key)

    def indexed(self, cx: Context, value: Range) -> IndexedIterator:
        return _Counter(value)

    def adopted(self, cx: Context, value: Range) -> Any:
        counter = _Counter(value)
        return Array.new(ops.iota(counter.length()) * counter.step + counter.start)

    def is_array_like(self, cx: Context, value: Range) -> bool:
        return True


@serves(range)
class KnownRangeKind(RealKind):
    is_sequence = True

    def getitem(self, cx: Context, owner: range, key: Any) -> Any:
        return super().getitem(cx, owner, key) if are_constants(key) else _getitem(cx, owner, key)

    def indexed(self, cx: Context, value: range) -> IndexedIterator:
        return _Counter(value)

    def is_array_like(self, cx: Context, value: range) -> bool:
        return True
