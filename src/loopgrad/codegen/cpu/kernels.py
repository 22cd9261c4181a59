"""Runs a kernel: schedules it, starts its reductions, and cuts it into chunks for the threads where it is large.

How the work is cut depends on the sizes alone, so a result is the same at any number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from loopgrad.codegen.cpu import arrays
from loopgrad.codegen.cpu.arrays import Axis
from loopgrad.codegen.cpu.code import HUGE, Code, Int
from loopgrad.codegen.cpu.memory import Memory
from loopgrad.codegen.cpu.nests import ROWS_AT_ONCE, write_nest
from loopgrad.codegen.cpu.schedule import MOST_LANES, Kernel, Sink, scheduled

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
        write_nest(memory, kernel)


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
                write_nest(memory, scheduled(code, part.at(code, {0: row})))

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


def chunk_count(code: Code, work: Int, most: Int, grain: Int = GRAIN) -> Int:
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
        return write_nest(memory, kernel)
    partials = {sink: _Partials(memory, kernel, sink, chunks) for sink in kernel.sinks if sink.reduces(axis)}
    with code.in_chunks(chunks) as chunk:
        sinks = (
            _started(memory, kernel, partials[sink].of(chunk)) if sink in partials else sink for sink in kernel.sinks
        )
        piece = chunk_range(code, kernel.shape[axis], chunks, chunk, MOST_LANES if axis == rank - 1 else ROWS_AT_ONCE)
        write_nest(memory, replace(kernel, sinks=tuple(sinks)).stretch(code, axis, *piece))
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
