"""The host's side of a schedule: a block that is being written, and the work that stays on the host."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from loopgrad import ir
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.scheduling.blocks import on_one_thread
from loopgrad.codegen.plan.scheduling.grids.statements import Fetch
from loopgrad.codegen.plan.scheduling.grids.uses import Uses, rewritten
from loopgrad.codegen.plan.statements import Block, Name, ReadAhead, Statement
from loopgrad.target import Target


@dataclass(eq=False)
class HostBlock:
    host: Target
    device: Target
    # The families of the large arrays that are expected to be on the device.
    resident: set[Buffer]
    op: ir.Op | None = None
    block: Block = field(default_factory=Block)

    def add(self, statement: Statement) -> None:
        self.block.add(statement, self.op)

    def inner(self) -> HostBlock:
        return replace(self, block=Block())

    def fetch(self, *statements: Statement, own: Collection[Name] = ()) -> None:
        """Bring the host's copies of their arrays up to date. Those that are its `own` are nowhere else."""
        uses = Uses(statements)
        for buffer in uses.buffers:
            if buffer not in own:
                self.add(Fetch(buffer, buffer.family in uses.written))

    def keep(self, *statements: Statement, own: Collection[Name] = ()) -> None:
        """Have the host run these."""
        for statement in statements:
            statement.op = statement.op or self.op
        # A stack that the device may read is never in a file.
        block = rewritten(Block(list(statements)), lambda each: None if isinstance(each, ReadAhead) else each)
        self.fetch(*block.statements, own=own)
        self.block.statements += on_one_thread(block, self.host).statements
