"""A pandas Series of numbers, wherever NumPy takes one. What would need its labels to be aligned is refused."""

from __future__ import annotations

import operator
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from loopgrad import ir
from loopgrad.library.numpy import attributes, indexing, operands, operators
from loopgrad.library.numpy.objects import Rows
from loopgrad.staging.boundary.border import Boundary, Passable
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.kinds import Call, Kind, Operator, kind_of, serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Structure
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import Partial, Record, is_number
from loopgrad.staging.values.scalars import as_index

if TYPE_CHECKING:
    pass

WAY_OUT = "Use `np.asarray(series)` or `series.to_numpy()`."
# NumPy hands these to the Series' own methods, which skip NaN.
SKIP_NAN = {name: getattr(np, f"nan{name}") for name in ("sum", "prod", "mean", "var", "std", "min", "max")}
SKIP_NAN |= {"amin": np.nanmin, "amax": np.nanmax, "argmin": np.nanargmin, "argmax": np.nanargmax}
KEEP_LABELS = ("clip", "round", "around", "abs", "absolute")
NEED_LABELS = ("cumsum", "cumprod", "argsort", "take", "repeat", "transpose", "squeeze", "reduce", "accumulate")


@dataclass(frozen=True, eq=False)
class Labels:
    """A pandas index. None stands for 0, 1, 2 and so on, of any length."""

    index: Any = None
    # Those of some of the rows of a DataFrame are not known, but are the same for all its columns.
    is_known: bool = True


POSITIONS = Labels()


@dataclass(frozen=True, eq=False)
class Series(Record):
    """The labels of a part of a Series are not kept."""

    static = ("labels",)
    values: Any
    labels: Labels | None

    def realized(self) -> Any:
        return sys.modules["pandas"].Series(self.values, self.labels and self.labels.index)


def has_positions_for_labels(series: Any) -> bool:
    return series.index.equals(sys.modules["pandas"].RangeIndex(len(series)))


def labels_of(boundary: Boundary, thing: Any, place: Place) -> Labels:
    """Those of the caller's Series or DataFrame. Equal ones are one object."""
    guards, by_position = boundary.guards, has_positions_for_labels(thing)
    guards.require(f"{guards.name(has_positions_for_labels)}({place.code}) is {by_position}")
    if by_position:
        return POSITIONS
    earlier = boundary.notes[kind_of(Series(None, None))]
    labels = next((each for each in earlier if each.index.equals(thing.index)), Labels(thing.index))
    earlier.append(labels)
    guards.require(f"{place.code}.index.equals({guards.name(labels.index)})")
    return labels


def _like(cx: Context, given: tuple[Any, ...], result: Any) -> Any:
    """The result of an operation on each element."""
    first, *others = (each for each in given if type(each) is Series)
    for other in others:
        is_aligned = other is first or (first.labels is not None and other.labels is first.labels)
        same_length = is_aligned and dims.equal(first.values.shape[0], other.values.shape[0])
        host.insist(same_length, "These two Series would be aligned by their labels.", WAY_OUT)
    if type(result) is not Array or result.ndim != 1:
        cx.refuse("This operation on a Series is not supported.", WAY_OUT)
    return replace(first, values=result)


def _plain(value: Any) -> Any:
    return value.values if type(value) is Series else value


def _operate(cx: Context, op: Any, *given: Any) -> Any:
    result = (
        cx.call(op, *map(_plain, given)) if op is not operator.matmul else operators.binary(op, *map(_plain, given))
    )
    return result if op is operator.matmul else _like(cx, given, result)


