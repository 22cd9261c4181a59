"""Parts an independent trip in two: work that gives scalars and leaves the carry alone, and a commit of those scalars.

A scalar accumulator starts each trip from nothing. Each place that a trip writes in an array becomes a cell: a value,
and a flag that says whether it was written.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from loopgrad import ir, ops
from loopgrad.ir import Dim, Loop, Op, Value
from loopgrad.ops.integers import Affine, affine, build
from loopgrad.ops.reductions import reduction_identity
from loopgrad.passes.expansions import combiner
from loopgrad.passes.flow import Flow
from loopgrad.passes.independence import Reduction, Thread
from loopgrad.passes.splitting import Splitter

MOST_CELLS = 16


class Cell(NamedTuple):
    """A write that the commit makes, at a place that it can compute from the trip's index."""

    write: ir.Primitive
    place: tuple[Dim, ...]


def cells_of(loop: Loop, thread: Thread) -> list[Cell] | None:
    """The cells that can stand for a carried array during a trip, if there are such."""
    writes = [op for op in thread.steps if op.primitive is not ops.read]
    kinds = {op.primitive for op in writes}
    if len(kinds) != 1 or any(op.args[-1].shape for op in writes):
        return None
    (kind,) = kinds
    if kind is ops.append:
        return [Cell(kind, ())] if len(writes) == 1 and not in_inner_loop(loop, writes[0].result) else None
    if kind not in (ops.update, ops.accumulate):
        return None
    places = list(dict.fromkeys(op.args[1] for op in thread.steps))
    if len(places) > MOST_CELLS or not all(_follows_index(loop, entry) for place in places for entry in place):
        return None
    is_ordered = kind is ops.update or len(writes) < len(thread.steps)
    if is_ordered and not all(itertools.starmap(_are_apart, itertools.combinations(places, 2))):
        return None
    return [Cell(kind, place) for place in places]


def in_inner_loop(loop: Loop, value: Value) -> bool:
    region = value.region
    while region is not None and region is not loop.body and not region.params:
        region = region.parent
    return region is not loop.body


def _follows_index(loop: Loop, entry: Dim | ops.Span) -> bool:
    if isinstance(entry, ops.Span):
        return False
    return all(value is loop.index or not loop.body.encloses(value) for value, _ in affine(entry).terms)


def _are_apart(a: tuple[Dim, ...], b: tuple[Dim, ...]) -> bool:
    gaps = [affine(m).plus(affine(n), -1) for m, n in zip(a, b, strict=True)]
    return any(gap.offset and not gap.terms for gap in gaps)


class Trip(Splitter):
    """`outer` maps the values from around the loop. `cells` is by position in the carry, for the arrays."""

    def __init__(
        self, loop: Loop, flow: Flow, threads: Sequence[Thread], cells: dict[int, list[Cell]], outer: ir.Copier
    ) -> None:
        super().__init__(flow.live)
        self.loop, self.threads, self.cells, self.outer = loop, threads, cells, outer
        self.owners = {version: position for position in cells for version in threads[position].versions}

    def value(self, old: Value) -> Value:
        return self.mapping[old] if old in self.mapping else self.outer.value(old)

    def width(self, joined: Value) -> int | None:
        return 2 * len(self.cells[self.owners[joined]]) if joined in self.owners else None

    def work(self, index: Value, carry: Sequence[Value]) -> list[Value]:
        """Record a trip's work, and give the scalars that `commit` takes."""
        self.bind(self.loop.index, index)
        for position, (old, new) in enumerate(zip(self.loop.carry, carry, strict=True)):
            role = self.threads[position].role
            if position in self.cells:
                self.mapping[old] = new
                self.hold(old, [ir.constant(-0.0, old.dtype), ir.constant(False)] * len(self.cells[position]))
            elif isinstance(role, Reduction):
                self.mapping[old] = ir.constant(reduction_identity(role.kind, old.dtype))
        self.copy(self.loop.body.ops)
        return [part for following in self.loop.next for part in self.parts.get(following) or [self.value(following)]]

    def emit(self, op: Op) -> Sequence[Value]:
        if op.regions or not op.operands or op.operands[0] not in self.owners:
            return super().emit(op)
        position, place = self.owners[op.args[0]], () if op.primitive is ops.append else op.args[1]
        cells, parts = self.cells[position], list(self.parts[op.args[0]])
        slot = 2 * [cell.place for cell in cells].index(place)
        adds, (held, written) = cells[0].write is ops.accumulate, parts[slot : slot + 2]
        if op.primitive is ops.read:
            before = ops.read(self.value(self.loop.carry[position]), self.values(place))
            return (before + held if adds else ops.select(written, held, before),)
        value = self.value(op.args[-1])
        parts[slot : slot + 2] = held + value if adds else value, ir.constant(True)
        return (self.hold(op.result, parts),)

    def commit(self, index: Value, carry: Sequence[Value], scalars: Sequence[Value]) -> list[Value]:
        """The carry after the trip with this index, whose work gave these scalars."""
        remaining, following = iter(scalars), []
        for position, value in enumerate(carry):
            role = self.threads[position].role
            if position in self.cells:
                for cell in self.cells[position]:
                    value = self._write(cell, value, index, next(remaining), next(remaining))
            elif isinstance(role, Reduction):
                value = combiner(role.kind, value.dtype)(value, next(remaining))
            else:
                value = next(remaining)
            following.append(value)
        return following

    def _write(self, cell: Cell, array: Value, index: Value, value: Value, written: Value) -> Value:
        def position(entry: Dim) -> Value:
            form = affine(entry)
            terms = [(index if x is self.loop.index else self.outer.value(x), factor) for x, factor in form.terms]
            return build(Affine(tuple(terms), form.offset))

        where = () if cell.write is ops.append else (tuple(map(position, cell.place)),)
        return ir.cond(written, lambda: [cell.write(array, *where, value)], lambda: [array])[0]
