"""Reads from a plan where it allocates, and where it copies a whole array."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from loopgrad import ir
from loopgrad.codegen.plan.buffers import Storage
from loopgrad.codegen.plan.kernels import Kernel
from loopgrad.codegen.plan.statements import Allocate, Block, Loop


class Event(NamedTuple):
    """An "allocation" from the pool, or a "copy" of a whole array that is about to change."""

    kind: str
    source: ir.Source | None
    # The lines of the loops around it, from the outermost.
    loops: tuple[ir.Source | None, ...]


def events(block: Block, loops: tuple[ir.Source | None, ...] = ()) -> Iterator[Event]:
    """What is done only to hand a value to Python does not count."""
    for statement in block.statements:
        op = statement.op
        source = op.source if op else None
        if op and op.primitive.effect:
            continue
        if isinstance(statement, Allocate) and statement.buffer.storage is not Storage.STACK:
            yield Event("allocation", source, loops)
        elif isinstance(statement, Kernel) and statement.is_copy:
            yield Event("copy", source, loops)
        for inner in statement.blocks:
            yield from events(inner, (*loops, source) if isinstance(statement, Loop) else loops)
