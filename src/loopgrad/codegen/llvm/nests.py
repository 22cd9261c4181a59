"""Writes a scheduled kernel as nested loops around explicit vector code."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from loopgrad.codegen.llvm.frames import Frame
from loopgrad.codegen.llvm.lanes import Lanes, combine
from loopgrad.codegen.llvm.symbols import BIT
from loopgrad.codegen.llvm.terms import Term, llvm_type
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Splat, Stored, direction
from loopgrad.codegen.plan.indices import Int, less, limit, round_down, size
from loopgrad.codegen.plan.kernels import Kernel, Store
from loopgrad.codegen.plan.rounding import Rounding
from loopgrad.codegen.plan.scheduling.axes import PLAIN_TERMS
from loopgrad.codegen.plan.scheduling.statements import Nest

SHORTEST_BLOCK_COPY = 16


class _Total:
    """A reduction that stays in a vector while the innermost loops run.

    A long pairwise sum is taken in blocks, which are added up with Kahan's compensation.
    """

    def __init__(self, frame: Frame, store: Store, width: int, shape: Sequence[Int]) -> None:
        assert store.kind is not None
        self.store, dtype = store, store.source.dtype
        self.identity = frame.code.constant(arrays.identity(store.kind, dtype).scalar, llvm_type(dtype, width))
        steps = limit(size([*shape[:-1], -(-limit(shape[-1]) // width)]))
        self.is_compensated = store.rounding is Rounding.PAIRWISE and steps > PLAIN_TERMS
        self.recent = frame.code.variable(self.identity)
        self.earlier = frame.code.variable(self.identity) if self.is_compensated else self.recent

    def add(self, lanes: Lanes, term: Term) -> None:
        term = term if lanes.active is None else lanes.mask.select(term, self.identity)
        self.recent.value = combine(self.store, self.recent.value, term)

    def end_block(self) -> None:
        """What the rounding has lost starts the next block."""
        earlier, recent = self.earlier.value, self.recent.value
        self.earlier.value = total = earlier + recent
        lost = recent - (total - earlier)
        self.recent.value = (lost - lost == 0).select(lost, 0)

    def folded(self, width: int = 1) -> Any:
        vector = self.earlier.value + self.recent.value if self.is_compensated else self.recent.value
        if vector.lane == BIT and vector.width > width == 1:
            return vector.intrinsic("vector.reduce.or" if self.store.kind == "max" else "vector.reduce.and")
        while (half := vector.width // 2) >= max(width, 2):
            vector = combine(self.store, vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
        return combine(self.store, vector.extract(0), vector.extract(1)) if vector.width > width else vector


def _folded_together(totals: Sequence[_Total]) -> Any:
    """A vector with a lane for each total. Two vectors are halved at a time, which takes far fewer steps."""
    count, store = len(totals), totals[0].store
    vectors, run = [total.folded(count) for total in totals], 1
    while len(vectors) > 1:
        evens = [start + side + n for start in range(0, count, 2 * run) for side in (0, count) for n in range(run)]
        odds, pairs = [place + run for place in evens], zip(vectors[::2], vectors[1::2], strict=True)
        vectors, run = [combine(store, a.shuffle(evens, b), a.shuffle(odds, b)) for a, b in pairs], 2 * run
    return vectors[0]


# For each of a kernel's stores, its total, if it has one yet.
Totals: TypeAlias = Sequence[_Total | None]


def write_nest(frame: Frame, nest: Nest, poll: Callable[[Int], None] | None = None) -> None:
    """`poll` counts so many cycles and looks for Ctrl-C."""
    if nest.kernel.shape:
        _Writer(frame, nest, poll).walk(nest.kernel, [None] * len(nest.kernel.stores))
    else:
        Lanes(frame).run(nest.kernel.stores)


class _Writer:
    def __init__(self, frame: Frame, nest: Nest, poll: Callable[[Int], None] | None) -> None:
        self.frame, self.nest, self.poll = frame, nest, poll

    def walk(self, kernel: Kernel, outer: Totals) -> None:
        """The loops over the axes that are left. A store that reduces them all gets a total."""
        frame = self.frame
        frame.prepare([*kernel.scalars, *kernel.views])
        totals = [
            _Total(frame, store, self.nest.width, kernel.shape) if not total and _is_total(kernel, store) else total
            for store, total in zip(kernel.stores, outer, strict=True)
        ]
        if len(kernel.shape) > 1:
            self._rows(kernel, totals)
        elif not (frame.moves_bytes and _moved_as_bytes(frame, kernel)):
            self._row(kernel, totals)
        for total in totals:
            if total and total not in outer:
                Lanes(frame).write(total.store, total.folded())

    def _rows(self, kernel: Kernel, totals: Totals) -> None:
        length, rank = kernel.shape[0], len(kernel.shape)
        done: Int = 0
        for rows in dict.fromkeys([self.nest.rows if rank == 2 else 1, 1]):
            stop = round_down(length, rows)
            for first in self.frame.counting(done, stop, rows, self.nest.unroll):
                self._walk_tile(kernel, totals, first, rows)
                if rank == 2:
                    for total in _compensated(totals):
                        total.end_block()
                self._poll(rank, size([rows, *kernel.shape[1:]]))
            done = stop

    def _walk_tile(self, kernel: Kernel, totals: Totals, first: Int, count: int) -> None:
        """The rows' totals are written as one vector where they lie side by side."""
        tile, their_totals = _tile(kernel, totals, first, count)
        store, *others = kernel.stores
        is_per_row = not others and 1 < count <= self.nest.width and direction(store.target) == 1
        if not (is_per_row and store.source.dtype.kind == "f" and _is_total(tile, tile.stores[0])):
            return self.walk(tile, their_totals)
        own = [_Total(self.frame, each, self.nest.width, tile.shape) for each in tile.stores]
        self.walk(tile, own)
        return Lanes(self.frame, count, first).write(kernel.at({1: 0}).stores[0], _folded_together(own))

    def _row(self, kernel: Kernel, totals: Totals) -> None:
        frame, (length,), width = self.frame, kernel.shape, self.nest.width
        done = round_down(length, width) if limit(length) >= width or width == 1 else 0
        for index in frame.counting(0, done, width, self.nest.unroll):
            _step(Lanes(frame, width, index), kernel.stores, totals)
            if _compensated(totals) and limit(length) > PLAIN_TERMS * width:
                last = (PLAIN_TERMS - 1) * width
                with frame.code.when(frame.value(index) & last == last, rarely=True):
                    for total in _compensated(totals):
                        total.end_block()
            self._poll(1, width)
        left = length - done
        if not isinstance(left, int):
            with frame.code.when(frame.value(less(0, left))), frame.nested():
                _step(Lanes(frame, width, done, left), kernel.stores, totals)
        elif left:
            _step(Lanes(frame, width, done, left), kernel.stores, totals)

    def _poll(self, axes_left: int, positions: Int) -> None:
        nest = self.nest
        if self.poll and nest.polled == len(nest.kernel.shape) - axes_left:
            self.poll(size([positions, math.ceil(nest.kernel.cost)]) // nest.width + 1)


def _is_total(kernel: Kernel, store: Store) -> bool:
    """Terms that have to keep their order go one by one into a target that holds something already."""
    return (store.fresh or store.may_reorder) and all(map(store.reduces, kernel.axes))


def _compensated(totals: Totals) -> list[_Total]:
    return [total for total in totals if total and total.is_compensated]


def _tile(kernel: Kernel, totals: Totals, first: Int, count: int) -> tuple[Kernel, Totals]:
    """One row that does the work of several. Where they add to the same target, it is read and written once."""
    rows = [kernel.at({0: first + row}) for row in range(count)]
    stores: list[Store] = []
    their_totals: list[_Total | None] = []
    for position, (store, total) in enumerate(zip(kernel.stores, totals, strict=True)):
        alike = [row.stores[position] for row in rows]
        if store.kind and store.may_reorder and store.reduces(0):
            source = functools.reduce(functools.partial(arrays.combined, store.kind), (each.source for each in alike))
            alike = [alike[0]._replace(source=source)]
        stores += alike
        their_totals += [total] * len(alike)
    return Kernel(rows[0].shape, tuple(stores)), their_totals


def _step(lanes: Lanes, stores: Sequence[Store], totals: Totals) -> None:
    for store, total, term in zip(stores, totals, [lanes.term(store) for store in stores], strict=True):
        if total:
            total.add(lanes, term)
        else:
            lanes.write(store, term)


def _moved_as_bytes(frame: Frame, kernel: Kernel) -> bool:
    """A plain copy or a fill with zeros is left to the C library, which also keeps the code short."""
    (length,), ((target, source, kind, *_), *others) = kernel.shape, kernel.stores
    if (
        others
        or kind
        or not isinstance(target, Stored)
        or target.strides != (1,)
        or limit(length) < SHORTEST_BLOCK_COPY
    ):
        return False
    if isinstance(source, Stored) and source.strides == (1,):
        name, given = "llvm.memcpy.p0.p0.i64", frame.value(source)
    elif isinstance(source, Splat) and isinstance(source.scalar, np.generic) and not any(source.scalar.tobytes()):
        name, given = "llvm.memset.p0.i64", 0
    else:
        return False
    frame.code.call(name, frame.value(target), given, frame.value(length * source.dtype.itemsize), False)
    return True
