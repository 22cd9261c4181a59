"""The forward sweep: the program itself, without its tangents, storing what the plan says."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

from loopgrad import ir, ops, passes
from loopgrad.analysis.liveness import Liveness
from loopgrad.autodiff.sweeps.plan import Plan, Reversal
from loopgrad.autodiff.sweeps.rewinding import about_to_be_overwritten
from loopgrad.autodiff.sweeps.tape import TAPE, Block, Row, Stack, Tape
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.passes.pruning import replaced

_tags = itertools.count()


@runtime_checkable
class EarlyReversal(Reversal, Protocol):
    """One that also has work of its own in the forward sweep."""

    @property
    def uses(self) -> Sequence[Value]:
        """The values from outside the loop that `forward` uses."""

    def forward(self, sweep: Forward) -> Sequence[Value]: ...


class Sweep:
    """A plan and its tape, with what the forward sweep has to compute to fill it and to give `results`.

    A sweep that runs the program a second time has no `effects`: its checks have passed, and its text is printed.
    """

    def __init__(self, plan: Plan, results: Iterable[Value], effects: bool) -> None:
        self.plan, self.tape, self.effects = plan, Tape(plan), effects
        self._roots = [*results, *self.tape.lengths(), *itertools.chain(*plan.stored.values())]
        # A branch that stores has to run, even if it computes nothing. A stand-in value within it says so.
        self._roots += [Value(ir.BOOL, (), region) for region in plan.stored]
        for reversal in plan.reversals.values():
            self._roots += reversal.uses if isinstance(reversal, EarlyReversal) else ()
        self.live = Liveness(plan.root, self._roots, effects)

    def carry_on(self, loop: Loop) -> None:
        """For a sweep over a loop's body: also compute the next value of each carry that is needed."""
        pairs = list(zip(loop.carry, loop.next, strict=True))
        while more := [after for before, after in pairs if before in self.live and after not in self.live]:
            self._roots += more
            self.live = Liveness(self.plan.root, self._roots, self.effects)

    @property
    def borrowed(self) -> list[Value]:
        """The values from outside that either sweep uses."""
        root = self.plan.root
        used = [value for value in self.live.values if not value.is_const and not root.encloses(value)]
        return sorted({*used, *self.plan.borrowed}, key=lambda value: value.serial)


class Replay(passes.LiveCopier):
    """Records a sweep's live ops, finding the values from outside its root with `outside`."""

    def __init__(self, sweep: Sweep, outside: Callable[[Value], Value]) -> None:
        super().__init__(sweep.live)
        self.root, self.outside = sweep.plan.root, outside

    def value(self, old: Value) -> Value:
        found = self.mapping.get(old)
        if found is not None:
            return found
        return old if old.is_const or self.root.encloses(old) else self.outside(old)


