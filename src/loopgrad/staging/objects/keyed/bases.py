"""What the kinds of dicts and sets share: joins, snapshots, and passage across the call boundary."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad import ir
from loopgrad.arrays import hashing
from loopgrad.staging.boundary.border import Boundary, Passable, WriteBackTarget
from loopgrad.staging.boundary.changes import Change
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects import packing
from loopgrad.staging.objects.bases import MutableKind
from loopgrad.staging.objects.constants import RealKind
from loopgrad.staging.objects.keyed import entries
from loopgrad.staging.objects.keyed.entries import FEW_KEYS, Entries, Keyed
from loopgrad.staging.objects.keyed.tables import ListTable, Table
from loopgrad.staging.objects.layouts import Stack
from loopgrad.staging.objects.tuples import MOST_CHILDREN
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.joiner import Builder, Column, Joiner
from loopgrad.staging.protocol.kinds import Members, are_constants, first_of, serves
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import FromOutside, Group, Structure, TreeDef
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.objects import TaggedUnion
from loopgrad.staging.values.requests import Decision, ItemsApart
from loopgrad.staging.values.scalars import truth

# Paths may leave so many different sets of known keys before they make a table.
FEW_FORMS = 8


@dataclass(frozen=True)
class EarlyTables(Decision):
    """Known keys that differ between paths make a table where they meet, and not a tagged union."""


@serves(dict)
class EntriesKind(RealKind):
    def signature(self, join: Joiner, value: Entries) -> Hashable:
        return dict, *((type(key), key) for key in value)

    def join(self, join: Joiner, column: Column) -> Builder:
        known, values = first_of(column), {edge: tuple(each.values()) for edge, each in column.items()}
        return join.parts(values, lambda items: dict(zip(known, items, strict=True)))

    def children(self, value: Entries) -> Iterable[tuple[Hashable, Any]]:
        return value.items() if len(value) <= MOST_CHILDREN else ()


@dataclass(frozen=True)
class KnownKeys(TreeDef):
    """Makes `Entries` from their values."""

    names: tuple[Any, ...] = ()

    def staged(self, parts: Sequence[Any]) -> Entries:
        return dict(zip(self.names, parts, strict=True))

    real = staged


class _TableDef(TreeDef):
    """At run time it needs of the index only the order. It gives pairs lazily, since the caller's lists change last."""

    def staged(self, parts: Sequence[Any]) -> Table:
        return ListTable(*parts)

    def real(self, parts: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        keys, values, after = parts
        pairs = list(zip(keys, itertools.repeat(None) if values is None else values, strict=False))
        yield from pairs if after is None else map(pairs.__getitem__, hashing.in_order(after.tolist()))


def flatten_entries(snapshot: Snapshot, contents: Any) -> Structure:
    """At run time it makes something that `dict` takes."""

    def describe(each: Entries | Table) -> Structure:
        if not isinstance(each, Table):
            return snapshot.group(Members(KnownKeys(dict, tuple(each)), tuple(each.values())))
        each = each if type(each) is ListTable else each.copy(snapshot.cx)
        after = None if each.is_in_order is True else each.index.after
        return snapshot.group(
            Members(_TableDef(dict), each.parts() if snapshot.for_copy else (each.keys, each.values, after))
        )

    return snapshot.options(contents, describe)


class KeyedKind(MutableKind, Passable):
    has_values: bool
    write: Callable[[Any, Any], None]

    def length(self, cx: Context, value: Keyed) -> Any:
        return entries.length_of(cx, value)

    def truth(self, cx: Context, value: Keyed) -> Flag:
        return truth(self.length(cx, value))

    def splits_key(self, owner: Keyed) -> bool:
        return False

    def contains(self, cx: Context, container: Keyed, item: Any) -> Any:
        return entries.look_up(cx, container, item, lambda entry: True, lambda: False)

    def join_contents(self, join: Joiner, column: Column) -> Builder:
        cx = join.cx
        forms = [each for held in column.values() for each in (held.options if type(held) is TaggedUnion else [held])]
        known = [each for each in forms if type(each) is dict]
        most = 1 if cx.granted(EarlyTables()) else FEW_FORMS
        if not known or (len(known) == len(forms) and len(set(map(tuple, known))) <= most):
            return join.value(column)
        pairs = [pair for each in known for pair in each.items()]
        with next(iter(column)).entered():
            fits = entries.can_hold(cx, {}, *pairs)
        if fits and any(type(held) is TaggedUnion for held in column.values()):
            cx.need(EarlyTables())
        tables = dict(column)
        for edge, held in column.items():
            if fits and type(held) is dict:
                with edge.entered():
                    tables[edge] = entries.tabulated(cx, held, self.has_values)
        return join.value(tables)

    def growing_axes(self, box: Keyed) -> tuple[int, ...] | None:
        return (0,) if type(box.value) is ListTable else None

    def varying_build(self, value: Keyed) -> ir.Dim | None:
        held = value.value
        return held.tag if type(held) is TaggedUnion else held.length if isinstance(held, Table) else None

    def loaded_table(self, boundary: Boundary, thing: Any, place: Place) -> Table | None:
        """The caller's entries as inputs of any number, unless they are better taken one by one."""
        cx, own = boundary.cx, list(thing)
        keys_place = place.within(f"list({place.code})", "keys")._replace(is_constant=False)
        if cx.granted(ItemsApart(keys_place.key)) or (place.is_constant and (cx.bake or place.is_static)):
            return None
        if (len(own) <= FEW_KEYS and (not own or boundary.inputs.stays(own, keys_place))) or not packing.pack(own):
            return None
        if self.has_values and not packing.pack(list(thing.values())):
            return None
        if any(part != part for key in own for part in (key if isinstance(key, tuple) else [key])):
            return None
        distinct, values = boundary.translate(own, keys_place), None
        if self.has_values:
            values = boundary.translate(list(thing.values()), place.within(f"list({place.code}.values())", "values"))
        assert isinstance(distinct.value, Stack)
        with ir.inside(boundary.graph.body), ir.placed(ir.Placement()):
            return ListTable.of(cx, distinct, values)

    def change(self, snapshot: Snapshot, target: WriteBackTarget) -> Change:
        """`write` is given the entries as they were and as they are, so that it can leave the rest alone."""
        before = FromOutside(target.name())
        after = flatten_entries(snapshot, snapshot.cx.contents(target.location))
        return Change(target.position, Group(TreeDef(tuple), (before, after)), self.write)

    def write_back(self, boundary: Boundary, staged: Keyed, thing: Any, place: Place) -> None:
        @functools.cache
        def position_of_copy() -> int:
            copy, token = dict.copy if self.has_values else set.copy, object()
            code = boundary.guards.let(f"{boundary.guards.name(copy)}({place.code})")
            boundary.adopt(copy(thing), place._replace(code=code), token)
            return boundary.positions.pop(token)

        boundary.write_back(staged, place, self, name=position_of_copy)


def are_plain_keys(keys: Iterable[Any]) -> bool:
    """Whether they can stay the objects that they are."""
    return all(are_constants(key) and key == key for key in keys)


def copied(cx: Context, holder: Keyed) -> Any:
    """The contents for a copy."""
    return entries.opened(cx, holder, lambda each: each.copy(cx) if isinstance(each, Table) else each)
