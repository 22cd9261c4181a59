"""Schedules a kernel: starts its reductions, and cuts it into chunks for the threads where it is large."""

from __future__ import annotations

import functools
import itertools
from dataclasses import replace

from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Axis, Node, Stored
from loopgrad.codegen.plan.buffers import Buffer, Storage
from loopgrad.codegen.plan.indices import HUGE, Int, Symbol, is_flag, known_size, less, limit, maximum, minimum, size
from loopgrad.codegen.plan.kernels import Kernel, RowWise, Store
from loopgrad.codegen.plan.scheduling import axes
from loopgrad.codegen.plan.scheduling.axes import MOST_LANES, ROWS_AT_ONCE
from loopgrad.codegen.plan.scheduling.chunks import GRAIN, MOST_CHUNKS, chunk_count, chunk_range
from loopgrad.codegen.plan.scheduling.statements import Chunks, Nest, Place, Spend
from loopgrad.codegen.plan.statements import Allocate, Block, Branch, For, Free

# A kernel has more than two chunks only if each is this large: a chunk that changes threads takes its data with it.
COARSE_GRAIN = 2**17
# A chunk of a row is at least this long, or the threads would share cache lines and pages.
SHORTEST_PIECE = 256
# A chunk that needs an array of partial results adds at least this many terms into each.
TERMS_PER_PARTIAL = 128


def schedule_kernel(place: Place, kernel: Kernel, threads: bool = True) -> None:
    threads = threads and _may_share(place, kernel)
    kernel = _started(place, axes.arranged(kernel, place.target))
    work = axes.work(kernel, place.target)
    if limit(work) > GRAIN:
        place.add(Spend(work))
    if threads and not kernel.ordered and limit(work) >= 2 * GRAIN:
        _share(place, kernel, work)
    else:
        _on_one_thread(place, kernel)


def _may_share(place: Place, kernel: Kernel) -> bool:
    """A kernel of unknown size in a nest of loops is taken to be small."""
    return not place.in_chunk and (len(place.loops) < 2 or known_size(kernel.shape) is not None)


