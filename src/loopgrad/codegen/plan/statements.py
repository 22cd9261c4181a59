"""What a plan is made of, besides kernels: scalar arithmetic, buffers' lifetimes, control flow, checks and calls.

Each symbol and each buffer is given its value by one statement, and can be used from there to the end of that block.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopgrad import ir
from loopgrad.analysis.dependence import Partition, Role, independence
from loopgrad.codegen.plan.arrays import Node, Stored
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.indices import Int, Scalar, Symbol
from loopgrad.codegen.plan.rounding import Rounding

Name: TypeAlias = Symbol | Buffer
# A buffer or a view stands for its address, and `None` for that of a stack that has no memory yet.
Operand: TypeAlias = Scalar | Buffer | Stored | None


class Statement:
    # The op that it was planned for.
    op: ir.Op | None = None

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(each for each in vars(self).values() if isinstance(each, Block))


@dataclass(eq=False)
class Block:
    statements: list[Statement] = field(default_factory=list)

    def add(self, statement: Statement, op: ir.Op | None) -> None:
        statement.op = op
        self.statements.append(statement)

    def walk(self) -> Iterator[Statement]:
        """Every statement at any depth, each before those of its blocks."""
        for statement in self.statements:
            yield statement
            for block in statement.blocks:
                yield from block.walk()


@dataclass(eq=False)
class Compute(Statement):
    """An elementwise primitive on scalars. A choice that is `unpredictable` should not become a branch."""

    result: Symbol
    primitive: ir.Primitive
    operands: tuple[Scalar, ...]
    rounding: Rounding = Rounding.AS_WRITTEN
    unpredictable: bool = False


@dataclass(eq=False)
class Let(Statement):
    """The value of an expression with no axes, such as one element of a buffer."""

    result: Symbol
    source: Node


@dataclass(eq=False)
class Put(Statement):
    """Writes one element."""

    target: Stored
    scalar: Scalar


@dataclass(eq=False)
class Allocate(Statement):
    """Begins a buffer's life. One on the stack has a constant size, and lives until its function returns."""

    buffer: Buffer
    bytes: Int


@dataclass(eq=False)
class Free(Statement):
    """Ends a buffer's life, `unless` it turns out to be one of the caller's arrays."""

    buffer: Buffer
    unless: tuple[Buffer, ...] = ()


@dataclass(eq=False)
class Grow(Statement):
    """`buffer` takes the place of `old`, with its first `used` bytes. If it may `spill`, it can move to a file."""

    buffer: Buffer
    old: Buffer
    used: Int
    needed: Int
    spill: bool = False


@dataclass(eq=False)
class ReadAhead(Statement):
    """A stack that may have spilled is about to be read backwards from this byte."""

    buffer: Buffer
    byte: Int


@dataclass(eq=False)
class Copy(Statement):
    """The two ranges are the same or do not overlap."""

    target: Buffer | Stored
    source: Buffer | Stored
    bytes: Int


@dataclass(eq=False)
class Call(Statement):
    """A routine of the target's library, of roughly `work` cycles. A factorisation may not have `succeeded`."""

    routine: str
    dtype: np.dtype
    operands: tuple[Operand, ...]
    work: Int
    succeeded: Symbol | None = None


@dataclass(eq=False, kw_only=True)
class Draw(Call):
    """The routine is a distribution's. Its operands are the state of these `bits`, a count, a result and parameters."""

    bits: str


class Passed(NamedTuple):
    """A value that crosses to or from Python: a scalar, or an array that is contiguous."""

    dtype: np.dtype
    shape: tuple[Int, ...]
    operand: Operand


@dataclass(eq=False)
class HostCall(Statement):
    """Calls `function(arguments)` in Python. If that raises, so does the program.

    The buffers of its `results` last until the next host call.
    """

    function: Callable[[tuple[Any, ...]], object]
    arguments: tuple[Passed, ...]
    results: tuple[Passed, ...] = ()


@dataclass(eq=False)
class Check(Statement):
    """Unless `ok` holds, runs `failure`, which ends with a host call that raises."""

    ok: Scalar
    failure: Block


class Phi(NamedTuple):
    result: Name
    then: Operand
    otherwise: Operand


@dataclass(eq=False)
class Branch(Statement):
    condition: Scalar
    then: Block
    otherwise: Block
    phis: list[Phi] = field(default_factory=list)


@dataclass(eq=False)
class For(Statement):
    """A counted loop that carries nothing, and that an emitter leaves as it is."""

    index: Symbol
    start: Int
    stop: Int
    body: Block


class Variable(NamedTuple):
    """What changes from trip to trip. A buffer that stays is its own `following`, and `first` may be its `final`."""

    first: Operand
    current: Name
    following: Operand
    final: Name


class Carry(NamedTuple):
    """A scalar, or an array's buffer with the `lengths` that vary. `shape` is that of its first value.

    It is `in_place` if no trip moves the array, or writes any more of it than the program does.
    """

    dtype: np.dtype
    shape: tuple[Int, ...]
    main: Variable
    lengths: tuple[Variable, ...] = ()
    in_place: bool = True

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.main, *self.lengths


@dataclass(eq=False)
class Loop(Statement):
    """Runs while `go`, and then `next_go`, holds and the index is below `stop`. The index at which it ends is `end`."""

    index: Symbol
    start: Int
    stop: Int | None
    carries: list[Carry]
    body: Block
    end: Symbol = field(default_factory=Symbol)
    go: Scalar = np.True_
    next_go: Scalar = np.True_
    # The loop of the graph whose trips these are.
    original: ir.Op | None = None

    @cached_property
    def roles(self) -> tuple[Role, ...] | None:
        """The role of each carry, if the trips can run at the same time on the buffers that they have been given."""
        roles = independence(self.original) if self.original else None
        moved = (role for role, carry in zip(roles or (), self.carries, strict=False) if not carry.in_place)
        return None if any(isinstance(role, Partition) for role in moved) else roles


@dataclass(eq=False)
class Plan:
    """A whole program. An input's symbols and buffer get their values from the caller."""

    name: str
    inputs: list[Passed]
    body: Block
    outputs: list[Passed]
    constants: list[Buffer]
