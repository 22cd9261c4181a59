"""The objects of a staged program that are not numbers or arrays.

What is known and immutable stays the Python object that it is, and a tuple stays a tuple, whatever it holds. A `Record`
is immutable and has staged parts. Lists, dicts and instances are mutable, and live in boxes.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from loopgrad import ir, ops
from loopgrad.library.numpy import Array, Scalar
from loopgrad.staging.heap import UNBOUND, Box, tick
from loopgrad.staging.values import dims, scalars

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

NUMBERS = (bool, int, float, complex, np.bool_, np.number)
# The bit of a class's `__flags__` that is set unless it is built into Python or an extension.
HEAP_TYPE = 1 << 9


class Intrinsic:
    """A callable that says for itself what a staged call of it records."""

    def stage(self, stager: Stager, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class List(Box):
    """Its value is a tuple of the items, or a `Stack` if their number is known only at run time."""

    __slots__ = ()
    python_type: ClassVar[type] = list


class Dict(Box):
    """Its value is a dict with known keys, which is never changed in place."""

    __slots__ = ("factory", "python_type")

    def __init__(self, value: Any, born: int | None = None, python_type: type = dict, factory: Any = None) -> None:
        super().__init__(value, born)
        self.python_type, self.factory = python_type, factory


class Instance:
    """An object of a class written in Python. Those from outside load their attributes when first asked."""

    def __init__(self, python_type: type, born: int | None = None) -> None:
        self.python_type = python_type
        self.born = tick() if born is None else born
        self.fields: dict[str, Box] = {}

    @staticmethod
    def holding(python_type: type, attributes: dict[str, Any]) -> Instance:
        made = Instance(python_type)
        for name, value in attributes.items():
            made.field(name).value = value
        return made

    def field(self, name: str) -> Box:
        if name not in self.fields:
            self.fields[name] = Box(UNBOUND, self.born)
        return self.fields[name]

    def all_fields(self) -> dict[str, Box]:
        return self.fields


@dataclass(frozen=True, eq=False)
class Choice:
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


class Record:
    """A frozen dataclass. The fields named in `static` have to agree where paths meet, and the others are joined."""

    static: ClassVar[tuple[str, ...]] = ()
    python_type: ClassVar[type] = object

    def _names(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self) if field.name not in self.static]  # type: ignore[arg-type]

    def kind(self) -> tuple[Any, ...]:
        return type(self), *(getattr(self, name) for name in self.static)

    def parts(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self._names())

    def rebuilt(self, parts: Sequence[Any]) -> Self:
        return dataclasses.replace(self, **dict(zip(self._names(), parts, strict=True)))  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class Range(Record):
    """A `range` with a bound that is known only at run time."""

    python_type = range
    start: Any
    stop: Any
    step: Any

    def realized(self) -> range:
        return range(self.start, self.stop, self.step)


@dataclass(frozen=True, eq=False)
class Partial(Record):
    """A function with its first arguments: a bound method, or a `functools.partial`."""

    static = ("names",)
    function: Any
    args: tuple[Any, ...]
    names: tuple[str, ...] = ()
    keywords: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Super(Record):
    static = ("after",)
    after: type
    instance: Any


@dataclass(frozen=True)
class Native(Intrinsic):
    """A function of ours that takes the stager and staged values."""

    function: Callable[..., Any]
    # What declares the arguments that it takes, if `function` only passes them on.
    declared: Callable[..., Any] | None = None

    def stage(self, stager: Stager, /, *args: Any, **kwargs: Any) -> Any:
        try:
            _signature(self.declared or self.function).bind(stager, *args, **kwargs)
        except TypeError as error:
            stager.refuse(
                f"This call is not supported with these arguments: {error}.", "Check them, or leave some out."
            )
        return self.function(stager, *args, **kwargs)


_signature = functools.lru_cache(maxsize=512)(inspect.signature)


def is_number(value: Any) -> bool:
    """A member of an `IntEnum` is not one, since it has to stay itself where paths meet."""
    return type(value) is Scalar or (isinstance(value, NUMBERS) and not isinstance(value, enum.Enum))


def class_of(value: Any) -> type:
    """The class of anything but a number that is known only at run time."""
    if isinstance(value, (List, Dict, Instance, Record)):
        return value.python_type
    return np.ndarray if type(value) is Array else type(value)


def type_name(value: Any) -> str:
    return scalars.type_name(value) if type(value) in (Scalar, Array) else class_of(value).__name__


def tuple_like(model: tuple[Any, ...], items: Sequence[Any]) -> tuple[Any, ...]:
    """These items in a tuple of the same class, which may be a named one."""
    return tuple.__new__(type(model), items)


def is_known(value: Any) -> bool:
    """Whether it is the very object that CPython would have, and is immutable."""
    if isinstance(value, tuple):
        return all(map(is_known, value))
    if type(value) is slice:
        return is_known((value.start, value.stop, value.step))
    return not isinstance(value, (Scalar, Array, Box, Instance, Record, Choice, Conflict, ir.Value))


def reachable(value: Any, depth: int = 3) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The locations that a value leads to in a few steps, each with a path that stays valid if it is staged again."""
    steps: Any = ()
    if type(value) is Array:
        yield (), value.buffer
    elif isinstance(value, Box):
        yield (), value
        steps = [("value", value.value)]
    elif isinstance(value, Instance):
        steps = value.fields.items()
    elif isinstance(value, Record):
        steps, depth = enumerate(value.parts()), depth + 1
    elif isinstance(value, (tuple, dict)) and len(value) <= 16:
        steps, depth = value.items() if isinstance(value, dict) else enumerate(value), depth + 1
    if depth:
        for step, inner in steps:
            for path, location in reachable(inner, depth - 1):
                yield (step, *path), location
