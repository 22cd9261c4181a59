"""Structures: how to make a value again from the IR values that a snapshot found in it.

It is made again either as a staged copy, or at run time as the Python object that CPython would have had. A structure
holds no IR value, so it can be pickled with a graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from loopgrad import ir
from loopgrad.codegen.dlpack import is_on_device
from loopgrad.staging.values import views
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import TaggedUnion
from loopgrad.staging.values.scalars import number


@dataclass
class Rebuilding:
    """`outside` has the objects that the call was given, which stand for themselves."""

    leaves: Sequence[Any]
    outside: Sequence[Any] = ()
    made: dict[Any, Any] = field(default_factory=dict)

    def flag(self, flag: bool | int) -> Any:
        return flag if isinstance(flag, bool) else self.leaves[flag]


class Structure:
    def staged(self, source: Rebuilding) -> Any:
        raise NotImplementedError

    def real(self, source: Rebuilding) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Known(Structure):
    value: Any

    def staged(self, source: Rebuilding) -> Any:
        return self.value

    real = staged


@dataclass(frozen=True)
class FromOutside(Structure):
    position: int

    def real(self, source: Rebuilding) -> Any:
        return source.outside[self.position]


@dataclass(frozen=True)
class MaybeOutside(Structure):
    """One of the objects that the call was given, if the leaf has its position, and otherwise a new one."""

    position: int
    otherwise: Structure

    def real(self, source: Rebuilding) -> Any:
        position = source.leaves[self.position]
        return source.outside[position] if position >= 0 else self.otherwise.real(source)


@dataclass(frozen=True)
class Leaf(Structure):
    """A bare IR value."""

    leaf: int

    def staged(self, source: Rebuilding) -> Any:
        return source.leaves[self.leaf]

    real = staged


@dataclass(frozen=True)
class Number(Structure):
    """A flag that is not a bool is the position of its leaf."""

    leaf: int
    python: bool | int
    widened: bool | int

    def staged(self, source: Rebuilding) -> Any:
        return number(source.leaves[self.leaf], source.flag(self.python), source.flag(self.widened))

    def real(self, source: Rebuilding) -> Any:
        return realized_number(source.leaves[self.leaf], source.flag(self.python), source.flag(self.widened))


def realized_number(value: Any, python: Any, widened: Any) -> Any:
    if widened:
        value = value.real if value.dtype.kind == "c" else value.astype({"f": ir.INDEX}.get(value.dtype.kind, ir.BOOL))
    return value.item() if python else value


@dataclass(frozen=True)
class Elements(Structure):
    leaf: int
    order: Any

    def staged(self, source: Rebuilding) -> Any:
        return Array.new(source.leaves[self.leaf], self.order)

    def real(self, source: Rebuilding) -> Any:
        array = source.leaves[self.leaf]
        return array if is_on_device(array) else np.asarray(array, order="F" if self.order == "F" else None)


@dataclass(frozen=True)
class ViewOf(Structure):
    """A view of an array that the caller sees too. `view` is made of windows and reshapings, with these lengths."""

    base: Structure
    view: views.View
    lengths: tuple[Structure, ...]

    def real(self, source: Rebuilding) -> Any:
        array = self.base.real(source)
        for step in views.with_lengths(self.view, [int(each.real(source)) for each in self.lengths]):
            array = step.of(array)  # type: ignore[union-attr]
        return array


@dataclass(frozen=True)
class TreeDef:
    """How to make a container from its parts. This is a tuple's; other containers have subclasses."""

    python_type: type
    names: tuple[Any, ...] | None = None
    is_mutable: ClassVar[bool] = False
    # It is not a function or the like, which is better known while staging.
    is_data: ClassVar[bool] = True

    def staged(self, parts: Sequence[Any]) -> Any:
        return tuple.__new__(self.python_type, parts)

    def real(self, parts: Sequence[Any]) -> Any:
        return tuple.__new__(self.python_type, parts)


@dataclass(frozen=True)
class Group(Structure):
    tree: TreeDef
    parts: tuple[Structure, ...]

    def staged(self, source: Rebuilding) -> Any:
        return self.tree.staged([part.staged(source) for part in self.parts])

    def real(self, source: Rebuilding) -> Any:
        return self.tree.real([part.real(source) for part in self.parts])


@dataclass(frozen=True)
class Shared(Structure):
    """A mutable object, which is made once however often it occurs."""

    number: int
    inner: Structure

    def staged(self, source: Rebuilding) -> Any:
        return self._once(source, self.inner.staged)

    def real(self, source: Rebuilding) -> Any:
        return self._once(source, self.inner.real)

    def _once(self, source: Rebuilding, make: Callable[[Rebuilding], Any]) -> Any:
        if self.number not in source.made:
            source.made.setdefault(self.number, make(source))
        return source.made[self.number]


@dataclass(frozen=True)
class Chosen(Structure):
    tag: int
    options: tuple[Structure, ...]

    def staged(self, source: Rebuilding) -> Any:
        return TaggedUnion(source.leaves[self.tag], tuple(option.staged(source) for option in self.options))

    def real(self, source: Rebuilding) -> Any:
        return self.options[source.leaves[self.tag]].real(source)


@dataclass(frozen=True)
class Parts(Structure):
    """A record, of which `model` has the static fields."""

    model: Any = field(compare=False)
    signature: Any
    parts: tuple[Structure, ...]

    def staged(self, source: Rebuilding) -> Any:
        return self.model.rebuilt([part.staged(source) for part in self.parts])

    def real(self, source: Rebuilding) -> Any:
        return self.model.rebuilt([part.real(source) for part in self.parts]).realized()
