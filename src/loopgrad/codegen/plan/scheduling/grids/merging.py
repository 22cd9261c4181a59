"""Makes one launch of neighbouring ones that keep out of each other's way, as an array's inside and its borders do."""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np

from loopgrad import ir
from loopgrad.codegen.plan.arrays import Gathered, Splat, Stored
from loopgrad.codegen.plan.indices import Int, Symbol, less
from loopgrad.codegen.plan.kernels import Kernel
from loopgrad.codegen.plan.scheduling.grids.statements import Launch
from loopgrad.codegen.plan.scheduling.grids.uses import base_of
from loopgrad.codegen.plan.statements import Block, Branch, Let

# The parameters of a launch are limited, and all its threads need the registers of its largest kernel.
MOST_MERGED = 8


def add_merged(block: Block, launch: Launch, op: ir.Op | None) -> None:
    earlier = block.statements[-1] if block.statements else None
    if not (isinstance(earlier, Launch) and 0 < len(earlier.kernels) < MOST_MERGED):
        return block.add(launch, op)
    if any(_disturbs(a, b) or _disturbs(b, a) for a in earlier.kernels for b in launch.kernels):
        return block.add(launch, op)
    number, count = Symbol(name="thread"), earlier.threads
    first, second = (
        Block([Let(each.number, Splat(ir.INDEX, number - start)), *each.body.statements])
        for each, start in ((earlier, 0), (launch, count))
    )
    body = Block([Branch(less(number, count), first, second)])
    block.statements.pop()
    return block.add(Launch(number, count + launch.threads, body, kernels=earlier.kernels + launch.kernels), op)


def _disturbs(writer: Kernel, other: Kernel) -> bool:
    gathered = {node.base for node in other.nodes if isinstance(node, Gathered)}
    return any(
        view in gathered or _may_overlap(target, writer.shape, view, other.shape)
        for target in map(base_of, writer.stores)
        for view in other.views
        if target.buffer in view.buffers
    )


def _may_overlap(a: Stored, a_shape: tuple[Int, ...], b: Stored, b_shape: tuple[Int, ...]) -> bool:
    """NumPy decides it, for arrays of bytes at addresses that are never read."""
    numbers = a.offset, *a.strides, *a_shape, b.offset, *b.strides, *b_shape
    is_known = all(isinstance(each, int) and abs(each) < 2**30 for each in numbers)
    # An empty reduction still writes.
    if a.buffer is not b.buffer or not is_known or 0 in (*a_shape, *b_shape):
        return True
    interfaces = (
        {"data": (2**40 + view.offset, True), "typestr": "|u1", "shape": shape, "strides": view.strides, "version": 3}
        for view, shape in ((a, a_shape), (b, b_shape))
    )
    first, second = (np.asarray(SimpleNamespace(__array_interface__=each)) for each in interfaces)
    return np.may_share_memory(first, second, max_work=10_000)  # type: ignore[arg-type]
