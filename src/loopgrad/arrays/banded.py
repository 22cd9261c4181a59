"""Banded linear systems, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate, flatten, pad, part
from loopgrad.arrays.mapping import map_rows
from loopgrad.arrays.solving import System
from loopgrad.ir import Dim, Value
from loopgrad.ops import Span
from loopgrad.ops.given import Values

# A run this short is read and written an element at a time: a vector that overlaps the last step's stores would stall.
LONGEST_SCALAR_RUN = 6


def _places(run: Span) -> list[Dim] | None:
    is_short = isinstance(run.length, int) and 0 < run.length <= LONGEST_SCALAR_RUN
    return [run.start + k * run.step for k in range(run.length)] if is_short else None  # type: ignore[arg-type]


def _read(x: Value, run: Span) -> Value:
    return ops.pack([ops.read(x, [at]) for at in places]) if (places := _places(run)) else ops.read(x, [run])


def _written(x: Value, run: Span, new: Value, write: Callable[..., Value] = ops.update) -> Value:
    if not (places := _places(run)):
        return write(x, [run], new)
    for k, at in enumerate(places):
        x = write(x, [at], ops.read(new, [k]))
    return x


@dataclass(frozen=True)
class _Band:
    """The elements of a band by columns, with room above each for what the exchanges of rows add.

    There are `above + below` columns of zeros past the end, so no step has to be cut short.
    """

    below: Dim
    reach: Dim

    def at(self, row: Dim, column: Dim) -> Dim:
        return column * (self.below + self.reach) + row + self.reach

    def down(self, row: Dim, column: Dim, count: Dim) -> Span:
        return Span(self.at(row, column), 1, count)

    def across(self, row: Dim, column: Dim) -> Span:
        return Span(self.at(row, column), self.below + self.reach, self.reach + 1)

    def eliminated(self, k: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        band, pivots = carry
        pivot = k + ops.arg_extreme(abs(_read(band, self.down(k, k, self.below + 1))), "max", 0)

        def exchanged() -> list[Value]:
            first, second = self.across(k, k), self.across(pivot, k)
            old, new = _read(band, first), _read(band, second)
            return [_written(_written(band, first, new), second, old)]

        (swapped,) = ir.cond(ops.eq(pivot, k), lambda: [band], exchanged)
        multiples = _read(swapped, self.down(k + 1, k, self.below)) / ops.read(swapped, [self.at(k, k)])

        def reduced(j: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
            change = multiples * -ops.read(carry[0], [self.at(k, k + 1 + j)])
            return True, [_written(carry[0], self.down(k + 1, k + 1 + j, self.below), change, ops.accumulate)]

        start = _written(swapped, self.down(k + 1, k, self.below), multiples)
        return True, [ir.loop(reduced, [start], count=self.reach).final[0], ops.update(pivots, [k], pivot)]


def _exchanged(x: Value, i: Dim, j: Dim) -> Value:
    first, second = ops.read(x, [i]), ops.read(x, [j])
    return ops.update(ops.update(x, [i], second), [j], first)


class _Banded(System):
    """`a` has a row for each diagonal, as in SciPy. Its factors are the band, the pivots and both widths."""

    def substituted(self, factors: Values, b: Value) -> Value:
        (found,) = map_rows(lambda column: [self._column(factors, column)], ops.transpose(b))
        return ops.transpose(found)

    def _column(self, factors: Values, b: Value) -> Value:
        (band, pivots, below, above), order = factors, b.shape[0]
        layout = _Band(ir.as_dim(below), ir.as_dim(below + above))
        reach, lower = layout.reach, layout.below

        def by_lower(k: Value, x: Value) -> Value:
            multiples, rows = _read(band, layout.down(k + 1, k, lower)), Span(reach + k + 1, 1, lower)
            pair = reach + k, reach + ops.read(pivots, [k])
            if self.transposed:
                return _exchanged(ops.accumulate(x, pair[:1], -(multiples @ _read(x, rows))), *pair)
            x = _exchanged(x, *pair)
            return _written(x, rows, multiples * -ops.read(x, pair[:1]), ops.accumulate)

        def by_upper(k: Value, x: Value) -> Value:
            column, rows = _read(band, layout.down(k - reach, k, reach)), Span(k, 1, reach)
            rest = ops.read(x, [reach + k])
            found = (rest - column @ _read(x, rows) if self.transposed else rest) / ops.read(band, [layout.at(k, k)])
            x = ops.update(x, [reach + k], found)
            return x if self.transposed else _written(x, rows, column * -found, ops.accumulate)

        first, second = (by_upper, by_lower) if self.transposed else (by_lower, by_upper)
        x = pad(b, [(reach, lower)], ir.constant(0, b.dtype))
        (x,) = ir.loop(lambda k, carry: (True, [first(k, *carry)]), [x], count=order).final
        (x,) = ir.loop(lambda k, carry: (True, [second(order - 1 - k, *carry)]), [x], count=order).final
        return part(x, 0, reach, order)

    def product(self, factors: Values, a: Value, x: Value) -> Value:
        (below, above), (order, sides) = map(ir.as_dim, factors[2:]), x.shape
        padded = pad(x, [(above, below), (0, 0)], ir.constant(0, x.dtype))

        def add_diagonal(r: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
            diagonal, shifted = ops.broadcast(ops.read(a, [r]), x.shape, [0]), [Span(r, 1, order)]
            if self.transposed:
                return True, [carry[0] + diagonal * ops.read(padded, shifted)]
            return True, [ops.accumulate(carry[0], shifted, diagonal * x)]

        start = ops.zeros((order, sides) if self.transposed else padded.shape, x.dtype)
        (total,) = ir.loop(add_diagonal, [start], count=a.shape[0]).final
        return total if self.transposed else part(total, 0, above, order)

    def outer(self, factors: Values, left: Value, right: Value) -> Value:
        (below, above), order = map(ir.as_dim, factors[2:]), left.shape[0]
        padded, count = pad(left, [(above, below), (0, 0)], ir.constant(0, left.dtype)), ir.as_dim(below + above + 1)

        def diagonal(r: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
            return True, [ops.update(carry[0], [r], ops.reduce(part(padded, 0, r, order) * right, "sum", [1]))]

        return ir.loop(diagonal, [ops.zeros((count, order), left.dtype)], count=count).final[0]


def solve_banded(below: Dim, above: Dim, diagonals: Value, b: Value) -> tuple[Value, Value]:
    """The solution for a matrix `b`, and whether there is one."""
    order, layout = b.shape[0], _Band(below, ir.as_dim(below + above))
    rows = coordinate(diagonals.shape, 0) + coordinate(diagonals.shape, 1) - above
    columns = ops.transpose(ops.select((rows >= 0) & (rows < order), diagonals, 0))
    start = flatten(pad(columns, [(0, layout.reach), (below, 0)], ir.constant(0, b.dtype)))
    band, pivots = ir.loop(layout.eliminated, [start, ops.zeros((order,), ir.INDEX)], count=order).final
    diagonal = ops.read(band, [Span(layout.reach, below + layout.reach + 1, order)])
    widths = ir.as_value(below, ir.INDEX), ir.as_value(above, ir.INDEX)
    return _Banded().solved((diagonals, band, pivots, *widths), b), ops.reduce(ops.ne(diagonal, 0), "min")
