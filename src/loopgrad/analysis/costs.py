"""Guesses at how long ops take, in cycles. They only have to rank choices, and each user has its own thresholds."""

from __future__ import annotations

import math
from collections.abc import Sequence

from loopgrad import ir, ops
from loopgrad.ir import Dim, Loop, Op, Region, Value
from loopgrad.target import Target

# What stands for a length that is not known, and for the trips of a loop that has no count.
USUAL_LENGTH, USUAL_TRIPS = 64, 16
# The most cycles of a quick op, such as a sum, and of a division or a root. Whatever takes more is slow.
QUICK, DIVISION = 2, 8
# To load a vector: from an array that is walked, from one that is read again and again, and lane by lane.
STREAMED, REPEATED, GATHERED = 2.0, 0.25, 6.0
# To read or write one element, as SIMD lanes do one after another.
MEMORY_OP = 4
# More lanes would too often wait for the slowest among them.
MOST_LANES = 8


def lanes(target: Target) -> int:
    """How many trips to run at once: two registers of doubles, so that one can work while the other waits."""
    return min(2 * target.vector_bytes // ir.FLOAT.itemsize, MOST_LANES)


def length(dim: Dim) -> int:
    return max(dim if isinstance(dim, int) else min(ir.bounds(dim)[1], USUAL_LENGTH), 0)


def elements(value: Value) -> int:
    return math.prod(map(length, value.shape))


def trips(loop: Loop) -> int:
    if loop.count is None:
        return USUAL_TRIPS
    return length(loop.count) if loop.is_counted else min(length(loop.count), USUAL_LENGTH)


def per_element(op: Op) -> int:
    """Nothing on integers takes longer than a division."""
    is_integral = all(operand.dtype.kind in "biu" for operand in op.operands)
    return min(op.primitive.cycles, DIVISION) if is_integral else op.primitive.cycles


def is_quick(op: Op) -> bool:
    """Whether it is elementwise arithmetic that takes a cycle or two."""
    return isinstance(op.primitive, ops.Elementwise) and op.primitive.cycles <= QUICK


def is_slow(op: Op) -> bool:
    """Whether it is a function of floats that takes tens of cycles, such as `exp`."""
    return op.primitive.cycles > DIVISION and op.results[0].dtype.kind == "f"


def touched(op: Op) -> Sequence[Value]:
    """The values whose sizes tell how much work an op does. To read or write a part costs only the part."""
    primitive = op.primitive
    if primitive.in_place:
        return op.operands[1:]
    if primitive.takes_index or primitive.takes_positions or primitive is ops.check or primitive is ir.dim_op:
        return op.results
    return (*op.operands, *op.results)


def touches_at_most(op: Op, limit: int) -> bool:
    """Whether each array that an op works on is sure to have no more elements than this."""
    sizes = (ir.static_size(value.shape) for value in touched(op))
    return all(size is not None and size <= limit for size in sizes)


def cycles(region: Region, target: Target) -> int:
    """For one run of a region. A branch takes each side as often as the other."""
    return max(sum(op_cycles(op, target) for op in region.ops), 1)


def op_cycles(op: Op, target: Target) -> int:
    primitive, width = op.primitive, max(target.vector_bytes // ir.FLOAT.itemsize, 1)
    if op.regions:
        once = sum(cycles(region, target) for region in op.regions) // len(op.regions)
        return once * trips(Loop.of(op)) if primitive.repeats else once
    if primitive.effect or not primitive.cycles:
        return 1
    if primitive is ops.matmul:
        a, b = op.args
        return elements(a) * (length(b.shape[-1]) if b.ndim > 1 else 1) // width + 1
    return per_element(op) * -(-max(map(elements, touched(op)), default=1) // width)


def arithmetic_and_memory(listed: Sequence[Op]) -> tuple[int, int]:
    """The cycles of scalar code that lanes would share, and those that they would spend one by one."""
    arithmetic = memory = 0
    for op in listed:
        weight = USUAL_TRIPS if op.primitive.repeats else 1
        for inner in (arithmetic_and_memory(region.ops) for region in op.regions):
            arithmetic, memory = arithmetic + weight * inner[0], memory + weight * inner[1]
        if isinstance(op.primitive, ops.Elementwise) and op.result.dtype.kind == "f":
            arithmetic += op.primitive.cycles
        elif op.primitive is ops.read or op.primitive.in_place:
            memory += MEMORY_OP
    return arithmetic, memory
