"""Kinds to build on: records, which are immutable; objects with an identity; and containers of parts."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from loopgrad import ir
from loopgrad.errors import UnsupportedError
from loopgrad.staging.objects.columns import Layout, Unions
from loopgrad.staging.objects.layouts import Groups, Values
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.joiner import Builder, Column, Joiner
from loopgrad.staging.protocol.kinds import Kind, Members, first_of, kind_of, serves
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Known, Leaf, Parts, Structure, TreeDef
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.frames import Variable
from loopgrad.staging.values.heap import UNBOUND, Box, Clobbered
from loopgrad.staging.values.objects import Conflict, Record
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import truth

CANNOT_LEAVE = (
    "A function or an iterator that was made in compiled code cannot leave it.",
    "Return the numbers and arrays that it would give.",
)


@serves(Conflict, Clobbered)
class LostKind(Kind):
    """What a join or a write has lost. Any use of it is refused before it gets here."""


@serves(ir.Value)
class IrValueKind(Kind):
    """A bare IR value, as a part of a record."""

    def signature(self, join: Joiner, value: ir.Value) -> Hashable:
        return ir.Value, value.dtype, value.ndim

    def join(self, join: Joiner, column: Column) -> Builder:
        return join.ir_values(column)

    def flatten(self, snapshot: Snapshot, value: ir.Value) -> Structure:
        return Leaf(snapshot.leaf(value))

    def layout(self, cx: Context, value: ir.Value) -> Any:
        return None if value.shape else Values(value.dtype)


def cannot_leave(snapshot: Snapshot, value: Any) -> Structure:
    """The structure of something that a copy shares, and that has no real counterpart."""
    if not snapshot.for_copy:
        snapshot.cx.refuse(*CANNOT_LEAVE)
    return Known(value)


@dataclass(frozen=True)
class _RecordDef(TreeDef):
    """`names` is the signature, and `model` has the static fields."""

    model: Any = field(default=None, compare=False)
    is_data = False

    def staged(self, parts: Sequence[Any]) -> Any:
        return self.model.rebuilt(parts)

    def real(self, parts: Sequence[Any]) -> Any:
        if hasattr(self.model, "realized"):
            return self.model.rebuilt(parts).realized()
        if getattr(self.model, "real", None) is None:
            raise UnsupportedError("\n".join(CANNOT_LEAVE))
        return self.model.real


@serves(Record)
class RecordKind(Kind):
    """A record can leave compiled code if it has a method `realized`, which is called once its parts are real."""

    def python_type(self, value: Any) -> type:
        return value.python_type

    def truth(self, cx: Context, value: Any) -> Flag:
        return truth(self.length(cx, value)) if self.is_sequence else True

    def is_same(self, cx: Context, value: Any, other: Any) -> Flag:
        return type(other) is type(value) and other.python_type is value.python_type and cx.is_one_object(value, other)

    def signature(self, join: Joiner, value: Record) -> Hashable:
        return value.signature()

    def join(self, join: Joiner, column: Column) -> Builder:
        return join.parts({edge: record.parts() for edge, record in column.items()}, first_of(column).rebuilt)

    def children(self, value: Record) -> Iterable[tuple[Hashable, Any]]:
        return enumerate(value.parts())

    def stored_members(self, value: Any) -> Members:
        parts = value.parts()
        return Members(_RecordDef(type(value), value.signature(), value.rebuilt([None] * len(parts))), parts)

    def layout(self, cx: Context, value: Any) -> Any:
        return layout_of_parts(cx, self.stored_members(value))

    def flatten(self, snapshot: Snapshot, value: Any) -> Structure:
        if not hasattr(value, "realized"):
            return cannot_leave(snapshot, value)
        parts = value.parts()
        return Parts(value.rebuilt([None] * len(parts)), value.signature(), tuple(map(snapshot.of, parts)))


class MutableKind(Kind):
    """An object with an identity. Its state is in its `fields`."""

    def python_type(self, value: Any) -> type:
        return getattr(value, "python_type", Box)

    def identity(self, value: Any) -> Any:
        return value

    def truth(self, cx: Context, value: Any) -> Flag:
        return truth(self.length(cx, value)) if self.has_positions(value) else True

    def signature(self, join: Joiner, value: Any) -> Hashable:
        return self.python_type(value), join.identity(value)

    def join(self, join: Joiner, column: Column) -> Builder:
        return join.mutable(column)

    def blank(self, value: Any) -> Any:
        return type(value)(UNBOUND)

    def children(self, value: Any) -> Iterable[tuple[Hashable, Any]]:
        return [("value", value.value)]

    def flatten(self, snapshot: Snapshot, value: Any) -> Structure:
        return snapshot.mutable(value, lambda: self.flatten_contents(snapshot, value))

    def flatten_contents(self, snapshot: Snapshot, value: Any) -> Structure:
        """How to make a new object with the state that this one has now."""
        raise NotImplementedError


@serves(Box)
class BoxKind(MutableKind):
    """A variable that a function has captured, or a flag of an iterator's."""

    def blank(self, value: Box) -> Box:
        return Variable(value.name, None) if isinstance(value, Variable) else Box()

    def flatten(self, snapshot: Snapshot, value: Box) -> Structure:
        return cannot_leave(snapshot, value)

    def layout(self, cx: Context, value: Box) -> Any:
        return Unions((value,)) if isinstance(value, Variable) else None


class ContainerKind(Kind):
    """What follows from having `members`."""

    def mapped(self, change: TreeMap, value: Any) -> Any:
        found = self.members(value)
        if found is None:
            change.cx.need(NeedsConstant(self.varying_build(value)))
            change.cx.refuse(f"What parts this {self.type_name(value)} has depends on the data.", "Give it them all.")
        return found.tree.staged(list(map(change, found.parts)))

    def layout(self, cx: Context, value: Any) -> Any:
        return layout_of_parts(cx, self.members(value))


def layout_of_parts(cx: Context, found: Members | None) -> Layout | None:
    if found is not None and not found.parts and found.tree == TreeDef(tuple):
        return Unions(((),))
    parts = tuple(kind_of(part).layout(cx, part) for part in found.parts) if found else ()
    return Groups(found.tree, parts) if found and parts and None not in parts else None
