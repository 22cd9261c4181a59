"""Cuts a long function at its loops. LLVM takes the pieces side by side, each with only the effort that it needs."""

from __future__ import annotations

from collections.abc import Iterator

from loopgrad import ir
from loopgrad.analysis import costs
from loopgrad.codegen.plan.arrays import Applied
from loopgrad.codegen.plan.indices import limit
from loopgrad.codegen.plan.scheduling.statements import Chunks, Nest
from loopgrad.codegen.plan.statements import Block, Branch, Call, Compute, Loop, Statement

# Rough lines of LLVM: of the shortest piece, of an elementary function, and of the loop over one axis.
LEAST_LINES, ELEMENTARY_LINES, AXIS_LINES = 200, 35, 12
# A loop within more others, or with fewer trips, may be entered so often that a call would show.
MOST_LOOPS_AROUND, LEAST_TRIPS = 1, 8
# So much scalar arithmetic in one trip may be worth packing into vectors.
LEAST_SCALAR_WORK = 32


class Outline:
    """The loops of one function's body that become functions of their own.

    What LLVM is left to vectorise or unroll stays where it is, since a cut changes what it finds there.
    """

    def __init__(self, body: Block) -> None:
        self.loops: set[Statement] = set()
        self._lines: dict[Statement, int] = {}
        # The statements that hold such work, at any depth.
        self._unscheduled: set[Statement] = set()
        self._choose(body, self._measure(body, False), 0)
        self.is_scheduled = not self._unscheduled

    def _measure(self, block: Block, in_lanes: bool) -> int:
        for statement in block.statements:
            blocks, loop = _blocks(statement), statement if isinstance(statement, Loop) else None
            is_grouped = in_lanes or bool(loop and loop.original and ir.Loop.of(loop.original).options.grouped)
            self._lines[statement] = _own_lines(statement) + sum(self._measure(each, is_grouped) for each in blocks)
            is_scalar = loop and not is_grouped and _may_repeat(loop, 2) and _is_scalar_work(loop.body)
            if is_scalar or any(not self._unscheduled.isdisjoint(each.statements) for each in blocks):
                self._unscheduled.add(statement)
        return sum(self._lines[statement] for statement in block.statements)

    def _choose(self, block: Block, left: int, depth: int) -> int:
        """`left` is the length of the function that holds the block. It gives what then remains of that."""
        for statement in block.statements:
            lines, is_loop = self._lines[statement], isinstance(statement, Loop)
            if lines < LEAST_LINES or depth > MOST_LOOPS_AROUND:
                continue
            may_leave = left - lines >= LEAST_LINES and statement not in self._unscheduled
            if may_leave and isinstance(statement, Loop) and _may_repeat(statement, LEAST_TRIPS):
                self.loops.add(statement)
                self._choose(statement.body, lines, depth + 1)
                left -= lines
            else:
                for each in _blocks(statement):
                    left = self._choose(each, left, depth + is_loop)
        return left


def _blocks(statement: Statement) -> tuple[Block, ...]:
    """A task is a function already."""
    return () if isinstance(statement, Chunks) else statement.blocks


def _may_repeat(loop: Loop, trips: int) -> bool:
    return loop.original is not None and (loop.stop is None or limit(loop.stop) >= trips)


def _is_scalar_work(body: Block) -> bool:
    if not any(isinstance(statement, Nest | Loop | Chunks | Call) for statement in body.walk()):
        return True
    floats = [each for each in _outside_loops(body) if isinstance(each, Compute) and each.result.dtype.kind in "fc"]
    return len(floats) >= LEAST_SCALAR_WORK


def _outside_loops(block: Block) -> Iterator[Statement]:
    for statement in block.statements:
        yield statement
        for each in statement.blocks if isinstance(statement, Branch) else ():
            yield from _outside_loops(each)


def _own_lines(statement: Statement) -> int:
    if isinstance(statement, Compute):
        return _lines_of(statement.primitive)
    if isinstance(statement, Nest):
        kernel = statement.kernel
        step = sum(_lines_of(node.primitive) if isinstance(node, Applied) else 2 for node in kernel.nodes)
        is_one_step = len(kernel.shape) < 2 and all(length == statement.width for length in kernel.shape)
        return step if is_one_step else 2 * statement.rows * step + AXIS_LINES * len(kernel.shape)
    return AXIS_LINES if isinstance(statement, Loop) else 3


def _lines_of(primitive: ir.Primitive) -> int:
    return ELEMENTARY_LINES if primitive.cycles > costs.DIVISION else 1
