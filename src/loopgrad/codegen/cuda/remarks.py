"""What `explain` says of a placed plan: where each loop runs and why, and what is copied."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from loopgrad import ir
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.scheduling.grids.placement import Placed
from loopgrad.codegen.plan.scheduling.grids.statements import Ferry, Fetch, Launch, Product
from loopgrad.codegen.plan.scheduling.grids.uses import Uses
from loopgrad.codegen.plan.statements import Allocate, Block, Check, Statement


def remarks(placed: Placed) -> Iterator[tuple[ir.Source | None, str, str]]:
    """Each is a line, a verb and the rest. What concerns the whole call has no line."""
    yield from ((note.source, "runs", note.text) for note in placed.notes)
    statements = list(_usual(placed.plan.body))
    uses = Uses(each for each in statements if isinstance(each, Launch | Product))
    made = {x.buffer.family: x.op.source for x in reversed(statements) if isinstance(x, Allocate) and x.op}

    def names(buffers: Iterable[Buffer]) -> str:
        return ", ".join(dict.fromkeys(_name(buffer, made.get(buffer.family)) for buffer in buffers))

    for statement in statements:
        source = statement.op.source if statement.op else None
        match statement:
            case Fetch(buffer, writes) if buffer.family in placed.large:
                if buffer.family in uses.written:
                    yield source, "fetches", f"{names([buffer])} from the GPU"
                if writes and buffer.family in uses.read:
                    yield source, "sends", f"{names([buffer])} to the GPU"
            case Ferry(element, True):
                yield source, "sends", f"an element of {names([element.buffer])} to the GPU"
            case Ferry(element) if element.buffer.family in uses.written & placed.large:
                yield source, "fetches", f"an element of {names([element.buffer])} from the GPU"
            case Fetch(buffer) if buffer.family in uses.written:
                yield source, "fetches", "a small result from the GPU"
            case Ferry(element) if element.buffer.family in uses.written:
                yield source, "fetches", "a small result from the GPU"
    ends = placed.plan.inputs, placed.plan.outputs
    given, taken = ([x.operand for x in each if isinstance(x.operand, Buffer)] for each in ends)
    if sent := [buffer for buffer in given if buffer in uses.free]:
        yield None, "sends", f"{names(sent)} to the GPU, unless it is given arrays that are there"
    if fetched := [buffer for buffer in taken if buffer.family in uses.written]:
        yield None, "fetches", f"{names(fetched)} from the GPU, unless it is given arrays that are there"
    if not placed.uses_device:
        yield None, "refused", "it has nothing for a GPU to do"


def _usual(block: Block) -> Iterator[Statement]:
    """The host's statements, but for those that raise."""
    for statement in block.statements:
        yield statement
        for inner in () if isinstance(statement, Check | Launch) else statement.blocks:
            yield from _usual(inner)


def _name(buffer: Buffer, made: ir.Source | None) -> str:
    name = buffer.name or buffer.family.name
    return f"`{name}`" if name else f"an array from line {made.line}" if made else "an array"
