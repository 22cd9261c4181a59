"""The locations that make up a pool: a count of its rows, and columns for each field.

A field's layout widens as values are written to it, and where paths meet, just as the type of a variable does.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from loopgrad import ir, ops
from loopgrad.staging.objects import layouts
from loopgrad.staging.objects.bases import BoxKind
from loopgrad.staging.objects.columns import Layout, Unions, merged
from loopgrad.staging.objects.layouts import Numbers, Stack
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.joiner import Builder, Column, Joiner
from loopgrad.staging.protocol.kinds import first_of, serves
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.heap import UNBOUND, Box, Heap
from loopgrad.staging.values.objects import Reference
from loopgrad.staging.values.scalars import number

ABSENT = Unions((UNBOUND,))
INTEGERS = Numbers(ir.INDEX, True)
# The width of a pool whose lists are not all of one known length.
UNEVEN = -1


class Stored(NamedTuple):
    """A value in the form in which a pool takes it, and a layout that holds no mutable contents."""

    value: Any
    layout: Layout


def integer(value: ir.Dim) -> Stored:
    return Stored(number(value), INTEGERS)


class Count(Box):
    """The number of rows, or None before the first."""

    __slots__ = ()


class Width(Box):
    """The length that every list of a pool has always had, or `UNEVEN`. It is None before the first."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Cells:
    """What a field holds. Without a layout, no row has it."""

    count: Count
    layout: Layout | None = None
    columns: tuple[ir.Value, ...] = ()

    def stack(self) -> Stack:
        assert self.layout is not None
        return Stack(self.layout, tuple(map(Array.new, self.columns)))

    def known_layouts(self) -> list[Layout]:
        return [self.layout] if self.layout else [] if self.count.value is None else [ABSENT]

    def laid_out(self, layout: Layout) -> Cells:
        """The same rows in a layout that holds them."""
        if layout == self.layout:
            return self
        if self.layout:
            columns = [each.read() for each in layouts.stack_of(self.stack(), layout).columns]
        elif self.count.value is None:
            columns = layouts.empty_columns(layout)
        else:
            columns = [ops.full((self.count.value,), each) for each in row_of(layout, UNBOUND)]
        return Cells(self.count, layout, tuple(columns))

    def with_room_for(self, layout: Layout) -> Cells:
        return self.laid_out(common_layout([*self.known_layouts(), layout]))

    def holding(self, columns: Any) -> Cells:
        return replace(self, columns=tuple(columns))


def common_layout(found: Sequence[Layout]) -> Layout:
    """Layouts that hold no mutable contents always merge."""
    layout = functools.reduce(merged, found)  # type: ignore[arg-type]
    assert layout is not None
    return layout


def row_of(layout: Any, value: Any) -> list[ir.Value]:
    return [entry.value for entry in layout.entries(value, itertools.repeat(0))]


class Field(Box):
    __slots__ = ()

    def read(self, address: ir.Dim) -> Any:
        return self.value.stack().item(address) if self.value.layout else UNBOUND

    def write(self, cx: Context, address: ir.Dim, stored: Stored) -> None:
        cells = self.value.with_room_for(stored.layout)
        pairs = zip(cells.columns, row_of(cells.layout, stored.value), strict=True)
        cx.store(self, cells.holding(ops.update(column, [address], entry) for column, entry in pairs))


class Pool:
    """The objects of one class. A pool of lists has the fields of their headers, and their items in `cells`."""

    def __init__(self, heap: Heap, key: Hashable, python_type: type, born: int) -> None:
        self.heap, self.key, self.python_type, self.born = heap, key, python_type, born
        self.count = self._own(Count(None, born))
        self.fields: dict[str, Field] = {}
        # The pool whose objects are made of its rows, if they are not objects of their own.
        self.owner: Pool | None = None
        if python_type is list:
            self.width = self._own(Width(None, born))
            self.items = self._own(Field(Cells(self._own(Count(None, born))), born))

    def _own(self, location: Any) -> Any:
        self.heap.pool_of[location] = self
        return location

    @property
    def is_empty(self) -> bool:
        return self.count.value is None

    @property
    def is_unused(self) -> bool:
        """Whether nothing can lead to it yet."""
        return self.is_empty and (self.owner is None or self.owner.is_empty)

    def field(self, name: str) -> Field:
        if name not in self.fields:
            self.fields[name] = self._own(Field(Cells(self.count), self.born))
        return self.fields[name]

    def all_fields(self) -> dict[str, Field]:
        return self.fields

    def referents(self) -> list[Any]:
        held = [*self.fields.values(), *([self.items] if self.python_type is list else ())]
        return [each for field in held if field.value.layout for each in field.value.layout.referents()]

    def at(self, address: ir.Value) -> Reference:
        return REFERENCES.get(self.python_type, PooledInstance)(self, address)

    def allocate(self, cx: Context, values: Mapping[str, Stored]) -> Reference:
        lacking = {name: Stored(UNBOUND, ABSENT) for name, field in self.fields.items() if field.value.layout}
        for name, (value, layout) in (lacking | dict(values)).items():
            cells = self.field(name).value.with_room_for(layout)
            cx.store(self.field(name), cells.holding(map(ops.append, cells.columns, row_of(cells.layout, value))))
        address = size(self.count)
        cx.store(self.count, address + 1)
        return self.at(address)


def size(count: Count) -> ir.Value:
    return ir.constant(0) if count.value is None else count.value


class PooledInstance(Reference):
    pass


class PooledList(Reference):
    pass


# The class of a reference to one of Python's own containers.
REFERENCES: dict[type, type[Reference]] = {list: PooledList}


@serves(Count)
class CountKind(BoxKind):
    def join_contents(self, join: Joiner, column: Column) -> Builder:
        if all(count is None for count in column.values()):
            return join.known(None)
        return join.ir_values({edge: ir.constant(0) if count is None else count for edge, count in column.items()})


@serves(Width)
class WidthKind(BoxKind):
    def join_contents(self, join: Joiner, column: Column) -> Builder:
        widths = set(column.values()) - {None}
        width = UNEVEN if len(widths) > 1 else next(iter(widths), None)
        join.note(width)
        return join.known(width)


@serves(Field)
class FieldKind(BoxKind):
    def growing_axes(self, box: Field) -> tuple[int, ...] | None:
        return () if box.value.layout else None

    def join_contents(self, join: Joiner, column: Column) -> Builder:
        if not any(cells.layout for cells in column.values()):
            return join.known(first_of(column))
        found = []
        for edge, cells in column.items():
            with edge.entered():
                found += cells.known_layouts()
        layout, alike = common_layout(found), {}
        join.insist_on(layout.referents())
        for edge, cells in column.items():
            with edge.entered():
                alike[edge] = cells.laid_out(layout)
        join.note(layout)
        return join.parts(
            {edge: cells.columns for edge, cells in alike.items()}, first_of(alike).holding, join.ir_values
        )
