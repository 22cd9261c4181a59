"""Blocks of memory, as the code generator knows them: where each lives, who may free it, and which may overlap."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from loopgrad import ir
from loopgrad.codegen.cpu.code import Code, Int, known_size
from loopgrad.codegen.runtime import NO_MEMORY

LARGEST_ON_STACK = 1024
# All the arrays of a graph may have this much of the stack between them.
STACK_SHARE = 2**19


class Storage(Enum):
    STACK = auto()
    # From the pool, or a donated argument.
    HEAP = auto()
    # From the pool, so it can grow.
    POOL = auto()
    # A constant, or an argument that may not be written.
    BORROWED = auto()

    def serves(self, wanted: Storage | None) -> bool:
        return wanted in (None, self) or (self, wanted) == (Storage.POOL, Storage.HEAP)


class Block:
    """One array's worth of memory. After a branch or in a loop it stands for whichever of its `origins` came."""

    def __init__(self, pointer: str, storage: Storage) -> None:
        self.pointer, self.storage = pointer, storage
        self.origins: frozenset[Block] = frozenset([self])
        # The blocks that have to stay as they are while this one is read.
        self.pins: tuple[Block, ...] = (self,)
        # The loop whose chunks write to it at the same time.
        self.shared_by: ir.Op | None = None
        self.tag: str | None = None
        self._relative = self

    @property
    def family(self) -> Block:
        """Blocks of different families never share an address, unless one is freed before the other is allocated."""
        while self._relative is not self._relative._relative:
            self._relative = self._relative._relative
        return self._relative

    def may_be(self, other: Block) -> None:
        self.family._relative = other.family


class Event(NamedTuple):
    """A place where native code takes memory from the pool, or copies a whole array that it is about to change."""

    kind: str
    source: ir.Source | None
    # The lines of the loops around it, from the outermost.
    loops: tuple[ir.Source | None, ...]


class Memory:
    def __init__(self, code: Code, array_count: int) -> None:
        self.code = code
        self.stack_limit = min(LARGEST_ON_STACK, STACK_SHARE // max(array_count, 1))
        self.donated: dict[Block, None] = {}
        self.events: list[Event] = []
        # The ops that are being written, from the outermost.
        self.ops: list[ir.Op] = []
        self.looping: set[ir.Op] = set()
        self._root = code.module.metadata('!{!"arrays"}')
        self._families: dict[Block, int] = {}

    def note(self, kind: str) -> None:
        if not (self.ops and self.ops[-1].primitive.effect):
            loops = tuple(op.source for op in self.ops if op in self.looping)
            self.events.append(Event(kind, self.ops[-1].source if self.ops else None, loops))

    def storage_for(self, dtype: np.dtype, shape: Sequence[Int | ir.Dim]) -> Storage:
        size = known_size(shape)
        return Storage.STACK if size is not None and size * dtype.itemsize <= self.stack_limit else Storage.HEAP

    def allocate(self, dtype: np.dtype, shape: Sequence[Int], storage: Storage | None = None) -> Block:
        code = self.code
        size = code.size([dtype.itemsize, *shape])
        if (storage or self.storage_for(dtype, shape)) is Storage.STACK:
            assert isinstance(size, int)
            return Block(code.typed("ptr", code.fn.alloca("i8", max(size, 1), 32)), Storage.STACK)
        self.note("allocation")
        pointer = code.typed("ptr", code.fn.call("lg_alloc", code.context, size))
        code.require(code.value("i1", f"icmp ne ptr {pointer}, null"), NO_MEMORY)
        return Block(pointer, Storage.POOL)

    def free(self, block: Block) -> None:
        code, pointer = self.code, block.pointer
        if block.storage is Storage.STACK or block in self.donated:
            return
        if block.storage is Storage.HEAP:
            for argument in self.donated:
                is_argument = code.value("i1", f"icmp eq ptr {block.pointer}, {argument.pointer}")
                pointer = code.select("ptr", is_argument, "null", pointer)
        code.fn.call("lg_free", code.context, pointer)

    def grown(self, block: Block, used: Int, needed: Int, spill: bool) -> Block:
        """The block, or a larger one with its first `used` bytes."""
        code = self.code
        pointer = code.variable("ptr", block.pointer)
        capacity = code.fn.call("lg_capacity", block.pointer)
        with code.unless(code.value("i1", f"icmp sle i64 {needed}, {capacity}")):
            routine = "lg_grow_spilled" if spill else "lg_grow"
            moved = code.fn.call(routine, code.context, block.pointer, used, needed)
            code.require(code.value("i1", f"icmp ne ptr {moved}, null"), NO_MEMORY)
            code.set(pointer, moved)
        larger = Block(code.get(pointer), Storage.POOL)
        larger.may_be(block)
        return larger

    def copy(self, target: str, source: str, size: Int) -> None:
        """The two ranges are the same or do not overlap."""
        self.code.fn.call("llvm.memcpy.p0.p0.i64", target, source, size, 0)

    def clear(self, target: str, size: Int) -> None:
        self.code.fn.call("llvm.memset.p0.i64", target, 0, size, 0)

    def access(self, block: Block) -> str:
        """The suffix of a load or a store that tells LLVM its family, as if each family were a type of its own."""
        if block.tag is None:
            module = self.code.module
            kind = module.metadata(lambda: f'!{{!"family {self._number(block.family)}", {self._root}}}')
            block.tag = module.metadata(f"!{{{kind}, {kind}, i64 0}}")
        return f", !tbaa {block.tag}"

    def _number(self, family: Block) -> int:
        return self._families.setdefault(family, len(self._families))
