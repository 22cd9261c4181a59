"""Reading and writing parts of an array. Every position is in range and not negative: the caller has checked.

An index has an entry for each axis: a position, which drops the axis, or a `Span`, which keeps it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopgrad import ir
from loopgrad.ir import Dim, Type, Value
from loopgrad.ops.derivatives import Accumulator, Differentiable, Tangents, or_zeros
from loopgrad.ops.elementwise import convert, eq, select
from loopgrad.ops.shapes import broadcast, iota, reshape, size, zeros


class Span(NamedTuple):
    """The positions `start + step * k` for `k` below `length`. The step may be negative, or zero but in `update`."""

    start: Dim
    step: Dim
    length: Dim


Index: TypeAlias = tuple["Dim | Span", ...]


def full_index(x: Value, index: Sequence[Dim | Span]) -> Index:
    """The index in normal form, with a whole span for each axis that it leaves out at the end."""
    if len(index) > x.ndim:
        raise TypeError(f"{index} has too many entries for {x!r}")
    given = (Span(*map(ir.as_dim, entry)) if isinstance(entry, Span) else ir.as_dim(entry) for entry in index)
    return (*given, *(Span(0, 1, length) for length in x.shape[len(index) :]))


def along(x: Value, axis: int, start: Any, length: Dim, step: int = 1) -> Index:
    """The index of a span of one axis, and the whole of the others."""
    return full_index(x, (*(Span(0, 1, whole) for whole in x.shape[:axis]), Span(start, step, length)))


def index_shape(index: Index) -> ir.Shape:
    return tuple(entry.length for entry in index if isinstance(entry, Span))


def is_whole(x: Value, index: Index) -> bool:
    return index == tuple((0, 1, length) for length in x.shape)


def require_fit(name: str, target: Value, values: Value, shape: ir.Shape) -> None:
    lengths = zip(values.shape, shape, strict=False)
    clash = any(type(m) is int and type(n) is int and m != n for m, n in lengths)
    if clash or values.dtype != target.dtype or values.ndim not in (0, len(shape)):
        raise TypeError(f"{name} cannot put {values!r} into a part of {target!r} with the shape {shape}")


def _numpy_index(index: Any) -> tuple[Any, ...]:
    """Slices where they can say it, and otherwise open grids of positions."""
    spans: list[Any] = [entry for entry in index if type(entry) is Span]
    if all(span.step for span in spans):
        return tuple(_slice(entry) if type(entry) is Span else entry for entry in index)
    grids = iter(np.ix_(*(span.start + span.step * np.arange(span.length) for span in spans)))
    return tuple(next(grids) if type(entry) is Span else entry for entry in index)


def _slice(span: Any) -> slice:
    start, step, length = span
    stop = int(start) + int(step) * int(length)
    return slice(start, stop if stop >= 0 else None, int(step)) if length else slice(0, 0)


class Read(Differentiable):
    """`x[index]`."""

    view = moves = takes_index = repeatable = True
    cycles = 0
    linear_in = (0,)

    def prepare(self, x: Value, index: Sequence[Dim | Span]) -> tuple[Any, ...]:
        return x, full_index(x, index)

    def result_type(self, x: Value, index: Index) -> Type:
        return Type(x.dtype, index_shape(index))

    def evaluate(self, x: np.ndarray, index: Index) -> Any:
        part = x[_numpy_index(index)]
        if part.shape != index_shape(index):
            raise IndexError(f"{index} is out of range for the shape {x.shape}")
        return part

    def simplify(self, x: Value, index: Index) -> Value | None:
        return x if is_whole(x, index) else None

    def transpose(self, cotangent: Value, x: Accumulator, index: Index) -> None:
        x.add_at(index, cotangent)


class Write(Differentiable):
    """An op that puts `values` into a part of `x`, or adds them to it."""

    in_place = moves = repeatable = True
    linear_in = (0, 2)

    def jvp(self, d: Tangents, result: Value, x: Value, where: Any, values: Value) -> Value | None:
        change = d(values)
        if change is None and self.reduction:
            return d(x)
        return self(or_zeros(d(x), x), where, 0 if change is None else change)


class Update(Write):
    """`x` with `x[index] = values`, where `values` is a scalar or has the part's shape."""

    takes_index = True

    def prepare(self, x: Value, index: Sequence[Dim | Span], values: Any) -> tuple[Any, ...]:
        return x, full_index(x, index), ir.as_value(values, x.dtype)

    def result_type(self, x: Value, index: Index, values: Value) -> Type:
        require_fit(self.name, x, values, index_shape(index))
        return x.type

    def evaluate(self, x: np.ndarray, index: Index, values: Any) -> np.ndarray:
        result = np.array(x)
        result[_numpy_index(index)] = values
        return result

    def simplify(self, x: Value, index: Index, values: Value) -> Value | None:
        return values if values.type == x.type and is_whole(x, index) else None

    def transpose(self, cotangent: Value, x: Accumulator, index: Index, values: Accumulator) -> None:
        if values.is_wanted:
            values.add(read(cotangent, index))
        if x.is_wanted:
            x.add(cotangent if self.reduction else self(cotangent, index, 0))


