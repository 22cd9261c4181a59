"""Writes a kernel as nested loops around explicit vector code, on threads where it is large.

How the work is cut depends on the sizes alone, so a result is the same at any number of threads.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from loopgrad.backends.native import arrays
from loopgrad.backends.native.arrays import Axis, Node, Splat, Stored
from loopgrad.backends.native.code import HUGE, Code, Int, Variable, known_size
from loopgrad.backends.native.lanes import Lanes
from loopgrad.backends.native.memory import Memory
from loopgrad.backends.native.schedule import MOST_LANES, Kernel, Sink, scheduled

# Rough cycles of work in the smallest chunk that is worth handing to another thread.
GRAIN, MOST_CHUNKS = 2**14, 64
# A kernel has more than two chunks only if each is this large: a chunk that changes threads takes its data with it.
COARSE_GRAIN = 2**17
# Cycles for each element that a kernel stores, however little it computes.
LEAST_COST = 2
# A chunk of a row is at least this long, or the threads would share cache lines and pages.
SHORTEST_PIECE = 256
# A chunk that needs an array of partial results adds at least this many terms into each.
TERMS_PER_PARTIAL = 128
# Rows of a reduction that are walked together, to share loads and hide latency, if a vector costs at most CHEAP.
ROWS_AT_ONCE, CHEAP = 4, 12
# LLVM may unroll a loop whose trips cost no more than this between them.
UNROLLED_COST = 64
SHORTEST_BLOCK_COPY = 16


def run(memory: Memory, kernel: Kernel, threads: bool) -> None:
    code = memory.code
    kernel = scheduled(code, kernel)
    kernel = replace(kernel, sinks=tuple(_started(memory, kernel, sink) for sink in kernel.sinks))
    if 0 in kernel.shape[:-1]:
        return
    work = _work(code, kernel)
    if code.limit(work) > GRAIN:
        code.spend(work)
    if threads and not code.in_task and not kernel.ordered and code.limit(work) >= 2 * GRAIN:
        _share(memory, kernel, work)
    else:
        _nest(memory, kernel)


def _work(code: Code, kernel: Kernel) -> Int:
    lanes = kernel.lanes(-1) if kernel.shape else 1
    stores = any(not any(map(sink.reduces, range(len(kernel.shape)))) for sink in kernel.sinks)
    return code.div(code.size([*kernel.shape, max(math.ceil(kernel.cost), LEAST_COST * lanes * stores)]), lanes)


def _coarse_chunks(code: Code, work: Int, most: Int) -> Int:
    return chunk_count(code, work, code.min(most, code.max(code.div(work, COARSE_GRAIN), 2)))


def run_by_rows(memory: Memory, parts: Sequence[Kernel], reach: int, threads: bool) -> None:
    """Walk the first axis of several kernels together, so that what they share is still in the cache.

    Rows that are more than `reach` apart do not write to the same place.
    """
    code, length = memory.code, parts[0].shape[0]
    work: Int = 0
    for part in parts:
        work = code.add(work, code.min(_work(code, part), HUGE // len(parts)))
    code.spend(work)

    def walk(start: Int, count: Int) -> None:
        with code.counting(code.add(start, count), start) as row:
            for part in parts:
                _nest(memory, scheduled(code, part.at(code, {0: row})))

    # Where rows overlap, the even chunks go first and then the odd ones.
    phases = 2 if reach else 1
    chunks = _coarse_chunks(code, code.div(work, phases), code.div(length, phases * max(reach, ROWS_AT_ONCE)))
    if not threads or code.in_task or chunks == 1:
        return walk(0, length)
    with code.counting(phases) as phase, code.in_chunks(chunks) as chunk:
        return walk(*chunk_range(code, length, code.mul(chunks, phases), code.add(code.mul(chunk, phases), phase)))


def _started(memory: Memory, kernel: Kernel, sink: Sink) -> Sink:
    """A fresh target that more than one row adds to is filled with the identity first."""
    axes = range(len(kernel.shape))
    if not sink.fresh or not any(map(sink.reduces, axes[:-1])):
        return sink
    assert sink.kind is not None
    fill = Kernel(kernel.shape, (Sink(sink.target, arrays.identity(sink.kind, sink.source.dtype)),))
    run(memory, fill.along(memory.code, [axis for axis in axes if not sink.reduces(axis)]), threads=False)
    return sink._replace(fresh=False)


def chunk_count(code: Code, work: Int, most: Int, grain: int = GRAIN) -> Int:
    """A power of two, so that the chunks divide evenly among the usual numbers of threads."""
    wanted = code.max(code.min(code.min(code.div(work, grain), most), MOST_CHUNKS), 1)
    if isinstance(wanted, int):
        return 1 << wanted.bit_length() - 1
    zeros = code.integer("ctlz", wanted, 0)
    chunks = code.value("i64", f"lshr i64 {-(2**63)}, {zeros}")
    code.limits[chunks] = MOST_CHUNKS
    return chunks


def chunk_range(code: Code, length: Int, chunks: Int, chunk: Int, multiple: int = 1) -> tuple[Int, Int]:
    """The start and the length of a chunk. Each start is a multiple of `multiple`."""
    units = code.div(code.add(length, multiple - 1), multiple)
    start, stop = (
        code.min(code.mul(code.div(code.mul(units, each), chunks), multiple), length)
        for each in (chunk, code.add(chunk, 1))
    )
    return start, code.sub(stop, start)


def _share(memory: Memory, kernel: Kernel, work: Int) -> None:
    """Cut one axis into chunks. A target that all the chunks add to gets a partial result from each."""
    code, rank = memory.code, len(kernel.shape)
    axis = next((axis for axis in range(rank) if code.limit(kernel.shape[axis]) >= 2 * _shortest(kernel, axis)), None)
    chunks = 1 if axis is None else _coarse_chunks(code, work, code.div(kernel.shape[axis], _shortest(kernel, axis)))
    if axis is None or chunks == 1:
        return _nest(memory, kernel)
    partials = {sink: _Partials(memory, kernel, sink, chunks) for sink in kernel.sinks if sink.reduces(axis)}
    with code.in_chunks(chunks) as chunk:
        sinks = (
            _started(memory, kernel, partials[sink].of(chunk)) if sink in partials else sink for sink in kernel.sinks
        )
        piece = chunk_range(code, kernel.shape[axis], chunks, chunk, MOST_LANES if axis == rank - 1 else ROWS_AT_ONCE)
        _nest(memory, replace(kernel, sinks=tuple(sinks)).stretch(code, axis, *piece))
    for partial in partials.values():
        partial.join()
    return None


def _shortest(kernel: Kernel, axis: int) -> int:
    """The least length of a chunk along an axis."""
    axes = range(len(kernel.shape))
    if any(sink.reduces(axis) and not all(map(sink.reduces, axes)) for sink in kernel.sinks):
        return TERMS_PER_PARTIAL
    return SHORTEST_PIECE if axis == axes[-1] else ROWS_AT_ONCE


class _Partials:
    """A copy of a sink's target for each chunk."""

    def __init__(self, memory: Memory, kernel: Kernel, sink: Sink, chunks: Int) -> None:
        self.memory, self.sink, self.rank = memory, sink, len(kernel.shape)
        self.kept = [axis for axis in range(self.rank) if not sink.reduces(axis)]
        self.shape = (chunks, *(kernel.shape[axis] for axis in self.kept))
        dtype, room = sink.source.dtype, self.shape if self.kept else [MOST_CHUNKS]
        self.array = arrays.whole(memory.code, memory.allocate(dtype, room), dtype, self.shape)

    def of(self, chunk: Int) -> Sink:
        code = self.memory.code
        (own,) = arrays.at(code, [self.array], len(self.shape), {0: chunk})
        return Sink.of(arrays.spread(code, own, self.kept, self.rank), self.sink.source, self.sink.kind, fresh=True)

    def join(self) -> None:
        memory, sink = self.memory, self.sink
        (target,) = arrays.reindex(memory.code, [sink.target], [Axis(None), *map(Axis, self.kept)])
        run(memory, Kernel(self.shape, (Sink.of(target, self.array, sink.kind, sink.fresh),)), threads=False)
        memory.free(self.array.block)


