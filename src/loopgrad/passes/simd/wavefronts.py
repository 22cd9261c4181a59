"""Fills a grid several rows at a time. Each row is a lane, which trails the one before it by the grid's lag.

The lanes stop before a step in which any would fail a check. Each row is then finished in turn by the program's own
code, which usually finds nothing left to do. So the error that is raised is the first in the written order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from loopgrad import ir, ops
from loopgrad.analysis.loops import at_trip
from loopgrad.ir import Value
from loopgrad.ops.integers import affine
from loopgrad.passes.pruning import LiveCopier, replaced
from loopgrad.passes.simd.grids import Grid
from loopgrad.passes.simd.predication import Predicator, are_not_empty

# No row is longer, and none starts further in, so that sums of these cannot wrap.
FARTHEST = 2**48
# Lanes are used if on average at least so many of them have a cell to work on.
FEWEST_BUSY = 3


class _Progress(NamedTuple):
    """By lane: how many cells are done, and at which step the first was. `state` is like the inner loop's carry.

    In that a scalar is a vector, and a stack holds what each step gave for it, with the lanes as its last axis.
    """

    done: Value
    first_step: Value
    state: Sequence[Value]


class Wavefront:
    """`outer` maps the values from around the nest."""

    def __init__(self, grid: Grid, outer: Callable[[Any], Any], width: int) -> None:
        self.grid, self.outer, self.width = grid, outer, width
        self.captured = {value: outer(value) for value in grid.rows.body.captures}
        self.tables = [outer(op.args[0].shape) for op in grid.flow.ops if op.primitive is ops.read]
        # For each stack, by its position in the inner carry, the scalars that a trip appends.
        appends = {grid.cells.carry.index(op.args[0]): op.args[1] for op in grid.writes if op.primitive is ops.append}
        self.appended = {at: (row.made_by(ops.pack) or [(row,)])[0] for at, row in appends.items()}

    def group(self, first: Value, size: Value, carry: Sequence[Value]) -> Sequence[Value]:
        """Record so many rows from the `first`, and give the outer loop's carry after them."""
        cells, given = self.grid.cells, dict(zip(self.grid.passed, carry, strict=True))
        blank = ops.zeros((self.width,), ir.INDEX)
        state = [self._initial(at, each.dtype, given.get(at)) for at, each in enumerate(cells.carry)]

        def in_lanes() -> list[Value]:
            done, first_step, after = self._in_lanes(first, size, state)
            return [done, first_step, *after]

        done, first_step, *state = ir.cond(are_not_empty(self.tables), in_lanes, lambda: [blank, blank, *state])
        carry = [given[at] if at in self.appended else state[at] for at in self.grid.passed]
        finish = functools.partial(self._finish_row, first, _Progress(done, first_step, state))
        return ir.loop(finish, carry, count=size, varying=self.grid.rows.varying).final

    def _initial(self, position: int, dtype: Any, array: Value | None) -> Value:
        if position in self.appended:
            return ops.zeros((0, len(self.appended[position]), self.width), dtype)
        return ops.zeros((self.width,), dtype) if array is None else array

    def _lanes(self, mapping: dict[Value, Value], mask: Value) -> Predicator:
        lanes = Predicator(self.grid.flow.live, {}, mask, may_raise=True)
        lanes.mapping = dict(mapping)
        return lanes

    def _in_lanes(self, first: Value, size: Value, state: Sequence[Value]) -> _Progress:
        grid, cells = self.grid, self.grid.cells
        rows = self._lanes(self.captured, ops.iota(self.width) < size)
        rows.bind(grid.rows.index, first + rows.lanes)
        rows.copy(grid.preamble)
        counts = ops.select(rows.mask, ops.maximum(rows.vector(ir.as_value(cells.count, ir.INDEX)), 0), 0)
        starts = sum((rows.vector(value) * factor for value, factor in grid.start.terms), rows.lanes * grid.lag)
        is_near = ops.reduce((counts < FARTHEST) & (starts < FARTHEST) & (starts > -FARTHEST), "min")
        starts = starts - ops.reduce(ops.select(counts > 0, starts, FARTHEST), "min")
        steps = ops.reduce(ops.select(counts > 0, starts + counts, 0), "max")
        is_usable = ~rows.has_failed & is_near & (steps * FEWEST_BUSY <= ops.reduce(counts, "sum"))
        state = [each if at in grid.passed else rows.vector(cells.init[at]) for at, each in enumerate(state)]

        def step(number: Value, carry: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
            done, *before = carry
            lanes = self._lanes(rows.mapping, ops.eq(number - starts, done) & (done < counts))
            lanes.bind_all(cells.body.params, (done, *before))
            lanes.copy(op for op in cells.body.ops if op not in grid.writes)
            ok = ~lanes.has_failed
            return ok, [done + ops.convert(lanes.mask & ok, ir.INDEX), *self._committed(lanes, first, ok, before)]

        init = [ops.zeros((self.width,), ir.INDEX), *state]
        varying = [(), *((0,) if at in self.appended else () for at in range(len(state)))]
        done, *state = ir.loop(step, init, count=steps, go=is_usable, varying=varying).final
        return _Progress(done, starts, state)

    def _committed(self, lanes: Predicator, first: Value, ok: Value, before: Sequence[Value]) -> list[Value]:
        """The state after a step, of which nothing counts unless it is `ok`."""
        grid, cells, mask, after = self.grid, self.grid.cells, lanes.mask & ok, list(before)
        for at, parts in self.appended.items():
            after[at] = ops.append(before[at], ops.pack([lanes.vector(part) for part in parts]))
        for at in (at for at in range(len(before)) if at not in grid.passed):
            after[at] = ops.select(mask, lanes.vector(cells.next[at]), before[at])
        tables = [at for at in grid.passed if at not in self.appended]

        def in_lane(lane: Value, value: Value) -> Value:
            new = lanes.value(value) if grid.rows.body.encloses(value) else self.outer(value)
            return ops.read(new, [lane]) if new.shape else new

        def written(lane: Value, arrays: Sequence[Value]) -> list[Value]:
            versions = {cells.carry[at]: array for at, array in zip(tables, arrays, strict=True)}
            for op in (op for op in grid.writes if op.primitive is not ops.append):
                own = functools.partial(in_lane, lane)
                place = [at_trip(affine(entry), grid.rows, first + lane, own) for entry in op.args[1]]
                versions[op.result] = op.primitive(versions[op.args[0]], place, own(op.args[2]))
            return [versions[cells.next[at]] for at in tables]

        def commit(lane: Value, arrays: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            return True, ir.cond(ops.read(mask, [lane]), lambda: written(lane, arrays), lambda: arrays)

        final = ir.loop(commit, [before[at] for at in tables], count=self.width, varying=[()] * len(tables)).final
        return replaced(after, tables, final)

    def _finish_row(self, first: Value, made: _Progress, lane: Value, carry: Sequence[Value]) -> tuple[bool, Any]:
        grid, cells = self.grid, self.grid.cells
        copier, done = LiveCopier(grid.flow.live), ops.read(made.done, [lane])
        copier.mapping = self.captured | dict(zip(grid.rows.body.params, (first + lane, *carry), strict=True))
        copier.copy(grid.preamble)
        init = list(copier.values(cells.init))
        for at, each in enumerate(made.state):
            if at in self.appended:
                start, length = ops.select(done > 0, ops.read(made.first_step, [lane]), 0), len(self.appended[at])
                own = ops.read(each, [ops.Span(start, 1, done), ops.Span(0, 1, length), lane])
                init[at] = ops.append(init[at], ops.reshape(own, (done * length,)))
            elif at not in grid.passed:
                init[at] = ops.select(done > 0, ops.read(each, [lane]), init[at])

        def cell(number: Value, values: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            return True, copier.inline(cells.body, (done + number, *values))[1:]

        left = ops.maximum(ir.as_value(copier.values(cells.count), ir.INDEX), 0) - done
        final = ir.loop(cell, init, count=left, varying=cells.varying, options=cells.options).final
        return True, [final[at] for at in grid.passed]
