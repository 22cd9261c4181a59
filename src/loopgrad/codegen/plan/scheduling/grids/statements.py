"""What a plan gains beside a GPU. The host names a buffer by its own address, and a launch finds the device's copy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from loopgrad.codegen.plan.arrays import Stored
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.indices import Int, Scalar, Symbol
from loopgrad.codegen.plan.kernels import Kernel
from loopgrad.codegen.plan.statements import Allocate, Block, Name, Operand, Statement

# So many threads run in step, and a launch of fewer is not worth making.
WARP = 32
# The most threads that each keep a part of a reduction. So many fill the largest GPUs.
MOST_PARTS = 2**18
# For each element of a contended sum, its scratch has the largest term, and the sum in a high and a low part.
SUM_WORDS = 3

Show: TypeAlias = Callable[[Operand], str]


class GridStatement(Statement):
    def text(self, show: Show) -> str:
        raise NotImplementedError


class Contended(NamedTuple):
    """An array in which threads may meet. They add to it if it `sums`, and otherwise the last thread's element stays.

    A rehearsal of the launch leaves in `scratch` what makes the outcome the same in any order. Integers add without.
    """

    buffer: Buffer
    sums: bool
    scratch: Buffer | None


class Failure(NamedTuple):
    """The host runs `block`, which raises, with a thread's values of the `details`. Each has so many bytes."""

    details: dict[Name, int]
    block: Block


@dataclass(eq=False)
class Launch(GridStatement):
    """Runs its body on the device once for each `number` below `threads`, in any order.

    A thread may make several trips of a loop, a whole launch apart. Of the trips that fail, the lowest `trip` counts.
    """

    number: Symbol
    threads: Int
    body: Block
    trip: Symbol | None = None
    contended: tuple[Contended, ...] = ()
    failures: list[Failure] = field(default_factory=list)
    # If it does only these, it may be merged with another such.
    kernels: tuple[Kernel, ...] = ()
    # The arrays that a failure hands over, which must then hold nothing from a later trip.
    undone: set[Buffer] = field(default_factory=set)
    # For each family that the threads allocate, how many of its buffers can be alive at once.
    arenas: dict[Buffer, int] = field(default_factory=dict)

    def text(self, show: Show) -> str:
        notes = [f", meeting in {show(each.buffer)}" for each in self.contended]
        return f"launch {show(self.number)} < {show(self.threads)}{''.join(notes)}:"


@dataclass(eq=False)
class Report(GridStatement):
    """Unless `ok` holds, the thread ends with one of its launch's failures."""

    ok: Scalar
    failure: int

    def text(self, show: Show) -> str:
        return f"check {show(self.ok)}, or report failure {self.failure}"


@dataclass(eq=False)
class Product(GridStatement):
    """`out = left @ right` by the device's BLAS. Each lies without gaps: by rows, or if it is `turned`, by columns."""

    out: Stored
    left: Stored
    right: Stored
    turned: tuple[bool, bool]
    # Rows, columns and terms.
    lengths: tuple[Int, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.out.dtype

    def text(self, show: Show) -> str:
        left, right = (show(x) + ".T" * turned for x, turned in zip((self.left, self.right), self.turned, strict=True))
        return f"{show(self.out)} = product of {left} and {right} on the device"


@dataclass(eq=False)
class Reserve(Allocate):
    """An allocation that either side may be the first to write. After any other it is the host."""


@dataclass(eq=False)
class Fetch(GridStatement):
    """The host is about to read a buffer, and perhaps it `writes` too."""

    buffer: Buffer
    writes: bool

    def text(self, show: Show) -> str:
        return f"fetch {show(self.buffer)}{' to write' * self.writes}"


@dataclass(eq=False)
class Ferry(GridStatement):
    """One element of an array that stays on the device crosses over: to the host, unless the host has `written` it."""

    element: Stored
    written: bool

    def text(self, show: Show) -> str:
        return f"{'send' if self.written else 'fetch'} the element at {show(self.element)}"


@dataclass(eq=False)
class Measure(GridStatement):
    """How many bytes a buffer has."""

    result: Symbol
    buffer: Buffer

    def text(self, show: Show) -> str:
        return f"{show(self.result)} = bytes of {show(self.buffer)}"


@dataclass(eq=False)
class Alias(GridStatement):
    result: Buffer
    buffer: Buffer

    def text(self, show: Show) -> str:
        return f"{show(self.result)} = {show(self.buffer)}"
