"""Hash tables: entries in columns, and an index that finds a key's position in them."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from loopgrad import ir, ops
from loopgrad.arrays.hashing import NOWHERE, HashIndex
from loopgrad.arrays.mapping import map_elements
from loopgrad.staging.objects import lists, sequences, stacks
from loopgrad.staging.objects.keyed import keys
from loopgrad.staging.objects.layouts import List, Stack
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.values import dims
from loopgrad.staging.values.objects import Record
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import number

# For some keys, a position and the region within which that is known.
Found = dict[Hashable, tuple[ir.Value, ir.Region | None]]


class Table(Record):
    """A change gives the table that there is afterwards, which may be this one. A set's has no values."""

    @property
    def length(self) -> ir.Dim:
        raise NotImplementedError

    @property
    def edits(self) -> ir.Dim:
        """How often an entry has come, gone or moved."""
        raise NotImplementedError

    @property
    def found(self) -> Found:
        """What is known of the entries as they are now, so that `d[k] += 1` searches once."""
        raise NotImplementedError

    def remember(self, key: Any, position: ir.Dim) -> None:
        """The key is there."""
        self.found[keys.spelling(key)] = ir.as_value(dims.greatest(position, 0)), ir.current_region()

    def find(self, cx: Context, key: Any) -> ir.Value:
        """The key's position, which is negative if it is not there."""
        (position, scope), region = self.found.get(keys.spelling(key), (None, None)), ir.current_region()
        while region is not None and region is not scope:
            region = region.parent
        if position is None or region is None:
            position = self.search(cx, key)
            self.found[keys.spelling(key)] = position, ir.current_region()
        return position

    def search(self, cx: Context, key: Any) -> ir.Value:
        raise NotImplementedError

    def key_at(self, cx: Context, position: ir.Dim) -> Any:
        raise NotImplementedError

    def value_at(self, cx: Context, position: ir.Dim) -> Any:
        raise NotImplementedError

    def can_hold(self, cx: Context, more_keys: Sequence[Any], more_values: Sequence[Any]) -> bool:
        return True

    def need_room(self, cx: Context, key: Any) -> None:
        """Ask for what would let it hold more, or would make its keys and this one known."""
        raise NotImplementedError

    def set_value(self, cx: Context, position: ir.Dim, value: Any) -> None:
        raise NotImplementedError

    def inserted(self, cx: Context, key: Any, value: Any) -> tuple[Table, ir.Dim]:
        """With a key that was not there, and its position."""
        raise NotImplementedError

    def removed(self, cx: Context, position: ir.Value) -> Table:
        raise NotImplementedError

    def moved_to_end(self, cx: Context, position: ir.Value, last: bool) -> Table:
        raise NotImplementedError

    def end(self, last: bool) -> ir.Dim:
        """The position of the last entry in order, or of the first."""
        raise NotImplementedError

    def order(self) -> ir.Value | None:
        """The positions of the entries in order, unless they are 0, 1, 2 and so on."""
        raise NotImplementedError

    def keys_at(self, cx: Context, positions: ir.Value | None) -> stacks.Contents:
        raise NotImplementedError

    def copy(self, cx: Context) -> ListTable:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class ListTable(Table):
    """Its entries are in lists, which belong to it alone and change in place."""

    keys: List
    values: List | None
    index: HashIndex
    # No entry has moved, so that their positions are their order.
    is_in_order: Any = True

    @staticmethod
    def of(cx: Context, distinct: List, values: List | None) -> ListTable:
        if cx.contents(distinct) == ():
            return ListTable(distinct, values, HashIndex.of(ops.zeros((0,), ir.INDEX)))
        stack = stacks.as_stack(cx, cx.contents(distinct))
        hashes = map_elements(lambda position: keys.hash_of(stack.item(position)), ir.INDEX, ops.iota(stack.length))
        return ListTable(distinct, values, HashIndex.of(hashes))

    @property
    def length(self) -> ir.Dim:
        return self.index.length

    @property
    def edits(self) -> ir.Dim:
        return self.index.edits

    @functools.cached_property
    def found(self) -> Found:
        return {}

    def search(self, cx: Context, key: Any) -> ir.Value:
        if cx.contents(self.keys) == ():
            return ir.constant(NOWHERE)
        stack = stacks.as_stack(cx, cx.contents(self.keys))
        return self.index.chains.find(keys.hash_of(key), lambda each: keys.are_equal(stack.item(each), key))

    def key_at(self, cx: Context, position: ir.Dim) -> Any:
        return _item(cx, self.keys, position)

    def value_at(self, cx: Context, position: ir.Dim) -> Any:
        return self.values and _item(cx, self.values, position)

    def can_hold(self, cx: Context, more_keys: Sequence[Any], more_values: Sequence[Any]) -> bool:
        pairs = ((self.keys, more_keys), (self.values, more_values))
        return all(stacks.layout_of_all(cx, cx.contents(items), *more) for items, more in pairs if items and more)

    def need_room(self, cx: Context, key: Any) -> None:
        stacks.need_pooled(cx, self.values and self.values.value)
        cx.need(NeedsConstant((key, self.keys)))

    def set_value(self, cx: Context, position: ir.Dim, value: Any) -> None:
        assert self.values is not None
        lists.setitem(cx, self.values, number(position), value)

    def inserted(self, cx: Context, key: Any, value: Any) -> tuple[Table, ir.Dim]:
        cx.store(self.keys, stacks.appended(cx, cx.contents(self.keys), key))
        if self.values is not None:
            lists.append(cx, self.values, value)
        return replace(self, index=self.index.inserted(keys.hash_of(key))), self.length

    def removed(self, cx: Context, position: ir.Value) -> Table:
        for items in filter(None, (self.keys, self.values)):
            lists.setitem(cx, items, number(position), _item(cx, items, self.length - 1))
            lists.pop(cx, items)
        return replace(self, index=self.index.removed(position), is_in_order=False)

    def moved_to_end(self, cx: Context, position: ir.Value, last: bool) -> Table:
        return replace(self, index=self.index.moved_to_end(position, last), is_in_order=False)

    def end(self, last: bool) -> ir.Dim:
        return self.index.end(last)

    def order(self) -> ir.Value | None:
        return None if self.is_in_order is True else self.index.order()

    def keys_at(self, cx: Context, positions: ir.Value | None) -> stacks.Contents:
        contents = cx.contents(self.keys)
        stack = contents and stacks.as_stack(cx, contents)
        return stack if positions is None or not stack else stacks.gathered(cx, stack, positions)

    def copy(self, cx: Context) -> ListTable:
        values = self.values and sequences.as_list(cx, self.values)
        return replace(self, keys=sequences.as_list(cx, self.keys), values=values)


def _item(cx: Context, items: List, position: ir.Dim) -> Any:
    """The item at a position that is in range."""
    if isinstance(cx.contents(items), Stack):
        return sequences.Items(cx, items).item(position)
    return sequences.getitem(cx, items, number(position))
