"""Replaces small arrays of static shape by their elements, through branches and loops too.

The scalars then live in registers, and each can be folded, hoisted or dropped by itself. An array that is indexed at
positions known only at run time stays an array, with everything that takes over its memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from loopgrad import ir, ops
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.passes.expansions import INDEXERS, READERS, Elements, expand, has_known_positions, scalar_cost
from loopgrad.passes.liveness import LiveCopier, Liveness, reachable, replaced
from loopgrad.passes.loops import SMALL_ARRAY, is_small

# The size limit is halved until the scalar ops are no more than this, or than a few for each op that there was.
OP_BUDGET = 6000
OPS_PER_OP = 3


class Scalarizer(LiveCopier):
    """Copies `region` once. There is nothing to gain unless `expandable` holds an op."""

    def __init__(self, region: Region) -> None:
        super().__init__(Liveness(region))
        live_ops = [op for op in region.walk() if op in self.live.ops]
        self.limit, costs = _affordable(live_ops)
        self.in_memory = _indexed_at_run_time(live_ops, self.limit)
        self.expandable = {op for op in costs if not self._works_on_memory(op)}
        self.elements: dict[Value, Elements] = {}

    def _works_on_memory(self, op: Op) -> bool:
        return op.primitive in INDEXERS and op.args[0] in self.in_memory

    def _splits(self, x: Value) -> bool:
        return bool(x.shape) and is_small(x, self.limit) and x not in self.in_memory

    def value(self, old: Value) -> Value:
        elements = self.elements.get(old)
        if elements is None:
            return self.mapping.get(old, old)
        if len(set(elements)) <= 1:
            return ops.full(old.shape, elements[0] if elements else 0, old.dtype)
        return ops.reshape(ops.pack(elements), old.shape)

    def elements_of(self, old: Value) -> Elements:
        if old in self.elements:
            return self.elements[old]
        new = self.value(old)
        if not old.shape:
            return [new]
        if new.is_const:
            return [ir.constant(element) for element in new.const.flat]
        return [ops.read(new, index) for index in itertools.product(*map(range, old.shape))]  # type: ignore[arg-type]

    def _hold(self, old: Value, elements: Elements) -> Value:
        """Let these elements stand for a value. What comes back is to be bound to it."""
        if not old.shape:
            return elements[0]
        self.elements[old] = elements
        for element in elements:
            if element.name is None and not element.is_const:
                element.name = old.name
        return old

    def emit(self, op: Op) -> Sequence[Value]:
        if op in self.expandable:
            if op.primitive in READERS and op.args[0] not in self.elements:
                return super().emit(op)
            return [self._hold(*pair) for pair in zip(op.results, expand(op, self.elements_of), strict=True)]
        if op.primitive is ops.check and not op.args[0].is_const and any(x in self.elements for x in op.args[2]):
            # The arrays that only a failure needs are put together only then.
            ok, failure, details = op.args
            return ir.cond(self.value(ok), tuple, lambda: ops.check(False, failure, self.values(details)))
        return super().emit(op)

    def _flatten(self, olds: Iterable[Value], likes: Iterable[Value]) -> list[Value]:
        """The new values for these, split where their counterparts in `likes` are."""
        pairs = zip(olds, likes, strict=True)
        return [
            new for old, like in pairs for new in (self._parts(old, like) if self._splits(like) else [self.value(old)])
        ]

    def _parts(self, old: Value, like: Value) -> Elements:
        if old.shape == like.shape:
            return self.elements_of(old)
        return [ops.read(self.value(old), index) for index in itertools.product(*map(range, like.shape))]  # type: ignore[arg-type]

    def _width(self, old: Value) -> int:
        return ir.static_size(old.shape) if self._splits(old) else 1  # type: ignore[return-value]

    def _regroup(self, olds: Iterable[Value], flat: Iterable[Value]) -> list[Value]:
        news = iter(flat)
        return [
            self._hold(old, list(itertools.islice(news, self._width(old)))) if self._splits(old) else next(news)
            for old in olds
        ]

    def emit_cond(self, op: Op) -> Sequence[Value]:
        kept = self.kept_positions(op.results)
        results = [op.results[position] for position in kept]

        def side(region: Region) -> list[Value]:
            self.copy(region.ops)
            return self._flatten((region.results[position] for position in kept), results)

        flat = ir.cond(self.value(op.args[0]), lambda: side(op.args[1]), lambda: side(op.args[2]))
        return replaced(op.results, kept, self._regroup(results, flat))

    def emit_loop(self, op: Op) -> Sequence[Value]:
        old = Loop.of(op)
        kept = self.kept_positions(old.carry)
        init, carry, following, final = ([each[k] for k in kept] for each in (old.init, old.carry, old.next, old.final))
        owners = [carried for carried in carry for _ in range(self._width(carried))]

        def body(index: Value, flat: tuple[Value, ...]) -> tuple[Value, list[Value]]:
            for owner, carried in zip(owners, flat, strict=True):
                carried.name, carried.bounds = owner.name, owner.bounds
            self.bind_all((old.index, *carry), (index, *self._regroup(carry, flat)))
            self.copy(old.body.ops)
            return self.value(old.next_go), self._flatten(following, carry)

        count, go = self.values((old.count, old.go))
        varying = [owner.free_axes for owner in owners]
        trips, flat = ir.loop(
            body, self._flatten(init, carry), count=count, go=go, varying=varying, options=old.options
        )
        return (trips, *replaced(old.final, kept, self._regroup(final, flat)))


def _affordable(live_ops: Sequence[Op]) -> tuple[int, dict[Op, int]]:
    """The largest size of array that can be split within the budget, and the ops that this expands."""
    limit, budget = SMALL_ARRAY, max(OP_BUDGET, OPS_PER_OP * len(live_ops))
    while True:
        costs = {op: cost for op in live_ops if (cost := scalar_cost(op, limit)) is not None}
        if sum(costs.values()) <= budget or limit == 1:
            return limit, costs
        live_ops, limit = list(costs), limit // 2


def _indexed_at_run_time(live_ops: Sequence[Op], limit: int) -> set[Value]:
    """The small arrays that are, and all that share memory with them through writes, branches and loops."""
    neighbours: dict[Value, list[Value]] = {}
    pending = []

    def link(value: Value, *others: Value) -> None:
        if value.shape:
            for other in others:
                if not other.is_const:
                    neighbours.setdefault(value, []).append(other)
                    neighbours.setdefault(other, []).append(value)

    for op in live_ops:
        if op.primitive is ir.cond_op:
            for group in zip(op.results, op.args[1].results, op.args[2].results, strict=True):
                link(*group)
        elif op.primitive is ir.loop_op:
            loop = Loop.of(op)
            for carried in zip(loop.carry, loop.init, loop.next, loop.final, strict=True):
                link(*carried)
        elif op.primitive in INDEXERS and is_small(op.args[0], limit):
            if op.primitive not in READERS:
                link(op.result, op.args[0])
            if not has_known_positions(op):
                pending.append(op.args[0])
    return reachable(pending, neighbours)
