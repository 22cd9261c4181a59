"""A pandas DataFrame, for reading. Each of its numeric columns is a Series."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from loopgrad.library.pandas.series import POSITIONS, Labels, Series, labels_of
from loopgrad.staging.boundary.border import Boundary, Passable
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.boundary.inputs import is_supported
from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.kinds import Call, Kind, serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Structure
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Conflict, Partial, Record, is_number
from loopgrad.staging.values.scalars import as_index

WAY_OUT = "Take the columns one by one, or use `.to_numpy()`."
_NO_NUMBER = Conflict("This column does not hold plain numbers.", "Convert it outside the compiled function.")
_NO_LABEL = Conflict("The labels of these rows are not known to compiled code.", "Count the rows with `enumerate`.")


@dataclass(frozen=True, eq=False)
class Frame(Record):
    """A column that does not hold numbers is None."""

    static = ("names", "labels")
    names: tuple[Any, ...]
    labels: Labels
    columns: tuple[Array | None, ...]

    def realized(self) -> Any:
        columns = dict(zip(self.names, self.columns, strict=True))
        return sys.modules["pandas"].DataFrame(columns, self.labels.index)


def _position(cx: Context, frame: Frame, name: Any) -> int:
    name = operations.known(cx, name, "The name of a column has to be known at compile time.", WAY_OUT)
    if name not in frame.names:
        cx.throw(KeyError, (name,))
    return frame.names.index(name)


def _column(cx: Context, frame: Frame, name: Any) -> Series:
    return Series(cx.usable(frame.columns[_position(cx, frame, name)] or _NO_NUMBER), frame.labels)


def _all(cx: Context, frame: Frame) -> tuple[Series, ...]:
    return tuple(_column(cx, frame, name) for name in frame.names)


def _some_rows(frame: Frame, pick: Callable[[Series], Series]) -> Frame:
    columns = (column and pick(Series(column, frame.labels)).values for column in frame.columns)
    return Frame(frame.names, Labels(is_known=False), tuple(columns))


def _length(cx: Context, frame: Frame) -> Any:
    return operations.length(cx, cx.usable(next(filter(None, frame.columns), _NO_NUMBER)))


def _to_numpy(cx: Context, frame: Frame, dtype: Any = None) -> Array:
    columns = tuple(each.values for each in _all(cx, frame))
    if dtype is None and len({column.dtype.kind == "b" for column in columns}) > 1:
        cx.refuse("Bools and numbers together make an array of objects.", "Give `to_numpy` a dtype.")
    table = cx.call(np.asarray, cx.call(np.transpose, cx.call(np.stack, columns)), dtype)
    # pandas may give a view of the frame, so a write to it could not be followed.
    return Array.new(table.read(), "F", writable=False)


@functools.cache
def _row_class(name: str, fields: tuple[Any, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


def _each_row(cx: Context, frame: Frame, make: Callable[[Any, tuple[Any, ...]], Any]) -> Any:
    """`make(label, cells)` for each row. The numbers among the cells are Python's."""

    def row(cx: Context, frame: Frame, position: Any) -> Any:
        cells = (
            column and sequences.indexed(cx, Series(column, None)).item(as_index(position)) for column in frame.columns
        )
        return make(
            position if frame.labels is POSITIONS else _NO_LABEL,
            tuple(_NO_NUMBER if each is None else each for each in cells),
        )

    return cx.call(map, Partial(Model(row), (frame,)), cx.call(range, _length(cx, frame)))


def _itertuples(cx: Context, frame: Frame, index: Any = True, name: Any = "Pandas") -> Any:
    index, name = operations.known(cx, (index, name), "`itertuples` needs constant arguments.", "Use constants.")
    kind = tuple if name is None else _row_class(name, ("Index",) * bool(index) + frame.names)
    return _each_row(cx, frame, lambda label, cells: tuple.__new__(kind, (label,) * bool(index) + cells))