def _call(cx: Context, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A NumPy function that is given a Series."""
    name, plain = getattr(function, "__name__", ""), tuple(map(_plain, args))
    is_dispatched = type(args[0]) is Series
    if is_dispatched and name in SKIP_NAN and getattr(np, name) is function:
        return cx.call(SKIP_NAN[name], *plain, **kwargs)
    if is_dispatched and name in NEED_LABELS:
        cx.refuse(f"`{name}` of a Series is not supported.", WAY_OUT)
    result = cx.call(function, *plain, **kwargs)
    keeps_labels = (isinstance(function, np.ufunc) and function is not np.matmul) or (
        is_dispatched and name in KEEP_LABELS
    )
    return _like(cx, args, result) if keeps_labels else result


def _getitem(cx: Context, series: Series, key: Any) -> Any:
    if type(key) is slice or (type(_plain(key)) is Array and _plain(key).dtype.kind == "b"):
        if type(key) is Series:
            _like(cx, (series, key), key.values)
        return Series(cx.own(indexing.getitem(series.values, _plain(key))), None)
    if series.labels is not POSITIONS or not is_number(key):
        cx.refuse("Looking up a Series by label is not supported.", WAY_OUT)
    position = as_index(key)
    host.require(dims.all_of(position >= 0, position < series.values.shape[0]), KeyError, position)
    return operands.row(series.values, position)


def _reduce(cx: Context, name: str, series: Series, /, **options: Any) -> Any:
    return cx.call(SKIP_NAN[name], series.values, **({"ddof": 1} if name in ("var", "std") else {}) | options)


def _attribute(cx: Context, series: Series, name: str) -> Any:
    if name in ("values", "iat"):
        return series.values
    if name == "to_numpy":
        return Partial(np.asarray, (series.values,))
    if name in ("shape", "size", "ndim", "dtype"):
        return attributes.attribute(series.values, name)
    if name == "iloc":
        return ByPosition(series.values)
    if name in SKIP_NAN:
        return Partial(Model(_reduce), (name, series))
    cx.refuse(f"`Series.{name}` is not supported.", WAY_OUT)


@dataclass(frozen=True, eq=False)
class ByPosition(Record):
    """`series.iloc`."""

    values: Array


@serves(ByPosition)
class ByPositionKind(RecordKind):
    def getitem(self, cx: Context, owner: ByPosition, key: Any) -> Any:
        found = indexing.getitem(owner.values, key)
        return Series(found, None) if type(found) is Array else found


class _Values(Rows):
    def item(self, position: ir.Dim) -> Any:
        return attributes.attribute(super().item(position), "item")()


@serves(Series)
class SeriesKind(RecordKind, Passable):
    priority = 2
    is_sequence = True
    truth = Kind.truth

    def python_type(self, value: Series) -> type:
        return sys.modules["pandas"].Series

    def attribute(self, cx: Context, owner: Series, name: str) -> Any:
        return _attribute(cx, owner, name)

    def getitem(self, cx: Context, owner: Series, key: Any) -> Any:
        return _getitem(cx, owner, key)

    def contains(self, cx: Context, container: Series, item: Any) -> Any:
        cx.refuse("`in` looks among the labels of a Series, which is not supported.", WAY_OUT)

    def unary(self, cx: Context, op: Operator, value: Series) -> Any:
        return _operate(cx, op, value)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        return _operate(cx, op, left, right)

    def inplace(self, cx: Context, op: Operator, left: Series, right: Any) -> Any:
        cx.refuse("Changing a `Series` in place is not supported.", "Bind the name to a new one.")

    def indexed(self, cx: Context, value: Series) -> IndexedIterator:
        return _Values(value.values)

    def adopted(self, cx: Context, value: Series) -> Array:
        return value.values

    def array_function(self, cx: Context, call: Call) -> Any:
        return _call(cx, *call)

    def is_array_like(self, cx: Context, value: Series) -> bool:
        return True

    def flatten(self, snapshot: Snapshot, value: Series) -> Structure:
        if not (snapshot.for_copy or (value.labels and value.labels.is_known)):
            snapshot.cx.refuse("A part of a Series cannot leave compiled code.", WAY_OUT)
        return super().flatten(snapshot, value)

    def mapped(self, change: TreeMap, value: Series) -> Series:
        return replace(value, values=change(value.values))

    def accepts(self, thing: Any) -> bool:
        pandas = sys.modules.get("pandas")
        return pandas is not None and type(thing) is pandas.Series and isinstance(thing.dtype, np.dtype)

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Any:
        labels = labels_of(boundary, thing, place)
        values = boundary.translate(thing.to_numpy(), place._replace(code=f"{place.code}.to_numpy()"))
        return Series(values, labels) if type(values) is Array else values