class Forward(Replay):
    """After it, `value` gives what is stored outside loops, and `contents` the stacks."""

    def __init__(self, sweep: Sweep, outside: Callable[[Value], Value] = lambda value: value) -> None:
        super().__init__(sweep, outside)
        self.plan, self.tape = sweep.plan, sweep.tape
        self.contents: dict[Stack, Value] = {}
        self.tags: dict[Op, int] = {}
        self._blocks = {block.value: block for blocks in self.tape.blocks.values() for block in blocks}

    def run(self, region: Region) -> None:
        """Record a region whose parameters are bound. An array is stored at once, before anything can overwrite it."""
        self._store_blocks(region.params)
        for op in region.ops:
            if self.keeps(op):
                if rewind := self.plan.undone_write(op):
                    with ir.located(op.source), ir.placed(op.placement):
                        self.mapping[rewind.overwritten[op]] = about_to_be_overwritten(op, self.values)
                        self._store_blocks([rewind.overwritten[op]])
                self.copy((op,))
                with ir.located(op.source), ir.placed(op.placement):
                    self._store_blocks(op.results)
        for row in self.tape.rows.get(region, ()):
            self._store(row, row.contents(self.values))

    def _store_blocks(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self._blocks:
                self._store(self._blocks[value], self._blocks[value].contents(self.values))

    def _store(self, entry: Block | Row, contents: Value) -> None:
        self.contents[entry.stack] = ops.append(self.contents[entry.stack], contents)
        self.contents[entry.stack].name = TAPE

    def emit_cond(self, op: Op) -> Sequence[Value]:
        if op.regions[0] not in self.plan.depths:
            return super().emit_cond(op)
        kept, stacks, before = self.live_positions(op.results), self.tape.stacks_of(op), dict(self.contents)
        sides, afters, slots = (ir.new_region(), ir.new_region()), [], []
        for old, new in zip(op.regions, sides, strict=True):
            with ir.inside(new):
                self.contents = dict(before)
                self.run(old)
            afters.append(self.contents)
            slots.append(self._slots(old))
        exported = {slot: value for each in slots for value, slot in each.items()}
        for old, new, after, own in zip(op.regions, sides, afters, slots, strict=True):
            with ir.inside(new):
                given = {slot: self.value(value) for value, slot in own.items()}
                new.results = (
                    *(self.value(old.results[position]) for position in kept),
                    *(given[slot] if slot in given else _filler(*like.type) for slot, like in exported.items()),
                    *(after[each] if each in after else _filler(each.dtype, (0, *each.row)) for each in stacks),
                )
        results = iter(ir.cond_op(self.value(op.args[0]), *sides))
        finals = replaced(op.results, kept, list(itertools.islice(results, len(kept))))
        filled = dict(zip(exported, results, strict=False))
        self.mapping.update((value, filled[slot]) for each in slots for value, slot in each.items())
        self.contents = before | dict(zip(stacks, results, strict=True))
        return finals

    def _slots(self, side: Region) -> dict[Value, Hashable]:
        """For what a branch stores outside loops, the result that it leaves by. The two sides' scalars share those."""
        numbers: dict[Any, dict[Value, int]] = defaultdict(dict)
        slots: dict[Value, Hashable] = {}
        for value in self._stored_outside_loops(side):
            alike = numbers[value.dtype]
            slots[value] = value if value.shape else (value.dtype, alike.setdefault(self.value(value), len(alike)))
        return slots

    def _stored_outside_loops(self, region: Region) -> list[Value]:
        if self.plan.depths.get(region) != 0:
            return []
        inner = [each for op in region.ops for each in op.regions]
        return [*self.plan.stored.get(region, ()), *itertools.chain(*map(self._stored_outside_loops, inner))]

    def emit_loop(self, op: Op) -> Sequence[Value]:
        reversal = self.plan.reversals.get(op)
        if isinstance(reversal, EarlyReversal):
            return reversal.forward(self)
        old = Loop.of(op)
        if old.body not in self.plan.depths:
            return super().emit_loop(op)
        kept = self.live_positions(old.carry)
        count, go, init = self.values((old.count, old.go, tuple(old.init[position] for position in kept)))
        trips, final = self.record_trips(op, kept, init, count, go, lambda: self.value(old.next_go))
        return (trips, *replaced(old.final, kept, final))

    def record_trips(
        self, op: Op, kept: Sequence[int], init: Sequence[Value], count: Any, go: Any, goes_on: Any, first: Any = 0
    ) -> ir.LoopResult:
        """Record trips of a loop from the index `first`, with the carries at `kept` and the stacks."""
        old, stacks = Loop.of(op), self.tape.stacks_of(op)

        def body(index: Value, carry: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
            bind_trip(self, old, index + first, kept, carry)
            self.contents.update(zip(stacks, carry[len(kept) :], strict=True))
            self.run(old.body)
            following = [self.value(old.next[position]) for position in kept]
            return goes_on(), [*following, *(self.contents[stack] for stack in stacks)]

        tag = self.tags[op] = next(_tags)
        options = dataclasses.replace(old.options, tag=tag, reverses=None)
        init = [*init, *(self.contents[each] if each in self.contents else each.empty(self.values) for each in stacks)]
        varying = [*(old.carry[position].free_axes for position in kept), *[(0,)] * len(stacks)]
        trips, final = ir.loop(body, init, count=count, go=go, varying=varying, options=options)
        self.contents.update(zip(stacks, final[len(kept) :], strict=True))
        for position, block in self.tape.handed_on[old.body].items():
            self._store(block, final[kept.index(position)])
        return ir.LoopResult(trips, final[: len(kept)])


def bind_trip(copier: ir.Copier, loop: Loop, index: Value, kept: Sequence[int], carry: Sequence[Value]) -> None:
    copier.bind(loop.index, index)
    for position, carried in zip(kept, carry, strict=False):
        if carried.op is None and not carried.is_const:
            carried.name, carried.bounds = loop.carry[position].name, loop.carry[position].bounds
        copier.bind(loop.carry[position], carried)


def _filler(dtype: Any, shape: Sequence[Any]) -> Value:
    """What a branch gives in place of a value that only the other branch has."""
    return ops.zeros([length if isinstance(length, int) else 0 for length in shape], dtype)