def _iterrows(cx: Context, frame: Frame) -> Any:
    return _each_row(cx, frame, lambda label, cells: (label, _row(cx, frame, cells)))


def _row(cx: Context, frame: Frame, cells: tuple[Any, ...]) -> Row:
    """pandas brings the cells of a row to one dtype, which is `object` unless all are numbers."""
    kinds = {column and column.dtype.kind == "b" for column in frame.columns}
    if None in kinds or len(kinds) > 1:
        return Row(frame.names, cells)
    dtype = np.result_type(*(column.dtype for column in frame.columns if column))
    return Row(frame.names, tuple(cx.call(dtype.type, cell) for cell in cells))


@dataclass(frozen=True, eq=False)
class Locator(Record):
    """`frame.iloc` or `frame.loc`."""

    static = ("by_position",)
    by_position: bool
    frame: Frame


@serves(Locator)
class LocatorKind(RecordKind):
    def getitem(self, cx: Context, owner: Locator, key: Any) -> Any:
        frame, (rows, names) = owner.frame, key if type(key) is tuple and len(key) == 2 else (key, slice(None))
        if owner.by_position:
            names = operations.getitem(cx, List(frame.names), names)
        elif type(names) is slice:
            names = List(frame.names) if names == slice(None) else cx.refuse("This slice is not supported.", WAY_OUT)
        if not owner.by_position and type(rows) is slice and rows != slice(None):
            cx.refuse("A slice of labels is not supported.", "Use `.iloc`.")

        def pick(series: Series) -> Any:
            return operations.getitem(
                cx, operations.attribute(cx, series, "iloc") if owner.by_position else series, rows
            )

        part = operations.getitem(cx, frame, names)
        if type(part) is Series:
            return pick(part)
        if not is_number(rows):
            return _some_rows(part, pick)
        return _row(cx, part, tuple(pick(Series(each, part.labels)) if each else _NO_NUMBER for each in part.columns))


@dataclass(frozen=True, eq=False)
class Row(Record):
    """The Series that one row is."""

    static = ("names",)
    names: tuple[Any, ...]
    cells: tuple[Any, ...]


@serves(Row)
class RowKind(RecordKind):
    truth = Kind.truth

    def python_type(self, value: Row) -> type:
        return sys.modules["pandas"].Series

    def getitem(self, cx: Context, owner: Row, key: Any) -> Any:
        name = operations.known(cx, key, "The name of a column has to be known at compile time.", WAY_OUT)
        if name not in owner.names and isinstance(name, str):
            cx.throw(KeyError, (name,))
        if name not in owner.names:
            cx.refuse("A row can be looked into only by the name of a column.", WAY_OUT)
        return cx.usable(owner.cells[owner.names.index(name)])

    def attribute(self, cx: Context, owner: Row, name: str) -> Any:
        if name in owner.names and not hasattr(self.python_type(owner), name):
            return self.getitem(cx, owner, name)
        return self.adopted(cx, owner) if name == "values" else super().attribute(cx, owner, name)

    def adopted(self, cx: Context, value: Row) -> Array:
        return cx.call(np.array, tuple(map(cx.usable, value.cells)))


@dataclass(frozen=True, eq=False)
class Names(Record):
    """`frame.columns`."""

    static = ("names",)
    names: tuple[Any, ...]


@serves(Names)
class NamesKind(RecordKind):
    is_sequence = True
    truth = Kind.truth
    methods: ClassVar = {"tolist": list, "to_list": list}

    def python_type(self, value: Names) -> type:
        return sys.modules["pandas"].Index

    def getitem(self, cx: Context, owner: Names, key: Any) -> Any:
        found = operations.getitem(cx, owner.names, key)
        return Names(found) if type(key) is slice else found

    def indexed(self, cx: Context, value: Names) -> IndexedIterator:
        return sequences.Items(cx, value.names)


_METHODS: dict[str, Any] = {"to_numpy": _to_numpy, "itertuples": _itertuples, "iterrows": _iterrows}


