"""How the items of a list whose length depends on the data are laid out in columns, each an array that grows."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from loopgrad import ir, ops
from loopgrad.staging.objects.columns import Entry, Layout, Role, as_length, element, merged, row_view
from loopgrad.staging.protocol.kinds import kind_of
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import FromOutside, Rebuilding, Structure, TreeDef, realized_number
from loopgrad.staging.values import views
from loopgrad.staging.values.arrays import Array, Buffer
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import UNBOUND, Box
from loopgrad.staging.values.objects import Record, is_number, read_if
from loopgrad.staging.values.scalars import as_scalar, held_as, number


class List(Box):
    """Its value is a tuple of the items, or a `Stack` if their number is known only at run time."""

    __slots__ = ()
    python_type: ClassVar[type] = list


def _either(first: Any, second: Any) -> Any:
    return first if first == second else None


@dataclass(frozen=True)
class Numbers(Layout):
    """A flag of None differs from item to item, and has a column."""

    dtype: np.dtype
    python: bool | None
    widened: bool | None = False

    @property
    def family(self) -> Hashable:
        return ir.FLOAT if self.dtype == ir.INDEX else self.dtype

    def accepts(self, item: Any) -> bool:
        return is_number(item) and Numbers(as_scalar(item).dtype, None).family == self.family

    def merged(self, other: Numbers) -> Layout:
        python = _either(self.python, other.python)
        if self.dtype == other.dtype:
            return Numbers(self.dtype, python, _either(self.widened, other.widened))
        return Numbers(ir.FLOAT, python, None)

    def types(self) -> list[ir.Type]:
        return [ir.Type(self.dtype), *(ir.Type(ir.BOOL) for flag in (self.python, self.widened) if flag is None)]

    def roles(self) -> list[Role]:
        flags: list[tuple[bool | None, Role]] = [(self.python, "layout"), (self.widened, "widened")]
        return ["data", *(role for flag, role in flags if flag is None)]

    def entries(self, item: Any, ends: Iterator[ir.Dim]) -> list[Entry]:
        scalar = held_as(item, self.dtype)
        flags = [given for own, given in ((self.python, scalar.python), (self.widened, scalar.widened)) if own is None]
        return [Entry(ir.as_value(value)) for value, _ in zip([scalar.value, *flags], ends, strict=False)]

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        value = element(next(columns), position)
        python, widened = (element(next(columns), position) if f is None else f for f in (self.python, self.widened))
        return number(value, python, widened)

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        values = next(columns)
        if self.python is not None and self.widened is False:
            return values.tolist() if self.python else list(values)
        flags = [next(columns) if flag is None else [flag] * len(values) for flag in (self.python, self.widened)]
        return list(map(realized_number, values, *flags))


@dataclass(frozen=True)
class Values(Layout):
    """Bare IR scalars, as the parts of a record."""

    dtype: np.dtype

    @property
    def family(self) -> Hashable:
        return self

    def accepts(self, item: Any) -> bool:
        return type(item) is ir.Value and item.dtype == self.dtype

    def types(self) -> list[ir.Type]:
        return [ir.Type(self.dtype)]

    def entries(self, item: ir.Value, ends: Iterator[ir.Dim]) -> list[Entry]:
        next(ends)
        return [Entry(item)]

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        return element(next(columns), position)

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        return list(next(columns))


@dataclass(frozen=True)
class Arrays(Layout):
    """Arrays of one shape are the rows of one column.

    Ragged ones lie end to end in the second column. The first says where each starts, and there is one more for each
    length that is not known.
    """

    dtype: np.dtype
    lengths: tuple[int | None, ...]
    ragged: bool = False
    has_identity = True

    @property
    def family(self) -> Hashable:
        return Arrays, self.dtype, len(self.lengths)

    def accepts(self, item: Any) -> bool:
        return type(item) is Array and (Arrays, item.dtype, item.ndim) == self.family

    def as_option(self) -> Layout:
        return replace(self, ragged=self.ragged or None in self.lengths)

    def option_entries(self, item: Any, is_chosen: Flag, ends: Iterator[ir.Dim]) -> list[Entry]:
        unused = is_chosen is False
        value = ops.zeros([n or 0 for n in self.lengths], self.dtype) if unused else read_if(is_chosen, item)
        return self.entries(Array.new(value), ends)

    def merged(self, other: Arrays) -> Layout:
        return Arrays(self.dtype, tuple(map(_either, self.lengths, other.lengths)), self.ragged or other.ragged)

    def types(self) -> list[ir.Type]:
        if not self.ragged:
            return [ir.Type(self.dtype, self.lengths)]
        return [ir.Type(ir.INDEX), ir.Type(self.dtype), *(ir.Type(ir.INDEX) for n in self.lengths if n is None)]

    def roles(self) -> list[Role]:
        return ["data" if k == self.ragged else "layout" for k in range(len(self.types()))]

    def entries(self, item: Array, ends: Iterator[ir.Dim]) -> list[Entry]:
        value, own_ends = item.read(), [next(ends) for _ in self.types()]
        if not self.ragged:
            return [Entry(value)]
        lengths = [length for known, length in zip(self.lengths, value.shape, strict=True) if known is None]
        start, *sizes = (Entry(ir.as_value(length, ir.INDEX)) for length in (own_ends[1], *lengths))
        return [start, Entry(ops.reshape(value, (ops.size(value.shape),)), many=True), *sizes]

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        if not self.ragged:
            return row_view(next(columns), position, is_item=True)
        start, data = element(next(columns), position), next(columns)
        shape = tuple(as_length(element(next(columns), position)) if n is None else n for n in self.lengths)
        run = ops.Span(as_length(start), 1, ops.size(shape))
        return data.through(views.Window((run,), (0,), is_item=True)).through(views.Reshaped(shape))

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        if not self.ragged:
            return [np.array(row) for row in next(columns)]
        starts, data = next(columns), next(columns)
        sizes = [next(columns).tolist() if n is None else [n] * len(starts) for n in self.lengths]
        runs = zip(starts.tolist(), *sizes, strict=True)
        return [data[start : start + math.prod(shape)].reshape(shape).copy() for start, *shape in runs]


@dataclass(frozen=True)
class Views(Layout):
    """Arrays that are views of one buffer, by their places in it. At run time `buffer.viewed` makes them.

    `lengths` has None where the items differ, and each of those has a column. There is at least one column.
    """

    buffer: Any
    model: views.View
    lengths: tuple[int | None, ...]

    @staticmethod
    def of(buffer: Any, view: views.View) -> Views:
        lengths = tuple(n if isinstance(n, int) else None for n in views.lengths_in(view))
        return Views(buffer, views.with_lengths(view, [0] * len(lengths)), lengths)

    @property
    def family(self) -> Hashable:
        return self.buffer, views.skeleton(self.model)

    def accepts(self, item: Any) -> bool:
        return type(item) is Array and (item.buffer, views.skeleton(item.view)) == self.family

    def merged(self, other: Views) -> Layout:
        return replace(self, lengths=tuple(map(_either, self.lengths, other.lengths)))

    def types(self) -> list[ir.Type]:
        return [ir.Type(ir.INDEX)] * max(self.lengths.count(None), 1)

    def entries(self, item: Array, ends: Iterator[ir.Dim]) -> list[Entry]:
        varying = [n for known, n in zip(self.lengths, views.lengths_in(item.view), strict=True) if known is None]
        return [Entry(ir.as_value(n, ir.INDEX)) for n, _ in zip(varying or [0], ends, strict=False)]

    def view(self, varying: Iterable[ir.Dim]) -> views.View:
        each = iter(varying)
        return views.with_lengths(self.model, [next(each) if n is None else n for n in self.lengths])

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        return Array(self.buffer, self.view([ir.as_dim(element(next(columns), position)) for _ in self.types()]))

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        rows = zip(*[next(columns).tolist() for _ in self.types()], strict=True)
        return [self.buffer.viewed(self.view(row)) for row in rows]

    def renamed(self, rename: Callable[[Any], Any]) -> Layout:
        return replace(self, buffer=rename(self.buffer))


@dataclass(frozen=True)
class Groups(Layout):
    """Containers of one build, such as tuples, dicts or instances. Each part has columns of its own."""

    tree: TreeDef
    parts: tuple[Layout, ...]

    @property
    def has_identity(self) -> bool:
        return self.tree.is_mutable or any(part.has_identity for part in self.parts)

    @property
    def is_uniform(self) -> bool:
        return self.tree.is_data and all(part.is_uniform for part in self.parts)

    @property
    def family(self) -> Hashable:
        return self.tree, len(self.parts)

    def accepts(self, item: Any) -> bool:
        found = kind_of(item).stored_members(item)
        return found is not None and (found.tree, len(found.parts)) == self.family

    def renamed(self, rename: Callable[[Any], Any]) -> Groups:
        return replace(self, parts=tuple(part.renamed(rename) for part in self.parts))

    def merged(self, other: Groups) -> Layout | None:
        parts = tuple(map(merged, self.parts, other.parts))
        return None if None in parts else replace(self, parts=parts)  # type: ignore[arg-type]

    def types(self) -> list[ir.Type]:
        return [type_ for part in self.parts for type_ in part.types()]

    def entries(self, item: Any, ends: Iterator[ir.Dim]) -> list[Entry]:
        pairs = zip(self.parts, kind_of(item).stored_members(item).parts, strict=True)  # type: ignore[union-attr]
        return [entry for part, member in pairs for entry in part.entries(member, ends)]

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        return self.tree.staged([part.item(columns, position) for part in self.parts])

    def roles(self) -> list[Role]:
        return [role for part in self.parts for role in part.roles()]

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        rows = zip(*[part.unpack(columns) for part in self.parts], strict=True)
        return [self.tree.real(row) for row in rows]


@dataclass(frozen=True)
class Lists(Layout):
    """Lists in a list. Each column of an inner list is an array in the outer one."""

    inner: Layout
    columns: Groups
    has_identity = True

    @property
    def is_uniform(self) -> bool:
        return self.inner.is_uniform

    @property
    def family(self) -> Hashable:
        return Lists

    def renamed(self, rename: Callable[[Any], Any]) -> Layout:
        return replace(self, inner=self.inner.renamed(rename))

    def merged(self, other: Lists) -> Layout | None:
        inner = merged(self.inner, other.inner)
        if inner is None:
            return None
        ragged = any(part.ragged for part in (*self.columns.parts, *other.columns.parts))  # type: ignore[attr-defined]
        return Lists.of(inner, ragged)

    @staticmethod
    def of(inner: Layout, ragged: bool) -> Lists:
        parts = (Arrays(each.dtype, (None, *each.shape), ragged) for each in inner.types())  # type: ignore[arg-type]
        return Lists(inner, Groups(TreeDef(tuple), tuple(parts)))

    def types(self) -> list[ir.Type]:
        return self.columns.types()

    def roles(self) -> list[Role]:
        pairs = zip(self.inner.roles(), self.columns.parts, strict=True)
        return [role if each == "data" else each for role, part in pairs for each in part.roles()]

    def entries(self, item: List, ends: Iterator[ir.Dim]) -> list[Entry]:
        return self.columns.entries(stack_of(item.value, self.inner).columns, ends)

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        return List(Stack(self.inner, self.columns.item(columns, position), borrowed=True))

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        return [self.inner.unpack(iter(own)) for own in self.columns.unpack(columns)]


@dataclass(frozen=True, eq=False)
class Stack(Record):
    """The contents of a list, in columns. Those of a list that is an item of another are `borrowed` from that."""

    static = ("layout", "borrowed", "is_filled")
    layout: Layout
    columns: tuple[Array, ...]
    borrowed: bool = False
    # It is known to have an item.
    is_filled: bool = False

    @property
    def length(self) -> ir.Dim:
        return self.columns[0].shape[0]

    def item(self, position: ir.Dim) -> Any:
        return self.layout.item(iter(self.columns), position)


@dataclass(frozen=True)
class Columns(Structure):
    """The structure of a list whose contents are a stack."""

    # It names the structure of each thing that it refers to.
    layout: Layout
    leaves: tuple[int, ...]

    def staged(self, source: Rebuilding) -> Any:
        layout = self.layout.renamed(lambda each: each.staged(source))
        return List(Stack(layout, tuple(Array.new(source.leaves[leaf]) for leaf in self.leaves)))

    def real(self, source: Rebuilding) -> Any:
        layout = self.layout.renamed(lambda each: each.real(source))
        return layout.unpack(source.leaves[leaf] for leaf in self.leaves)


@dataclass(frozen=True)
class Viewable(Structure):
    """A buffer that a `Views` layout names."""

    whole: Structure

    def staged(self, source: Rebuilding) -> Buffer:
        return self.whole.staged(source).buffer

    def real(self, source: Rebuilding) -> RealViews:
        if self.whole not in source.made:
            source.made[self.whole] = RealViews(self.whole.real(source), not isinstance(self.whole, FromOutside))
        return source.made[self.whole]


@dataclass
class RealViews:
    """Makes the arrays of a `Views` layout at run time, each once. It `copies` unless the memory is the caller's."""

    whole: np.ndarray
    copies: bool
    made: dict[views.View, np.ndarray] = field(default_factory=dict)

    def viewed(self, view: views.View) -> np.ndarray:
        if view not in self.made:
            part = views.taken_from(self.whole, view)
            self.made[view] = part.copy() if self.copies and view else part
        return self.made[view]


