"""What scheduling adds to a plan. A scheduled plan has a `Nest` for each `Kernel`, and no `RowWise`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from loopgrad import ir
from loopgrad.codegen.plan.buffers import Buffer, Storage
from loopgrad.codegen.plan.indices import Int, Symbol
from loopgrad.codegen.plan.kernels import Kernel
from loopgrad.codegen.plan.statements import Block, Name, Statement
from loopgrad.target import Target

# Rough cycles of work between two looks for Ctrl-C.
PATIENCE = 2**20


@dataclass(eq=False)
class Nest(Statement):
    """A kernel as nested loops on one thread, with the last axis innermost.

    Each step takes a tile of `rows` positions of the axis before the last by `width` positions of the last.
    """

    kernel: Kernel
    width: int = 1
    rows: int = 1
    unroll: bool = False
    # The axis whose loop looks for Ctrl-C.
    polled: int | None = None


@dataclass(eq=False)
class Chunks(Statement):
    """Runs its body once for each index below `count * phases`, on any threads. Its `results` go into `table`.

    With two phases, the even chunks go first and then the odd ones, so that neighbours never run together.
    """

    index: Symbol
    count: Int
    body: Block
    results: list[Name] = field(default_factory=list)
    phases: int = 1
    table: Buffer = field(default_factory=lambda: Buffer(Storage.STACK))


@dataclass(eq=False)
class Collect(Statement):
    """The results that one chunk has left."""

    results: list[Name]
    chunks: Chunks
    chunk: Int


@dataclass(eq=False)
class Spend(Statement):
    """Counts rough cycles. If it should `poll`, and `PATIENCE` has run out, it looks for Ctrl-C."""

    cycles: Int
    poll: bool = False


@dataclass(eq=False)
class Place:
    """A block that is being scheduled, and what lies around it."""

    target: Target
    loops: tuple[ir.Loop, ...] = ()
    in_chunk: bool = False
    op: ir.Op | None = None
    block: Block = field(default_factory=Block)

    def add(self, statement: Statement) -> None:
        self.block.add(statement, self.op)

    def inner(self, loop: ir.Loop | None = None, in_chunk: bool = False) -> Place:
        loops = (*self.loops, loop) if loop else self.loops
        return replace(self, loops=loops, in_chunk=self.in_chunk or in_chunk, block=Block())
