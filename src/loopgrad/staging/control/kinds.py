"""Sorts the values that meet at a join into kinds. The values of one kind can be held as one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from loopgrad import ir
from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array, Buffer
from loopgrad.ops import Span
from loopgrad.staging.control.slots import Sample
from loopgrad.staging.heap import Box
from loopgrad.staging.values import views
from loopgrad.staging.values.objects import Choice, Dict, Instance, Record, is_number

if TYPE_CHECKING:
    from loopgrad.staging.control.joins import Column, Join

_INT, _FLOAT = ("number", ir.INDEX), ("number", ir.FLOAT)


def partition(join: Join, column: Column) -> tuple[list[Column], dict[Sample, dict[int, int]]]:
    """A column for each kind, and for each sample the position among them of each of its own options."""
    exact = ir.current_source() in join.stager.hints.exact_joins
    entries = [
        (sample, own, option, _kind(join, option, exact))
        for sample, value in column.items()
        for own, option in (join.stager.paths.options(value, sample.path) if type(value) is Choice else [(0, value)])
    ]
    widens = any(kind == _FLOAT for *_, kind in entries)
    options: list[Column] = []
    places: dict[Hashable, list[int]] = {}
    positions: dict[Sample, dict[int, int]] = {sample: {} for sample in column}
    for sample, own, option, kind in entries:
        alike = places.setdefault(_FLOAT if widens and kind == _INT else kind, [])
        place = next((each for each in alike if sample not in options[each]), len(options))
        if place == len(options):
            alike.append(place)
            options.append({})
        options[place][sample], positions[sample][own] = option, place
    return options, positions


def _kind(join: Join, value: Any, exact: bool) -> Any:
    """Where a join is `exact`, each object that was there before is a kind of its own, and so needs no partner."""
    if is_number(value):
        return "number", npa.as_scalar(value).dtype
    if type(value) is Array:
        identity = exact and join.is_outer(value.buffer) and (value.buffer, skeleton(value.view))
        return Array, value.dtype, value.ndim, identity
    if isinstance(value, (Box, Instance)):
        factory = value.factory if isinstance(value, Dict) else None
        return getattr(value, "python_type", Box), id(factory), exact and join.is_outer(value) and value
    if isinstance(value, tuple):
        return type(value), len(value)
    if isinstance(value, Record):
        return value.kind()
    if type(value) is ir.Value:
        return ir.Value, value.dtype, value.ndim
    if type(value) is dict:
        return dict, *value
    if type(value) is slice:
        return slice
    return type(value), value if isinstance(value, (str, bytes, range, frozenset)) else id(value)


def same(first: Any, second: Any) -> bool:
    """Whether two known numbers cannot be told apart."""
    return first is second or (type(first) is type(second) and repr(first) == repr(second))


def skeleton(view: views.View) -> Hashable | None:
    """What views must share to differ only in their `lengths_in`. None if the view is of a rarer kind."""
    steps: list[Hashable] = []
    for step in view:
        if isinstance(step, views.Window):
            steps.append((tuple(type(entry) is Span for entry in step.entries), step.axes, step.writable))
        elif isinstance(step, views.Reshaped):
            steps.append((len(step.lengths), *step[1:]))
        else:
            return None
    return tuple(steps)


def lengths_in(view: views.View) -> list[ir.Dim]:
    entries: list[Any] = [entry for step in view for entry in step[0]]  # type: ignore[union-attr]
    return [length for entry in entries for length in (entry if type(entry) is Span else (entry,))]


def with_lengths(view: views.View, lengths: Sequence[ir.Dim]) -> views.View:
    remaining: Iterator[ir.Dim] = iter(lengths)

    def entry(old: Any) -> Any:
        return Span(*(next(remaining) for _ in old)) if type(old) is Span else next(remaining)

    steps: Any = view
    return tuple(type(step)(tuple(map(entry, step[0])), *step[1:]) for step in steps)


def memory_of(array: Array) -> Buffer:
    """The buffer that a write to this array may reach."""
    first = array.view[0] if array.view else None
    return first.twin if isinstance(first, views.Doubtful) else array.buffer


def contiguous_order(array: Array) -> views.Order:
    strides = views.strides_of(array.buffer, array.view)
    return "C" if strides is not None and views.is_even(array.shape, strides, 1) is True else None