def described(snapshot: Snapshot, layout: Any) -> Layout:
    """The layout with a structure for each thing that it names."""

    def describe(thing: Any) -> Structure:
        if type(thing) is not Buffer:
            return snapshot.of(thing)
        given = getattr(snapshot.cx.heap.pool_of.get(thing), "given", None)
        return given(snapshot) if given and snapshot.is_handed_over else Viewable(snapshot.of(Array(thing)))

    return layout.renamed(describe)


def mapped_layout(change: TreeMap, layout: Any) -> Layout:
    """The layout with a changed copy of each thing that it names."""

    def mapped(thing: Any) -> Any:
        if thing is UNBOUND or type(thing) is str:
            return thing
        if id(thing) not in change.made:
            change.made[id(thing)] = change(Array(thing)).buffer if type(thing) is Buffer else change(thing)
        return change.made[id(thing)]

    return layout.renamed(mapped)


def stack_of(contents: Stack | tuple[Any, ...], layout: Layout) -> Stack:
    """A list's contents in a layout that is known to hold them."""
    if isinstance(contents, Stack):
        return contents if contents.layout == layout else _laid_out_again(contents, layout)
    rows = []
    ends: list[ir.Dim] = [0] * len(layout.types())
    for item in contents:
        rows.append(layout.entries(item, iter(ends)))
        ends = [end + entry.value.shape[0] if entry.many else 0 for end, entry in zip(ends, rows[-1], strict=True)]
    columns = [_column(entries) for entries in zip(*rows, strict=True)] or empty_columns(layout)
    return Stack(layout, tuple(map(Array.new, columns)))


