"""Moves the work before a `break` to after its loop. The loop is then plainer to differentiate, and stores less."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from loopgrad import ir
from loopgrad.analysis.loops import conjuncts
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.passes.branches import without_negation


class _Exit(NamedTuple):
    """A branch of the body whose `side` ends the loop."""

    branch: Op
    side: Region
    # What that side yields once its work is gone.
    stand_ins: list[Value]
    # The body's values that the work uses.
    needs: list[Value]


def _last_side(op: Op, loop: Loop) -> int | None:
    pred, sense = without_negation(op.args[0])
    for test in (loop.next_go, *conjuncts(loop.next_go, 1)):
        if without_negation(test)[0] is pred:
            return int(without_negation(test)[1] == sense)
        for side, region in enumerate(op.regions if test.op is op else ()):
            if (flag := region.results[op.results.index(test)]).is_const and not flag.const:
                return side
    return None


def _exit_of(loop: Loop) -> _Exit | None:
    """Only work that changes an array is moved, since scalar work hinders nothing."""
    body = loop.body
    branch = next((op for op in reversed(body.ops) if op.regions or op.primitive.effect), None)
    if branch is None or branch.primitive is not ir.cond_op or (at := _last_side(branch, loop)) is None:
        return None
    side, other = branch.regions[at], branch.regions[1 - at]
    later = body.ops[body.ops.index(branch) + 1 :]
    made = {result for result, own in zip(branch.results, side.results, strict=True) if side.encloses(own)}
    if not any(result.shape for result in made) or not made.isdisjoint(value for op in later for value in op.uses):
        return None
    stand_ins = []
    for result, own, usual in zip(branch.results, side.results, other.results, strict=True):
        if result in made and (result.free_axes or (result.shape and other.encloses(usual))):
            return None
        stand_ins.append(own if result not in made else ir.constant(0, own.dtype) if other.encloses(usual) else usual)
    needs = [value for value in dict.fromkeys(x for op in side.ops for x in op.uses) if value.region is body]
    found = _Exit(branch, side, stand_ins, needs)
    return found if all(value in _left_in_carry(loop, found) or not value.shape for value in needs) else None


def _left_in_carry(loop: Loop, found: _Exit) -> list[Value]:
    yielded = dict(zip(found.branch.results, found.stand_ins, strict=True))
    return [yielded.get(following, following) for following in loop.next]


class ExitSinker(ir.Copier):
    """Copies `region` once. There is nothing to gain unless `exits` holds a loop."""

    def __init__(self, region: Region) -> None:
        super().__init__()
        loops = {op: Loop.of(op) for op in region.walk() if op.primitive is ir.loop_op}
        plain = {op: loop for op, loop in loops.items() if loop.options == ir.LoopOptions() and not loop.is_counted}
        self.exits = {op: found for op, loop in plain.items() if (found := _exit_of(loop))}
        self._emptied = {found.branch: found for found in self.exits.values()}

    def emit_cond(self, op: Op) -> Sequence[Value]:
        if (found := self._emptied.get(op)) is None:
            return super().emit_cond(op)

        def side(region: Region) -> Sequence[Value]:
            return self.values(tuple(found.stand_ins)) if region is found.side else self.inline(region)

        return ir.cond(self.value(op.args[0]), lambda: side(op.args[1]), lambda: side(op.args[2]))

    def emit_loop(self, op: Op) -> Sequence[Value]:
        if (found := self.exits.get(op)) is None:
            return super().emit_loop(op)
        old, (branch, side, _, needs) = Loop.of(op), found
        left = _left_in_carry(old, found)
        extra = [value for value in needs if value not in left]

        def body(index: Value, carry: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
            for before, after in zip(old.carry, carry, strict=False):
                after.name = before.name
            go, *following = self.inline(old.body, (index, *carry[: len(old.carry)]))
            pred = self.value(branch.args[0])
            return go, [*following, *map(self.value, extra), pred if side is branch.args[1] else ~pred]

        init = [*self.values(old.init), *(ir.constant(0, value.dtype) for value in extra), False]
        (count, go), varying = self.values((old.count, old.go)), [*old.varying, *[()] * (len(extra) + 1)]
        trips, (*final, has_left) = ir.loop(body, init, count=count, go=go, varying=varying)

        def finish() -> list[Value]:
            self.mapping.update(
                (value, last) for value, last in zip([*left, *extra], final, strict=True) if value in needs
            )
            self.copy(side.ops)
            made = {result: own for result, own in zip(branch.results, side.results, strict=True) if side.encloses(own)}
            return [self.value(made[x]) if x in made else last for x, last in zip(old.next, final, strict=False)]

        return (trips, *ir.cond(has_left, finish, lambda: final[: len(old.carry)]))
