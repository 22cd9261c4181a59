"""The staged values that all the kinds build on.

What is known and immutable stays the Python object that it is, and a tuple stays a tuple, whatever it holds. A `Record`
is immutable and has staged parts. What is mutable lives in boxes.
"""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from loopgrad import ir, ops
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.requests import Decision

NUMBERS = (bool, int, float, complex, np.bool_, np.number)


@dataclass(frozen=True, eq=False)
class TaggedUnion:
    """`options[tag]`: one of several things that no one IR value can hold, such as an array or `None`."""

    tag: ir.Value
    options: tuple[Any, ...]


def read_if(is_chosen: dims.Flag, array: Array) -> ir.Value:
    """The contents of an array within an option. If that is not chosen, a view's positions may be anything."""
    if is_chosen is True or not array.view:
        return array.read()
    nothing = [length if isinstance(length, int) else 0 for length in array.shape]
    return ir.cond(is_chosen, lambda: [array.read()], lambda: [ops.zeros(nothing, array.dtype)])[0]


@dataclass(frozen=True, eq=False)
class Conflict:
    """What paths that could not be joined left behind. It is an error only if it is used."""

    why: str
    way_out: str
    # The tests and the loops' indices that decide among those paths.
    causes: tuple[ir.Value, ...] = ()
    # What would let them be joined.
    remedies: tuple[Decision, ...] = ()


class Record:
    """A frozen dataclass. The fields named in `static` have to agree where paths meet, and the others are joined."""

    static: ClassVar[tuple[str, ...]] = ()
    python_type: ClassVar[type] = object

    def _names(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self) if field.name not in self.static]  # type: ignore[arg-type]

    def signature(self) -> tuple[Any, ...]:
        return type(self), *(getattr(self, name) for name in self.static)

    def parts(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self._names())

    def rebuilt(self, parts: Sequence[Any]) -> Self:
        return dataclasses.replace(self, **dict(zip(self._names(), parts, strict=True)))  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class Partial(Record):
    """A function with its first arguments: a bound method, or a `functools.partial`."""

    static = ("names", "python_type")
    function: Any
    args: tuple[Any, ...]
    names: tuple[str, ...] = ()
    keywords: tuple[Any, ...] = ()
    python_type: type = types.BuiltinMethodType  # type: ignore[misc]

    @staticmethod
    def method(function: Any, owner: Any) -> Partial:
        return Partial(function, (owner,), python_type=types.MethodType)


@dataclass(frozen=True, eq=False)
class Reference:
    """A mutable object that lives in a pool, at an address that may be known only at run time."""

    pool: Any
    address: ir.Value

    @property
    def python_type(self) -> type:
        return self.pool.python_type


def is_number(value: Any) -> bool:
    """An instance of a subclass, such as an `IntEnum`, is not one: it has to stay itself where paths meet."""
    return type(value) is Scalar or (isinstance(value, NUMBERS) and type(value).__module__ in ("builtins", "numpy"))


def tuple_like(model: tuple[Any, ...], items: Sequence[Any]) -> tuple[Any, ...]:
    """These items in a tuple of the same class, which may be a named one."""
    return tuple.__new__(type(model), items)
