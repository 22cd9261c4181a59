"""What every kind of op declares. Passes ask about these traits, not about names."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import numpy as np

from loopgrad.ir import builder
from loopgrad.ir.graph import INDEX, PRIMITIVES, Op, Type, Value

# How a reduction combines. Of bools, "max" is any and "min" is all.
Kind: TypeAlias = Literal["sum", "prod", "max", "min"]
# A value that a region op defines, and the values that it can be.
Join: TypeAlias = tuple[Value, tuple[Value, ...]]


class Primitive:
    """A kind of op. Calling it records one, and gives its result, or a tuple of them if `multiple` is set.

    A subclass takes the op's arguments by name in each of `prepare`, `result_type`, `evaluate` and `simplify`.
    A primitive never raises at run time, but for `check`: its docstring states what the caller has to ensure.
    """

    multiple = False
    has_regions = False
    # It may run its regions many times.
    repeats = False
    # It is kept even if unused, and in order with other effects.
    effect = False
    # It has no precondition on its operands' contents, so it may run where the program would not have run it.
    total = False
    # On constants, it may be evaluated while it is recorded.
    folds = True
    # Its result can take over the memory of its first argument, so no read of that may be moved past it.
    in_place = False
    # Its result looks into the memory of its first argument.
    view = False
    # It computes nothing: each element of its result is an element of an operand.
    moves = False
    # Its second argument says which part of the first it reads or writes: by an index, or by arrays of positions.
    takes_index = takes_positions = False
    # It combines its other operands into the first as a reduction of this kind would, or into either if it commutes.
    reduction: Kind | None = None
    commutes = False
    # It gives the same bits for real operands wherever it is compiled.
    repeatable = False
    # A change in the last place of a float operand can change its result by much more.
    discontinuous = False
    # Roughly what it spends on one double, in a stream of them. `analysis.costs` sorts these into classes.
    cycles = 2

    def __init__(self, name: str) -> None:
        self.name = name
        PRIMITIVES[name] = self

    def __call__(self, *args: Any, **named: Any) -> Any:
        return builder.record(self, self.prepare(*args, **named))

    def prepare(self, *args: Any, **named: Any) -> tuple[Any, ...]:
        """The arguments in their normal form. Preparing them again changes nothing."""
        return args

    def result_type(self, *args: Any, **named: Any) -> Type | tuple[Type, ...]:
        raise NotImplementedError

    def evaluate(self, *args: Any, **named: Any) -> Any:
        """The meaning, on NumPy arrays and scalars in place of values. It does not write to its arguments."""
        raise NotImplementedError

    def simplify(self, *args: Any, **named: Any) -> Any:
        """The result, where it is known without a new op of this kind; otherwise `None`."""
        return None

    def result_bounds(self, *args: Any, **named: Any) -> tuple[int, int] | None:
        """Given an integer scalar result and then the arguments: its least and greatest value, if they are known."""
        return None

    def key(self, args: tuple[Any, ...]) -> Any:
        """Ops with equal keys give equal results. `None` keeps an op from being shared."""
        return None if self.effect or self.has_regions else (self, args)

    def joins(self, op: Op) -> Iterable[Join]:
        """How values flow into and out of an op's regions, unchanged. Captures need no join."""
        return ()

    def needs(self, op: Op) -> Iterable[Value]:
        """What an op uses other than at its joins, whichever results are wanted. It may lie within its regions."""
        return op.operands

    def may_not_end(self, op: Op) -> bool:
        """Whether the op itself, apart from those in its regions, may run for ever."""
        return False

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> Primitive:
    return PRIMITIVES[name]


class Dimension(Primitive):
    """`x.shape[axis]`. The builder records one for each length that no type rule could tell."""

    # No array has more elements, so sums of a few lengths cannot overflow.
    LONGEST = 2**48
    cycles = 0

    def result_type(self, x: Value, axis: int) -> Type:
        return Type(INDEX)

    def evaluate(self, x: np.ndarray, axis: int) -> np.int64:
        return np.int64(x.shape[axis])

    def simplify(self, x: Value, axis: int) -> Value:
        return builder.dim(x, axis)

    def result_bounds(self, result: Value, x: Value, axis: int) -> tuple[int, int]:
        return 0, self.LONGEST


dim_op = Dimension("dim")
