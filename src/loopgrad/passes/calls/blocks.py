"""Cuts functions that call one another into blocks, and finds what each block needs from before it.

Only the branches and loops that hold such a call are cut open. The rest stay whole, within a block.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from loopgrad import ir
from loopgrad.ir import Function, Loop, Op, Region, Value


@dataclass(frozen=True, eq=False)
class Block:
    """A place that control reaches by a jump: a function's start, a loop's test, or what follows a call or a branch."""

    number: int
    # The values that the jump defines, and the earlier ones that are still needed.
    given: tuple[Value, ...]
    live: tuple[Value, ...]


class Blocks:
    """`cut` gives the region of each op that is or holds a call, and `at` the block of that op or of a function."""

    def __init__(self, functions: Sequence[Function], entry: Function, arguments: Sequence[Value]) -> None:
        self.functions = functions
        self.calls = [op for each in functions for op in each.body.walk() if self.is_call(op)]
        self.invariant = self._invariant_parameters(entry, arguments)
        self._known = {*self.invariant, *(length for value in self.invariant for length in ir.values_in(value.shape))}
        self.at: dict[Function | Op, Block] = {}
        self.cut: dict[Op, Region] = {}
        # The op that holds each region that is cut open.
        self.holders: dict[Region, Op] = {}
        for function in functions:
            self._add(function, [param for param in function.body.params if param not in self.invariant], ())
            self._cut(function.body, set())

    def is_call(self, op: Op) -> bool:
        return op.primitive is ir.call_op and op.args[0] in self.functions

    def _invariant_parameters(self, entry: Function, arguments: Sequence[Value]) -> dict[Value, Value]:
        """The parameters that are one of the first call's arguments in every call. They are never copied or saved."""
        passed = [pair for op in self.calls for pair in zip(op.args[0].body.params, op.args[1], strict=True)]
        sources: dict[Value, set[Value | None]] = {
            param: set() for each in self.functions for param in each.body.params
        }
        for param, argument in zip(entry.body.params, arguments, strict=True):
            sources[param].add(argument)
        while news := [(param, new) for param, arg in passed if (new := sources.get(arg, {None}) - sources[param])]:
            for param, new in news:
                sources[param] |= new
        return {param: only for param, (only, *others) in sources.items() if only is not None and not others}

    def _cut(self, region: Region, live_after: set[Value]) -> None:
        live = live_after | set(region.results)
        for op in reversed(region.ops):
            live.difference_update(op.results)
            if any(map(self.is_call, op.walk())):
                self.cut[op] = region
                given, through = op.results, set(live)
                if op.primitive is ir.loop_op:
                    loop = Loop.of(op)
                    given = (loop.index, loop.next_go, *loop.carry)
                    through.update(loop.body.captures, ir.values_in(loop.count))
                # Where nothing follows a branch, each of its paths leaves the region by itself.
                if op.primitive is not ir.cond_op or op is not region.ops[-1]:
                    self._add(op, given, through)
                for inner in op.regions:
                    self.holders[inner] = op
                    self._cut(inner, through | set(inner.params[:1]))
            live.update(op.uses)

    def _add(self, place: Function | Op, given: Sequence[Value], live: Iterable[Value]) -> None:
        needed = sorted((v for v in live if not v.is_const and v not in self._known), key=lambda value: value.serial)
        # An array brings its lengths with it.
        lengths = {length for value in needed for length in ir.values_in(value.shape)}
        self.at[place] = Block(len(self.at), tuple(given), tuple(value for value in needed if value not in lengths))
