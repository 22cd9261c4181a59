"""Arrays of one rank and many shapes, held in two arrays that a loop can carry."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.ir import Dim, Value
from loopgrad.ops import Span
from loopgrad.tf.kernels import arrays, ragged, require

# What is known of the shape of some arrays. None stands for a length that differs or is unknown.
Pattern: TypeAlias = tuple[int | Value | None, ...]


def common(a: Pattern, b: Pattern) -> Pattern:
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


class Packed(NamedTuple):
    """A row of `table` has an item's place in `flat` plus one, and its shape. It is all zeros until that is written."""

    flat: Value
    table: Value
    element: Pattern

    @staticmethod
    def of_rows(rows: Value, is_written: Value | None = None) -> Packed:
        count, *element = rows.shape
        columns = [ops.iota(count) * ops.size(element) + 1, *(ops.full([count], n, ir.INDEX) for n in element)]
        if is_written is not None:
            columns = [ops.select(ops.reshape(is_written, [count]), column, 0) for column in columns]
        return Packed(arranging.flatten(rows), ops.transpose(ops.pack(columns)), tuple(element))

    @staticmethod
    def split(x: Value, lengths: Value) -> Packed:
        """The parts of an array along its first axis."""
        lengths, rest = arrays.as_positions(lengths), x.shape[1:]
        require(lengths >= 0, "a part's length is negative")
        require(ops.eq(ops.reduce(lengths, "sum"), x.shape[0]), "the lengths do not add up to {}", x.shape[0])
        starts = (ops.cumsum(lengths, 0) - lengths) * ops.size(rest)
        columns = [starts + 1, lengths, *(ops.full(lengths.shape, n, ir.INDEX) for n in rest)]
        return Packed(arranging.flatten(x), ops.transpose(ops.pack(columns)), (None, *rest))

    @property
    def is_written(self) -> Value:
        return self._column(0) > 0

    def read(self, position: Dim) -> Value:
        place = ops.read(self.table, [position, 0])
        if None not in self.element:  # as in `Stacked`
            shape = [n for n in self.element if n is not None]
            return ir.cond(place > 0, lambda: [self._at(place, shape)], lambda: [ops.zeros(shape, self.flat.dtype)])[0]
        require(place > 0, "the item {} was never written, and its shape is not known", position)
        shape = [
            ir.as_dim(ops.read(self.table, [position, 1 + axis])) if length is None else length
            for axis, length in enumerate(self.element)
        ]
        return self._at(place, shape)

    def _at(self, place: Value, shape: Sequence[Dim]) -> Value:
        return ops.reshape(ops.read(self.flat, [Span(place - 1, 1, ops.size(shape))]), shape)

    def written(self, position: Dim, item: Value) -> Packed:
        """The item goes at the end of `flat`, and the one that it replaces stays there unused."""
        row = ops.pack([ir.as_value(n, ir.INDEX) for n in (self.flat.shape[0] + 1, *item.shape)])
        flat = ops.append(self.flat, ops.reshape(item, [ops.size(item.shape)]))
        return Packed(flat, ops.update(self.table, [position], row), common(self.element, item.shape))

    def stacked(self) -> Value:
        count, element = self.table.shape[0], [self._agreed(axis) for axis in range(len(self.element))]
        shape = (count, ops.size(element))
        places = arrays.along(self._column(0), shape, 0)
        # An item that was never written reads the zeros that are put first.
        padded = ops.concatenate([ops.zeros(shape[1:], self.flat.dtype), self.flat])
        starts = ops.select(places > 0, places - 1 + shape[1], 0)
        return ops.reshape(ops.gather(padded, [starts + arranging.coordinate(shape, 1)]), (count, *element))

    def concatenated(self, leading: Value | None = None) -> tuple[Value, Value]:
        """The items joined along their first axis, and each one's length on it. `leading` has the unwritten ones'."""
        rest = [self._agreed(axis) for axis in range(1, len(self.element))]
        lengths = self._column(1) if leading is None else ops.select(self.is_written, self._column(1), leading)
        shape = (ir.as_dim(ops.reduce(lengths, "sum")), *rest)
        return ops.reshape(self._elements(lengths * ops.size(rest), ops.size(shape)), shape), lengths

    def plus(self, other: Packed) -> Packed:
        """An item that only one of the two has stays as it is."""
        other = other._replace(table=arrays.conform(other.table, self.table.shape))
        ours, theirs = (arranging.part(each.table, 1, 1, len(self.element)) for each in (self, other))
        agree = ops.reduce(ops.eq(ours, theirs), "min", [1])
        require(agree | ~self.is_written | ~other.is_written, "two items to add differ in shape")
        shapes, is_written = ops.maximum(ours, theirs), self.is_written | other.is_written
        counts = ops.select(is_written, ops.reduce(shapes, "prod", [1]), 0)
        places, size = (
            ops.select(is_written, ops.cumsum(counts, 0) - counts + 1, 0),
            ir.as_dim(ops.reduce(counts, "sum")),
        )
        table = ops.concatenate([ops.reshape(places, (*places.shape, 1)), shapes], 1)
        return Packed(
            self._elements(counts, size) + other._elements(counts, size), table, common(self.element, other.element)
        )

    def _elements(self, counts: Value, size: Dim) -> Value:
        """So many elements of each item in turn, with zeros for an item that was never written."""
        items, offsets = ragged.owners(counts, size)
        places = ops.gather(self._column(0), [items])
        padded = ops.concatenate([ops.zeros([1], self.flat.dtype), self.flat])
        return ops.gather(padded, [ops.select(places > 0, places + offsets, 0)])

    def _column(self, number: int) -> Value:
        return ops.read(self.table, [Span(0, 1, self.table.shape[0]), number])

    def _agreed(self, axis: int) -> Dim:
        """The length that all the written items have on an axis."""
        if (known := self.element[axis]) is not None:
            return known
        lengths = self._column(1 + axis)
        longest = ops.maximum(ops.reduce(lengths, "max"), 0)
        require(ops.eq(lengths, longest) | ops.eq(self._column(0), 0), "its items differ in shape")
        return ir.as_dim(longest)