def _nest(memory: Memory, kernel: Kernel) -> None:
    code, rank = memory.code, len(kernel.shape)
    if rank == 0:
        return _step(Lanes(memory), kernel.sinks)
    if rank == 1:
        return _row(memory, kernel, _width(code, kernel, rows=1))
    length, done = kernel.shape[0], 0
    if rank == 2 and _takes_rows_together(code, kernel):
        done = code.round_down(length, ROWS_AT_ONCE)
        with code.counting(done, step=ROWS_AT_ONCE, unroll=_is_small(kernel)) as first:
            rows = [kernel.at(code, {0: code.add(first, row)}) for row in range(ROWS_AT_ONCE)]
            _row(memory, _together(kernel, rows), _width(code, kernel, ROWS_AT_ONCE))
    if done != length:
        with code.counting(length, done, unroll=_is_small(kernel)) as index:
            _nest(memory, kernel.at(code, {0: index}))
    return None


def _is_small(kernel: Kernel) -> bool:
    size = known_size(kernel.shape)
    return size is not None and size * kernel.cost <= UNROLLED_COST * kernel.lanes(-1)


def _takes_rows_together(code: Code, kernel: Kernel) -> bool:
    reduces = any(sink.reduces(0) or sink.reduces(1) for sink in kernel.sinks)
    tall = code.limit(kernel.shape[0]) >= ROWS_AT_ONCE
    return reduces and tall and not kernel.ordered and kernel.cost <= CHEAP and kernel.lanes(1) > 1