@serves(Frame)
class FrameKind(RecordKind, Passable):
    priority = 2
    truth = Kind.truth

    def python_type(self, value: Frame) -> type:
        return sys.modules["pandas"].DataFrame

    def attribute(self, cx: Context, owner: Frame, name: str) -> Any:
        if not hasattr(self.python_type(owner), name):
            return _column(cx, owner, name) if name in owner.names else UNBOUND
        if name in _METHODS:
            return Partial(Model(_METHODS[name]), (owner,))
        if name in ("iloc", "iat", "loc", "at"):
            return Locator(name[0] == "i", owner)
        if name == "shape":
            return _length(cx, owner), len(owner.names)
        if name == "columns":
            return Names(owner.names)
        if name == "index":
            positions = Series(cx.call(np.arange, _length(cx, owner)), POSITIONS)
            return positions if owner.labels is POSITIONS else _NO_LABEL
        if name != "values":
            cx.refuse(f"`DataFrame.{name}` is not supported.", WAY_OUT)
        return _to_numpy(cx, owner)

    def length(self, cx: Context, value: Frame) -> Any:
        return _length(cx, value)

    def getitem(self, cx: Context, owner: Frame, key: Any) -> Any:
        if type(key) in (slice, Series, Array):
            return _some_rows(owner, lambda series: operations.getitem(cx, series, key))
        if type(key) not in (List, Names):
            return _column(cx, owner, key)
        names = tuple(sequences.items_of(cx, key))
        return Frame(names, owner.labels, tuple(owner.columns[_position(cx, owner, name)] for name in names))

    def contains(self, cx: Context, container: Frame, item: Any) -> Any:
        return operations.contains(cx, container.names, item)

    def iterated(self, cx: Context, value: Frame) -> Any:
        return value.names

    def adopted(self, cx: Context, value: Frame) -> Array:
        return _to_numpy(cx, value)

    def array_function(self, cx: Context, call: Call) -> Any:
        """NumPy hands most of its functions back to the frame, which gives them other meanings."""
        if call.function not in (np.array, np.asarray, np.ascontiguousarray):
            cx.refuse("This NumPy function is given a DataFrame, which is not supported.", WAY_OUT)
        return NotImplemented

    def flatten(self, snapshot: Snapshot, value: Frame) -> Structure:
        if not snapshot.for_copy and (not value.labels.is_known or None in value.columns):
            snapshot.cx.refuse("Only a whole DataFrame of numbers can leave compiled code.", WAY_OUT)
        return super().flatten(snapshot, value)

    def mapped(self, change: TreeMap, value: Frame) -> Frame:
        """A derivative has only the numeric columns."""
        kept = {
            name: each
            for name, each in zip(value.names, value.columns, strict=True)
            if each or not change.is_derivative
        }
        return replace(value, names=tuple(kept), columns=tuple(map(change, kept.values())))

    def accepts(self, thing: Any) -> bool:
        pandas = sys.modules.get("pandas")
        is_frame = pandas is not None and type(thing) is pandas.DataFrame
        return is_frame and thing.columns.is_unique and thing.columns.nlevels == 1 and any(_numeric(thing))

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Frame:
        guards, names, arrays = boundary.guards, tuple(thing.columns), _arrays(thing)
        boundary.constants(names, place.within(f"tuple({place.code}.columns)", "columns"))
        code = guards.let(f"{guards.name(_arrays)}({place.code})")
        pairs = enumerate(zip(names, arrays, strict=True))
        columns = tuple(boundary.translate(array, place.within(f"{code}[{k}]", name)) for k, (name, array) in pairs)
        return Frame(names, labels_of(boundary, thing, place), columns)


def _numeric(frame: Any) -> list[bool]:
    return [isinstance(dtype, np.dtype) and is_supported(dtype) for dtype in frame.dtypes]


def _arrays(frame: Any) -> Sequence[np.ndarray | None]:
    return [
        frame[name].to_numpy() if is_numeric else None
        for name, is_numeric in zip(frame.columns, _numeric(frame), strict=True)
    ]
