"""How values that are not plain arrays pass through a branch or round a loop.

A value's form is what stays the same on every path. The rest of it is `parts`: arrays that the IR can carry.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from loopgrad import ir, ops
from loopgrad.errors import UnsupportedError

# Tells whether a dimension or an array is defined outside the regions that are being joined.
IsOuter: TypeAlias = Callable[[ir.Dim], bool]


class NotLiftable(UnsupportedError):
    """The graph may run on the executor, but has no form as branches and loops over arrays. The message says why."""


class Form(ABC):
    """Forms compare by value."""

    @abstractmethod
    def joined(self, other: Form) -> Form | None:
        """The least form that holds the values of both, if this one knows of any."""

    @abstractmethod
    def parts(self, value: Any) -> Sequence[ir.Value]:
        """Take apart a value of this form or of a lesser one, by recording ops in the open region."""

    @abstractmethod
    def rebuilt(self, parts: Iterator[ir.Value]) -> Any:
        """The value that has the next of these parts."""


class Composite(ABC):
    """An immutable value that holds arrays, such as a list of them."""

    @property
    @abstractmethod
    def arrays(self) -> Sequence[ir.Dim]:
        """All the graph values that it holds."""

    @abstractmethod
    def form(self, is_outer: IsOuter) -> Form:
        """Its least form that mentions only outer values."""


class Unknown:
    """A value that cannot be computed. Whatever it meets becomes unknown too, which is no fault if nothing needs it."""

    arrays: Sequence[ir.Dim] = ()

    def blurred(self) -> Unknown:
        """Without what is known of it on this path alone."""
        return self


class Record(dict[Hashable, Any]):
    """Values by key, each of which passes through a branch by itself. A path need not have every key."""

    def __str__(self) -> str:
        return "a record"


class _Undefined:
    def __repr__(self) -> str:
        return "nothing"


# What a tensor holds on a path where nothing reads it.
UNDEFINED = _Undefined()


@dataclass(frozen=True)
class _Array(Form):
    dtype: np.dtype
    rank: int

    def joined(self, other: Form) -> Form | None:
        return self if self == other else None

    def parts(self, value: ir.Value) -> Sequence[ir.Value]:
        return [value]

    def rebuilt(self, parts: Iterator[ir.Value]) -> ir.Value:
        return next(parts)

    def __str__(self) -> str:
        return f"{self.dtype} of rank {self.rank}"


@dataclass(frozen=True)
class _Static(Form):
    """An object that is known while the graph is recorded, such as a variable's handle."""

    value: Any

    def joined(self, other: Form) -> Form | None:
        return self if isinstance(other, _Static) and self.value is other.value else None

    def parts(self, value: Any) -> Sequence[ir.Value]:
        return []

    def rebuilt(self, parts: Iterator[ir.Value]) -> Any:
        return self.value

    def __str__(self) -> str:
        return str(self.value)


def form_of(value: Any, is_outer: IsOuter) -> Form:
    if isinstance(value, ir.Value):
        return _Array(value.dtype, value.ndim)
    if isinstance(value, Record):
        raise NotLiftable("a loop changes an optional value")
    return value.form(is_outer) if isinstance(value, Composite) else _Static(value)


def join(a: Form, b: Form, what: object) -> Form:
    """The least form that holds the values of both. `what` is named if there is none."""
    for this, other in ((a, b), (b, a)):
        if isinstance(this, _Static) and isinstance(this.value, Unknown):
            return this if this == other else _Static(this.value.blurred())
    for this, other in ((a, b), (b, a)):
        if other == _Static(UNDEFINED):
            return this
    joined = a.joined(b) or b.joined(a)
    if joined is None:
        raise NotLiftable(f"{getattr(what, 'name', what)} is {a} on one path and {b} on another")
    return joined


def arrays_in(value: Any) -> Sequence[ir.Dim]:
    """All the graph values that a value holds."""
    if isinstance(value, Record):
        return [array for each in value.values() for array in arrays_in(each)]
    return value.arrays if isinstance(value, Composite | Unknown) else [value] if isinstance(value, ir.Value) else []


def stand_ins(parts: Sequence[ir.Value], is_outer: IsOuter) -> list[ir.Value]:
    """Arrays of the same types, for a path on which nothing reads them."""
    return [ops.zeros([length if is_outer(length) else 0 for length in part.shape], part.dtype) for part in parts]
