"""A pandas Series of numbers, wherever NumPy takes one. What would need its labels to be aligned is refused."""

from __future__ import annotations

import operator
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.objects import Native, Partial, Record, is_number

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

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


POSITIONS = Labels()


@dataclass(frozen=True, eq=False)
class Series(Record):
    """The labels of a part of a Series are not kept."""

    static = ("labels",)
    values: Any
    labels: Labels | None

    def realized(self) -> Any:
        return sys.modules["pandas"].Series(self.values, self.labels and self.labels.index)


def is_series(thing: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and type(thing) is pandas.Series and isinstance(thing.dtype, np.dtype)


def has_positions_for_labels(series: Any) -> bool:
    return series.index.equals(sys.modules["pandas"].RangeIndex(len(series)))


def _like(stager: Stager, operands: tuple[Any, ...], result: Any) -> Any:
    """The result of an operation on each element."""
    first, *others = (each for each in operands if type(each) is Series)
    for other in others:
        is_aligned = other is first or (first.labels is not None and other.labels is first.labels)
        same_length = is_aligned and dims.equal(first.values.shape[0], other.values.shape[0])
        host.insist(same_length, "These two Series would be aligned by their labels.", WAY_OUT)
    if type(result) is not Array or result.ndim != 1:
        stager.refuse("This operation on a Series is not supported.", WAY_OUT)
    return replace(first, values=result)


def _plain(value: Any) -> Any:
    return value.values if type(value) is Series else value


def operate(stager: Stager, op: Any, *operands: Any) -> Any:
    result = (
        stager.call(op, *map(_plain, operands)) if op is not operator.matmul else npa.binary(op, *map(_plain, operands))
    )
    return result if op is operator.matmul else _like(stager, operands, result)


def call(stager: Stager, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A NumPy function that is given a Series."""
    name, plain = getattr(function, "__name__", ""), tuple(map(_plain, args))
    is_dispatched = type(args[0]) is Series
    if is_dispatched and name in SKIP_NAN and getattr(np, name) is function:
        return stager.call(SKIP_NAN[name], *plain, **kwargs)
    if is_dispatched and name in NEED_LABELS:
        stager.refuse(f"`{name}` of a Series is not supported.", WAY_OUT)
    result = stager.call(function, *plain, **kwargs)
    keeps_labels = (isinstance(function, np.ufunc) and function is not np.matmul) or (
        is_dispatched and name in KEEP_LABELS
    )
    return _like(stager, args, result) if keeps_labels else result


def getitem(stager: Stager, series: Series, key: Any) -> Any:
    if type(key) is slice or (type(_plain(key)) is Array and _plain(key).dtype.kind == "b"):
        if type(key) is Series:
            _like(stager, (series, key), key.values)
        return Series(stager.own(npa.getitem(series.values, _plain(key))), None)
    if series.labels is not POSITIONS or not is_number(key):
        stager.refuse("Looking up a Series by label is not supported.", WAY_OUT)
    position = npa.as_index(key)
    host.require(dims.all_of(position >= 0, position < series.values.shape[0]), KeyError, position)
    return npa.row(series.values, position)


def _reduce(stager: Stager, name: str, series: Series, /, **options: Any) -> Any:
    return stager.call(SKIP_NAN[name], series.values, **({"ddof": 1} if name in ("var", "std") else {}) | options)


def attribute(stager: Stager, series: Series, name: str) -> Any:
    if name in ("values", "iat"):
        return series.values
    if name == "to_numpy":
        return Partial(np.asarray, (series.values,))
    if name in ("shape", "size", "ndim", "dtype"):
        return npa.attribute(series.values, name)
    if name == "iloc":
        return ByPosition(series.values)
    if name in SKIP_NAN:
        return Partial(Native(_reduce), (name, series))
    stager.refuse(f"`Series.{name}` is not supported.", WAY_OUT)


@dataclass(frozen=True, eq=False)
class ByPosition(Record):
    """`series.iloc`."""

    values: Array

    def item(self, key: Any) -> Any:
        found = npa.getitem(self.values, key)
        return Series(found, None) if type(found) is Array else found
