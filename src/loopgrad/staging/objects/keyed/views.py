"""`keys()`, `values()` and `items()`, through which a dict or a set is also iterated."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from loopgrad import ir, ops
from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.objects.keyed import entries, prelude
from loopgrad.staging.objects.keyed.entries import Entry, Keyed
from loopgrad.staging.objects.keyed.tables import ListTable, Table
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.kinds import Operator, class_of, serves
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.objects import Record, TaggedUnion
from loopgrad.staging.values.scalars import as_index

MOST_NAMES = 64
SET_OPERATORS = (operator.and_, operator.or_, operator.sub, operator.xor, *operations.COMPARISONS)


@dataclass(frozen=True, eq=False)
class View(Record):
    static = ("part",)
    holder: Keyed
    # The name of the method that gives it.
    part: str

    def realized(self) -> Any:
        return getattr(self.holder, self.part)()


def _part_of(part: str, key: Callable[[], Any], value: Callable[[], Any]) -> Any:
    return key() if part == "keys" else value() if part == "values" else (key(), value())


class _Walk(IndexedIterator):
    """The keys may not change on the way, but the values may."""

    def __init__(self, cx: Context, view: View) -> None:
        self.cx, self.holder, self.part = cx, view.holder, view.part
        self.first, self.count = cx.contents(self.holder), as_index(entries.length_of(cx, self.holder))

    def length(self) -> ir.Dim:
        return self.count

    def finish(self) -> None:
        name = "dictionary" if self.holder.has_values else "Set"
        is_as_long = dims.equal(as_index(entries.length_of(self.cx, self.holder)), self.count)
        host.require(is_as_long, RuntimeError, f"{name} changed size during iteration")
        entries.opened(self.cx, self.holder, lambda now: host.insist(self._has_same_keys(now), *_REKEYED))

    def _has_same_keys(self, now: Any) -> Any:
        if isinstance(now, Table):
            return ops.eq(now.edits, self.first.edits if isinstance(self.first, Table) else 0)
        return now is self.first or (type(self.first) is dict and list(now) == list(self.first))


_REKEYED = ("The keys of a dict or a set change while this goes through it.", "Go through a list of them.")


class KnownWalk(_Walk):
    is_spelled_out = True

    def __init__(self, cx: Context, view: View, order: tuple[Any, ...] | None = None) -> None:
        super().__init__(cx, view)
        order = order or tuple(self.first)
        self.keys, self.values = sequences.Items(cx, order), sequences.Items(cx, tuple(map(self.first.get, order)))

    def is_uniform(self) -> bool:
        """A few strings are names, which serve best where they are known."""
        if self.count <= MOST_NAMES and all(type(key) is str for key in self.first):
            return False
        return self.keys.is_uniform() and (self.part == "keys" or self.values.is_uniform())

    def item(self, position: ir.Dim) -> Any:
        def value() -> Any:
            if self.cx.contents(self.holder) is self.first:
                return self.values.item(position)
            return operations.getitem(self.cx, self.holder, self.keys.item(position))

        self.finish()
        return _part_of(self.part, lambda: self.keys.item(position), value)


class TableWalk(_Walk):
    def __init__(self, cx: Context, view: View, order: ir.Value | None) -> None:
        super().__init__(cx, view)
        self.order = order

    def item(self, position: ir.Dim) -> Any:
        self.finish()
        position = position if self.order is None else dims.greatest(ops.read(self.order, [position]), 0)
        table = self.cx.contents(self.holder)
        entry = Entry(self.cx, self.holder, table, position)
        key = entry.key()
        table.remember(key, position)
        return _part_of(self.part, lambda: key, entry.get)


@serves(View)
class ViewKind(RecordKind):
    methods: ClassVar = {"isdisjoint": prelude.are_disjoint}

    def python_type(self, value: View) -> type:
        return type(getattr({}, value.part)())

    def length(self, cx: Context, value: View) -> Any:
        return entries.length_of(cx, value.holder)

    def truth(self, cx: Context, value: View) -> dims.Flag:
        return cx.truth(value.holder)

    def contains(self, cx: Context, container: View, item: Any) -> Any:
        if container.part == "keys":
            return entries.look_up(cx, container.holder, item, lambda entry: True, lambda: False)
        return super().contains(cx, container, item)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if op not in SET_OPERATORS or any(type(each) is View and each.part == "values" for each in (left, right)):
            return NotImplemented
        are_sets = all(type(each) is View or class_of(each) in (set, frozenset) for each in (left, right))
        if op in operations.COMPARISONS and not are_sets:
            return NotImplemented
        return operations.binary(cx, op, cx.call(set, left), cx.call(set, right))

    def has_positions(self, value: View) -> bool:
        return type(value.holder.value) is not TaggedUnion

    def indexed(self, cx: Context, value: View) -> IndexedIterator:
        contents = cx.contents(value.holder)
        if not isinstance(contents, Table):
            return KnownWalk(cx, value)
        is_plain_set = type(contents) is ListTable and not value.holder.has_values
        return TableWalk(cx, value, None if is_plain_set else contents.order())

    def iterated(self, cx: Context, value: View) -> Any:
        """Which keys there are depends on the path taken."""

        def listed(contents: Any) -> Any:
            if isinstance(contents, Table):
                return sequences.as_list(cx, View(Keyed(contents, None, dict), value.part))
            return tuple(getattr(contents, value.part)())

        return entries.opened(cx, value.holder, listed)
