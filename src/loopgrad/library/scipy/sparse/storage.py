"""How a staged sparse matrix keeps its entries. Where SciPy shows its arrays, these are the same."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate, flatten, part
from loopgrad.arrays.sparse import positions
from loopgrad.arrays.sparse.entries import Entries, dot, matters
from loopgrad.arrays.sparse.positions import known, narrow, picked, summed, where, wide
from loopgrad.ir import Dim, Value
from loopgrad.library.numpy.operands import value_of
from loopgrad.library.scipy.sparse import tables
from loopgrad.ops import Span
from loopgrad.staging.values import host
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import Record
from loopgrad.staging.values.scalars import as_index, number

# With no more diagonals than this, a product is written out for each.
FEW_DIAGONALS = 27


def fixed(x: Value) -> Array:
    """A pattern cannot be written to, so what is known of it stays true."""
    return Array.new(x, writable=False)


@dataclass(frozen=True, eq=False)
class Storage(Record):
    """A vector has a shape of one length, and the entries of a matrix of one row."""

    static: ClassVar[tuple[str, ...]] = ("dtype",)
    shape: tuple[Any, ...]
    dtype: np.dtype

    @property
    def lengths(self) -> tuple[Dim, Dim]:
        height, width = map(as_index, (1, *self.shape)[-2:])
        return height, width

    def entries(self) -> Entries:
        raise NotImplementedError

    def count(self) -> Dim:
        """`nnz`."""
        return self.entries().only_stored().count

    def times(self, x: Value) -> Value:
        return dot(self.entries().converted(x.dtype), x)

    def shown(self) -> Storage:
        """With no more than SciPy would have."""
        return self

    def realized(self) -> Storage:
        return self

    def built(self, kind: Any) -> Any:
        """SciPy's object, once the parts are real."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Listed(Storage):
    """The entries one by one. If `is_compressed`, the array for the `major` axis is an `indptr`."""

    static = ("dtype", "major", "is_compressed", "is_canonical")
    data: Any
    rows: Any
    columns: Any
    # The same three with the zeros that SciPy has dropped, and which of those entries it has not.
    hidden: tuple[Any, ...]
    major: int | None
    is_compressed: bool
    is_canonical: bool

    @staticmethod
    def of(shape: tuple[Any, ...], entries: Entries, major: int | None) -> Listed:
        """Compressed along an axis, or else as triplets."""
        if major is not None and entries.major != major:
            entries = entries.canonical(major)
        if entries.stored is not None and known(entries.stored).is_const:
            entries = replace(entries, stored=None).filtered(entries.stored)
        pattern = [entries.indptr if axis == major else entries.along(axis) for axis in (0, 1)]
        values, hidden = entries.values, tuple[Array, ...]()
        if entries.stored is not None:
            hidden = tuple(map(fixed, (values, *pattern, entries.stored)))
            kept, totals = ops.nonzero(entries.stored), positions.running_totals(narrow(entries.stored))
            pattern = [picked(totals, x) if axis == major else picked(x, kept) for axis, x in enumerate(pattern)]
            values = ops.gather(values, [kept])
        rows, columns = map(fixed, pattern)
        order = entries.major, major is not None, entries.is_canonical
        return Listed(shape, values.dtype, Array.new(values), rows, columns, hidden, *order)

    def signature(self) -> tuple[Any, ...]:
        return *super().signature(), len(self.shape), bool(self.hidden)

    def entries(self) -> Entries:
        values, pattern, stored = self.data.read(), [self.rows.read(), self.columns.read()], None
        if self.hidden:
            whole, *pattern, stored = (each.read() for each in self.hidden)
            kept = ops.nonzero(stored)
            is_untouched = values.made_by(ops.gather) == (whole, (kept,))
            values = whole if is_untouched else ops.scatter(whole, [kept], ops.reshape(values, kept.shape))
        pointers = None
        if self.is_compressed:
            assert self.major is not None
            pointers = ops.reshape(narrow(pattern[self.major]), (self.lengths[self.major] + 1,))
            pattern[self.major] = positions.owners(pointers, pattern[1 - self.major].shape[0])
        made = Entries.at(self.lengths, *pattern, values, None, self.major, pointers, self.is_canonical)
        return made if stored is None else replace(made, stored=ops.reshape(stored, (made.count,)))

    def count(self) -> Dim:
        return self.data.shape[0]

    def shown(self) -> Listed:
        return replace(self, hidden=())

    def transposed(self) -> Listed:
        hidden = tuple(self.hidden[at] for at in (0, 2, 1, 3)) if self.hidden else ()
        major = None if self.major is None else 1 - self.major
        return replace(self, shape=self.shape[::-1], rows=self.columns, columns=self.rows, hidden=hidden, major=major)

    def built(self, kind: Any) -> Any:
        from scipy import sparse

        if not self.is_compressed:
            return kind((self.data, (self.rows, self.columns)[-len(self.shape) :]), shape=self.shape)
        parts = (self.data, self.rows, self.columns) if self.major else (self.data, self.columns, self.rows)
        if kind._format in ("csr", "csc"):
            return kind(parts, shape=self.shape)
        return kind(sparse.csr_array(parts, shape=self.shape))


