"""A hash table: a list of keys, a list of values, and an index that finds a key's position in them."""

from __future__ import annotations

import functools
from collections.abc import Hashable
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
from loopgrad.staging.values.scalars import number


@dataclass(frozen=True, eq=False)
class Table(Record):
    """The lists belong to it alone, and change in place. A set's has no values."""

    keys: List
    values: List | None
    index: HashIndex
    # No entry has moved, so that their positions are their order.
    is_in_order: Any = True

    @staticmethod
    def of(cx: Context, distinct: List, values: List | None) -> Table:
        if cx.contents(distinct) == ():
            return Table(distinct, values, HashIndex.of(ops.zeros((0,), ir.INDEX)))
        stack = stacks.as_stack(cx, cx.contents(distinct))
        hashes = map_elements(lambda position: keys.hash_of(stack.item(position)), ir.INDEX, ops.iota(stack.length))
        return Table(distinct, values, HashIndex.of(hashes))

    @functools.cached_property
    def _found(self) -> dict[Hashable, tuple[ir.Value, ir.Region | None]]:
        """Keys whose positions are known within a region, so that `d[k] += 1` searches once."""
        return {}

    def remember(self, key: Any, position: ir.Dim) -> None:
        """The key is there."""
        self._found[keys.spelling(key)] = ir.as_value(dims.greatest(position, 0)), ir.current_region()

    def find(self, cx: Context, key: Any) -> ir.Value:
        """The key's position, which is negative if it is not there."""
        contents, region = cx.contents(self.keys), ir.current_region()
        if contents == ():
            return ir.constant(NOWHERE)
        position, scope = self._found.get(keys.spelling(key), (None, None))
        while region is not None and region is not scope:
            region = region.parent
        if position is None or region is None:
            stack = stacks.as_stack(cx, contents)
            position = self.index.find(keys.hash_of(key), lambda each: keys.are_equal(stack.item(each), key))
            self._found[keys.spelling(key)] = position, ir.current_region()
        return position

    def inserted(self, cx: Context, key: Any, value: Any) -> Table:
        """With a key that was not there."""
        keys.insist_not_nan(key)
        cx.store(self.keys, stacks.appended(cx, cx.contents(self.keys), key))
        if self.values is not None:
            lists.append(cx, self.values, value)
        grown = replace(self, index=self.index.inserted(keys.hash_of(key)))
        grown.remember(key, self.index.length)
        return grown

    def removed(self, cx: Context, position: ir.Value) -> Table:
        for items in filter(None, (self.keys, self.values)):
            lists.setitem(cx, items, number(position), item_of(cx, items, self.index.length - 1))
            lists.pop(cx, items)
        return replace(self, index=self.index.removed(position), is_in_order=False)

    def copy(self, cx: Context) -> Table:
        values = self.values and sequences.as_list(cx, self.values)
        return replace(self, keys=sequences.as_list(cx, self.keys), values=values)


def item_of(cx: Context, items: List, position: ir.Dim) -> Any:
    """The item at a position that is in range."""
    if isinstance(cx.contents(items), Stack):
        return sequences.Items(cx, items).item(position)
    return sequences.getitem(cx, items, number(position))
