"""A copier in which some arrays are held as several scalars each, through branches and loops."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from loopgrad import ir
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.passes.pruning import LiveCopier, replaced


class Splitter(LiveCopier):
    """A subclass says which arrays are split where paths join, and what their `parts` mean."""

    def __init__(self, live: Liveness) -> None:
        super().__init__(live)
        self.parts: dict[Value, list[Value]] = {}

    def width(self, joined: Value) -> int | None:
        """How many scalars stand for a carry or a branch's result, or `None` if it stays whole."""
        raise NotImplementedError

    def parts_for(self, old: Value, joined: Value) -> list[Value]:
        """The scalars for a value that flows into a join which is split."""
        return self.parts[old]

    def hold(self, old: Value, parts: list[Value]) -> Value:
        """Let these scalars stand for an array. It gives the array, which is to be bound to itself."""
        self.parts[old] = parts
        for part in parts:
            if part.name is None and not part.is_const:
                part.name = old.name
        return old

    def _flattened(self, olds: Iterable[Value], joins: Iterable[Value]) -> list[Value]:
        flat = []
        for old, joined in zip(olds, joins, strict=True):
            flat += [self.value(old)] if self.width(joined) is None else self.parts_for(old, joined)
        return flat

    def _regrouped(self, olds: Iterable[Value], joins: Iterable[Value], flat: Iterable[Value]) -> list[Value]:
        news, grouped = iter(flat), []
        for old, joined in zip(olds, joins, strict=True):
            width = self.width(joined)
            grouped.append(next(news) if width is None else self.hold(old, list(itertools.islice(news, width))))
        return grouped

    def emit_cond(self, op: Op) -> Sequence[Value]:
        kept = self.live_positions(op.results)
        results = [op.results[position] for position in kept]

        def side(region: Region) -> list[Value]:
            self.copy(region.ops)
            return self._flattened((region.results[position] for position in kept), results)

        flat = ir.cond(self.value(op.args[0]), lambda: side(op.args[1]), lambda: side(op.args[2]))
        return replaced(op.results, kept, self._regrouped(results, results, flat))

    def emit_loop(self, op: Op) -> Sequence[Value]:
        old = Loop.of(op)
        kept = self.live_positions(old.carry)
        init, carry, following, final = ([each[k] for k in kept] for each in (old.init, old.carry, old.next, old.final))
        widths = [self.width(carried) for carried in carry]
        owners = [x for x, width in zip(carry, widths, strict=True) for _ in range(1 if width is None else width)]

        def body(index: Value, flat: tuple[Value, ...]) -> tuple[Value, list[Value]]:
            for owner, carried in zip(owners, flat, strict=True):
                carried.name, carried.bounds = owner.name, owner.bounds
            self.bind_all((old.index, *carry), (index, *self._regrouped(carry, carry, flat)))
            self.copy(old.body.ops)
            return self.value(old.next_go), self._flattened(following, carry)

        count, go = self.values((old.count, old.go))
        first = self._flattened(init, carry)
        varying = [owner.free_axes if value.shape else () for owner, value in zip(owners, first, strict=True)]
        trips, flat = ir.loop(body, first, count=count, go=go, varying=varying, options=old.options)
        return (trips, *replaced(old.final, kept, self._regrouped(final, carry, flat)))
