"""Tuples, named ones too, and slices. Each stays the Python object that it is, whatever it holds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad import ir
from loopgrad.staging import origins, prelude
from loopgrad.staging.boundary.border import Boundary, Passable
from loopgrad.staging.boundary.guards import Place, are_same
from loopgrad.staging.objects import lookup, sequences
from loopgrad.staging.objects.bases import ContainerKind
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.joiner import Builder, Column, Joiner
from loopgrad.staging.protocol.kinds import Members, Operator, are_constants, first_of, is_known, serves
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Structure, TreeDef
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Conflict, tuple_like

# A loop does not look for what it carries in a tuple or a dict that is larger.
MOST_CHILDREN = 16


def is_plain(kind: type[tuple[Any, ...]]) -> bool:
    """Whether its instances are gone through as tuples are."""
    return kind.__iter__ is tuple.__iter__ and kind.__len__ is tuple.__len__


def attributes_of(value: tuple[Any, ...]) -> dict[str, Any]:
    return getattr(value, "__dict__", {})


@dataclass(frozen=True)
class _AttributedDef(TreeDef):
    """The attributes come after the items."""

    names: tuple[str, ...] = ()

    def staged(self, parts: Sequence[Any]) -> Any:
        made = super().staged(parts[: -len(self.names)])
        vars(made).update(zip(self.names, parts[-len(self.names) :], strict=True))
        return made

    real = staged


@serves(tuple)
class TupleKind(ContainerKind, Passable):
    is_complete = is_sequence = True

    def is_known(self, value: tuple[Any, ...]) -> bool:
        return all(map(is_known, value)) and not attributes_of(value)

    def is_constant(self, value: tuple[Any, ...]) -> bool:
        return are_constants(*value) and not attributes_of(value)

    def is_same(self, cx: Context, value: tuple[Any, ...], other: Any) -> Flag:
        if type(other) is not type(value) or len(other) != len(value):
            return False
        pairs = zip(value, other, strict=True)
        return not any(are_constants(a, b) and not are_same(a, b) for a, b in pairs) and cx.is_one_object(value, other)

    def settled(self, value: tuple[Any, ...], settle: Callable[[Any], Any]) -> Any:
        return value if self.is_known(value) or attributes_of(value) else tuple_like(value, list(map(settle, value)))

    def attribute(self, cx: Context, owner: tuple[Any, ...], name: str) -> Any:
        own = attributes_of(owner)
        if name == "__dict__" and hasattr(owner, name) and id(owner) not in cx.heap.unfinished:
            return cx.call(dict, **own)
        is_own = name in own and not lookup.overrides_instances(getattr(type(owner), name, None))
        return own[name] if is_own else lookup.from_class(cx, type(owner).__mro__, owner, name)

    def has_attribute(self, cx: Context, owner: tuple[Any, ...], name: str) -> Flag:
        return hasattr(type(owner), name) or name in attributes_of(owner)

    def set_attribute(self, cx: Context, owner: tuple[Any, ...], name: str, value: Any) -> None:
        if not hasattr(owner, "__dict__") or hasattr(getattr(type(owner), name, None), "__set__"):
            cx.throw(AttributeError, (f"'{self.type_name(owner)}' object attribute '{name}' cannot be set",))
        if cx.heap.unfinished.get(id(owner), (None, None))[1] is not ir.current_region() or value is UNBOUND:
            cx.refuse("A tuple can be given attributes only while it is made.", "Use a class of its own.")
        vars(owner)[name] = value

    def special(self, cx: Context, owner: tuple[Any, ...], name: str) -> Any:
        return None if type(owner) is tuple else lookup.special(cx, owner, name)

    def truth(self, cx: Context, value: tuple[Any, ...]) -> Flag:
        return len(value) > 0

    def length(self, cx: Context, value: tuple[Any, ...]) -> int:
        return len(value)

    def getitem(self, cx: Context, owner: tuple[Any, ...], key: Any) -> Any:
        return (
            cx.evaluated(operator.getitem, owner, key)
            if are_constants(key, owner)
            else sequences.getitem(cx, owner, key)
        )

    def contains(self, cx: Context, container: tuple[Any, ...], item: Any) -> Any:
        if are_constants(item, container):
            return cx.evaluated(operator.contains, container, item)
        return super().contains(cx, container, item)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if are_constants(left, right):
            return cx.own(cx.evaluated(op, left, right))
        if op is operator.mul:
            return sequences.repeated(cx, *((right, left) if isinstance(right, tuple) else (left, right)))
        if not (isinstance(left, tuple) and isinstance(right, tuple)):
            return NotImplemented
        if op in operations.COMPARISONS:
            return cx.call(prelude.compare_sequences, op, left, right)
        return (*left, *right) if op is operator.add else NotImplemented

    def indexed(self, cx: Context, value: tuple[Any, ...]) -> IndexedIterator:
        return sequences.Items(cx, value)

    def adopted(self, cx: Context, value: tuple[Any, ...]) -> Any:
        return tuple(value)

    def signature(self, join: Joiner, value: tuple[Any, ...]) -> Hashable:
        return type(value), len(value), *attributes_of(value)

    def join(self, join: Joiner, column: Column) -> Builder:
        parts = {edge: self.members(value).parts for edge, value in column.items()}
        return join.parts(parts, self.members(first_of(column)).tree.staged)

    def children(self, value: tuple[Any, ...]) -> Iterable[tuple[Hashable, Any]]:
        return enumerate(value if len(value) <= MOST_CHILDREN else ())

    def members(self, value: tuple[Any, ...]) -> Members:
        if own := attributes_of(value):
            return Members(_AttributedDef(type(value), tuple(own)), (*value, *own.values()))
        return Members(TreeDef(type(value)), value)

    def flatten(self, snapshot: Snapshot, value: tuple[Any, ...]) -> Structure:
        return snapshot.group(self.members(value))

    def accepts(self, thing: Any) -> bool:
        return isinstance(thing, tuple) and not isinstance(thing, origins.IMMUTABLE)

    def load(self, boundary: Boundary, thing: tuple[Any, ...], place: Place) -> Any:
        if not is_plain(type(thing)) or getattr(thing, "__dict__", None):
            why = f"`{place.label}` is a tuple with attributes, or with its own way of being gone through."
            return Conflict(why, "Pass the parts that are needed.")
        return tuple_like(thing, boundary.items(thing, place))


_BOUNDS = ("start", "stop", "step")
_bounds_of = operator.attrgetter(*_BOUNDS)


class _SliceDef(TreeDef):
    def staged(self, parts: Sequence[Any]) -> slice:
        return slice(*parts)

    real = staged


@serves(slice)
class SliceKind(Passable):
    def is_known(self, value: slice) -> bool:
        return is_known(_bounds_of(value))

    is_constant = is_known

    def settled(self, value: slice, settle: Callable[[Any], Any]) -> slice:
        return slice(*map(settle, _bounds_of(value)))

    def attribute(self, cx: Context, owner: slice, name: str) -> Any:
        return getattr(owner, name) if name in _BOUNDS else super().attribute(cx, owner, name)

    def truth(self, cx: Context, value: slice) -> Flag:
        return True

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        return cx.evaluated(op, left, right) if are_constants(left, right) else NotImplemented

    def signature(self, join: Joiner, value: slice) -> Hashable:
        return slice

    def join(self, join: Joiner, column: Column) -> Builder:
        return join.parts({edge: _bounds_of(each) for edge, each in column.items()}, _SliceDef(slice).staged)

    def flatten(self, snapshot: Snapshot, value: slice) -> Structure:
        return snapshot.group(Members(_SliceDef(slice), _bounds_of(value)))

    def accepts(self, thing: Any) -> bool:
        return type(thing) is slice

    def load(self, boundary: Boundary, thing: slice, place: Place) -> slice:
        return slice(*(boundary.translate(getattr(thing, n), place.within(f"{place.code}.{n}", n)) for n in _BOUNDS))
