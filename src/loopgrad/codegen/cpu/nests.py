"""Writes a scheduled kernel as nested loops around explicit vector code, on one thread."""

from __future__ import annotations

import functools
from contextlib import ExitStack
from dataclasses import replace

from loopgrad.codegen.cpu import arrays
from loopgrad.codegen.cpu.arrays import Node, Splat, Stored
from loopgrad.codegen.cpu.code import Code, Int, Variable, known_size
from loopgrad.codegen.cpu.lanes import Lanes
from loopgrad.codegen.cpu.memory import Memory
from loopgrad.codegen.cpu.schedule import MOST_LANES, Kernel, Sink

# Rows of a reduction that are walked together, to share loads and hide latency, if a vector costs at most CHEAP.
ROWS_AT_ONCE, CHEAP = 4, 12
# LLVM may unroll a loop whose trips cost no more than this between them.
UNROLLED_COST = 64
SHORTEST_BLOCK_COPY = 16


def write_nest(memory: Memory, kernel: Kernel) -> None:
    """If a stride of the last axis is one unless it broadcasts, the usual case gets vector code of its own."""
    code = memory.code
    strides = (node.strides[-1] for node in kernel.nodes if isinstance(node, Stored) and node.strides)
    doubtful = list(dict.fromkeys(stride for stride in strides if stride in code.usually_one))
    if not doubtful:
        return _nest(memory, kernel)

    def assumed(node: Node) -> Node | None:
        if isinstance(node, Stored) and node.strides[-1] in doubtful:
            return replace(node, strides=(*node.strides[:-1], 1))
        return None

    all_one = functools.reduce(code.min, doubtful)
    with code.when(code.less(0, all_one)):
        _nest(memory, kernel.over(kernel.shape, arrays.rewrite(kernel.roots, assumed)))
    with code.when(code.less(all_one, 1)), ExitStack() as loops:
        positions = {axis: loops.enter_context(code.counting(length)) for axis, length in enumerate(kernel.shape[:-1])}
        return _row(memory, kernel.at(code, positions), width=1)


def _nest(memory: Memory, kernel: Kernel) -> None:
    code, rank = memory.code, len(kernel.shape)
    if rank == 0:
        return _step(Lanes(memory), kernel.sinks)
    if rank == 1:
        return _row(memory, kernel, _width(code, kernel, rows=1))
    length = kernel.shape[0]
    done: Int = 0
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
