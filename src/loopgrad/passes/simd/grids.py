"""Recognises a nest of two loops that fills tables cell by cell, and finds by how much each row must trail the last.

Each trip of the inner loop reads cells at fixed offsets from its own, and then writes. With enough of a lag between
neighbouring rows, the cells that they work on at one time do not depend on one another (Lamport, "The Parallel
Execution of DO Loops", 1974).
"""

from __future__ import annotations

from dataclasses import dataclass

from loopgrad import ir, ops
from loopgrad.analysis.flow import Flow
from loopgrad.ir import Loop, Op
from loopgrad.ops.integers import Affine, affine


@dataclass(frozen=True)
class Grid:
    """`flow` is that of the outer body, whose ops are the `preamble` and then the inner loop."""

    rows: Loop
    cells: Loop
    flow: Flow
    preamble: list[Op]
    # For each carry of the outer loop, its position in that of the inner. Any other of those is a scalar of the row.
    passed: list[int]
    # The updates of tables and the appends, which are left to the end of a trip.
    writes: list[Op]
    # How many steps into the grid a row's first cell lies.
    start: Affine
    lag: int


def grid_of(rows: Loop) -> Grid | None:
    inner = [op for op in rows.body.walk() if op.primitive.repeats]
    if len(inner) != 1 or inner[0].results[0].region is not rows.body:
        return None
    cells, flow = Loop.of(inner[0]), Flow(rows.body)
    own = [op for op in rows.body.ops if op in flow.live]
    if own[-1:] != inner or not all(each.is_counted and not each.options.swap_memory for each in (rows, cells)):
        return None
    passed = [cells.final.index(each) for each in rows.next if each in cells.final]
    if [cells.init[at] for at in passed] != list(rows.carry) or any(map(flow.users.get, rows.carry)):
        return None
    if any(bool(each.shape) != (at in passed) for at, each in enumerate(cells.carry)):
        return None
    chains = [_chain(cells, flow, at) for at in passed]
    tables = [chain for chain in chains if chain and chain[-1].primitive is not ops.append]
    found = _start_and_lag(rows, cells, tables) if all(chains) and tables else None
    writes = [op for chain in chains for op in chain if op.primitive.in_place]
    return found and Grid(rows, cells, flow, own[:-1], passed, writes, *found)


def _chain(cells: Loop, flow: Flow, position: int) -> list[Op]:
    """What a trip does with an array, if that is one append, or reads of elements and then writes. Otherwise empty."""
    version = cells.carry[position]
    steps = [op for op in flow.users.get(version, ()) if op.primitive is ops.read]
    others = [op for op in flow.users.get(version, ()) if op not in steps]
    while len(others) == 1 and others[0].primitive.in_place:
        steps.append(others[0])
        version = others[0].result
        others = flow.users.get(version, [])
        if version.region is not cells.body:
            return []
    if others or version is not cells.next[position] or version is cells.carry[position]:
        return []
    if [op.primitive for op in steps] == [ops.append]:
        row = steps[0].args[1]
        return steps if version.ndim == 1 and (not row.shape or row.made_by(ops.pack)) else []
    return steps if all(op.primitive.takes_index and not ops.index_shape(op.args[1]) for op in steps) else []


def _start_and_lag(rows: Loop, cells: Loop, tables: list[list[Op]]) -> tuple[Affine, int] | None:
    indices = {op: [affine(entry) for entry in op.args[1]] for table in tables for op in table}
    shapes = {tuple(form.terms for form in index) for index in indices.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 2:
        return None
    across = int(cells.index in dict(shape[1]))
    row, column = ([term for term in shape[axis] if rows.body.encloses(term[0])] for axis in (1 - across, across))
    step = [term for term in column if cells.body.encloses(term[0])]
    if row not in ([(rows.index, 1)], [(rows.index, -1)]) or step not in ([(cells.index, 1)], [(cells.index, -1)]):
        return None
    (_, down), (_, along), lag = row[0], step[0], 0
    for table in tables:
        for write in (op for op in table if op.primitive.in_place):
            for other in table:
                gaps = [a.offset - b.offset for a, b in zip(indices[other], indices[write], strict=True)]
                if below := down * gaps[1 - across]:
                    lag = max(lag, 1, 1 - along * gaps[across] * (1 if below > 0 else -1))
    return Affine().plus(Affine(tuple(term for term in column if term not in step)), along), lag


def suits_lanes(op: Op, grid: Grid) -> bool:
    """Whether an op of the nest works on scalars, or is part of a write."""
    primitive, body = op.primitive, grid.rows.body
    if primitive is ops.read:
        return not op.result.shape and (op.args[0] in grid.cells.carry or not body.encloses(op.args[0]))
    if primitive is ops.pack:
        return op.result.ndim == 1 and set(grid.flow.users[op.result]) <= set(grid.writes)
    if primitive is ir.cond_op or isinstance(primitive, ops.Elementwise):
        return not any(result.shape or result.dtype.kind == "c" for result in op.results)
    return primitive is ops.check or primitive.repeats or op in grid.writes
