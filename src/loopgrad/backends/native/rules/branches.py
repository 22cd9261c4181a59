"""The branch. An array that dies in it and that a branch may write or give back moves in, with its memory."""

from __future__ import annotations

from loopgrad import ir, ops
from loopgrad.backends.native import arrays
from loopgrad.backends.native.arrays import Stored
from loopgrad.backends.native.memory import Block, Storage
from loopgrad.backends.native.regions import rule, write_ops
from loopgrad.backends.native.rules.joins import Join, either
from loopgrad.backends.native.scope import RECOMPUTED, Scope
from loopgrad.ir import Op, Region, Value

# Their result can be their first operand's whole block.
ALIASES = (ops.reshape, ops.truncate, ops.stop_gradient, ops.broadcast)


def consumed(region: Region) -> set[Value]:
    """The arrays whose memory the region could take over."""
    found = set(region.results)
    for op in reversed(region.ops):
        if op.primitive is ir.loop_op:
            found.update(ir.Loop.of(op).init)
        elif op.regions:
            found.update(value for inner in op.regions for value in consumed(inner))
        elif op.primitive in ALIASES and op.result not in found:
            continue
        elif op.primitive.in_place or op.primitive in ALIASES:
            found.add(op.operands[0])
    return found


def _hand_over(scope: Scope, op: Op) -> list[Block]:
    """Give up the blocks that the branches will own."""
    captured = [value for value in dict.fromkeys(op.uses) if value in scope.arrays]
    scope.move(value for value in captured if value not in scope.dying and scope.arrays[value].cost > RECOMPUTED)
    wanted = set().union(*map(consumed, op.regions))
    blocks = []
    for value in captured:
        node = scope.arrays[value]
        for block in node.blocks if value in wanted and value in scope.dying else ():
            others = [each for each in scope.holders(block) if each not in scope.dying]
            can_move = arrays.is_whole(node) and not any(arrays.is_whole(scope.arrays[each]) for each in others)
            if block in scope.owned and (can_move or not others):
                scope.owned.remove(block)
                scope.move(others)
                blocks.append(block)
    return blocks


def _is_borrowed(branch: Scope, value: Value) -> bool:
    node = branch.node(value)
    return isinstance(node, Stored) and branch.owned.isdisjoint(node.blocks)


@rule(ir.cond_op)
def _cond(scope: Scope, op: Op, pred: Value, *regions: Region) -> None:
    code, fn = scope.code, scope.code.fn
    blocks = _hand_over(scope, op)
    starts, ends = ([fn.label(hint) for _ in regions] for hint in ("branch", "yield"))
    code.branch(scope.scalar(pred), *starts)
    branches = [scope.inner(region.captures) for region in regions]
    for branch, region, start, end in zip(branches, regions, starts, ends, strict=True):
        fn.start(start)
        for block in blocks:
            branch.adopt(block)
        write_ops(branch, region)
        code.jump(end)
    # A choice between views of outer arrays is itself a view, so that it costs the same at any size.
    views = {
        position: [code.variable("i64") for _ in result.shape]
        for position, result in enumerate(op.results)
        if result.shape and all(_is_borrowed(*pair) for pair in _sides(branches, regions, position))
    }
    owned = [position for position, result in enumerate(op.results) if result.shape and position not in views]
    storages = [scope.memory.storage_for(op.results[each].dtype, op.results[each].shape) for each in owned]
    joins, after = [Join(scope, result) for result in op.results], fn.label("merge")
    given: list[dict[int, Stored]] = []
    for branch, region, end in zip(branches, regions, ends, strict=True):
        fn.start(end)
        found = {position: branch.stored(region.results[position]) for position in views}
        taken = branch.take_all([region.results[position] for position in owned], lambda _: True, storages)
        given.append(found | dict(zip(owned, taken, strict=True)))
        for position, (join, value) in enumerate(zip(joins, region.results, strict=True)):
            join.set(branch, value, given[-1][position].pointer if value.shape else None)
        for position, strides in views.items():
            for variable, stride in zip(strides, found[position].strides, strict=True):
                code.set(variable, stride)
        branch.close()
        code.jump(after)
    fn.start(after)
    for position, (join, result) in enumerate(zip(joins, op.results, strict=True)):
        pointer = join.get(scope, result)
        if not result.shape:
            continue
        sides = [side[position] for side in given]
        block = either(pointer, [side.block for side in sides])
        if position in views:
            block.storage, block.pins = Storage.BORROWED, tuple(pin for side in sides for pin in side.blocks)
            same = zip(sides[0].strides, sides[1].strides, views[position], strict=True)
            strides = tuple(a if a == b and isinstance(a, int) else code.get(variable) for a, b, variable in same)
            scope.bind(result, Stored(result.dtype, block, pointer, strides))
        else:
            scope.give(result, scope.whole(sides[0].block if sides[0].block is sides[1].block else block, result))


def _sides(branches: list[Scope], regions: tuple[Region, ...], position: int) -> list[tuple[Scope, Value]]:
    return [(branch, region.results[position]) for branch, region in zip(branches, regions, strict=True)]