def _together(kernel: Kernel, rows: list[Kernel]) -> Kernel:
    """One row that does the work of several. Where they add to the same target, it is read and written once."""
    sinks: list[Sink] = []
    for position, sink in enumerate(kernel.sinks):
        alike = [row.sinks[position] for row in rows]
        if sink.kind and sink.reduces(0):
            source = functools.reduce(functools.partial(arrays.combined, sink.kind), (each.source for each in alike))
            alike = [alike[0]._replace(source=source)]
        sinks += alike
    return Kernel(rows[0].shape, tuple(sinks))


def _width(code: Code, kernel: Kernel, rows: int) -> int:
    """A cheap reduction is bound by the latency of its chain, so it gets several vectors of accumulators."""
    lanes, longest = kernel.lanes(-1), code.limit(kernel.shape[-1])
    if lanes > 1 and kernel.cost <= CHEAP and any(sink.reduces(-1) for sink in kernel.sinks):
        wide = min(lanes * (4 if rows == 1 else 2), MOST_LANES)
        lanes = wide if longest >= 8 * wide else lanes
    if lanes > 1 and kernel.shape == (2 * lanes,):
        # LLVM splits a double vector and interleaves the halves, and the array can stay in registers.
        return 2 * lanes
    return min(lanes, 1 << max(longest - 1, 0).bit_length())


def _row(memory: Memory, kernel: Kernel, width: int) -> None:
    code, (length,) = memory.code, kernel.shape
    if _moved_as_bytes(memory, kernel):
        return
    lanes = Lanes(memory, width)
    totals = {
        sink: code.variable(
            lanes.type(sink.source.dtype), lanes.evaluate(arrays.identity(sink.kind, sink.source.dtype))
        )
        for sink in kernel.sinks
        if sink.kind and sink.reduces(0)
    }
    done = code.round_down(length, width) if code.limit(length) >= width else 0
    if done != 0:
        with code.counting(done, step=width, unroll=_is_small(kernel)) as index:
            _step(Lanes(memory, width, index), kernel.sinks, totals)
    left = 0 if width == 1 else code.sub(length, done)
    if isinstance(left, str):
        with code.when(code.less(0, left)):
            _step(Lanes(memory, width, done, left), kernel.sinks, totals)
    elif left:
        _step(Lanes(memory, width, done, left), kernel.sinks, totals)
    folded = [sink._replace(source=_folded(lanes, sink, code.get(total))) for sink, total in totals.items()]
    _step(Lanes(memory), tuple(folded))


def _moved_as_bytes(memory: Memory, kernel: Kernel) -> bool:
    """A plain copy or a fill with zeros is left to the C library, which also keeps the code short."""
    code, (length,), ((target, source, kind, _), *others) = memory.code, kernel.shape, kernel.sinks
    if others or kind or not isinstance(target, Stored) or target.strides != (1,):
        return False
    if code.limit(length) < SHORTEST_BLOCK_COPY:
        return False
    if isinstance(source, Stored) and source.strides == (1,):
        memory.copy(target.pointer, source.pointer, code.mul(length, source.dtype.itemsize))
    elif isinstance(source, Splat) and source.operand == arrays.splat(0, source.dtype).operand:
        memory.clear(target.pointer, code.mul(length, source.dtype.itemsize))
    else:
        return False
    return True


def _step(lanes: Lanes, sinks: tuple[Sink, ...], totals: dict[Sink, Variable] | None = None) -> None:
    code, pending = lanes.code, []
    for sink in sinks:
        source = sink.source
        if totals and sink in totals and sink.kind:
            so_far = lanes.given(code.get(totals[sink]), source.dtype)
            term = lanes.masked(source, arrays.identity(sink.kind, source.dtype))
            code.set(totals[sink], lanes.evaluate(arrays.combined(sink.kind, so_far, term)))
        else:
            lanes.evaluate(source)
            pending.append(sink)
    for target, source, kind, fresh in pending:
        if kind and not fresh:
            # A new node for the target, because an earlier sink may just have written it.
            source = arrays.combined(kind, replace(target), source)
        lanes.store(target, lanes.evaluate(source))


def _folded(lanes: Lanes, sink: Sink, vector: str) -> Node:
    assert sink.kind is not None
    dtype = sink.source.dtype
    while lanes.width > 1:
        lanes, low, high = lanes.halves(vector, dtype)
        vector = lanes.evaluate(arrays.combined(sink.kind, low, high))
    return Splat(dtype, vector)
