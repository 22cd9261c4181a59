"""The branch. An array that dies in it and that a branch may write or give back moves in, with its memory."""

from __future__ import annotations

from collections.abc import Collection

from loopgrad import ir
from loopgrad.analysis import costs
from loopgrad.analysis.loops import is_small
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Stored
from loopgrad.codegen.plan.assignment import RECOMPUTED, BufferAssignment
from loopgrad.codegen.plan.buffers import Buffer, Storage, either
from loopgrad.codegen.plan.indices import Int, Symbol
from loopgrad.codegen.plan.regions import plan_region, rule
from loopgrad.codegen.plan.statements import Branch, Copy, Phi
from loopgrad.ir import Op, Region, Value
from loopgrad.ops.random import draw


def _passes_on(primitive: ir.Primitive) -> bool:
    """Whether its result can be its first operand's whole buffer."""
    return primitive.moves and not primitive.cycles and not primitive.takes_index


def consumed(region: Region) -> set[Value]:
    """The arrays whose memory the region could take over."""
    found = {result for result in region.results if result.shape}
    for op in reversed(region.ops):
        if op.primitive is ir.loop_op:
            found.update(first for first in ir.Loop.of(op).init if first.shape)
        elif op.regions:
            found.update(value for inner in op.regions for value in consumed(inner))
        elif _passes_on(op.primitive) and op.result not in found:
            continue
        elif op.primitive.in_place or op.primitive is draw or _passes_on(op.primitive):
            found.add(op.operands[0])
    return found


def _hand_over(here: BufferAssignment, op: Op) -> list[Buffer]:
    """Give up the buffers that the branches will own."""
    captured = [value for value in dict.fromkeys(op.uses) if value in here.arrays]
    here.move(value for value in captured if value not in here.dying and here.arrays[value].cost > RECOMPUTED)
    wanted = set().union(*map(consumed, op.regions if captured else ()))
    buffers = []
    for value in captured:
        node = here.arrays[value]
        for buffer in node.buffers if value in wanted and value in here.dying else ():
            others = [each for each in here.holders(buffer) if each not in here.dying]
            can_move = arrays.is_whole(node) and not any(arrays.is_whole(here.arrays[each]) for each in others)
            if buffer in here.owned and (can_move or not others):
                here.owned.remove(buffer)
                here.move(others)
                buffers.append(buffer)
    return buffers


@rule(ir.cond_op)
def _cond(here: BufferAssignment, op: Op, pred: Value, *regions: Region) -> None:
    buffers = _hand_over(here, op)
    sides = [here.inner(region.captures) for region in regions]
    for side, region in zip(sides, regions, strict=True):
        for buffer in buffers:
            side.adopt(buffer)
        plan_region(side, region)
    then, otherwise = sides
    choices = list(zip(op.results, *(region.results for region in regions), strict=True))
    # A choice between views of outer arrays is itself a view, so that it costs the same at any size.
    views = [result for result, a, b in choices if result.shape and _borrows(then, a) and _borrows(otherwise, b)]
    views = [result for result in views if not _fits_registers(here, result)]
    first, second = (_given(side, region, op, views) for side, region in zip(sides, regions, strict=True))
    phis: list[Phi] = []
    for result, a, b in choices:
        for axis, length in zip(result.free_axes, here.define_lengths(result), strict=True):
            phis.append(Phi(length, here.index(a.shape[axis]), here.index(b.shape[axis])))
        if not result.shape:
            phis.append(Phi(here.define(result), here.scalar(a), here.scalar(b)))
        elif result in views:
            here.bind(result, _either_view(first[result], second[result], phis))
        else:
            ends = first[result].buffer, second[result].buffer
            if ends[0] is not ends[1] and _fits_registers(here, result):
                here.give(result, home := here.new_like(result))
                for side, end in zip(sides, ends, strict=True):
                    side.add(Copy(home.buffer, end, here.bytes(result)))
            else:
                here.give(result, here.whole(_either_buffer(*ends, phis), result))
    here.add(Branch(here.scalar(pred), then.block, otherwise.block, phis))


def _fits_registers(here: BufferAssignment, value: Value) -> bool:
    """Such an array is passed by value. To choose between two addresses would keep both arrays in memory."""
    is_on_stack = here.planning.storage_for(value.dtype, value.shape) is Storage.STACK
    return is_on_stack and is_small(value, costs.MOST_LANES)


def _borrows(side: BufferAssignment, value: Value) -> bool:
    node = side.node(value)
    return isinstance(node, Stored) and side.owned.isdisjoint(node.buffers)


def _given(side: BufferAssignment, region: Region, op: Op, views: Collection[Value]) -> dict[Value, Stored]:
    """End one side. It gives where each of the op's arrays is on that side."""
    values = {result: value for result, value in zip(op.results, region.results, strict=True) if result.shape}
    given = {result: side.stored(values.pop(result)) for result in views}
    storages = [side.planning.storage_for(result.dtype, result.shape) for result in values]
    given.update(zip(values, side.take_all(list(values.values()), lambda _: True, storages), strict=True))
    side.close()
    return given


def _either_buffer(a: Buffer, b: Buffer, phis: list[Phi]) -> Buffer:
    if a is b:
        return a
    buffer = either([a, b], a.name)
    phis.append(Phi(buffer, a, b))
    return buffer


def _either_view(a: Stored, b: Stored, phis: list[Phi]) -> Stored:
    buffer = either([a.buffer, b.buffer])
    buffer.storage, buffer.pins = Storage.BORROWED, (*a.buffers, *b.buffers)
    phis.append(Phi(buffer, a, b))

    def stride(m: Int, n: Int) -> Int:
        if m == n and isinstance(m, int):
            return m
        phis.append(Phi(chosen := Symbol(name="stride"), m, n))
        return chosen

    return Stored(a.dtype, buffer, 0, tuple(map(stride, a.strides, b.strides)))