def _coarse_chunks(work: Int, most: Int) -> Int:
    return chunk_count(work, minimum(most, maximum(work // COARSE_GRAIN, 2)))


def _on_one_thread(place: Place, kernel: Kernel) -> None:
    """If a stride of the last axis is one unless it broadcasts, the usual case gets vector code of its own."""
    flags = dict.fromkeys(view.strides[-1] for view in kernel.views if view.strides and is_flag(view.strides[-1]))
    if not flags:
        return place.add(axes.nest(kernel, place.target))

    def assumed(node: Node) -> Node | None:
        if isinstance(node, Stored) and node.strides[-1] in flags:
            return replace(node, strides=(*node.strides[:-1], 1))
        return None

    usual = axes.nest(kernel.over(kernel.shape, arrays.rewrite(kernel.roots, assumed)), place.target)
    rare = Nest(kernel, polled=axes.polled_axis(kernel))
    return place.add(Branch(less(0, functools.reduce(minimum, flags)), Block([usual]), Block([rare])))


def _started(place: Place, kernel: Kernel) -> Kernel:
    """A fresh target is filled with the identity first, unless its terms all come in the innermost loops."""

    def started(store: Store) -> Store:
        outer = itertools.dropwhile(store.reduces, reversed(kernel.axes))
        if not store.fresh or not any(map(store.reduces, outer)):
            return store
        assert store.kind is not None
        fill = Kernel(kernel.shape, (Store(store.target, arrays.identity(store.kind, store.source.dtype)),))
        schedule_kernel(place, fill.along([axis for axis in kernel.axes if not store.reduces(axis)]), threads=False)
        return store._replace(fresh=False)

    return kernel.with_stores([*map(started, kernel.stores)]) if any(each.fresh for each in kernel.stores) else kernel


def _share(place: Place, kernel: Kernel, work: Int) -> None:
    """Cut one axis into chunks. A target that all the chunks add to gets a partial result from each."""
    axis = next((axis for axis in kernel.axes if limit(kernel.shape[axis]) >= 2 * _shortest(kernel, axis)), None)
    count = 1 if axis is None else _coarse_chunks(work, kernel.shape[axis] // _shortest(kernel, axis))
    if axis is None or count == 1:
        return _on_one_thread(place, kernel)
    partials = {store: _Partials(place, kernel, store, count) for store in kernel.stores if store.reduces(axis)}
    chunk, task = Symbol(name="chunk"), place.inner(in_chunk=True)
    own = kernel.with_stores([partials[store].of(chunk) if store in partials else store for store in kernel.stores])
    start, stop = chunk_range(kernel.shape[axis], count, chunk, MOST_LANES if axis == kernel.axes[-1] else ROWS_AT_ONCE)
    _on_one_thread(task, _started(task, own).stretch(axis, start, stop - start))
    place.add(Chunks(chunk, count, task.block))
    for partial in partials.values():
        partial.join(place)
    return None


def _shortest(kernel: Kernel, axis: int) -> int:
    """The least length of a chunk along an axis."""
    if any(store.reduces(axis) and not all(map(store.reduces, kernel.axes)) for store in kernel.stores):
        return TERMS_PER_PARTIAL
    return SHORTEST_PIECE if axis == kernel.axes[-1] else ROWS_AT_ONCE


class _Partials:
    """A copy of a store's target for each chunk."""

    def __init__(self, place: Place, kernel: Kernel, store: Store, count: Int) -> None:
        self.store, self.rank, dtype = store, len(kernel.shape), store.source.dtype
        self.kept = [axis for axis in kernel.axes if not store.reduces(axis)]
        self.shape = (count, *(kernel.shape[axis] for axis in self.kept))
        buffer = Buffer(Storage.POOL if self.kept else Storage.STACK, "partials")
        place.add(Allocate(buffer, size([dtype.itemsize, *(self.shape if self.kept else [MOST_CHUNKS])])))
        self.array = arrays.whole(buffer, dtype, self.shape)

    def of(self, chunk: Int) -> Store:
        (own,) = arrays.at([self.array], len(self.shape), {0: chunk})
        _, source, kind, _, rounding = self.store
        return Store.of(arrays.spread(own, self.kept, self.rank), source, kind, True, rounding)

    def join(self, place: Place) -> None:
        target, _, kind, fresh, rounding = self.store
        (spread,) = arrays.reindex([target], [Axis(None), *map(Axis, self.kept)])
        schedule_kernel(place, Kernel(self.shape, (Store.of(spread, self.array, kind, fresh, rounding),)), False)
        if self.kept:
            place.add(Free(self.array.buffer))


def schedule_rows(place: Place, together: RowWise) -> None:
    walks: dict[int, Kernel] = {}
    for number, kernel in zip(together.walks or itertools.count(), together.kernels, strict=False):
        walks[number] = kernel.with_stores((*walks[number].stores, *kernel.stores)) if number in walks else kernel
    kernels, reach, length = list(walks.values()), together.reach, together.kernels[0].shape[0]
    work = sum(minimum(axes.work(kernel, place.target), HUGE // len(kernels)) for kernel in kernels)
    place.add(Spend(work))

    def walk(outer: Place, start: Int, stop: Int) -> None:
        row, body = Symbol(name="row"), outer.inner()
        for kernel in kernels:
            _on_one_thread(body, axes.arranged(kernel.at({0: row}), place.target))
        outer.add(For(row, start, stop, body.block))

    phases = 2 if reach else 1
    count = _coarse_chunks(work // phases, length // (phases * max(reach, ROWS_AT_ONCE)))
    if not _may_share(place, kernels[0]) or count == 1:
        return walk(place, 0, length)
    chunk, task = Symbol(name="chunk"), place.inner(in_chunk=True)
    walk(task, *chunk_range(length, count * phases, chunk))
    return place.add(Chunks(chunk, count, task.block, phases=phases))
