"""A tuple whose length depends on the data. It keeps its items in a list that nothing else holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from loopgrad.staging import prelude
from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.kinds import Operator, class_of, kind_of, serves
from loopgrad.staging.protocol.models import model
from loopgrad.staging.values.objects import Record
from loopgrad.staging.values.requests import NeedsConstant


@dataclass(frozen=True, eq=False)
class LongTuple(Record):
    python_type = tuple
    items: Any

    def realized(self) -> tuple[Any, ...]:
        return tuple(self.items)


@model(tuple)
def tuple_of(cx: Context, iterable: Any = (), /) -> Any:
    if isinstance(iterable, tuple):
        return tuple(iterable)
    items = iterable if is_countable(cx, iterable) else sequences.as_list(cx, iterable)
    return tuple(sequences.items_of(cx, items)) if is_countable(cx, items) else LongTuple(items)


def is_countable(cx: Context, iterable: Any) -> bool:
    """Whether it is a sequence whose length is known, or has been made so."""
    if not kind_of(iterable).is_sequence:
        return False
    length = sequences.indexed(cx, iterable).length()
    cx.need(NeedsConstant(length))
    return isinstance(length, int)


@serves(LongTuple)
class LongTupleKind(RecordKind):
    is_sequence = True
    methods: ClassVar = {"index": prelude.index, "count": prelude.count}

    def indexed(self, cx: Context, value: LongTuple) -> IndexedIterator:
        return sequences.indexed(cx, value.items)

    def getitem(self, cx: Context, owner: LongTuple, key: Any) -> Any:
        found = operations.getitem(cx, owner.items, key)
        return tuple_of(cx, found) if type(key) is slice else found

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if not all(issubclass(class_of(each), tuple) for each in (left, right)):
            return NotImplemented
        found = operations.binary(cx, op, sequences.as_list(cx, left), sequences.as_list(cx, right))
        return found if op in operations.COMPARISONS else tuple_of(cx, found)

    def listed(self, cx: Context, value: LongTuple) -> List:
        return sequences.as_list(cx, value.items)

    def adopted(self, cx: Context, value: LongTuple) -> Any:
        return cx.adopt(value.items)

    def layout(self, cx: Context, value: LongTuple) -> None:
        return None
