"""How the items of a list whose length depends on the data are laid out in columns, each an array that grows.

A layout turns an item into an entry for each of its columns, and reads one back: while staging, as values that may be
views of the columns, and at run time, as Python objects.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.staging.protocol.kinds import parts_of
from loopgrad.staging.protocol.structure import Rebuilding, Structure, TreeDef, realized_number
from loopgrad.staging.values import views
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.heap import Box
from loopgrad.staging.values.objects import Record, TaggedUnion, read_if
from loopgrad.staging.values.scalars import held_as, number


class List(Box):
    """Its value is a tuple of the items, or a `Stack` if their number is known only at run time."""

    __slots__ = ()
    python_type: ClassVar[type] = list


# What a column holds: the items' contents, whether each is an int held as a float, or how they are laid out.
Role = Literal["data", "widened", "layout"]


class Entry(NamedTuple):
    """What an item adds to a column: one row, or a run of `many`."""

    value: ir.Value
    many: bool = False


class Layout:
    def merged(self, other: Any) -> Layout | None:
        """The layout that holds the items of both, if there is one. `other` is of this class."""
        raise NotImplementedError

    def types(self) -> list[ir.Type]:
        """Each column's dtype, and the shape of a row as far as the layout knows it."""
        raise NotImplementedError

    def entries(self, item: Any, ends: Iterator[ir.Dim]) -> list[Entry]:
        """`ends` gives the length that each column has so far."""
        raise NotImplementedError

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        raise NotImplementedError

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        """The items, at run time."""
        raise NotImplementedError

    def roles(self) -> list[Role]:
        return ["layout"] * len(self.types())

    @property
    def has_identity(self) -> bool:
        """Whether an item holds something mutable."""
        return False


def merged(first: Layout | None, second: Layout | None) -> Layout | None:
    if first is None or second is None:
        return None
    if type(first) is type(second):
        return first if first == second else first.merged(second)
    present = [each.inner if isinstance(each, Optionals) else each for each in (first, second) if each != ONLY_NONE]
    is_optional = any(each == ONLY_NONE or isinstance(each, Optionals) for each in (first, second))
    return Optionals.of(functools.reduce(merged, present)) if is_optional else None  # type: ignore[arg-type]


def _either(first: Any, second: Any) -> Any:
    return first if first == second else None


@dataclass(frozen=True)
class Numbers(Layout):
    """A flag of None differs from item to item, and has a column."""

    dtype: np.dtype
    python: bool | None
    widened: bool | None = False

    def merged(self, other: Numbers) -> Layout | None:
        python = _either(self.python, other.python)
        if self.dtype == other.dtype:
            return Numbers(self.dtype, python, _either(self.widened, other.widened))
        return Numbers(ir.FLOAT, python, None) if {self.dtype, other.dtype} == {ir.INDEX, ir.FLOAT} else None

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


def element(column: Array, position: ir.Dim) -> ir.Value:
    return row_view(column, position).read()


def row_view(column: Array, position: ir.Dim) -> Array:
    rest = tuple(ops.Span(0, 1, length) for length in column.shape[1:])
    return column.through(views.Window((ir.as_dim(position), *rest), tuple(range(1, column.ndim))))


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

    def merged(self, other: Arrays) -> Layout | None:
        if self.dtype != other.dtype or len(self.lengths) != len(other.lengths):
            return None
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
            return row_view(next(columns), position)
        start, data = element(next(columns), position), next(columns)
        shape = tuple(_as_length(element(next(columns), position)) if n is None else n for n in self.lengths)
        run = ops.Span(_as_length(start), 1, ops.size(shape))
        return data.through(views.Window((run,), (0,))).through(views.Reshaped(shape))

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        if not self.ragged:
            return [np.array(row) for row in next(columns)]
        starts, data = next(columns), next(columns)
        sizes = [next(columns).tolist() if n is None else [n] * len(starts) for n in self.lengths]
        runs = zip(starts.tolist(), *sizes, strict=True)
        return [data[start : start + math.prod(shape)].reshape(shape).copy() for start, *shape in runs]


