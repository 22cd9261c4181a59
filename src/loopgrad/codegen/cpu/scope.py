"""The arrays that are live at a point of a region, and the memory that the region owns there.

An array stays an expression until something needs it in memory. A kernel that passes over a costly part of a live
expression stores that part on the way. A block is written only by its owner, after every live array that reads the
part in question has been moved elsewhere, and is freed once no live array reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from loopgrad import ir
from loopgrad.analysis.loops import SMALL_ARRAY, is_small
from loopgrad.codegen.cpu import arrays, kernels
from loopgrad.codegen.cpu.arrays import Node, Splat, Stored
from loopgrad.codegen.cpu.code import Int, known_size
from loopgrad.codegen.cpu.lanes import Lanes
from loopgrad.codegen.cpu.memory import Block, Memory, Storage
from loopgrad.codegen.cpu.schedule import Kernel, Sink
from loopgrad.codegen.llvm import scalars
from loopgrad.codegen.runtime import Site
from loopgrad.ir import Dim, Value

# An expression that costs no more than this is computed again rather than stored and loaded.
RECOMPUTED = 4.5


@dataclass
class Program:
    """What all the scopes of a graph share."""

    memory: Memory
    scalars: dict[Value, str] = field(default_factory=dict)
    constants: dict[Value, Block] = field(default_factory=dict)
    sites: list[Site] = field(default_factory=list)
    # Sums that only feed an accumulator, which may be taken in any order.
    reorderable: Collection[ir.Op] = ()
    # Derivative code, in which a product and a sum may share one rounding.
    fusable: Collection[ir.Op] = ()
    # Loops that have to stay on one thread.
    serial: Collection[ir.Op] = ()


class Scope:
    def __init__(self, program: Program, loops: tuple[ir.Loop, ...] = ()) -> None:
        self.program, self.memory, self.code = program, program.memory, program.memory.code
        self.loops = loops
        self.arrays: dict[Value, Node] = {}
        self.owned: set[Block] = set()
        # The arrays whose last use is the op that is being written.
        self.dying: dict[Value, None] = {}
        # The costly arrays that are to stay expressions for now.
        self.recomputed: Collection[Value] = ()
        self._holders: dict[Block, dict[Value, None]] = {}
        self._unevaluated: dict[Value, None] = {}
        self._released: dict[Block, None] = {}

    def inner(self, values: Iterable[Value], loop: ir.Loop | None = None) -> Scope:
        """A scope that sees some of these arrays, and owns none of their memory."""
        scope = Scope(self.program, (*self.loops, loop) if loop else self.loops)
        for value in values:
            if value in self.arrays:
                scope.bind(value, self.arrays[value])
        return scope

    def scalar(self, value: Value) -> str:
        return self.program.scalars[value] if value.const is None else scalars.literal(value.const, value.dtype)

    def index(self, dim: Dim) -> Int:
        dim = ir.as_dim(dim)
        return dim if isinstance(dim, int) else self.program.scalars[dim]

    def shape(self, shape: Iterable[Dim]) -> tuple[Int, ...]:
        return tuple(map(self.index, shape))

    def define(self, value: Value, operand: Int) -> None:
        register = self.code.typed(scalars.llvm_type(value.dtype), str(operand))
        self.program.scalars[value] = register
        if value.dtype.kind in "iu":
            # Several values can share a register, and its limit has to hold for each.
            self.code.limits[register] = max(self.code.limits.get(register, 0), ir.bounds(value)[1])

    def node(self, value: Value) -> Node:
        if value in self.arrays:
            return self.arrays[value]
        if not value.shape:
            return Splat(value.dtype, self.scalar(value))
        if value not in self.program.constants:
            self.program.constants[value] = Block(self.code.module.constant(value.const), Storage.BORROWED)
        return self.whole(self.program.constants[value], value)

    def whole(self, block: Block, like: Value) -> Stored:
        return arrays.whole(self.code, block, like.dtype, self.shape(like.shape))

    def new(self, dtype: np.dtype, shape: Sequence[Int], storage: Storage | None = None) -> Stored:
        """Memory of this scope's own. It is freed after the op unless a live array then reads it."""
        return arrays.whole(self.code, self.adopt(self.memory.allocate(dtype, shape, storage)), dtype, shape)

    def new_like(self, value: Value, storage: Storage | None = None) -> Stored:
        return self.new(value.dtype, self.shape(value.shape), storage)

    def adopt(self, block: Block) -> Block:
        self.owned.add(block)
        self._released[block] = None
        return block

    def bind(self, value: Value, node: Node) -> None:
        if not value.shape:
            return self.define(value, Lanes(self.memory).evaluate(node))
        self.drop(value)
        self.arrays[value] = node
        for block in node.blocks:
            self._holders.setdefault(block, {})[value] = None
        if node.children:
            self._unevaluated[value] = None
        return None

    def give(self, value: Value, array: Stored) -> None:
        """Bind a value to memory that this scope owns from now on."""
        self.adopt(array.block)
        self.bind(value, array)

    def drop(self, value: Value) -> None:
        self._unevaluated.pop(value, None)
        for block in self.arrays.pop(value).blocks if value in self.arrays else ():
            del self._holders[block][value]
            self._released[block] = None

    def retire(self) -> None:
        """Forget the dying arrays. Their nodes stay good for one more kernel, which may reuse their memory."""
        for value in self.dying:
            self.drop(value)

    def collect(self) -> None:
        for block in self._released:
            if block in self.owned and not self.holders(block):
                self.owned.remove(block)
                self.memory.free(block)
        self._released.clear()

    def close(self) -> None:
        for value in list(self.arrays):
            self.drop(value)
        self.collect()

    def holders(self, block: Block) -> list[Value]:
        return list(self._holders.get(block, ()))

    def compute(
        self,
        shape: Sequence[Int],
        sinks: Sequence[Sink] = (),
        keep: Sequence[Node] = (),
        storage: Storage | None = None,
        ordered: bool = False,
        beside: Sequence[Kernel] = (),
        reach: int = 0,
    ) -> dict[Node, Stored]:
        """Write one kernel: the sinks, and stores of the nodes to `keep`. It gives where each stored node is.

        Kernels `beside` it have the same first axis, and go row by row with it.
        """
        roots = [*(sink.source for sink in sinks), *keep]
        passed = {node for node in arrays.distinct_nodes(roots) if node.children and node.cost > RECOMPUTED}
        sharers = [value for value in self._unevaluated if not passed.isdisjoint(self.arrays[value].nodes)]
        sharers = [value for value in sharers if value not in self.recomputed]
        wanted = dict.fromkeys(keep)
        for value in sharers:
            wanted.update((node, None) for node in arrays.frontier(self.arrays[value], passed) if node in passed)
        spare = self._spare_blocks([*roots, *(sink.target for sink in sinks)], wanted) if wanted and not beside else []
        spare = [leaf for leaf in spare if all(leaf.block not in sink.target.blocks for sink in sinks)]
        homes = {node: self._home(node, shape, spare, storage) for node in wanted}
        stores = [Sink(home, node) for node, home in homes.items()]
        kernel = Kernel(tuple(shape), (*sinks, *stores), ordered)
        threads = len(self.loops) < 2 or known_size(shape) is not None
        if beside:
            kernels.run_by_rows(self.memory, [kernel, *beside], reach, threads)
        else:
            kernels.run(self.memory, kernel, threads)
        for value, node in zip(
            sharers, arrays.rewrite([self.arrays[each] for each in sharers], homes.get), strict=True
        ):
            self.bind(value, node)
        return homes

    def _spare_blocks(self, roots: Sequence[Node], stored: dict[Node, None]) -> list[Stored]:
        """The arrays that a kernel reads position by position, and that nothing reads once it has run."""
        leaves = [node for node in arrays.distinct_nodes(roots) if isinstance(node, Stored)]
        shifted = {block for leaf in leaves if not leaf.whole for block in leaf.block.pins}

        def is_spare(block: Block) -> bool:
            if block not in self.owned or block in shifted or block.storage is Storage.HEAP:
                return False
            later = (node for value in self.holders(block) for node in arrays.frontier(self.arrays[value], stored))
            return not any(node not in stored and block in node.blocks for node in later)

        return [leaf for leaf in {leaf.block: leaf for leaf in leaves}.values() if is_spare(leaf.block)]

    def _home(self, node: Node, shape: Sequence[Int], spare: list[Stored], storage: Storage | None) -> Stored:
        storage = storage or self.memory.storage_for(node.dtype, shape)
        for leaf in spare:
            if leaf.dtype.itemsize == node.dtype.itemsize and leaf.block.storage.serves(storage):
                spare.remove(leaf)
                return arrays.whole(self.code, leaf.block, node.dtype, shape)
        return self.new(node.dtype, shape, storage)

    def move(self, values: Iterable[Value], storage: Storage | None = None) -> None:
        """Give each of these arrays a whole block, in one kernel for each shape."""
        by_shape: dict[ir.Shape, list[Value]] = {}
        for value in dict.fromkeys(values):
            by_shape.setdefault(value.shape, []).append(value)
        for shape, group in by_shape.items():
            for value in group:
                node = self.node(value)
                if not node.children or node.cost <= RECOMPUTED:
                    # A node of its own, so that other expressions go on as they were.
                    self.bind(value, replace(node))
            nodes = [self.arrays[value] for value in group]
            homes = self.compute(self.shape(shape), keep=nodes, storage=storage)
            for value, node in zip(group, nodes, strict=True):
                self.bind(value, homes[node])

    def stored(self, value: Value) -> Stored:
        """The array as a view of memory."""
        if not isinstance(self.node(value), Stored):
            self.move([value])
        node = self.node(value)
        assert isinstance(node, Stored)
        return node

    def contiguous(self, value: Value) -> Stored:
        node = self.node(value)
        if not (isinstance(node, Stored) and arrays.is_contiguous(self.code, node, self.shape(value.shape))):
            self.move([value])
        return self.stored(value)

    def can_take(self, value: Value, storage: Storage | None = None) -> bool:
        node = self.node(value)
        if not (isinstance(node, Stored) and node.whole and node.block in self.owned):
            return False
        twins = [each for each in self.holders(node.block) if arrays.is_whole(self.arrays[each])]
        return twins == [value] and node.block.storage.serves(storage)

    def take(
        self,
        value: Value,
        last: bool,
        storage: Storage | None = None,
        may_stay: Callable[[Value, Block], bool] | None = None,
    ) -> Stored:
        """The array in a block that the caller now owns and may write. It is the array's own if this is its `last` use.

        Other live arrays are moved out of that block, but for those that `may_stay`.
        """
        if last and value in self.arrays and not isinstance(self.arrays[value], Stored):
            self.move([value], storage)
        if last and self.can_take(value, storage):
            taken = self.stored(value)
            self.drop(value)
            self.owned.remove(taken.block)
            self.move(each for each in self.holders(taken.block) if not (may_stay and may_stay(each, taken.block)))
            return taken
        if arrays.is_whole(self.node(value)) and not is_small(value, SMALL_ARRAY):
            self.memory.note("copy")
        taken = self.new_like(value, storage)
        self.owned.remove(taken.block)
        self.compute(self.shape(value.shape), [Sink(taken, self.node(value))])
        return taken

    def take_all(
        self, values: Sequence[Value], last: Callable[[Value], bool], storages: Sequence[Storage]
    ) -> list[Stored]:
        """`take` for several arrays, among which one may come twice."""
        unevaluated = [value for value in values if value in self._unevaluated and last(value)]
        self.move(unevaluated)
        final = {value: position for position, value in enumerate(values)}
        # Views go first: a view that is copied no longer has to be moved out of the block that it reads.
        order = sorted(range(len(values)), key=lambda position: arrays.is_whole(self.node(values[position])))
        taken = {}
        for position in order:
            value = values[position]
            is_last = final[value] == position and last(value)
            taken[position] = self.take(value, is_last, storages[position])
            if is_last:
                self.drop(value)
        return [taken[position] for position in range(len(values))]
