"""Ops that combine or search along an axis, and the products that are written as such."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from loopgrad import ir, ops
from loopgrad.codegen.cpu import arrays
from loopgrad.codegen.cpu.arrays import Applied, Node, Splat, Stored
from loopgrad.codegen.cpu.code import Int, Variable
from loopgrad.codegen.cpu.lanes import Lanes
from loopgrad.codegen.cpu.regions import rule
from loopgrad.codegen.cpu.rules.views import MOST_NODES, give, used_once
from loopgrad.codegen.cpu.schedule import Sink
from loopgrad.codegen.cpu.scope import Scope
from loopgrad.codegen.llvm import scalars
from loopgrad.ir import Op, Value

# A reduction of so few terms is written out, and stays an expression.
MOST_TERMS = 4


@rule(ops.reduce)
def _reduce(scope: Scope, op: Op, x: Value, kind: str, axes: tuple[int, ...]) -> None:
    node = used_once(scope, x) if is_written_out(x.shape, axes) else scope.node(x)
    reduce_into(scope, op.result, node, x.shape, kind, axes)


def is_written_out(shape: ir.Shape, axes: Sequence[int]) -> bool:
    return len(axes) < len(shape) and 0 < (ir.static_size([shape[axis] for axis in axes]) or 0) <= MOST_TERMS


def reduce_into(scope: Scope, result: Value, node: Node, shape: ir.Shape, kind: str, axes: Sequence[int]) -> None:
    code, rank, lengths = scope.code, len(shape), scope.shape(shape)
    if is_written_out(shape, axes) and len(node.nodes) <= MOST_NODES // 2:
        corners = itertools.product(*(range(int(lengths[axis])) for axis in axes))
        terms = [arrays.at(code, [node], rank, dict(zip(axes, corner, strict=True)))[0] for corner in corners]
        # A sum starts from zero, which makes a negative zero positive.
        first = [arrays.identity(kind, node.dtype)] if kind == "sum" else []
        return give(scope, result, functools.reduce(functools.partial(arrays.combined, kind), [*first, *terms]))
    total = scope.new_like(result)
    target = arrays.spread(code, total, [axis for axis in range(rank) if axis not in axes], rank)
    scope.retire()
    scope.compute(lengths, [Sink.of(target, node, kind, fresh=True)])
    return scope.give(result, total)


@contextmanager
def _each_line(scope: Scope, nodes: Sequence[Node], shape: Sequence[Int], axis: int) -> Iterator[list[Node]]:
    """Loops over every axis but one, and the expressions along that one."""
    scope.code.spend(scope.code.size(shape))
    with ExitStack() as loops:
        others = [each for each in range(len(shape)) if each != axis]
        positions = {each: loops.enter_context(scope.code.counting(shape[each])) for each in others}
        yield arrays.at(scope.code, nodes, len(shape), positions)


def _current(scope: Scope, variable: Variable, like: Node) -> Splat:
    return Splat(like.dtype, scope.code.get(variable))


@rule(ops.cumsum)
def _cumsum(scope: Scope, op: Op, x: Value, axis: int) -> None:
    code, shape, sums = scope.code, scope.shape(x.shape), scope.new_like(op.result)
    with _each_line(scope, [used_once(scope, x), sums], shape, axis) as (line, target):
        assert isinstance(target, Stored)
        # Adding to a negative zero changes nothing, not even a sign.
        total = code.variable(scalars.llvm_type(x.dtype), scalars.literal(-x.dtype.type(0), x.dtype))
        with code.counting(shape[axis]) as index:
            lane = Lanes(scope.memory, index=index)
            following = lane.evaluate(Applied(x.dtype, "add", (_current(scope, total, line), line)))
            code.set(total, following)
            lane.store(target, following)
    scope.give(op.result, sums)


@rule(ops.arg_extreme)
def _arg_extreme(scope: Scope, op: Op, x: Value, kind: str, axis: int) -> None:
    code, shape, found = scope.code, scope.shape(x.shape), scope.new_like(op.result)
    beside = arrays.spread(code, found, [each for each in range(x.ndim) if each != axis], x.ndim)
    with _each_line(scope, [used_once(scope, x), beside], shape, axis) as (line, target):
        assert isinstance(target, Stored)
        best = code.variable(scalars.llvm_type(x.dtype), arrays.identity(kind, x.dtype).operand)
        where = code.variable("i64", 0)
        with code.counting(shape[axis]) as index:
            lane, so_far = Lanes(scope.memory, index=index), _current(scope, best, line)
            # Written so that the first NaN wins, and then stays.
            no_better = Applied(ir.BOOL, "le" if kind == "max" else "ge", (line, so_far))
            stays = Applied(ir.BOOL, "or", (no_better, Applied(ir.BOOL, "ne", (so_far, so_far))))
            with code.unless(lane.evaluate(stays)):
                code.set(best, lane.evaluate(line))
                code.set(where, index)
        Lanes(scope.memory).store(target, code.get(where))
    scope.give(op.result, found)


@rule(ops.nonzero)
def _nonzero(scope: Scope, op: Op, mask: Value) -> None:
    code, (length,), node = scope.code, scope.shape(mask.shape), used_once(scope, mask)
    positions, count = scope.new(ir.INDEX, [length]), code.variable("i64", 0)
    code.spend(length)
    with code.counting(length) as index:
        # Every position is written and only the true ones are kept, so there is no branch to mispredict.
        so_far, holds = code.get(count), Lanes(scope.memory, index=index).evaluate(node)
        Lanes(scope.memory, index=so_far).store(positions, str(index))
        code.set(count, code.add(so_far, code.value("i64", f"zext i1 {holds} to i64")))
    scope.define(ir.as_value(op.result.shape[0]), code.get(count))
    scope.give(op.result, positions)
