"""Where stored values lie: on stacks that are appended to, read by position, and threaded through enclosing loops.

Each run of a region adds one row of its scalars to a stack that all regions share, one for each dtype. A larger array
has a stack of its own. The reverse sweep moves a cursor down each stack.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.autodiff.sweeps import storage
from loopgrad.autodiff.sweeps.plan import Plan
from loopgrad.ir import Op, Region, Value

# The name of a stack once something is stored on it. No variable can have it.
TAPE = "@tape"
Lookup = Callable[[Any], Any]


@dataclass(eq=False)
class Stack:
    """`row` is the shape of what one position holds."""

    dtype: np.dtype
    row: ir.Shape = ()

    def empty(self, lookup: Lookup) -> Value:
        return ops.zeros((0, *lookup(self.row)), self.dtype)


class Row(NamedTuple):
    """Scalars and small arrays, element after element."""

    stack: Stack
    values: Sequence[Value]

    def contents(self, lookup: Lookup) -> Value:
        parts = [ops.read(lookup(value), at) for value in self.values for at in np.ndindex(*lookup(value.shape))]
        return ops.pack(parts) if len(parts) > 1 else parts[0]

    def length(self, lookup: Lookup) -> ir.Dim:
        return sum(map(costs.elements, self.values))

    def load(self, value: Value, contents: Value, start: Value, lookup: Lookup) -> Value:
        offset = sum(map(costs.elements, self.values[: self.values.index(value)]))
        parts = [ops.read(contents, (start + (offset + at),)) for at in range(costs.elements(value))]
        return ops.reshape(ops.pack(parts), value.shape) if value.shape else parts[0]


class Block(NamedTuple):
    """One array: at one position if its shape is always the same, and otherwise flattened."""

    stack: Stack
    value: Value

    @property
    def values(self) -> Sequence[Value]:
        return (self.value,)

    @property
    def is_flat(self) -> bool:
        return len(self.stack.row) < self.value.ndim

    def contents(self, lookup: Lookup) -> Value:
        array = lookup(self.value)
        return ops.reshape(array, (ops.size(array.shape),)) if self.is_flat else array

    def length(self, lookup: Lookup) -> ir.Dim:
        return ops.size(lookup(self.value.shape)) if self.is_flat else 1

    def load(self, value: Value, contents: Value, start: Value, lookup: Lookup) -> Value:
        where = ops.Span(start, 1, self.length(lookup)) if self.is_flat else start
        return ops.reshape(ops.read(contents, (where,)), lookup(value.shape))


class Tape:
    """The layout of what a plan stores in loops."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.rows: dict[Region, list[Row]] = {}
        self.blocks: dict[Region, list[Block]] = {}
        # The stacks that each region, or one within it, adds to.
        self.stacks: dict[Region, list[Stack]] = {}
        # For a loop's body: by position in the carry, the blocks that also serve for the next value. That is the next
        # trip's block, or after the last trip one more.
        self.handed_on: dict[Region, dict[int, Block]] = {}
        self._lay_out(plan.root, plan.root, {})

    def stacks_of(self, op: Op) -> list[Stack]:
        return list(dict.fromkeys(stack for region in op.regions for stack in self.stacks.get(region, ())))

    def entries(self, region: Region) -> list[Row | Block]:
        """In an order in which each one's length follows from those before it."""
        return [*self.rows[region], *sorted(self.blocks[region], key=lambda block: block.value.ndim > 0)]

    def lengths(self) -> Iterator[Value]:
        """What it takes to make the empty stacks."""
        return (length for stack in self.stacks[self.plan.root] for length in ir.values_in(stack.row))

    def _lay_out(self, region: Region, outermost: Region, shared: dict[np.dtype, Stack]) -> None:
        """`outermost` is the body of the outermost loop around the region, for which the `shared` stacks are made."""
        depths = self.plan.depths
        by_dtype: dict[np.dtype, list[Value]] = {}
        blocks = self.blocks[region] = []
        for value in self.plan.stored.get(region, ()) if depths[region] else ():
            # A length that may never be asked for is kept apart, so that it can be removed as dead code.
            if storage.is_small(value) and value in self.plan.certain:
                by_dtype.setdefault(value.dtype, []).append(value)
            else:
                is_steady = not any(map(outermost.encloses, ir.values_in(value.shape)))
                blocks.append(Block(Stack(value.dtype, value.shape if is_steady else ()), value))
        self._hand_on(region, blocks)
        self.rows[region] = [Row(shared.setdefault(dtype, Stack(dtype)), row) for dtype, row in by_dtype.items()]
        stacks = [entry.stack for entry in self.entries(region)]
        for op in region.ops:
            for inner in filter(depths.__contains__, op.regions):
                self._lay_out(inner, *((outermost, shared) if depths[region] else (inner, {})))
                stacks += self.stacks[inner]
        self.stacks[region] = list(dict.fromkeys(stacks))

    def _hand_on(self, region: Region, blocks: list[Block]) -> None:
        steady = {block.value: block for block in blocks if block.value.shape and not block.is_flat}
        found = self.handed_on[region] = {}
        for position, (carried, following) in enumerate(zip(region.params[1:], region.results[1:], strict=False)):
            if carried in steady and following in steady and following.op is not None:
                found[position] = steady[carried]
                blocks.remove(steady.pop(following))


def bytes_in(arrays: Sequence[Value]) -> Value:
    return ir.as_value(sum(ops.size(array.shape) * array.dtype.itemsize for array in arrays), ir.INDEX)
