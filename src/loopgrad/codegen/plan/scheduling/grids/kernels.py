"""A kernel as launches. Neighbouring threads take neighbouring elements, so that their loads coalesce.

A long reduction is dealt to many threads, each of which leaves a part, and the parts are then reduced in the same way.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from loopgrad import ir, ops
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Applied, Axis, Node, Ramp, Splat, Stored
from loopgrad.codegen.plan.buffers import Buffer, Storage
from loopgrad.codegen.plan.indices import Int, Symbol, less, limit, maximum, minimum, size
from loopgrad.codegen.plan.kernels import Kernel, Scan, Store
from loopgrad.codegen.plan.rounding import Rounding
from loopgrad.codegen.plan.scheduling.axes import merged
from loopgrad.codegen.plan.scheduling.grids.hosts import HostBlock
from loopgrad.codegen.plan.scheduling.grids.merging import add_merged
from loopgrad.codegen.plan.scheduling.grids.statements import (
    MOST_PARTS,
    SUM_WORDS,
    WARP,
    Contended,
    Launch,
    Measure,
    Product,
    Reserve,
)
from loopgrad.codegen.plan.scheduling.grids.uses import base_of
from loopgrad.codegen.plan.scheduling.statements import Nest
from loopgrad.codegen.plan.statements import Block, Branch, Call, Free, Statement

# A thread takes at least so many terms of a reduction, or so many parts of one. No more than those are not dealt out.
LEAST_TERMS, LEAST_PARTS = 4, 64
# The host fetches and reduces so many parts sooner than another launch would.
MOST_FOR_HOST = 4096


def launch_kernel(place: HostBlock, kernel: Kernel, terms: int = LEAST_TERMS) -> None:
    kernel = merged(kernel)
    if kernel.ordered and not kernel.stores[0].fresh:
        return _scatter(place, kernel)
    groups: dict[tuple[int, ...], list[Store]] = {}
    for store in kernel.stores:
        groups.setdefault(tuple(filter(store.reduces, kernel.axes)), []).append(store)
    # What overwrites an array that the others read goes with the last of them.
    plain = groups.pop((), []) if len(groups) > 1 else []
    for count, (reduced, stores) in enumerate(groups.items(), 1):
        _reduce(place, kernel.with_stores(stores + plain * (count == len(groups))), reduced, terms)
    return None


def positions(number: Int, lengths: dict[int, Int]) -> dict[int, Int]:
    """Where a thread is along some axes, of which the last varies fastest."""
    found, axes = {}, list(lengths)
    for axis in reversed(axes):
        outer = 0 if axis == axes[0] else number // lengths[axis]
        found[axis], number = number - outer * lengths[axis], outer
    return found


def _fastest(kernel: Kernel) -> int:
    """The axis along which the largest arrays are contiguous."""

    def weight(axis: int) -> int:
        return sum(
            sum(map(view.varies_along, kernel.axes)) ** 2 for view in kernel.views if arrays.direction(view, axis)
        )

    return max(reversed(kernel.axes), key=weight, default=-1)


def _reduce(place: HostBlock, kernel: Kernel, reduced: Sequence[int], terms: int) -> None:
    """Each store reduces these axes, or none."""
    fastest, shape, number = _fastest(kernel), kernel.shape, Symbol(name="thread")
    order = sorted(kernel.axes, key=lambda axis: axis == fastest)
    kept = [axis for axis in order if axis not in reduced]
    totals = [store for store in kernel.stores if any(map(store.reduces, reduced))]
    results, length = size(shape[axis] for axis in kept), size(shape[axis] for axis in reduced)
    most: Int = 1
    if limit(length) > LEAST_PARTS and all(store.may_reorder for store in totals):
        wanted = maximum(MOST_PARTS // maximum(results, 1), WARP if fastest in reduced else 1)
        most = maximum(minimum(length // terms, wanted), 1)
    # How many threads share each axis.
    grid, left = {axis: shape[axis] for axis in order}, most
    for axis in (axis for axis in reversed(order) if axis in reduced):
        grid[axis] = 1 if left == 1 else maximum(minimum(shape[axis], left), 1)
        left //= grid[axis]
    at = positions(number, {axis: count for axis, count in grid.items() if count != 1})
    steps = [_steps(shape[axis], grid[axis], at.get(axis, 0)) for axis in reduced]
    own = kernel.over(steps, arrays.reindex(kernel.roots, [Axis(axis, grid[axis]) for axis in reduced], at))
    threads = size(grid.values())
    if most == 1:
        launch = Launch(number, threads, Block([Nest(own, unroll=True)]), kernels=(kernel,))
        return add_merged(place.block, launch, place.op)

    count, part = minimum(size(grid[axis] for axis in reduced), most), 0
    for axis in (axis for axis in order if axis in reduced):
        part = part * grid[axis] + at.get(axis, 0)  # type: ignore[assignment]
    # The parts lie along a new axis, and neighbouring threads write neighbours.
    axes: list[int | None] = [*kept, None] if fastest in reduced else [None, *kept]
    lengths = [count if axis is None else shape[axis] for axis in axes]
    where = {new: part if axis is None else at.get(axis, 0) for new, axis in enumerate(axes)}
    stores, joins, tables = list(own.stores), [], []
    for position, store in enumerate(kernel.stores):
        if store in totals:
            tables.append(table := reserved(place, store.source.dtype, lengths))
            (cell,) = arrays.reindex([table], [Axis(None)] * len(reduced), where)
            stores[position] = Store.of(cell, stores[position].source, store.kind, True, store.rounding)
            (target,) = arrays.reindex([store.target], list(map(Axis, axes)))
            joins.append(Store.of(target, table, store.kind, store.fresh, store.rounding))
    place.add(Launch(number, threads, Block([Nest(own.with_stores(stores), unroll=True)])))
    return join_parts(place, Kernel(tuple(lengths), tuple(joins)), tables)


def _steps(length: Int, threads: Int, first: Int) -> Int:
    """How many positions of an axis fall to the thread that starts at `first`."""
    if threads == 1 or (isinstance(length, int) and isinstance(threads, int) and length % threads == 0):
        return length // threads
    most = -(-limit(length) // threads) if isinstance(threads, int) else length
    return minimum((length + (threads - 1) - first) // threads, most)


def reserved(place: HostBlock, dtype: np.dtype, shape: Sequence[Int]) -> Stored:
    buffer = Buffer(Storage.POOL, "parts")
    place.add(Reserve(buffer, size([dtype.itemsize, *shape])))
    return arrays.whole(buffer, dtype, shape)


def join_parts(place: HostBlock, kernel: Kernel, tables: Sequence[Stored]) -> None:
    is_for_host = all(base_of(store).buffer.storage is Storage.STACK for store in kernel.stores)
    if is_for_host and limit(size(kernel.shape)) <= MOST_FOR_HOST:
        place.keep(kernel)
    else:
        launch_kernel(place, kernel, LEAST_PARTS)
    for table in tables:
        place.add(Free(table.buffer))


def _scatter(place: HostBlock, kernel: Kernel) -> None:
    """Its first store may reach one element from several positions. Threads are numbered in the written order."""
    store, number, threads = kernel.stores[0], Symbol(name="thread"), size(kernel.shape)
    if limit(threads) < WARP:
        return place.add(Launch(number, 1, Block([Nest(kernel)])))
    body = Block([Nest(kernel.at(positions(number, dict(enumerate(kernel.shape)))))])
    with contended(place, [(base_of(store).buffer, store.source.dtype)], store.kind is not None) as shared:
        return place.add(Launch(number, threads, body, contended=shared))


@contextmanager
def contended(
    place: HostBlock, targets: Sequence[tuple[Buffer, np.dtype]], sums: bool
) -> Iterator[tuple[Contended, ...]]:
    """What goes before and after a launch whose threads meet in these arrays."""
    found, totals = [], []
    for buffer, dtype in targets:
        if sums and dtype.kind in "iu":
            found.append(Contended(buffer, sums, None))
            continue
        place.add(Measure(length := Symbol(name="bytes"), buffer))
        # The parts of a complex number are summed apart.
        dtype = np.finfo(dtype).dtype if sums else dtype
        shape = (length // dtype.itemsize, SUM_WORDS if sums else 1)
        scratch = reserved(place, ir.FLOAT, shape)
        launch_kernel(place, Kernel(shape, (Store(scratch, Splat(ir.FLOAT, np.float64(0))),)))
        found.append(Contended(buffer, sums, scratch.buffer))
        totals.append((arrays.whole(buffer, dtype, shape[:1]), scratch, shape[:1]))
    yield tuple(found)
    for target, scratch, lengths in totals:
        if sums:
            peak, high, low = (arrays.at([scratch], 2, {1: word})[0] for word in range(SUM_WORDS))
            old, dtype = replace(target), target.dtype
            new = Applied(
                dtype, ops.add, (old, Applied(dtype, ops.convert, (Applied(ir.FLOAT, ops.add, (high, low)),)))
            )
            is_touched = Applied(ir.BOOL, ops.ne, (peak, Splat(ir.FLOAT, np.float64(0))))
            launch_kernel(place, Kernel(lengths, (Store(target, Applied(dtype, ops.select, (is_touched, new, old))),)))
        place.add(Free(scratch.buffer))


def is_for_device(scan: Scan) -> bool:
    """A running sum along one line is in order, and so is the search for the true elements."""
    lines = scan.lines.shape if scan.kind.startswith("arg") else scan.lines.shape[:-1]
    return limit(size(lines)) >= WARP


def launch_scan(place: HostBlock, scan: Scan) -> None:
    lines, number = scan.lines, Symbol(name="thread")
    if scan.kind == "cumsum" or limit(lines.shape[-1]) <= LEAST_PARTS:
        own = replace(scan, lines=lines.at(positions(number, dict(enumerate(lines.shape[:-1])))))
        return place.add(Launch(number, size(lines.shape[:-1]), Block([own])))
    # The extreme of a long line, and then the first position that has it. A NaN is both extremes.
    (target, source, *_), rank = lines.stores[0], len(lines.shape)
    table = reserved(place, source.dtype, lines.shape[:-1])
    extreme = arrays.spread(table, range(rank - 1), rank)
    launch_kernel(place, Kernel(lines.shape, (Store.of(extreme, source, scan.kind.removeprefix("arg"), True),)))
    tests = Applied(ir.BOOL, ops.eq, (source, extreme)), Applied(ir.BOOL, ops.ne, (source, source))
    choices = Ramp(ir.INDEX, 0, (*[0] * (rank - 1), 1)), arrays.identity("min", ir.INDEX)
    position = Applied(ir.INDEX, ops.select, (Applied(ir.BOOL, ops.or_, tests), *choices))
    launch_kernel(place, Kernel(lines.shape, (Store(target, position, "min", True),)))
    return place.add(Free(table.buffer))


def is_product(statement: Statement) -> bool:
    return isinstance(statement, Call) and statement.routine == "gemm"


def product_as_kernel(call: Call) -> Kernel:
    rows, columns, terms, left, _, _, right, _, _, out, *_ = call.operands
    spread: list[Node] = [
        arrays.spread(matrix, axes, 3)  # type: ignore[arg-type]
        for matrix, axes in ((out, (0, 1)), (left, (0, 2)), (right, (2, 1)))
    ]
    store = Store.of(spread[0], Applied(call.dtype, ops.mul, tuple(spread[1:])), "sum", True, Rounding.REORDERED)
    return Kernel((rows, columns, terms), (store,))  # type: ignore[arg-type]


def launch_product(place: HostBlock, call: Call) -> None:
    kernel, with_terms, without = product_as_kernel(call), place.inner(), place.inner()
    rows, columns, terms = kernel.shape
    left, right, out = (each for each in call.operands if isinstance(each, Stored))
    matrices, turned, copies = [], [], []
    for matrix, shape in ((left, (rows, terms)), (right, (terms, columns))):
        turned.append(arrays.is_contiguous(replace(matrix, strides=matrix.strides[::-1], whole=False), shape[::-1]))
        if not (turned[-1] or arrays.is_contiguous(matrix, shape)):
            copies.append(copy := reserved(with_terms, call.dtype, shape))
            launch_kernel(with_terms, Kernel(shape, (Store(copy, matrix),)))
            matrix = copy
        matrices.append(matrix)
    with_terms.add(Product(out, matrices[0], matrices[1], (turned[0], turned[1]), kernel.shape))
    for copy in copies:
        with_terms.add(Free(copy.buffer))
    if isinstance(terms, int) and terms:
        place.block.statements += with_terms.block.statements
    else:
        launch_kernel(without, Kernel((rows, columns), (Store(out, arrays.identity("sum", call.dtype)),)))
        place.add(Branch(less(0, terms), with_terms.block, without.block))