class Accumulate(Update):
    """`x` with `x[index] += values`. Along a step of zero, every value is added."""

    moves, reduction = False, "sum"

    def evaluate(self, x: np.ndarray, index: Index, values: Any) -> np.ndarray:
        result = np.array(x)
        where = _numpy_index(index)
        if any(isinstance(entry, np.ndarray) for entry in where):
            np.add.at(result, where, values)
        else:
            result[where] += values
        return result

    def simplify(self, x: Value, index: Index, values: Value) -> Value | None:
        return None if x.shape else x + values


def _positions(x: Value, positions: Sequence[Any]) -> tuple[Value, ...]:
    arrays = tuple(ir.as_value(each, ir.INDEX) for each in positions)
    if not 0 < len(arrays) <= x.ndim or any(each.dtype != ir.INDEX or each.ndim != arrays[0].ndim for each in arrays):
        raise TypeError(f"{arrays} are not int64 positions of one shape in {x!r}")
    return arrays


def gathered_shape(x: Value, positions: tuple[Value, ...]) -> ir.Shape:
    return (*positions[0].shape, *x.shape[len(positions) :])


class Gather(Differentiable):
    """`x[positions]`, with one int64 array for each of the leading axes, all of one shape."""

    moves = takes_positions = repeatable = True
    linear_in = (0,)

    def prepare(self, x: Value, positions: Sequence[Any]) -> tuple[Any, ...]:
        return x, _positions(x, positions)

    def result_type(self, x: Value, positions: tuple[Value, ...]) -> Type:
        return Type(x.dtype, gathered_shape(x, positions))

    def evaluate(self, x: np.ndarray, positions: tuple[np.ndarray, ...]) -> np.ndarray:
        return x[positions]

    def simplify(self, x: Value, positions: tuple[Value, ...]) -> Value | None:
        return None if positions[0].shape else read(x, positions)

    def transpose(self, cotangent: Value, x: Accumulator, positions: tuple[Value, ...]) -> None:
        x.add_scattered(positions, cotangent)


class Scatter(Write):
    """`x` with `x[positions] = values`, where `values` is a scalar or has the part's shape. The last write stays."""

    takes_positions = True

    def prepare(self, x: Value, positions: Sequence[Any], values: Any) -> tuple[Any, ...]:
        return x, _positions(x, positions), ir.as_value(values, x.dtype)

    def result_type(self, x: Value, positions: tuple[Value, ...], values: Value) -> Type:
        require_fit(self.name, x, values, gathered_shape(x, positions))
        return x.type

    def evaluate(self, x: np.ndarray, positions: tuple[np.ndarray, ...], values: Any) -> np.ndarray:
        result = np.array(x)
        result[tuple(map(np.ascontiguousarray, positions))] = values
        return result

    def simplify(self, x: Value, positions: tuple[Value, ...], values: Value) -> Value | None:
        return None if positions[0].shape else update(x, positions, values)

    def transpose(self, cotangent: Value, x: Accumulator, positions: tuple[Value, ...], values: Accumulator) -> None:
        if values.is_wanted:
            part = gather(cotangent, positions)
            if not self.reduction:
                stayed, cotangent = _writes_that_stay(cotangent, positions)
                part = select(stayed, part, 0)
            values.add(part)
        if x.is_wanted:
            x.add(cotangent if self.reduction else self(cotangent, positions, 0))


def _writes_that_stay(scratch: Value, positions: tuple[Value, ...]) -> tuple[Value, Value]:
    """Which writes of a scatter no later one overwrites, and `scratch`, in which the scattered part is spoilt.

    Each write's number is scattered and read back. Doing so in `scratch` keeps the cost to that of the writes.
    """
    shape = positions[0].shape
    numbers = broadcast(reshape(iota(size(shape)), shape), gathered_shape(scratch, positions), range(len(shape)))
    if np.finfo(scratch.dtype).bits < 64:
        marked = scatter(zeros(scratch.shape, ir.INDEX), positions, numbers)
    else:
        numbers = convert(numbers, scratch.dtype)
        scratch = marked = scatter(scratch, positions, numbers)
    return eq(gather(marked, positions), numbers), scratch


class ScatterAdd(Scatter):
    """`x` after `np.add.at(x, positions, values)`."""

    moves = repeatable = False
    reduction = "sum"

    def evaluate(self, x: np.ndarray, positions: tuple[np.ndarray, ...], values: Any) -> np.ndarray:
        result = np.array(x)
        np.add.at(result, positions, values)
        return result

    def simplify(self, x: Value, positions: tuple[Value, ...], values: Value) -> Value | None:
        return None if positions[0].shape else accumulate(x, positions, values)


read, update, accumulate = Read("read"), Update("update"), Accumulate("accumulate")
gather, scatter, scatter_add = Gather("gather"), Scatter("scatter"), ScatterAdd("scatter_add")
