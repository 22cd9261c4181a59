"""Indexing in its plainest forms.

After these rules every span has a constant positive step, a gather has one array of positions, and a scatter has one
vector of them and a row of values for each.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.arrays.arranging import flatten, part, take
from loopgrad.export.legalization.rewriting import Rules
from loopgrad.ir import Dim, Value
from loopgrad.ops import Index, Span


def _is_plain(entry: Dim | Span) -> bool:
    return not isinstance(entry, Span) or (isinstance(entry.step, int) and entry.step > 0)


def _positions_of(span: Span) -> Value:
    return span.start + span.step * ops.iota(span.length)


def _touches_nothing(x: Value, index: Index) -> bool:
    """Whether the part is empty, or so far out of range that a check has stopped the program before."""
    return 0 in ops.index_shape(index) or any(map(_is_outside, index, x.shape))


def _is_outside(entry: Dim | Span, n: Dim) -> bool:
    if ir.values_in(entry):
        return False
    last = entry.start + entry.step * (entry.length - 1) if isinstance(entry, Span) else entry
    return bool(last < 0 or (isinstance(n, int) and last >= n))


def _read(x: Value, index: Index) -> Value | None:
    if _touches_nothing(x, index):
        return ops.zeros(ops.index_shape(index), x.dtype)
    if all(map(_is_plain, index)):
        return None
    result = ops.read(
        x, [entry if _is_plain(entry) else Span(0, 1, n) for entry, n in zip(index, x.shape, strict=True)]
    )
    for axis, span in enumerate(entry for entry in index if isinstance(entry, Span)):
        result = result if _is_plain(span) else take(result, _positions_of(span), axis)
    return result


def _named_entries(x: Value, index: Index) -> Index:
    """The index without the whole axes at its end."""
    whole = [entry == (0, 1, n) for entry, n in zip(index, x.shape, strict=True)]
    return index[: max((axis + 1 for axis, is_whole in enumerate(whole) if not is_whole), default=0)]


def _grid(entries: Index) -> list[Value]:
    shape, axes = ops.index_shape(entries), iter(range(len(entries)))
    return [
        ops.broadcast(_positions_of(entry), shape, [next(axes)]) if isinstance(entry, Span) else ops.full(shape, entry)
        for entry in entries
    ]


def _update(accepts: Callable[[Dim | Span], bool], x: Value, index: Index, values: Value) -> Value | None:
    if _touches_nothing(x, index):
        return x
    entries = _named_entries(x, index)
    if not all(map(accepts, entries)):
        return ops.scatter(x, _grid(entries), values)
    shape = ops.index_shape(index)
    return None if values.ndim == len(shape) and entries else ops.update(x, index, ops.broadcast(values, shape))


# For a system that can write whole rows, but no slices.
update_of_rows = functools.partial(_update, lambda entry: not isinstance(entry, Span))


def _accumulate(x: Value, index: Index, values: Value) -> Value:
    if all(map(_is_plain, index)):
        return ops.update(x, index, ops.read(x, index) + values)
    return ops.scatter_add(x, _grid(_named_entries(x, index)), values)


def _flat_positions(x: Value, positions: Sequence[Value]) -> Value:
    pairs = zip(x.shape[1:], positions[1:], strict=False)
    return functools.reduce(lambda total, pair: total * pair[0] + pair[1], pairs, positions[0])


def _gather(x: Value, positions: tuple[Value, ...]) -> Value | None:
    return ops.gather(flatten(x, 0, len(positions)), [_flat_positions(x, positions)]) if positions[1:] else None


def _scatter(primitive: Any, x: Value, positions: tuple[Value, ...], values: Value) -> Value | None:
    if len(positions) == positions[0].ndim == 1 and values.shape:
        return None
    rows, places = flatten(x, 0, len(positions)), flatten(_flat_positions(x, positions))
    shape = (*places.shape, *rows.shape[1:])
    return ops.reshape(
        primitive(rows, [places], (ops.reshape if values.shape else ops.broadcast)(values, shape)), x.shape
    )


def _append(stack: Value, rows: Value) -> Value:
    count = rows.shape[0] if rows.ndim == stack.ndim else 1
    return ops.concatenate([stack, ops.reshape(rows, (count, *stack.shape[1:]))])


COMMON: Rules = {
    ops.read: _read,
    ops.update: functools.partial(_update, _is_plain),
    ops.accumulate: _accumulate,
    ops.gather: _gather,
    ops.scatter: functools.partial(_scatter, ops.scatter),
    ops.scatter_add: functools.partial(_scatter, ops.scatter_add),
    ops.append: _append,
    ops.truncate: lambda stack, length: part(stack, 0, 0, length),
}
