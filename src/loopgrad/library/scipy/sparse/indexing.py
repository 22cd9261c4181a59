"""`a[key]` and `a[key] = value` for a sparse matrix."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import flatten
from loopgrad.arrays.sparse import entries
from loopgrad.arrays.sparse.entries import Entries
from loopgrad.arrays.sparse.positions import known, known_length, picked, summed, where, wide
from loopgrad.ir import Dim, Value
from loopgrad.library.numpy import masks, operands
from loopgrad.library.numpy.indexing import checked_positions
from loopgrad.library.scipy.sparse.matrices import TABLES, Matrix, context, dense_of, example, like, warn
from loopgrad.library.scipy.sparse.storage import Listed, Table
from loopgrad.ops import Span
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.positions import span

# A block of a table with no more elements than this is looked up element by element.
SMALL_BLOCK = 1024
Chosen = Span | Value


class Key(NamedTuple):
    """For each axis: a span, or positions that are in range."""

    rows: Chosen
    columns: Chosen

    @staticmethod
    def of(a: Matrix, key: Any) -> Key:
        parts = list(key) if isinstance(key, tuple) else [key]
        if any(each is None for each in parts):
            host.refuse("A new axis of a sparse matrix is not supported.", "Use `reshape`.")
        if type(parts[0]) is Matrix:
            chosen = parts[0].entries().canonical(0)
            chosen = chosen.filtered(chosen.values)
            parts = [chosen.rows, chosen.columns][-a.ndim :]
        parts = [x if x is Ellipsis or isinstance(x, slice) else known(operands.value_of(x)) for x in parts]
        if len(parts) == 1 and isinstance(parts[0], Value) and parts[0].dtype == ir.BOOL and parts[0].ndim == 2:
            parts = list(masks.true_positions(parts[0]))
        gap = next((k for k, each in enumerate(parts) if each is Ellipsis), len(parts))
        parts = [each for each in parts if each is not Ellipsis]
        host.require(len(parts) <= a.ndim, IndexError, "invalid number of indices")
        parts[gap:gap] = [slice(None)] * (a.ndim - len(parts))
        return Key(*map(_chosen, [ir.constant(0), *parts][-2:], a.shape))

    def stand_in(self) -> tuple[Any, ...]:
        def one(x: Chosen) -> Any:
            if isinstance(x, Span):
                return slice(0, 2)
            return np.zeros([1 if n == 1 else 2 for n in x.shape], int) if x.shape else 0

        return tuple(map(one, self))

    @property
    def is_block(self) -> bool:
        """Whether it takes each of its columns in each of its rows."""
        rows, columns = self
        if isinstance(rows, Span) or isinstance(columns, Span) or not (rows.shape and columns.shape):
            return True
        return rows.ndim == 2 and rows.shape[1] == 1 and (columns.ndim == 1 or columns.shape[0] == 1)

    def places(self) -> list[Value]:
        """The row and the column of each element of the result."""
        if not self.is_block:
            return operands.broadcast(*self)  # type: ignore[arg-type]
        rows, columns = map(_listed, self)
        return [ops.broadcast(x, (*rows.shape, *columns.shape), [axis]) for axis, x in enumerate((rows, columns))]


def _chosen(key: Any, length: Dim) -> Chosen:
    if isinstance(key, slice):
        return Span(*map(known_length, span(key, length)))
    if key.dtype == ir.BOOL:
        fits = key.ndim == 1 and dims.equal(key.shape[0], length)
        host.require(fits, IndexError, "boolean index has the wrong shape")
        return where(key)
    host.require(
        key.dtype.kind in "iu" or key.shape == (0,), IndexError, "Inexact indices into sparse matrices are not allowed"
    )
    return wide(key) if key.shape == (0,) else known(checked_positions(key, length))


def _listed(chosen: Chosen) -> Value:
    if isinstance(chosen, Span):
        return known(chosen.start + chosen.step * ops.iota(chosen.length))
    return ops.reshape(chosen, (ops.size(chosen.shape),))


def _as_selection(chosen: Chosen) -> Chosen:
    return chosen if isinstance(chosen, Span) else _listed(chosen) if chosen.shape else Span(ir.as_dim(chosen), 1, 1)


def _ordered(a: Entries) -> Entries:
    return a.canonical(0) if a.major is None else a


def _element(a: Entries, row: Value, column: Value) -> Value:
    if a.major == 1:
        return _element(a.T, column, row)
    start, end = (wide(ops.read(a.indptr, [row + k])) for k in (0, 1))
    values, columns = (ops.read(x, [Span(start, 1, ops.maximum(end - start, 0))]) for x in (a.values, a.columns))
    return ops.reduce(ops.select(ops.eq(wide(columns), column), values, 0), "max" if values.dtype == ir.BOOL else "sum")


def getitem(a: Matrix, given: Any) -> Any:
    key, storage = Key.of(a, given), a.storage
    model = example(operator.getitem, a, key.stand_in()[-a.ndim :])
    is_table = type(storage) is Table
    if all(isinstance(x, Value) and not x.shape for x in key):
        return like(model, storage.get(*key) if is_table else _element(_ordered(a.entries()), *key))  # type: ignore[arg-type]
    rows, columns = key.places()
    if is_table and (not key.is_block or (ir.static_size(rows.shape) or SMALL_BLOCK + 1) <= SMALL_BLOCK):
        return like(model, ops.reshape(storage.get(flatten(rows), flatten(columns)), rows.shape))
    own = a.entries()
    if not key.is_block:
        own = _ordered(own)
        queries, places = entries.matches(own, known(flatten(rows)), known(flatten(columns)))
        return like(model, ops.reshape(summed(picked(own.values, places), queries, ops.size(rows.shape)), rows.shape))
    for axis in (1, 0) if own.major == 1 else (0, 1):
        chosen = _as_selection(key[axis])
        own = entries.rows_of(own.T, chosen).T if axis else entries.rows_of(own, chosen)
    return like(model, own)


def setitem(a: Matrix, given: Any, value: Any) -> None:
    key, new = Key.of(a, given), ops.convert(dense_of(value), a.dtype)
    example(operator.setitem, a, key.stand_in()[-a.ndim :], a.dtype.type(1))
    if a.format in TABLES and all(isinstance(x, Value) and not x.shape for x in key):
        return _as_table(a).put(*key, ops.reshape(operands.fitted(new, ()), ()))  # type: ignore[arg-type]
    rows, columns = key.places()
    if new.ndim == 1 and rows.ndim == 2 and rows.shape[1] == 1:
        new = ops.reshape(new, (*new.shape, 1))
    new = ops.broadcast(new, rows.shape) if not new.shape else operands.fitted(new, rows.shape)
    new = new if new.shape else ops.broadcast(new, rows.shape)
    return assign(a, Entries.at(a.shape, *map(flatten, (rows, columns, new))), warns=a.format in ("csr", "csc"))


def _as_table(a: Matrix) -> Table:
    if type(a.storage) is not Table:
        a.change(Table.of(a.storage.shape, a.entries()))
    return a.storage


def assign(a: Matrix, new: Entries, warns: bool = False) -> None:
    """If the matrix has an entry at each of the places, only its `data` changes."""
    if a.format in TABLES:
        return _as_table(a).put(wide(new.rows), wide(new.columns), new.values)

    def rebuild() -> None:
        if warns:
            warn(f"Changing the sparsity structure of a {a.python_type.__name__} is expensive.")
        a.refill(entries.assigned(a.entries(), new))

    if type(a.storage) is not Listed or not a.storage.is_compressed:
        return rebuild()
    storage = a.storage
    queries, places = entries.matches(storage.shown().entries(), new.rows, new.columns)
    values = picked(new.values, queries)
    has_all = dims.equal(queries.shape[0], new.count)
    if not storage.is_canonical:
        has_all = dims.all_of(has_all, ops.reduce(ops.eq(wide(queries), ops.iota(queries.shape[0])), "min"))

    def overwrite() -> None:
        storage.data.write(ops.scatter(storage.data.read(), [wide(places)], values))

    return context().branch(has_all, overwrite, rebuild)
