"""A sparse Jacobian, as a loop that takes the products of `colouring`'s plans until one fits.

Two more products, along irregular directions, show whether the path that ran has an entry that the pattern lacks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import flatten, part
from loopgrad.arrays.sparse import positions
from loopgrad.arrays.sparse.entries import Entries
from loopgrad.autodiff.batching import as_differentiated, stacked
from loopgrad.autodiff.closures import quiet
from loopgrad.autodiff.colouring import Plan, Planner
from loopgrad.autodiff.journals import journalled
from loopgrad.autodiff.linearize import hasty_jvps, irregular, jvp
from loopgrad.autodiff.reverse import vjp
from loopgrad.ir import Dim, Region, Value
from loopgrad.ops.sparse import POSITION

KINDS = Plan((POSITION, 1), (ir.INDEX, 0), (ir.INDEX, 1), *[(POSITION, 1)] * 3, (ir.FLOAT, 1), (ir.BOOL, 0))  # type: ignore[call-arg]
CHECKS = 2
# So many products share one run of the function. A tridiagonal matrix and the checks then take one run.
TOGETHER = 5
# The checks may be off by so many times more in single precision.
SINGLE_LENIENCY = 1e7


class _Products:
    """Those of one function's Jacobian at `x`."""

    def __init__(self, region: Region, x: Value, y: Value, is_symmetric: bool) -> None:
        self.region, self.x, self.is_symmetric = region, x, is_symmetric
        self.height, self.width, self.dtype = y.shape[0], x.shape[0], np.result_type(x.dtype, y.dtype)
        self.length = self.width if is_symmetric else ir.as_dim(ops.maximum(ir.as_value(self.height), self.width))
        self.leniency = SINGLE_LENIENCY if min(x.dtype.itemsize, y.dtype.itemsize) < 8 else 1.0
        self.weights = positions.known(irregular(x.shape, x.dtype))
        # One check is in the units of the arguments, and one in none.
        self.checks = self.weights, self.weights * ops.select(ops.isfinite(x), x, 1)

    def _with_row(self, table: Value, number: Value, product: Value, length: Dim) -> Value:
        row = ops.convert(ops.reshape(product, (length,)), self.dtype)
        return ops.update(table, [number, ops.Span(0, 1, length)], row)

    def table(self, plan: Plan) -> Value:
        colours, first_check = ops.reshape(plan.colours, self.x.shape), plan.colour_count + plan.long_rows.shape[0]
        long_rows = ops.concatenate([ir.constant([-1]), plan.long_rows, ir.constant([-1] * (CHECKS + TOGETHER))])
        runs = ir.as_dim(ops.maximum((first_check + CHECKS + TOGETHER - 1) // TOGETHER, 1))

        def seed(number: Value) -> Value:
            is_chosen = ops.eq(colours, ops.convert(number, POSITION))
            if self.is_symmetric:
                row = ops.read(long_rows, [ops.maximum(number - plan.colour_count + 1, 0)])
                is_chosen |= ops.eq(ops.iota(self.width), row)
            check = ops.select(ops.eq(number, first_check), *self.checks)
            return ops.select(
                number >= first_check, check, ops.select(is_chosen, ops.select(plan.is_search, self.weights, 1), 0)
            )

        def forwards(run: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
            (table,), numbers = carry, [run * TOGETHER + k for k in range(TOGETHER)]
            for number, product in zip(numbers, hasty_jvps(self.region, self.x, list(map(seed, numbers))), strict=True):
                table = self._with_row(table, number, product, self.height)
            return True, [table]

        def carefully(number: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
            (product,) = jvp(self.region, [self.x], [seed(number)])[1]
            return True, [self._with_row(carry[0], number, product, self.height)]

        def backwards(k: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
            (y,), pullback = vjp(self.region, [self.x])
            (row,) = pullback([ops.convert(ops.eq(ops.iota(y.shape[0]), ops.read(plan.long_rows, [k])), y.dtype)])
            return True, [self._with_row(carry[0], plan.colour_count + k, row, self.width)]

        def after(table: Value, fill: Any, count: Dim) -> Value:
            return ir.loop(fill, [table], count=count, varying=[()]).final[0]

        table = after(ops.zeros((runs * TOGETHER, self.length), self.dtype), forwards, runs)
        table = after(table, carefully, ops.select(ops.reduce(ops.isnan(table), "max"), first_check + CHECKS, 0))
        return table if self.is_symmetric else after(table, backwards, plan.long_rows.shape[0])

    def errors(self, plan: Plan, table: Value, values: Value) -> Value:
        """For each row, how far the checks are from what its entries give, as a share of those terms."""
        first_check, zero = plan.colour_count + plan.long_rows.shape[0], ir.constant(0, self.dtype)
        directions = ops.transpose(ops.convert(ops.pack(self.checks), self.dtype))

        def of_row(row: Value) -> list[Value]:
            start, end = (positions.wide(ops.read(plan.indptr, [row + k])) for k in (0, 1))

            def add(k: Value, sums: tuple[Value, ...]) -> tuple[bool, list[Value]]:
                column = ops.convert(ops.read(plan.indices, [start + k]), ir.INDEX)
                terms = [ops.read(values, [start + k]) * ops.read(directions, [column, at]) for at in range(CHECKS)]
                return True, [total + term for total, term in zip(sums, [*terms, *map(abs, terms)], strict=True)]

            sums, worst = ir.loop(add, [zero] * (2 * CHECKS), count=end - start).final, zero
            for at in range(CHECKS):
                found, size = ops.read(table, [first_check + at, row]), sums[CHECKS + at]
                error = abs(found - sums[at]) / (size + abs(found))
                # Zero fits zero. What is not finite could hide anything.
                is_unexplained = ops.convert(ops.ne(size + abs(found), 0), self.dtype)
                worst = ops.maximum(worst, ops.select(ops.isfinite(size) & ~ops.isnan(error), error, is_unexplained))
            return [ops.convert(worst, ir.FLOAT) / self.leniency]

        return stacked(self.height, of_row, [ir.Type(ir.FLOAT)])[0]


def sparse_jacobian(region: Region, x: Value, session: Value, is_symmetric: bool) -> Entries:
    """That of a function from a real vector to a real vector."""
    region, planner = journalled(region), Planner()
    (y,) = as_differentiated(region, [x])
    products, shape = _Products(quiet(region), x, y, is_symmetric), (*y.shape, *x.shape)

    def one_round(number: Value, carry: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
        plan = Plan(*ops.host_effect(planner, (session, number, *shape, *carry[:2]), KINDS))
        table = products.table(plan)
        values = positions.picked(flatten(table), ops.reshape(plan.places, plan.indices.shape))
        errors = products.errors(plan, table, values)
        goes_on = plan.is_search | ops.reduce(errors > ops.reshape(plan.tolerances, y.shape), "max")
        shown = part(table, 0, 0, ir.as_dim(ops.select(plan.is_search, table.shape[0], 0)))
        return goes_on, [ops.ne(shown, 0), errors, plan.indptr, plan.indices, values]

    kinds = ir.FLOAT, POSITION, POSITION, products.dtype
    empty = [ops.zeros((0, 0), ir.BOOL), *(ops.zeros((0,), dtype) for dtype in kinds)]
    *_, indptr, indices, values = ir.loop(one_round, empty, varying=[range(each.ndim) for each in empty]).final
    indptr = ops.reshape(indptr, (y.shape[0] + 1,))
    return Entries.at(shape, positions.owners(indptr, indices.shape[0]), indices, values, None, 0, indptr, True)