def _column(entries: Sequence[Entry]) -> ir.Value:
    values = [entry.value for entry in entries]
    return ops.concatenate(values) if entries[0].many else ops.pack(values)


def empty_columns(layout: Layout) -> list[ir.Value]:
    return [ops.zeros((0, *(n or 0 for n in each.shape)), each.dtype) for each in layout.types()]


def pushed(layout: Layout, columns: Sequence[ir.Value], item: Any) -> list[ir.Value]:
    entries = layout.entries(item, (column.shape[0] for column in columns))
    return [ops.append(_fitted(column, entry), entry.value) for column, entry in zip(columns, entries, strict=True)]


def _fitted(column: ir.Value, entry: Entry) -> ir.Value:
    """An empty column takes the shape of its first row."""
    return ops.zeros((0, *entry.value.shape), column.dtype) if column.shape[0] == 0 and not entry.many else column


def _laid_out_again(stack: Stack, layout: Layout) -> Stack:
    def push(position: ir.Value, columns: tuple[ir.Value, ...]) -> tuple[bool, list[ir.Value]]:
        return True, pushed(layout, columns, stack.item(position))

    with ir.inside(ir.new_region()):
        first = layout.entries(stack.item(ir.parameter(ir.INDEX)), iter([0] * len(layout.types())))
    empty = [ops.zeros((0, *(() if entry.many else entry.value.shape)), entry.value.dtype) for entry in first]
    _, columns = ir.loop(push, empty, count=stack.length, varying=[(0,)] * len(empty))
    return Stack(layout, tuple(map(Array.new, columns)))