@dataclass(frozen=True, eq=False)
class Diagonals(Storage):
    """`data[k, j]` is in column `j` of the diagonal `offsets[k]`."""

    data: Any
    offsets: Any

    @staticmethod
    def of(shape: tuple[Any, ...], entries: Entries) -> Diagonals:
        (height, width), columns = entries.shape, wide(entries.columns)
        which = known(columns - wide(entries.rows) + height)
        is_used = known(summed(ir.constant(True), which, ir.as_dim(height + width)))
        offsets = known(where(is_used) - height)
        places = picked(ops.cumsum(wide(is_used), 0) - 1, which) * width + columns
        data = summed(entries.values, places, ops.size((*offsets.shape, width)))
        return Diagonals(
            shape, data.dtype, Array.new(ops.reshape(data, (*offsets.shape, width))), fixed(narrow(offsets))
        )

    def _within(self) -> Entries:
        data, (height, width) = self.data.read(), self.lengths
        columns = flatten(coordinate(data.shape, 1))
        offsets = ops.reshape(wide(self.offsets.read()), data.shape[:1])
        rows = columns - flatten(ops.broadcast(offsets, data.shape, [0]))
        every = Entries.at((height, width), rows, columns, flatten(data))
        return every.filtered((rows >= 0) & (rows < height) & (columns < width))

    def entries(self) -> Entries:
        return self._within().without_zeros()

    def count(self) -> Dim:
        return self._within().count

    def times(self, x: Value) -> Value:
        offsets, data, (height, width) = self.offsets.read(), ops.convert(self.data.read(), x.dtype), self.lengths
        if not offsets.is_const or not 0 < offsets.const.size <= FEW_DIAGONALS or x.dtype == ir.BOOL:
            return dot(self._within().converted(x.dtype), x)
        result = ops.zeros((height, x.shape[1]), x.dtype)
        for k, offset in enumerate(offsets.const.tolist()):
            end = ops.minimum(ops.minimum(ir.as_value(width), data.shape[1]), height + offset)
            length = ir.as_dim(ops.maximum(end - max(offset, 0), 0))
            if length != 0:
                diagonal = ops.read(data, [k, Span(max(offset, 0), 1, length)])
                terms = ops.broadcast(diagonal, (length, x.shape[1]), [0]) * part(x, 0, max(offset, 0), length)
                result = ops.accumulate(result, [Span(max(-offset, 0), 1, length)], terms)
        return result

    def built(self, kind: Any) -> Any:
        return kind((self.data, self.offsets), shape=self.shape)


@dataclass(frozen=True, eq=False)
class Table(Storage):
    """A dict from `row * width + column`, for the formats that are filled one entry at a time."""

    table: Any

    @staticmethod
    def of(shape: tuple[Any, ...], entries: Entries) -> Table:
        entries = entries.canonical()
        keys = wide(entries.rows) * entries.shape[1] + wide(entries.columns)
        dtype = entries.values.dtype
        return Table(shape, dtype, host.current().call(tables.made, fixed(keys), fixed(entries.values), dtype.type(0)))

    def entries(self) -> Entries:
        keys, values = map(value_of, host.current().call(tables.contents, self.table))
        rows = keys // ops.maximum(ir.as_value(self.lengths[1]), 1)
        return Entries.at(self.lengths, rows, keys - rows * self.lengths[1], values).canonical(0).without_zeros()

    def shown(self) -> Storage:
        return Listed.of(self.shape, self.entries(), 0).shown()

    def get(self, rows: Value, columns: Value) -> Value:
        """For one place, or for a vector of them."""
        keys, zero = rows * self.lengths[1] + columns, self.dtype.type(0)
        if not keys.shape:
            return value_of(host.current().call(tables.get, self.table, number(keys), zero))
        return value_of(host.current().call(tables.get_each, self.table, fixed(keys), zero))

    def put(self, rows: Value, columns: Value, values: Value) -> None:
        """In a block, a zero gets an entry only if it has a slope."""
        keys = rows * self.lengths[1] + columns
        if not keys.shape:
            host.current().call(tables.put, self.table, number(keys), number(values, False))
        else:
            host.current().call(tables.put_each, self.table, fixed(keys), fixed(values), fixed(matters(values)))
