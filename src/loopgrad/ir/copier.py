"""Records existing ops again, in the open region. It is the base of every transform."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from loopgrad.ir.builder import as_value, cursor, inside, new_graph, parameter, trace
from loopgrad.ir.control import Loop, cond_op, loop, loop_op
from loopgrad.ir.graph import INDEX, Graph, Op, Region, Value, substitute
from loopgrad.ir.verifier import verified


class Copier:
    """Maps old values to new ones. A value that was never bound, such as a capture, stands for itself.

    A transform overrides `keeps` to drop ops, or `emit`, `emit_cond` and `emit_loop` to record something else.
    """

    def __init__(self) -> None:
        self.mapping: dict[Value, Value] = {}

    def value(self, old: Value) -> Value:
        return self.mapping.get(old, old)

    def values(self, tree: Any) -> Any:
        """Nested tuples, such as an op's arguments, with their values mapped."""
        return substitute(tree, self.value)

    def bind(self, old: Value, new: Value) -> None:
        self.mapping[old] = new
        if new.name is None and new.const is None:
            new.name = old.name
        if old.shape:
            for axis in old.free_axes:
                self.mapping[as_value(old.shape[axis])] = as_value(new.shape[axis], INDEX)

    def bind_all(self, olds: Iterable[Value], news: Iterable[Value]) -> None:
        for old, new in zip(olds, news, strict=True):
            self.bind(old, new)

    def graph(self, old: Graph) -> Graph:
        new = new_graph(old.name)
        self._fill(new.body, old.body)
        verified(new.body, type(self).__name__)
        return new

    def region(self, old: Region) -> Region:
        """A copy of a region that is not a loop's body, within the open one."""
        return self._fill(Region(cursor.region), old)

    def _fill(self, new: Region, old: Region) -> Region:
        with inside(new):
            new.results = self.inline(old, [self.parameter(param) for param in old.params])
        return new

    def parameter(self, old: Value) -> Value:
        """Add a parameter like `old` to the open region."""
        free = old.free_axes
        shape = [None if axis in free else self.values(length) for axis, length in enumerate(old.shape)]
        new = parameter(old.dtype, shape, old.name)
        new.bounds = old.bounds
        self.bind(old, new)
        return new

    def inline(self, region: Region, arguments: Sequence[Value] = ()) -> tuple[Value, ...]:
        """Record a region's ops in the open one, and give its results."""
        self.bind_all(region.params, arguments)
        self.copy(region.ops)
        return self.values(region.results)

    def copy(self, ops: Iterable[Op]) -> None:
        source, placement = cursor.source, cursor.placement
        try:
            for op in ops:
                if self.keeps(op):
                    cursor.source, cursor.placement = op.source or source, op.placement
                    news = self.emit(op)
                    if len(op.results) == 1 == len(news):
                        self.bind(op.results[0], news[0])
                    else:
                        self.bind_all(op.results, news)
        finally:
            cursor.source, cursor.placement = source, placement

    def keeps(self, op: Op) -> bool:
        return True

    def emit(self, op: Op) -> Sequence[Value]:
        """Record what stands for an op, and give a value for each of its results."""
        primitive = op.primitive
        if primitive is cond_op:
            return self.emit_cond(op)
        if primitive is loop_op:
            return self.emit_loop(op)
        args = self.values(op.args)
        if op.regions:
            args = [self.region(arg) if type(arg) is Region else arg for arg in args]
        outcome = primitive(*args)
        return outcome if primitive.multiple else (outcome,)

    def emit_cond(self, op: Op) -> Sequence[Value]:
        pred, then, otherwise = self.values(op.args)
        if pred.is_const:
            return self.inline(then if pred.const else otherwise)
        return cond_op(pred, trace(lambda: self.inline(then)), trace(lambda: self.inline(otherwise)))

    def emit_loop(self, op: Op) -> Sequence[Value]:
        old = Loop.of(op)

        def body(index: Value, carry: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
            for before, after in zip(old.carry, carry, strict=True):
                after.name = before.name
            go, *following = self.inline(old.body, (index, *carry))
            return go, following

        count, go, init = self.values((old.count, old.go, old.init))
        if go.is_const and not go.const:
            return (as_value(0, INDEX), *init)
        trips, final = loop(body, init, count=count, go=go, varying=old.varying, options=old.options)
        return (trips, *final)
