"""The branch. An array that dies in it and that a branch may write or give back moves in, with its memory."""

from __future__ import annotations

from loopgrad import ir, ops
from loopgrad.codegen.cpu import arrays
from loopgrad.codegen.cpu.arrays import Stored
from loopgrad.codegen.cpu.code import Variable
from loopgrad.codegen.cpu.memory import Block, Storage
from loopgrad.codegen.cpu.regions import rule, write_ops
from loopgrad.codegen.cpu.rules.merges import Join, either
from loopgrad.codegen.cpu.scope import RECOMPUTED, Scope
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


@rule(ir.cond_op)
def _cond(scope: Scope, op: Op, pred: Value, *regions: Region) -> None:
    code, fn = scope.code, scope.code.fn
    blocks = _hand_over(scope, op)
    branches = [_Branch(scope, region) for region in regions]
    code.branch(scope.scalar(pred), branches[0].start, branches[1].start)
    for branch in branches:
        branch.write_body(blocks)
    # A choice between views of outer arrays is itself a view, so that it costs the same at any size.
    strides = {
        position: [code.variable("i64") for _ in result.shape]
        for position, result in enumerate(op.results)
        if result.shape and all(branch.borrows(position) for branch in branches)
    }
    joins, after = [Join(scope, result) for result in op.results], fn.label("merge")
    first, second = (branch.write_end(op, joins, strides, after) for branch in branches)
    fn.start(after)
    for position, (join, result) in enumerate(zip(joins, op.results, strict=True)):
        pointer = join.get(scope, result)
        if position in strides:
            scope.bind(result, _either_view(scope, pointer, first[position], second[position], strides[position]))
        elif result.shape:
            a, b = first[position].block, second[position].block
            scope.give(result, scope.whole(a if a is b else either(pointer, [a, b]), result))


class _Branch:
    """Its end is written apart from its body, because how a result is given depends on both branches."""

    def __init__(self, outer: Scope, region: Region) -> None:
        self.scope, self.region, self.code = outer.inner(region.captures), region, outer.code
        self.start, self.end = self.code.fn.label("branch"), self.code.fn.label("yield")

    def write_body(self, owned: list[Block]) -> None:
        self.code.fn.start(self.start)
        for block in owned:
            self.scope.adopt(block)
        write_ops(self.scope, self.region)
        self.code.jump(self.end)

    def borrows(self, position: int) -> bool:
        node = self.scope.node(self.region.results[position])
        return isinstance(node, Stored) and self.scope.owned.isdisjoint(node.blocks)

    def write_end(self, op: Op, joins: list[Join], strides: dict[int, list[Variable]], after: str) -> dict[int, Stored]:
        """Set the joins, and the strides of the results that are views. It gives the arrays by position."""
        scope, results = self.scope, self.region.results
        self.code.fn.start(self.end)
        given = {position: scope.stored(results[position]) for position in strides}
        owned = {position: each for position, each in enumerate(op.results) if each.shape and position not in strides}
        storages = [scope.memory.storage_for(each.dtype, each.shape) for each in owned.values()]
        taken = scope.take_all([results[position] for position in owned], lambda _: True, storages)
        given.update(zip(owned, taken, strict=True))
        for position, (join, value) in enumerate(zip(joins, results, strict=True)):
            join.set(scope, value, given[position].pointer if value.shape else None)
        for position, variables in strides.items():
            for variable, stride in zip(variables, given[position].strides, strict=True):
                self.code.set(variable, stride)
        scope.close()
        self.code.jump(after)
        return given


def _either_view(scope: Scope, pointer: str, a: Stored, b: Stored, variables: list[Variable]) -> Stored:
    block = either(pointer, [a.block, b.block])
    block.storage, block.pins = Storage.BORROWED, (*a.blocks, *b.blocks)
    choices = zip(a.strides, b.strides, variables, strict=True)
    strides = tuple(m if m == n and isinstance(m, int) else scope.code.get(variable) for m, n, variable in choices)
    return Stored(a.dtype, block, pointer, strides)
