"""A sparse matrix as a list of entries, and what can be done with that. Nothing here checks its arguments.

SciPy drops an entry that comes out as zero. Here it stays, marked as not stored, if it has a slope. After a sum or a
product it stays anyway, so that the pattern depends on no value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate, flatten, part
from loopgrad.arrays.sparse import positions
from loopgrad.arrays.sparse.positions import compressed, expanded, known, narrow, picked, summed, where, wide
from loopgrad.ir import Dim, Value
from loopgrad.ops.given import slope_size
from loopgrad.ops.sparse import POSITION, product_pattern, sparse_dot, sparse_product


def has_slope(x: Value) -> Value:
    return ops.ne(slope_size(x), 0)


def matters(x: Value) -> Value:
    """Which elements are other than zero, or have a slope."""
    return ops.ne(x, 0) | has_slope(x)


@dataclass(frozen=True)
class Entries:
    """Several may have one place, and then add up. `rows` and `columns` are int32."""

    shape: tuple[Dim, Dim]
    rows: Value
    columns: Value
    values: Value
    # Which of them SciPy would have. None stands for all.
    stored: Value | None = None
    # The axis by which they are in order, if any, and where each row or column starts, if that is at hand.
    major: int | None = None
    pointers: Value | None = None
    # They are in order along the other axis too, and no two have one place.
    is_canonical: bool = False

    @staticmethod
    def at(shape: Sequence[Dim], rows: Value, columns: Value, values: Value, *rest: Any, **named: Any) -> Entries:
        """The three vectors have one length, by whatever names."""
        given = [narrow(rows), narrow(columns), values]
        length = next((x.shape for x in given if isinstance(x.shape[0], int)), given[0].shape)
        height, width = map(positions.known_length, shape)
        return Entries((height, width), *(ops.reshape(x, length) for x in given), *rest, **named)

    @staticmethod
    def of_dense(x: Value) -> Entries:
        kept = where(flatten(matters(x)))
        rows = kept // ops.maximum(x.shape[1], 1)
        values = ops.gather(flatten(x), [kept])
        return Entries.at(x.shape, rows, kept - rows * x.shape[1], values, major=0, is_canonical=True).without_zeros()

    @staticmethod
    def of_block(x: Value) -> Entries:
        """Every element of a dense matrix, of which the zeros are not stored."""
        rows, columns = (flatten(coordinate(x.shape, axis)) for axis in (0, 1))
        return Entries.at(x.shape, rows, columns, flatten(x), major=0, is_canonical=True).without_zeros()

    @property
    def count(self) -> Dim:
        return self.values.shape[0]

    @property
    def is_stored(self) -> Value:
        return ops.full((self.count,), True) if self.stored is None else self.stored

    @property
    def indptr(self) -> Value:
        """They are in order by some axis."""
        assert self.major is not None
        if self.pointers is not None:
            return self.pointers
        counts = summed(ir.constant(1, POSITION), self.along(self.major), self.shape[self.major])
        return positions.running_totals(counts)

    @property
    def T(self) -> Entries:
        major = None if self.major is None else 1 - self.major
        return replace(self, shape=self.shape[::-1], rows=self.columns, columns=self.rows, major=major)

    def along(self, axis: int) -> Value:
        return self.columns if axis else self.rows

    def with_values(self, values: Value) -> Entries:
        """What is not stored stays zero, though it has been multiplied by an infinity."""
        if self.stored is not None and values.dtype.kind in "fc":
            values = ops.select(self.stored | ops.eq(values - values, 0), values, 0)
        return replace(self, values=values)

    def converted(self, dtype: Any) -> Entries:
        return replace(self, values=ops.convert(self.values, dtype))

    def without_zeros(self) -> Entries:
        return replace(self, stored=ops.ne(self.values, 0))

    def taken(self, places: Value) -> Entries:
        """Those at some places in the list. The places rise, or the caller says what order is left."""
        stored = None if self.stored is None else picked(self.stored, places)
        rows, columns = (known(picked(each, places)) for each in (self.rows, self.columns))
        return replace(
            self, rows=rows, columns=columns, values=picked(self.values, places), stored=stored, pointers=None
        )

    def filtered(self, mask: Value) -> Entries:
        return self.taken(where(mask))

    def pruned(self) -> Entries:
        """Without the entries that are not stored and have no slope."""
        return self if self.stored is None else self.filtered(self.stored | has_slope(self.values))

    def only_stored(self) -> Entries:
        return self if self.stored is None else replace(self, stored=None).taken(ops.nonzero(self.stored))

    def canonical(self, major: int | None = None) -> Entries:
        """In order by an axis, or else by whichever takes less work."""
        major = (self.major or 0) if major is None else major
        if major == 1:
            return self.T.canonical(0).T
        if self.is_canonical and self.major == 0:
            return self
        return self._merged()[0]

    def _merged(self) -> tuple[Entries, Value]:
        """In canonical order by rows, and the place there of each entry."""
        indptr, indices, slots = compressed(self.rows, self.columns, *self.shape)
        count = indices.shape[0]
        values = summed(self.values, slots, count)
        stored = None if self.stored is None else summed(self.stored, slots, count)
        rows = positions.owners(indptr, count)
        return Entries.at(self.shape, rows, indices, values, stored, 0, indptr, True), slots

    def by_rows(self) -> Entries:
        return self if self.major == 0 else self.canonical(0)

    def dense(self) -> Value:
        places = wide(self.rows) * self.shape[1] + wide(self.columns)
        return ops.reshape(summed(self.values, places, ops.size(self.shape)), self.shape)


def joined(shape: Sequence[Dim], parts: Sequence[Entries], corners: Sequence[tuple[Dim, Dim]] = ()) -> Entries:
    """All the entries of matrices of one dtype, each moved to its corner."""
    placed = list(zip(parts, corners or [(0, 0)] * len(parts), strict=True))
    rows, columns = ([wide(x.along(axis)) + corner[axis] for x, corner in placed] for axis in (0, 1))
    rows, columns, values = map(ops.concatenate, (rows, columns, [x.values for x in parts]))
    made = Entries.at(shape, rows, columns, values)
    if all(x.stored is None for x in parts):
        return made
    return replace(made, stored=ops.reshape(ops.concatenate([x.is_stored for x in parts]), (made.count,)))


def aligned(a: Entries, b: Entries, major: int = 0) -> tuple[Entries, Entries]:
    """Two matrices of one shape, with one canonical pattern. Neither says which of its entries are stored."""
    if major == 1:
        first, second = aligned(a.T, b.T)
        return first.T, second.T
    if a.rows is b.rows and a.columns is b.columns:
        return replace(a, stored=None).canonical(0), replace(b, stored=None).canonical(0)
    both, slots = replace(joined(a.shape, [a, b.converted(a.values.dtype)]), stored=None)._merged()
    first, second = (
        replace(both, values=summed(x.values, part(slots, 0, start, x.count), both.count))
        for x, start in ((a, 0), (b, a.count))
    )
    return first, second


def combined(combine: Callable[[Value, Value], Value], a: Entries, b: Entries, major: int) -> Entries:
    """An elementwise function that gives zero for two zeros."""
    first, second = aligned(a, b, major)
    return replace(first, values=combine(first.values, second.values)).without_zeros()


def product(a: Entries, b: Entries, major: int) -> Entries:
    """Of two matrices of one dtype."""
    if major == 1:
        return product(b.T, a.T, 0).T
    # Dropped zeros would breed in a chain of products.
    a, b = ((x if x.columns.is_const and x.rows.is_const else x.pruned()).by_rows() for x in (a, b))
    dtype = a.values.dtype
    patterns, width = (a.indptr, a.columns, b.indptr, b.columns), b.shape[1]
    count = positions.last_of(known(product_pattern(width, 0, *patterns)[0]))
    indptr, indices = map(known, product_pattern(width, count, *patterns))
    factors = (ops.convert(x.values, POSITION if dtype == ir.BOOL else dtype) for x in (a, b))
    skips_zeros = a.stored is not None or b.stored is not None
    values = ops.convert(sparse_product(*factors, 2, skips_zeros, width, *patterns, indptr, indices), dtype)
    rows = positions.owners(indptr, count)
    return Entries.at((a.shape[0], width), rows, indices, values, None, 0, indptr).without_zeros()


def kronecker(a: Entries, b: Entries) -> Entries:
    shape = [ir.as_dim(m * n) for m, n in zip(a.shape, b.shape, strict=True)]
    a, b = (x.taken(flatten(coordinate((a.count, b.count), axis))) for axis, x in enumerate((a, b)))
    rows, columns = (wide(a.along(axis)) * b.shape[axis] + wide(b.along(axis)) for axis in (0, 1))
    stored = None if a.stored is None and b.stored is None else a.is_stored & b.is_stored
    values = a.values & b.values if a.values.dtype == ir.BOOL else a.values * b.values
    return Entries.at(shape, rows, columns, values, stored).with_values(values)


def dot(a: Entries, x: Value) -> Value:
    """The product with a dense matrix of the same dtype."""
    if a.major != 0 and a.rows.is_const and a.columns.is_const:
        a = a.canonical(0)
    if a.major is not None and x.dtype.kind in "fc":
        pattern = a.indptr, a.along(1 - a.major), a.shape[0]
        return sparse_dot(a.values, x, *pattern, a.major == 1, a.stored is not None)
    dtype, shape = POSITION if x.dtype == ir.BOOL else x.dtype, (a.count, x.shape[1])
    terms = ops.broadcast(ops.convert(a.values, dtype), shape, [0]) * ops.convert(picked(x, a.columns), dtype)
    if a.stored is not None and dtype.kind in "fc":
        terms = ops.select(ops.broadcast(a.stored, shape, [0]) | ops.eq(terms - terms, 0), terms, 0)
    return ops.convert(ops.scatter_add(ops.zeros((a.shape[0], x.shape[1]), dtype), [wide(a.rows)], terms), x.dtype)


def rows_of(a: Entries, chosen: Value | ops.Span) -> Entries:
    """`a[chosen, :]`."""
    if isinstance(chosen, ops.Span) and chosen == (0, 1, a.shape[0]):
        return a
    if isinstance(chosen, ops.Span) and chosen.step == 1 and a.major != 0:
        a = a.filtered((wide(a.rows) >= chosen.start) & (wide(a.rows) < chosen.start + chosen.length))
        return replace(a, shape=(chosen.length, a.shape[1]), rows=narrow(wide(a.rows) - chosen.start))
    wanted = known(chosen.start + chosen.step * ops.iota(chosen.length)) if isinstance(chosen, ops.Span) else chosen
    count, shape = wanted.shape[0], (wanted.shape[0], a.shape[1])
    if a.major == 0:
        rows, places = expanded(wanted, a.indptr)
        return replace(a.taken(places), shape=shape, rows=rows)
    indptr, targets, _ = compressed(wanted, positions.steps(count), a.shape[0], count)
    places, found = expanded(a.rows, indptr)
    stays_sorted = a.is_canonical and wanted.is_const and bool((wanted.const[1:] > wanted.const[:-1]).all())
    return replace(a.taken(places), shape=shape, rows=known(picked(targets, found)), is_canonical=stays_sorted)


def matches(a: Entries, rows: Value, columns: Value) -> tuple[Value, Value]:
    """Each entry that lies at one of these places: which place that is, and where the entry is in the list."""
    if a.major == 1:
        return matches(a.T, columns, rows)
    queries, places = expanded(rows, a.indptr)
    hits = where(ops.eq(wide(picked(a.columns, places)), picked(wide(columns), queries)))
    return known(picked(queries, hits)), known(picked(places, hits))


def assigned(a: Entries, new: Entries) -> Entries:
    """`a` with the values of `new` at its places. Where it has several for one, the last stays."""
    both, slots = joined(a.shape, [a, new]).T._merged() if a.major == 1 else joined(a.shape, [a, new])._merged()
    values = ops.scatter(both.values, [wide(part(slots, 0, a.count, new.count))], new.values)
    return replace(both.T if a.major == 1 else both, values=values)


def triangular_solve(a: Entries, diagonal: Value, b: Value, lower: bool) -> Value:
    """`a` has only the entries beside the diagonal, and `b` is a vector or a matrix."""
    a = a.by_rows()
    indptr, columns, size = wide(a.indptr), wide(a.columns), a.shape[0]

    def solve_row(done: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        row, (x,) = done if lower else size - 1 - done, carry
        start = ops.read(indptr, [row])

        def subtract(k: Value, left: tuple[Value, ...]) -> tuple[bool, list[Value]]:
            return True, [left[0] - ops.read(a.values, [start + k]) * ops.read(x, [ops.read(columns, [start + k])])]

        (left,) = ir.loop(subtract, [ops.read(x, [row])], count=ops.read(indptr, [row + 1]) - start, varying=[()]).final
        return True, [ops.update(x, [row], left / ops.read(diagonal, [row]))]

    return ir.loop(solve_row, [b], count=size, varying=[()]).final[0]
