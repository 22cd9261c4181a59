"""The order, the tiles and the vector width in which one thread walks a kernel."""

from __future__ import annotations

import math
from dataclasses import replace

from loopgrad import ir
from loopgrad.analysis.costs import DIVISION, USUAL_LENGTH
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Applied, Gathered, Node, Ramp, Stored, direction
from loopgrad.codegen.plan.indices import Int, is_product, known_size, limit, size
from loopgrad.codegen.plan.kernels import Kernel
from loopgrad.codegen.plan.rounding import Rounding
from loopgrad.codegen.plan.scheduling.statements import PATIENCE, Nest
from loopgrad.target import Target

MOST_LANES = 16
# Rough cycles: to start a row, and for each element that a kernel stores, however little it computes.
ROW_COST, LEAST_COST = 3, 2
# Rows of a reduction that are walked together, to share loads and hide latency, if a vector costs at most CHEAP.
ROWS_AT_ONCE, CHEAP = 4, 12
# A look for Ctrl-C adds nothing that counts to a vector that costs more than this.
COSTLY = 48
# A vector is written lane by lane only if its arithmetic costs this much.
SCATTER_COST = 14
# A loop may be unrolled if its trips cost no more than this between them.
UNROLLED_COST = 64
# So many terms added one after another are as accurate as a pairwise sum.
PLAIN_TERMS = 32


