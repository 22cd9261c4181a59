"""Records a call of a recursive function as one loop. Each trip runs the block whose number the last one left."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from loopgrad import ir, ops
from loopgrad.ir import Function, Loop, Op, Region, Type, Value
from loopgrad.passes.calls.blocks import Block, Blocks
from loopgrad.passes.calls.frames import Frames
from loopgrad.passes.calls.registers import Register, Registers

# What a trip takes and leaves: a block's number, then the stacks, then the registers.
State: TypeAlias = Sequence[Value]
# The number of no block. It lies at the bottom of the stack, so the first call returns to it.
FINISHED = -1
ADDRESS = Type(ir.INDEX)


class Recursion:
    def __init__(
        self,
        functions: Sequence[Function],
        entry: Function,
        arguments: Sequence[Value],
        copier: Callable[[], ir.Copier],
    ) -> None:
        self.entry, self.arguments, self.new_copier = entry, arguments, copier
        self.blocks = blocks = Blocks(functions, entry, arguments)
        registers = Registers(functions)
        # Results travel in registers of the function's own, since it does not know which call it returns to.
        self.returned = {each: registers.of(_result_models(each, blocks)) for each in functions}
        self.arriving = {
            place: self.returned[place.args[0]] if place in blocks.calls else registers.of((*block.given, *block.live))
            for place, block in blocks.at.items()
            if isinstance(place, Op)
        } | {each: registers.of(blocks.at[each].given) for each in functions}
        groups = *self.arriving.values(), self.returned[entry]
        self.registers = list(dict.fromkeys(register for each in groups for register in each))
        saved = (value.dtype for call in blocks.calls for value in blocks.at[call].live)
        self.dtypes = list(dict.fromkeys((ir.INDEX, *saved)))

    def record(self) -> Sequence[Value]:
        def trip(_: Value, state: State) -> tuple[Value, State]:
            following = self._dispatch(list(self.blocks.at), state)
            return ops.ne(following[0], FINISHED), following

        frames = Frames({dtype: ops.zeros((0,), dtype) for dtype in self.dtypes})
        frames.push([ir.constant(FINISHED)], [ADDRESS])
        _, final = ir.loop(trip, self._enter(self.entry, self.arguments, frames))
        results = self._held(final, self.returned[self.entry])
        return [_retyped(value, each) for value, each in zip(results, self.entry.result_types, strict=True)]

    def _dispatch(self, places: Sequence[Function | Op], state: State) -> State:
        if len(places) == 1:
            return self._run(places[0], state)
        low, high = places[: len(places) // 2], places[len(places) // 2 :]
        is_low = state[0] < self.blocks.at[high[0]].number
        return ir.cond(is_low, lambda: self._dispatch(low, state), lambda: self._dispatch(high, state))

    def _run(self, place: Function | Op, state: State) -> State:
        block, copier = self.blocks.at[place], self.new_copier()
        frames = Frames(dict(zip(self.dtypes, state[1:], strict=False)))
        values = self._held(state, self.arriving[place])
        if place in self.blocks.calls:
            values += frames.pop([value.type for value in block.live])
        copier.bind_all(self.blocks.invariant, self.blocks.invariant.values())
        if isinstance(place, Function):
            _restore(copier, block.given, values)
            return self._continue(place.body, place.body.ops, copier, frames)
        if place.primitive is not ir.loop_op:
            _restore(copier, (*block.live, *block.given), (*values[len(block.given) :], *values[: len(block.given)]))
            return self._after(place, copier, frames)
        return self._test(place, block, values, copier, frames)

    def _test(self, op: Op, block: Block, values: Sequence[Value], copier: ir.Copier, frames: Frames) -> State:
        loop, (index, go, *carry) = Loop.of(op), values[: len(block.given)]
        _restore(copier, block.live, values[len(block.given) :])

        def body() -> State:
            _restore(copier, loop.body.params, (index, *carry))
            return self._continue(loop.body, loop.body.ops, copier, frames)

        def leave() -> State:
            _restore(copier, op.results, (index, *carry))
            return self._after(op, copier, frames)

        return ir.cond(go if loop.count is None else go & (index < copier.values(loop.count)), body, leave)

    def _after(self, op: Op, copier: ir.Copier, frames: Frames) -> State:
        region = self.blocks.cut[op]
        return self._continue(region, region.ops[region.ops.index(op) + 1 :], copier, frames)

    def _continue(self, region: Region, rest: Sequence[Op], copier: ir.Copier, frames: Frames) -> State:
        """Record the rest of a region, as far as the first jump on each path."""
        frames = Frames(frames.stacks)
        op = next((op for op in rest if op in self.blocks.cut), None)
        copier.copy(rest if op is None else rest[: rest.index(op)])
        if op is None:
            return self._leave(region, copier.values(region.results), copier, frames)
        if op.primitive is ir.cond_op:
            then, otherwise = (lambda r=each: self._continue(r, r.ops, copier, frames) for each in op.regions)
            return ir.cond(copier.value(op.args[0]), then, otherwise)
        if op.primitive is ir.loop_op:
            loop = Loop.of(op)
            return self._jump(op, (ir.constant(0), *copier.values((loop.go, *loop.init))), copier, frames)
        block = self.blocks.at[op]
        frames.push([*copier.values(block.live), ir.constant(block.number)], [*(v.type for v in block.live), ADDRESS])
        return self._enter(op.args[0], copier.values(op.args[1]), frames)

    def _leave(self, region: Region, results: Sequence[Value], copier: ir.Copier, frames: Frames) -> State:
        holder = self.blocks.holders.get(region)
        if holder is None:
            function = next(each for each in self.blocks.functions if each.body is region)
            return self._state(frames.pop([ADDRESS])[0], frames, self.returned[function], results)
        if holder.primitive is ir.loop_op:
            results = (copier.value(region.params[0]) + 1, *results)
        elif holder not in self.blocks.at:
            copier.bind_all(holder.results, results)
            return self._after(holder, copier, frames)
        return self._jump(holder, results, copier, frames)

    def _enter(self, function: Function, arguments: Sequence[Value], frames: Frames) -> State:
        block, passed = self.blocks.at[function], dict(zip(function.body.params, arguments, strict=True))
        return self._state(block.number, frames, self.arriving[function], [passed[param] for param in block.given])

    def _jump(self, op: Op, given: Sequence[Value], copier: ir.Copier, frames: Frames) -> State:
        block = self.blocks.at[op]
        return self._state(block.number, frames, self.arriving[op], (*given, *copier.values(block.live)))

    def _state(self, number: Any, frames: Frames, registers: Sequence[Register], values: Sequence[Value]) -> State:
        held = dict(zip(registers, values, strict=True))
        contents = (held[each] if each in held else ops.zeros(each.shape, each.dtype) for each in self.registers)
        return ir.as_value(number), *frames.stacks.values(), *contents

    def _held(self, state: State, registers: Sequence[Register]) -> list[Value]:
        contents = dict(zip(self.registers, state[1 + len(self.dtypes) :], strict=True))
        return [contents[each] for each in registers]


def _result_models(function: Function, blocks: Blocks) -> Sequence[Value]:
    """Values with the declared types of the function's results, which its body's may be narrower than."""
    return next((call.results for call in blocks.calls if call.args[0] is function), function.body.results)


def _retyped(value: Value, like: Type) -> Value:
    """With the constant lengths that a register has forgotten."""
    return ops.reshape(value, [n if isinstance(n, int) else m for m, n in zip(value.shape, like.shape, strict=True)])


def _restore(copier: ir.Copier, olds: Sequence[Value], news: Sequence[Value]) -> None:
    for old, new in zip(olds, news, strict=True):
        copier.bind(old, _retyped(new, old.type))
        for axis, length in enumerate(old.shape):
            if isinstance(length, Value):
                copier.mapping.setdefault(length, ir.dim(new, axis))