def _as_length(value: ir.Value) -> ir.Dim:
    """A stored length. Clamping it changes nothing, but gives it bounds that spare checks."""
    return ir.as_dim(ops.minimum(ops.maximum(value, 0), ir.dim_op.LONGEST))


@dataclass(frozen=True)
class Knowns(Layout):
    """Strings and None, by their position among `options`."""

    options: tuple[str | None, ...]

    def merged(self, other: Knowns) -> Layout | None:
        return Knowns(tuple(dict.fromkeys((*self.options, *other.options))))

    def types(self) -> list[ir.Type]:
        return [ir.Type(ir.INDEX)]

    def entries(self, item: Any, ends: Iterator[ir.Dim]) -> list[Entry]:
        next(ends)
        if type(item) is not TaggedUnion:
            return [Entry(ir.constant(self.options.index(item)))]
        codes = ir.constant([self.options.index(option) for option in item.options])
        return [Entry(ops.read(codes, [item.tag]))]

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        tag = element(next(columns), position)
        return TaggedUnion(tag, self.options) if len(self.options) > 1 else self.options[0]

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        return [self.options[code] for code in next(columns)]


ONLY_NONE = Knowns((None,))


@dataclass(frozen=True)
class Optionals(Layout):
    """Numbers or arrays, with None in places. The first column says where, and there the others hold zeros."""

    inner: Numbers | Arrays

    @staticmethod
    def of(inner: Layout | None) -> Optionals | None:
        if isinstance(inner, Arrays) and None in inner.lengths:
            inner = replace(inner, ragged=True)
        return Optionals(inner) if isinstance(inner, (Numbers, Arrays)) else None

    @property
    def has_identity(self) -> bool:
        return self.inner.has_identity

    def merged(self, other: Optionals) -> Layout | None:
        return Optionals.of(merged(self.inner, other.inner))

    def types(self) -> list[ir.Type]:
        return [ir.Type(ir.BOOL), *self.inner.types()]

    def entries(self, item: Any, ends: Iterator[ir.Dim]) -> list[Entry]:
        next(ends)
        is_present = ir.constant(item is not None)
        if type(item) is TaggedUnion:
            position = int(item.options[0] is None)
            is_present, item = ops.eq(item.tag, position), item.options[position]
            item = Array.new(read_if(is_present, item)) if type(item) is Array else item
        elif item is None:
            lengths = [length or 0 for length in getattr(self.inner, "lengths", ())]
            zeros = ops.zeros(lengths, self.inner.dtype)
            item = Array.new(zeros) if self.has_identity else Scalar(zeros, False)
        return [Entry(is_present), *self.inner.entries(item, ends)]

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        return TaggedUnion(
            ops.convert(element(next(columns), position), ir.INDEX), (None, self.inner.item(columns, position))
        )

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        pairs = zip(next(columns), self.inner.unpack(columns), strict=True)
        return [item if is_present else None for is_present, item in pairs]


@dataclass(frozen=True)
class Groups(Layout):
    """Containers of one build, such as tuples, dicts or instances. Each part has columns of its own."""

    tree: TreeDef
    parts: tuple[Layout, ...]

    @property
    def has_identity(self) -> bool:
        return self.tree.is_mutable or any(part.has_identity for part in self.parts)

    def merged(self, other: Groups) -> Layout | None:
        if self.tree != other.tree or len(self.parts) != len(other.parts):
            return None
        parts = tuple(map(merged, self.parts, other.parts))
        return None if None in parts else replace(self, parts=parts)  # type: ignore[arg-type]

    def types(self) -> list[ir.Type]:
        return [type_ for part in self.parts for type_ in part.types()]

    def entries(self, item: Any, ends: Iterator[ir.Dim]) -> list[Entry]:
        pairs = zip(self.parts, parts_of(item), strict=True)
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

    layout: Layout
    leaves: tuple[int, ...]

    def staged(self, source: Rebuilding) -> Any:
        return List(Stack(self.layout, tuple(Array.new(source.leaves[leaf]) for leaf in self.leaves)))

    def real(self, source: Rebuilding) -> Any:
        return self.layout.unpack(source.leaves[leaf] for leaf in self.leaves)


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
