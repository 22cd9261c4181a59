"""Schedules a kernel for a machine that gives each position a thread of its own, as a GPU does."""

from __future__ import annotations

from typing import NamedTuple

from loopgrad.codegen.plan.indices import Int, size
from loopgrad.codegen.plan.kernels import Kernel
from loopgrad.codegen.plan.scheduling.axes import merged


class Grid(NamedTuple):
    """A thread for each position along the first axes, so many as are `parallel`. It walks the others in order."""

    kernel: Kernel
    parallel: int

    @property
    def threads(self) -> Int:
        return size(self.kernel.shape[: self.parallel])


def grid_of(kernel: Kernel) -> Grid:
    """All the terms of a reduction go to one thread, so their order is fixed. So do writes that may collide."""
    kernel = merged(kernel)
    may_collide = kernel.ordered and not all(store.fresh for store in kernel.stores)
    parallel = [axis for axis in kernel.axes if not (may_collide or kernel.reduces(axis))]
    return Grid(kernel.along([*parallel, *(axis for axis in kernel.axes if axis not in parallel)]), len(parallel))