def lanes(kernel: Kernel, axis: int, target: Target) -> int:
    """How many positions along an axis go in one vector."""
    if not kernel.shape:
        return 1
    apart = [store for store in kernel.stores if not direction(store.target, axis)]
    if any(store.reduces(axis) and not store.may_reorder for store in apart):
        return 1
    scattered = sum(not store.reduces(axis) for store in apart)
    arithmetic = sum(node.own_cost for node in kernel.nodes if isinstance(node, Applied))
    if arithmetic < SCATTER_COST * scattered:
        return 1
    # The parts of complex numbers go in vectors of their own.
    widest = max(node.dtype.itemsize // (2 if node.dtype.kind == "c" else 1) for node in kernel.nodes)
    return min(max(target.vector_bytes // widest, 1), MOST_LANES)


def work(kernel: Kernel, target: Target) -> Int:
    """Rough cycles for the whole kernel."""
    width = lanes(kernel, -1, target)
    stores = any(not any(map(store.reduces, kernel.axes)) for store in kernel.stores)
    return size([*kernel.shape, max(math.ceil(kernel.cost), LEAST_COST * width * stores)]) // width


def arranged(kernel: Kernel, target: Target) -> Kernel:
    """The same work with as few axes as will do, and the best of them last."""
    kernel = merged(kernel)
    if len(kernel.shape) < 2 or kernel.ordered or _sums_long_rows(kernel):
        return kernel
    inner = min(reversed(kernel.axes), key=lambda axis: _cost_per_element(kernel, axis, target))
    if inner == kernel.axes[-1]:
        return kernel
    return merged(kernel.along([*(axis for axis in kernel.axes if axis != inner), inner]))


def merged(kernel: Kernel) -> Kernel:
    """With no axis of length one, and one axis for neighbours that every array walks as one."""
    kernel = _with_own_strides(kernel)
    leaves = [node for node in kernel.nodes if isinstance(node, Stored | Ramp)]
    axes: list[int] = []
    shape: list[Int] = []
    for axis, length in enumerate(kernel.shape):
        if length == 1:
            continue
        if axes and all(is_product(leaf.strides[axes[-1]], leaf.strides[axis], length) for leaf in leaves):
            axes[-1], shape[-1] = axis, size([shape[-1], length])
        else:
            axes.append(axis)
            shape.append(length)
    return kernel if len(axes) == len(kernel.shape) else replace(kernel.along(axes), shape=tuple(shape))


def _with_own_strides(kernel: Kernel) -> Kernel:
    """Whole arrays get strides in terms of the kernel's lengths, which equal theirs but may have other names."""
    strides = arrays.c_strides(kernel.shape)
    if all(view.strides == strides for view in kernel.views if view.whole):
        return kernel

    def restrided(node: Node) -> Node | None:
        return replace(node, strides=strides) if isinstance(node, Stored) and node.whole else None

    return kernel.over(kernel.shape, arrays.rewrite(kernel.roots, restrided))


def _sums_long_rows(kernel: Kernel) -> bool:
    """Only sums along the innermost axes are pairwise. NumPy's last axis is innermost unless all strides say no."""
    is_summed = any(store.rounding is Rounding.PAIRWISE and store.reduces(-1) for store in kernel.stores)
    strides = [view.strides[-1] for view in kernel.views if view.strides[-1] != 0]
    return is_summed and limit(kernel.shape[-1]) > PLAIN_TERMS and (1 in strides or not strides)


def _cost_per_element(kernel: Kernel, axis: int, target: Target) -> float:
    length, width = kernel.shape[axis], lanes(kernel, axis, target)
    length = max(length if isinstance(length, int) else min(limit(length), USUAL_LENGTH), 1)
    strided = sum(
        1 if isinstance(stride := view.strides[axis], int) and abs(stride) <= width else 3
        for view in kernel.views
        if view.strides[axis] not in (-1, 0, 1)
    )
    gathered = sum(isinstance(node, Gathered) and node.offsets.varies_along(axis) for node in kernel.nodes)
    vectors = -(-length // width)
    folds = sum(store.reduces(axis) for store in kernel.stores)
    return (kernel.cost * vectors + ROW_COST * (1 + folds)) / length + strided + gathered


def nest(kernel: Kernel, target: Target) -> Nest:
    """For a kernel whose axes are in their order."""
    if not kernel.shape:
        return Nest(kernel)
    width, elements = lanes(kernel, -1, target), known_size(kernel.shape)
    is_tiled = len(kernel.shape) > 1 and width > 1 and _takes_rows_together(kernel)
    rows = ROWS_AT_ONCE if is_tiled else 1
    is_small = elements is not None and elements * kernel.cost <= UNROLLED_COST * width
    return Nest(kernel, _width(kernel, width, rows), rows, is_small, polled_axis(kernel))


def _takes_rows_together(kernel: Kernel) -> bool:
    reduces = kernel.reduces(-2) or kernel.reduces(-1)
    return reduces and limit(kernel.shape[-2]) >= ROWS_AT_ONCE and not kernel.ordered and kernel.cost <= CHEAP


def _width(kernel: Kernel, width: int, rows: int) -> int:
    """A cheap reduction is bound by the latency of its chain, so it gets several vectors of accumulators.

    A step on int64s takes only a cycle or two, and they are often the few positions of a gather.
    """
    longest = limit(kernel.shape[-1])
    chains = (store for store in kernel.stores if store.reduces(-1) and store.source.dtype != ir.INDEX)
    if width > 1 and kernel.cost <= CHEAP and any(chains):
        wide = min(width * (4 if rows == 1 else 2), MOST_LANES)
        width = wide if longest >= 8 * wide else width
    if width > 1 and longest >= 4 * width and _waits_for_slow_functions(kernel):
        return min(2 * width, MOST_LANES)
    if width > 1 and rows == 1 and kernel.shape[-1] == 2 * width:
        # LLVM splits a double vector and interleaves the halves, and the array can stay in registers.
        return 2 * width
    return min(width, 1 << max(longest - 1, 0).bit_length())


def _waits_for_slow_functions(kernel: Kernel) -> bool:
    """Several make a step too long for a processor to overlap it with the next, so it takes two vectors."""
    slow = [node for node in kernel.nodes if node.own_cost > DIVISION]
    return len(slow) > 1 and all(node.dtype.kind == "f" for node in slow)


def polled_axis(kernel: Kernel) -> int | None:
    """Cheap work on each element of an array ends when memory does, as NumPy's does. Any other may go on for long."""
    if limit(size(kernel.shape)) * kernel.cost <= PATIENCE:
        return None
    last = kernel.axes[-1]
    if kernel.cost > COSTLY or not any(view.varies_along(last) for view in kernel.views):
        return last
    return None if any(all(map(view.varies_along, kernel.axes)) for view in kernel.views) else last - 1
