"""The reverse sweep: the transposes of the linear ops, from the last to the first."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, cast

from loopgrad import ir
from loopgrad.autodiff.sweeps.accumulators import Cotangents, Slot
from loopgrad.autodiff.sweeps.carrying import carrying_loop, gathering
from loopgrad.autodiff.sweeps.forward import Forward
from loopgrad.autodiff.sweeps.nans import Watcher
from loopgrad.autodiff.sweeps.plan import Reversal, trips_of
from loopgrad.autodiff.sweeps.residuals import Residuals
from loopgrad.autodiff.sweeps.rewinding import undone
from loopgrad.ir import Loop, Op, Region, Value


class Strategy(Reversal, Protocol):
    """A reversal as the reverse sweep sees it."""

    def backward(self, sweep: Backward) -> None: ...


class Backward:
    """Reverses what `forward` recorded, in the open region. `watcher`, if there is one, checks every cotangent."""

    def __init__(self, forward: Forward, cotangents: Cotangents, watcher: Watcher | None = None) -> None:
        self.forward, self.plan, self.tape = forward, forward.plan, forward.tape
        self.linearization, self.cotangents, self.state = cotangents.linearization, cotangents, cotangents.state
        self.watcher = watcher
        self.primal = Residuals(forward, self.state)

    def slot(self, tangent: Value) -> Slot:
        watch = self.watcher.check_cotangent if self.watcher else lambda cotangent: None
        return Slot(self.cotangents, tangent, self.primal.values, watch)

    def reverse(self, region: Region, seeds: Sequence[tuple[Value, Value]]) -> None:
        """Pull back the cotangents of some of a region's results, given as (tangent, cotangent)."""
        self.primal.enter(region)
        for tangent, cotangent in seeds:
            self.slot(tangent).add(cotangent)
        for op in reversed(region.ops):
            if self.linearization.is_wanted(op) or self.plan.undone_write(op):
                with ir.located(op.source or ir.current_source()), ir.placed(op.placement):
                    self._reverse_op(op)

    def _reverse_op(self, op: Op) -> None:
        if op in self.plan.reversals:
            cast(Strategy, self.plan.reversals[op]).backward(self)
        elif op.primitive is ir.cond_op:
            self._reverse_cond(op)
        elif op.primitive is ir.loop_op:
            loop = Loop.of(op)
            carry = self.reverse_trips(op, self.final_cotangents(loop), self.primal.values(trips_of(loop)))
            self.add_to_init(loop, carry)
        elif rewind := self.plan.undone_write(op):
            where, part = self.primal.values((op.args[1], rewind.overwritten[op]))
            self.state[rewind] = undone(op, self.state[rewind], where, part)
        else:
            self._transpose(op)

    def _transpose(self, op: Op) -> None:
        cotangents: list[Any] = [self.state.pop(result, None) for result in op.results]
        if all(cotangent is None for cotangent in cotangents):
            return
        if self.linearization.is_retyping(op):
            self.slot(op.args[0]).add(cotangents[0])
            return
        primitive: Any = op.primitive
        args = [
            ir.substitute(arg, self.slot if position in primitive.linear_in else self._operand)
            for position, arg in enumerate(op.args)
        ]
        primitive.transpose(cotangents if primitive.multiple else cotangents[0], *args)

    def _operand(self, value: Value) -> Value | Slot:
        return self.slot(value) if value in self.linearization.linear else self.primal.value(value)

    def owners(self, op: Op) -> list[Value]:
        """The tangents outside an op whose sums its regions add to."""
        captured = (value for region in op.regions for value in region.captures if value in self.linearization.wanted)
        return list(dict.fromkeys(map(self.cotangents.owner, captured)))

    def open_sums(self, op: Op) -> list[Value]:
        """The same, each with an array for a loop to carry."""
        owners = self.owners(op)
        self.state.update({owner: self.slot(owner).total() for owner in owners})
        return owners

    def _reverse_cond(self, op: Op) -> None:
        seeds = {at: self.state.pop(result) for at, result in enumerate(op.results) if result in self.state}
        before = dict(self.state)
        branches, afters = (ir.new_region(), ir.new_region()), []
        keys = dict.fromkeys([*self.owners(op), *before])
        for old, new in zip(op.regions, branches, strict=True):
            with ir.inside(new):
                self.reverse(old, [(old.results[at], cotangent) for at, cotangent in seeds.items()])
            afters.append(dict(self.state))
            self.state.clear()
            self.state.update(before)
        changed = [key for key in keys if any(after.get(key) is not before.get(key) for after in afters)]
        for new, after in zip(branches, afters, strict=True):
            with ir.inside(new):
                new.results = tuple(after[key] if key in after else self.slot(key).total() for key in changed)
        self.state.update(zip(changed, ir.cond_op(self.primal.value(op.args[0]), *branches), strict=True))

    def wanted_carries(self, loop: Loop) -> list[int]:
        return [position for position, carried in enumerate(loop.carry) if carried in self.linearization.wanted]

    def final_cotangents(self, loop: Loop) -> list[Value]:
        return [self.slot(loop.final[position]).take() for position in self.wanted_carries(loop)]

    def add_to_init(self, loop: Loop, cotangents: Sequence[Value]) -> None:
        for position, cotangent in zip(self.wanted_carries(loop), cotangents, strict=True):
            self.slot(loop.init[position]).add(cotangent)

    def reverse_trips(self, op: Op, cotangents: Sequence[Value], trips: Any, first: Any = 0) -> Sequence[Value]:
        """Pull the carry's cotangents back through the stored trips of a loop, the earliest of which is `first`."""
        old, stacks = Loop.of(op), self.tape.stacks_of(op)
        positions = self.wanted_carries(old)
        is_outermost = self.plan.depths[old.body] == 1
        if is_outermost:
            self.state.update({stack: ir.dim(self.forward.contents[stack], 0) for stack in stacks})
        for block in self.tape.handed_on[old.body].values():
            self.state[block.stack] -= 1
        rewinds = [rewind for rewind in self.plan.rewinds if rewind.is_changed_by(op)]
        started = {rewind: self.primal.value(rewind.final) for rewind in rewinds if rewind.loop is op}
        self.state.update(started)

        def trip(step: Value, carry: Sequence[Value]) -> tuple[bool, Sequence[Value]]:
            index = self.primal.mapping[old.index] = first + trips - 1 - step
            with self.watching(op, index):
                self.reverse(old.body, [(old.next[at], each) for at, each in zip(positions, carry, strict=True)])
            return True, [self.slot(old.carry[position]).take() for position in positions]

        options = dataclasses.replace(old.options, tag=None, reverses=self.forward.tags.get(op))
        varying = [old.carry[position].free_axes for position in positions]
        owners = self.open_sums(op)
        with gathering(self.cotangents, op) as factors:
            keys = [*owners, *stacks, *rewinds, *factors]
            final = carrying_loop(self.cotangents, trip, cotangents, varying, keys, count=trips, options=options)
        for key in (*started, *(stacks if is_outermost else ())):
            del self.state[key]
        return final

    @contextmanager
    def watching(self, op: Op, index: Value) -> Iterator[None]:
        if self.watcher is None:
            yield
        else:
            with self.watcher.trip(op, index):
                yield
