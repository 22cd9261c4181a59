"""Buffer assignment: the arrays that are live at a point of a region, and the buffers that the region owns there.

An array stays an expression until something needs it in memory. A kernel that passes over a costly part of a live
expression stores that part on the way. A buffer is written only by its owner, after every live array that reads the
part in question has been moved elsewhere, and is freed once no live array reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from loopgrad import ir
from loopgrad.analysis.loops import SMALL_ARRAY, is_small
from loopgrad.codegen.plan import arrays, rounding
from loopgrad.codegen.plan.arrays import Gathered, Node, Splat, Stored
from loopgrad.codegen.plan.buffers import Buffer, Storage
from loopgrad.codegen.plan.indices import Int, Scalar, Symbol, known_size, size
from loopgrad.codegen.plan.kernels import Kernel, RowWise, Store
from loopgrad.codegen.plan.statements import Allocate, Block, Free, Let, Passed, Statement
from loopgrad.ir import Dim, Value
from loopgrad.target import Target

# An expression that costs no more than this is computed again rather than stored and loaded.
RECOMPUTED = 4.5
# The bytes of the stack that one array may have, and all of a graph's between them.
LARGEST_ON_STACK, STACK_SHARE = 1024, 2**19


class Planning:
    """What all the regions of a graph share."""

    def __init__(self, graph: ir.Graph, target: Target) -> None:
        self.target = target
        self.symbols: dict[Value, Symbol] = {}
        self.constants: dict[Value, Buffer] = {}
        self.donated: list[Buffer] = []
        # The buffers on the stack into which a loop copies a whole array at the end of a trip.
        self.refilled: set[Buffer] = set()
        self.reorderable, self.contractible = rounding.reorderable(graph), rounding.contractible(graph)
        count = sum(bool(result.shape) for op in graph.body.walk() for result in op.results)
        self._stack_limit = min(LARGEST_ON_STACK, STACK_SHARE // max(count, 1))

    def storage_for(self, dtype: np.dtype, shape: Sequence[Int | Dim]) -> Storage:
        known = known_size(shape)
        return Storage.STACK if known is not None and known * dtype.itemsize <= self._stack_limit else Storage.HEAP


class BufferAssignment:
    """It adds the region's statements to `block`."""

    def __init__(self, planning: Planning, loops: tuple[ir.Loop, ...] = (), op: ir.Op | None = None) -> None:
        # The loops around the region, and the op that is being planned.
        self.planning, self.loops, self.op = planning, loops, op
        self.block = Block()
        self.arrays: dict[Value, Node] = {}
        self.owned: set[Buffer] = set()
        # The arrays whose last use is the op that is being planned.
        self.dying: dict[Value, None] = {}
        # The costly arrays that are to stay expressions for now.
        self.recomputed: Collection[Value] = ()
        self._holders: dict[Buffer, dict[Value, None]] = {}
        self._unevaluated: dict[Value, None] = {}
        self._released: dict[Buffer, None] = {}

    def inner(self, values: Iterable[Value], loop: ir.Loop | None = None) -> BufferAssignment:
        """For a region within this one. It sees some of these arrays, and owns none of their memory."""
        inner = BufferAssignment(self.planning, (*self.loops, loop) if loop else self.loops, self.op)
        for value in values:
            if value in self.arrays:
                inner.bind(value, self.arrays[value])
        return inner

    def add(self, statement: Statement) -> None:
        self.block.add(statement, self.op)

    def scalar(self, value: Value) -> Scalar:
        return self.planning.symbols[value] if value.const is None else value.const[()]

    def index(self, dim: Dim) -> Int:
        dim = ir.as_dim(dim)
        return dim if isinstance(dim, int) else self.planning.symbols[dim]

    def shape(self, shape: Iterable[Dim]) -> tuple[Int, ...]:
        return tuple(map(self.index, shape))

    def bytes(self, value: Value) -> Int:
        return size([value.dtype.itemsize, *self.shape(value.shape)])

    def define(self, value: Value) -> Symbol:
        """A new symbol for a scalar, to which the caller's statement gives its value."""
        dtype, name = value.dtype, value.name
        symbol = Symbol(dtype, name, ir.bounds(value)) if dtype == ir.INDEX else Symbol(dtype, name)
        self.planning.symbols[value] = symbol
        return symbol

    def define_lengths(self, value: Value) -> list[Symbol]:
        return [self.define(ir.as_value(value.shape[axis])) for axis in value.free_axes]

    def let(self, node: Node) -> Symbol:
        """The value, as it is now, of an expression with no axes."""
        symbol = Symbol(node.dtype)
        self.add(Let(symbol, node))
        return symbol

    def node(self, value: Value) -> Node:
        if value in self.arrays:
            return self.arrays[value]
        if not value.shape:
            return Splat(value.dtype, self.scalar(value))
        if value not in self.planning.constants:
            self.planning.constants[value] = Buffer(Storage.BORROWED, "constant", value.const)
        return self.whole(self.planning.constants[value], value)

    def whole(self, buffer: Buffer, like: Value) -> Stored:
        return arrays.whole(buffer, like.dtype, self.shape(like.shape))

    def new(self, dtype: np.dtype, shape: Sequence[Int], storage: Storage | None = None) -> Stored:
        """Memory of this region's own. It is freed after the op unless a live array then reads it."""
        is_on_stack = (storage or self.planning.storage_for(dtype, shape)) is Storage.STACK
        buffer = Buffer(Storage.STACK if is_on_stack else Storage.POOL)
        self.add(Allocate(buffer, size([dtype.itemsize, *shape])))
        return arrays.whole(self.adopt(buffer), dtype, shape)

    def new_like(self, value: Value, storage: Storage | None = None) -> Stored:
        array = self.new(value.dtype, self.shape(value.shape), storage)
        array.buffer.name = value.name
        return array

    def adopt(self, buffer: Buffer) -> Buffer:
        self.owned.add(buffer)
        self._released[buffer] = None
        return buffer

    def bind(self, value: Value, node: Node) -> None:
        if not value.shape:
            return self.add(Let(self.define(value), node))
        self.drop(value)
        self.arrays[value] = node
        for buffer in node.buffers:
            self._holders.setdefault(buffer, {})[value] = None
        if node.children:
            self._unevaluated[value] = None
        return None

    def give(self, value: Value, array: Stored) -> None:
        """Bind a value to memory that this region owns from now on."""
        self.adopt(array.buffer)
        self.bind(value, array)

    def receive(self, value: Value, donated: bool = False) -> Passed:
        """Bind a value that comes from Python."""
        if not value.shape:
            return Passed(value.dtype, (), self.define(value))
        buffer = Buffer(Storage.HEAP if donated else Storage.BORROWED, value.name)
        self.define_lengths(value)
        if donated:
            self.planning.donated.append(self.adopt(buffer))
        self.bind(value, self.whole(buffer, value))
        return Passed(value.dtype, self.shape(value.shape), buffer)

    def drop(self, value: Value) -> None:
        self._unevaluated.pop(value, None)
        for buffer in self.arrays.pop(value).buffers if value in self.arrays else ():
            del self._holders[buffer][value]
            self._released[buffer] = None

    def retire(self) -> None:
        """Forget the dying arrays. Their nodes stay good for one more kernel, which may reuse their memory."""
        for value in self.dying:
            self.drop(value)

    def collect(self) -> None:
        for buffer in self._released:
            if buffer in self.owned and not self.holders(buffer):
                self.owned.remove(buffer)
                self._free(buffer)
        self._released.clear()

    def _free(self, buffer: Buffer) -> None:
        donated = self.planning.donated
        if buffer.storage is not Storage.STACK and buffer not in donated:
            self.add(Free(buffer, tuple(donated) if buffer.storage is Storage.HEAP else ()))

    def close(self) -> None:
        for value in list(self.arrays):
            self.drop(value)
        self.collect()

    def holders(self, buffer: Buffer) -> list[Value]:
        return list(self._holders.get(buffer, ()))

    def compute(
        self,
        kernel: Kernel,
        keep: Sequence[Node] = (),
        storage: Storage | None = None,
        beside: Sequence[Kernel] = (),
        reach: int = 0,
        walks: Sequence[int] = (),
    ) -> dict[Node, Stored]:
        """Add a kernel, which also stores the nodes to `keep`. It gives where each stored node is.

        Kernels `beside` it have the same first axis, and go row by row with it.
        """
        shape, stores = kernel.shape, kernel.stores
        offsets = (store.target.offsets for store in stores if isinstance(store.target, Gathered))
        roots = [*(store.source for store in stores), *offsets, *keep]
        passed = {node for node in arrays.distinct_nodes(roots) if node.children and node.cost > RECOMPUTED}
        sharers = [value for value in self._unevaluated if not passed.isdisjoint(self.arrays[value].nodes)]
        sharers = [value for value in sharers if value not in self.recomputed]
        wanted = dict.fromkeys(keep)
        for value in sharers:
            wanted.update((node, None) for node in arrays.frontier(self.arrays[value], passed) if node in passed)
        spare = (
            self._spare_buffers([*roots, *(store.target for store in stores)], wanted) if wanted and not beside else []
        )
        spare = [leaf for leaf in spare if all(leaf.buffer not in store.target.buffers for store in stores)]
        homes = {node: self._home(node, shape, spare, storage) for node in wanted}
        kernel = replace(kernel, stores=(*stores, *(Store(home, node) for node, home in homes.items())))
        self.add(RowWise((kernel, *beside), reach, walks) if beside else kernel)
        for value, node in zip(
            sharers, arrays.rewrite([self.arrays[each] for each in sharers], homes.get), strict=True
        ):
            self.bind(value, node)
        return homes

    def _spare_buffers(self, roots: Sequence[Node], stored: dict[Node, None]) -> list[Stored]:
        """The arrays that a kernel reads position by position, and that nothing reads once it has run."""
        leaves = [node for node in arrays.distinct_nodes(roots) if isinstance(node, Stored)]
        shifted = {buffer for leaf in leaves if not leaf.whole for buffer in leaf.buffer.pins}

        def is_spare(buffer: Buffer) -> bool:
            if buffer not in self.owned or buffer in shifted or buffer.storage is Storage.HEAP:
                return False
            later = (node for value in self.holders(buffer) for node in arrays.frontier(self.arrays[value], stored))
            return not any(node not in stored and buffer in node.buffers for node in later)

        return [leaf for leaf in {leaf.buffer: leaf for leaf in leaves}.values() if is_spare(leaf.buffer)]

    def _home(self, node: Node, shape: Sequence[Int], spare: list[Stored], storage: Storage | None) -> Stored:
        storage = storage or self.planning.storage_for(node.dtype, shape)
        for leaf in spare:
            if leaf.dtype.itemsize == node.dtype.itemsize and leaf.buffer.storage.serves(storage):
                spare.remove(leaf)
                return arrays.whole(leaf.buffer, node.dtype, shape)
        return self.new(node.dtype, shape, storage)

    def move(self, values: Iterable[Value], storage: Storage | None = None) -> None:
        """Give each of these arrays a whole buffer, in one kernel for each shape."""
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
            homes = self.compute(Kernel(self.shape(shape), ()), keep=nodes, storage=storage)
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
        if not (isinstance(node, Stored) and arrays.is_contiguous(node, self.shape(value.shape))):
            self.move([value])
        return self.stored(value)

    def can_take(self, value: Value, storage: Storage | None = None) -> bool:
        node = self.node(value)
        if not (isinstance(node, Stored) and node.whole and node.buffer in self.owned):
            return False
        twins = [each for each in self.holders(node.buffer) if arrays.is_whole(self.arrays[each])]
        return twins == [value] and node.buffer.storage.serves(storage)

    def take(
        self,
        value: Value,
        last: bool,
        storage: Storage | None = None,
        may_stay: Callable[[Value, Buffer], bool] | None = None,
    ) -> Stored:
        """The array in a buffer that the caller now owns and may write: its own, if this is its `last` use.

        Other live arrays are moved out of that buffer, but for those that `may_stay`.
        """
        if last and value in self.arrays and not isinstance(self.arrays[value], Stored):
            self.move([value], storage)
        if last and self.can_take(value, storage):
            taken = self.stored(value)
            self.drop(value)
            self.owned.remove(taken.buffer)
            self.move(each for each in self.holders(taken.buffer) if not (may_stay and may_stay(each, taken.buffer)))
            return taken
        is_copy = arrays.is_whole(self.node(value)) and not is_small(value, SMALL_ARRAY)
        taken = self.new_like(value, storage)
        self.owned.remove(taken.buffer)
        self.compute(Kernel(self.shape(value.shape), (Store(taken, self.node(value)),), is_copy=is_copy))
        return taken

    def take_all(
        self, values: Sequence[Value], last: Callable[[Value], bool], storages: Sequence[Storage]
    ) -> list[Stored]:
        """`take` for several arrays, among which one may come twice."""
        unevaluated = [value for value in values if value in self._unevaluated and last(value)]
        self.move(unevaluated)
        final = {value: position for position, value in enumerate(values)}
        # Views go first: a view that is copied no longer has to be moved out of the buffer that it reads.
        order = sorted(range(len(values)), key=lambda position: arrays.is_whole(self.node(values[position])))
        taken = {}
        for position in order:
            value = values[position]
            is_last = final[value] == position and last(value)
            taken[position] = self.take(value, is_last, storages[position])
            if is_last:
                self.drop(value)
        return [taken[position] for position in range(len(values))]
