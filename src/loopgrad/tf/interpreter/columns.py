"""Lists of what is not an array: records, as a list for each field, and lists, as a list for each of their parts.

They are how a loop keeps the optionals of a branch, or the lists of an inner loop, for its gradient.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad import ir
from loopgrad.dataflow.lifting import UNDEFINED, Form, Memory, NotLiftable, Record
from loopgrad.dataflow.lifting.forms import IsOuter, join
from loopgrad.dataflow.lifting.memory import State
from loopgrad.ir import Dim, Value
from loopgrad.tf.interpreter.items import Blank, Items, ItemsForm, Stacked, outer_part


def ready_for(items: Items, item: Any) -> Items:
    """The same items, in a layout that can take this one."""
    if not isinstance(items, Blank) or ir.current_region() is None:
        return items
    if isinstance(item, Items):
        return Nested(Columns(items.length, {}), _layout(item))
    return Columns(items.length, {}) if isinstance(item, Record) else items


class Columns(Items):
    dtype = element = None

    def __init__(self, length: Dim, columns: Mapping[Hashable, Items]) -> None:
        self.length, self.columns = length, columns

    def column(self, key: Hashable, item: Any = None) -> Items:
        return ready_for(self.columns.get(key, Blank(None, self.length)), item)

    def read(self, position: Dim) -> Record:
        return Record({key: column.read(position) for key, column in self.columns.items()})

    def written(self, position: Dim, item: Record) -> Columns:
        changed = {key: self.column(key, value).written(position, value) for key, value in item.items()}
        return Columns(self.length, {**self.columns, **changed})

    def pushed(self, item: Record) -> Columns:
        fields = dict.fromkeys(self.columns, UNDEFINED) | item
        columns = {key: self.column(key, value).pushed(value) for key, value in fields.items()}
        return Columns(ir.as_dim(self.length + 1), columns)

    def resized(self, length: Dim) -> Columns:
        return Columns(length, {key: column.resized(length) for key, column in self.columns.items()})

    def cut(self, length: Dim) -> Columns:
        return Columns(length, {key: column.cut(length) for key, column in self.columns.items()})

    def mapped(self, function: Callable[[Value], Value]) -> Columns:
        return Columns(self.length, {key: column.mapped(function) for key, column in self.columns.items()})

    def stacked(self) -> Stacked:
        raise NotLiftable("it stacks or adds lists of optionals")

    @property
    def arrays(self) -> Sequence[Dim]:
        return [self.length, *(array for column in self.columns.values() for array in column.arrays)]

    def form(self, is_outer: IsOuter) -> _ColumnsForm:
        return _ColumnsForm({key: column.form(is_outer) for key, column in self.columns.items()})


class Nested(Items):
    """`layout` is the one form of all the lists in it. Their parts are in `parts`, by number."""

    dtype = element = None

    def __init__(self, parts: Columns, layout: Form) -> None:
        self.parts, self.layout, self.length = parts, layout, parts.length

    def read(self, position: Dim) -> Items:
        record = self.parts.read(position)
        return self.layout.rebuilt(record[number] for number in sorted(record))  # type: ignore[type-var]

    def written(self, position: Dim, item: Any) -> Items:
        if item is UNDEFINED:
            return self
        parts, layout = self._taking(item)
        return Nested(parts.written(position, Record(enumerate(layout.parts(item)))), layout)

    def pushed(self, item: Any) -> Items:
        if item is UNDEFINED:
            return Nested(self.parts.pushed(Record()), self.layout)
        parts, layout = self._taking(item)
        return Nested(parts.pushed(Record(enumerate(layout.parts(item)))), layout)

    def _taking(self, item: Any) -> tuple[Columns, Form]:
        if not isinstance(item, Items):
            raise NotLiftable(f"a list holds both lists and {item}")
        layout = join(self.layout, _layout(item), "an item of a list")
        return self.parts_in(layout), layout

    def parts_in(self, layout: Form) -> Columns:
        """Its parts, with each list in a wider layout."""
        if layout == self.layout:
            return self.parts
        if not self.parts.columns and not getattr(self.layout, "is_empty", False):
            return self.parts  # Nothing has been written.
        return rewritten(self.length, lambda k: Record(enumerate(layout.parts(self.read(k)))), Columns(self.length, {}))

    def resized(self, length: Dim) -> Items:
        return Nested(self.parts.resized(length), self.layout)

    def cut(self, length: Dim) -> Items:
        return Nested(self.parts.cut(length), self.layout)

    def mapped(self, function: Callable[[Value], Value]) -> Items:
        """The parts that hold no floats say where the others are."""
        return Nested(self.parts.mapped(lambda x: function(x) if x.dtype.kind in "fc" else x), self.layout)

    def stacked(self) -> Stacked:
        raise NotLiftable("it needs a list of lists as one array")

    @property
    def arrays(self) -> Sequence[Dim]:
        return [*self.parts.arrays, *_lengths_in(self.layout)]

    def form(self, is_outer: IsOuter) -> Form:
        return _NestedForm(self.parts.form(is_outer), _weakened(self.layout, is_outer))


def rewritten(length: Dim, item_at: Callable[[Dim], Any], start: Any) -> Any:
    """`start`, with an item written at each position below `length`."""
    if ir.current_region() is None:
        for position in range(length):  # type: ignore[arg-type]
            start = start.written(position, item_at(position))
        return start

    def trip(state: State) -> tuple[Value, State]:
        position, item = state["position"], item_at(state["position"])
        items = ready_for(state["items"], item).written(position, item)
        return position + 1 < length, {"position": position + 1, "items": items}

    first = {"position": ir.constant(0), "items": start}
    return Memory().loop(ir.as_value(length, ir.INDEX) > 0, first, trip, list(first), ir.LoopOptions())["items"]


def _layout(items: Items) -> Form:
    return _weakened(items.form(lambda x: True), lambda x: True)


def _weakened(form: Any, is_outer: IsOuter) -> Any:
    """A layout that mentions only outer lengths, and no array."""
    if isinstance(form, _NestedForm):
        return _NestedForm(_weakened(form.columns, is_outer), _weakened(form.layout, is_outer))
    if isinstance(form, _ColumnsForm):
        return _ColumnsForm({key: _weakened(each, is_outer) for key, each in form.columns.items()})
    blank = dataclasses.replace(form.blank, element=outer_part(form.blank.element, is_outer))
    return dataclasses.replace(form, element=outer_part(form.element, is_outer), repeated=None, blank=blank)


def _lengths_in(layout: Form) -> list[Dim]:
    found: list[Dim] = []
    _weakened(layout, lambda length: found.append(length) is None)  # type: ignore[func-returns-value]
    return found


def _is_blank(form: Form) -> bool:
    return isinstance(form, ItemsForm) and form.element is None


@dataclass(frozen=True)
class _ColumnsForm(Form):
    columns: dict[Hashable, Form]

    def joined(self, other: Form) -> _ColumnsForm | None:
        if not isinstance(other, _ColumnsForm):
            return self if _is_blank(other) else None
        joined = self.columns | other.columns
        for key in self.columns.keys() & other.columns.keys():
            ours, theirs = self.columns[key], other.columns[key]
            if (form := ours.joined(theirs) or theirs.joined(ours)) is None:
                return None
            joined[key] = form
        return _ColumnsForm(joined)

    def parts(self, value: Items) -> Sequence[Value]:
        whole = value if isinstance(value, Columns) else Columns(value.length, {})
        parts = (part for key, form in self.columns.items() for part in form.parts(whole.column(key)))
        return [ir.as_value(value.length, ir.INDEX), *parts]

    def rebuilt(self, parts: Iterator[Value]) -> Columns:
        return Columns(ir.as_dim(next(parts)), {key: form.rebuilt(parts) for key, form in self.columns.items()})

    def __str__(self) -> str:
        return "a list of records"


@dataclass(frozen=True)
class _NestedForm(Form):
    columns: _ColumnsForm
    layout: Form

    def joined(self, other: Form) -> Form | None:
        if not isinstance(other, _NestedForm):
            return self if _is_blank(other) else None
        layout = self.layout.joined(other.layout) or other.layout.joined(self.layout)
        if layout is None:
            return None
        if self.layout == other.layout:
            columns = self.columns.joined(other.columns)
            return columns and _NestedForm(columns, layout)
        return _NestedForm(_columns_for(layout), layout)

    def parts(self, value: Items) -> Sequence[Value]:
        return self.columns.parts(value.parts_in(self.layout) if isinstance(value, Nested) else value)

    def rebuilt(self, parts: Iterator[Value]) -> Nested:
        return Nested(self.columns.rebuilt(parts), self.layout)

    def __str__(self) -> str:
        return "a list of lists"


def _columns_for(layout: Form) -> _ColumnsForm:
    """Columns that can hold the parts of any list in this layout."""
    with ir.inside(ir.new_region()):
        parts = layout.parts(Blank(None, 0))
    return _ColumnsForm({number: ItemsForm((None,) * x.ndim, x.dtype) for number, x in enumerate(parts)})
